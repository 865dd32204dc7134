"""Independent binary columns."""

from dataclasses import dataclass, replace

import numpy as np

from daskem import priors
from daskem.core.parameters import Domain, Interval
from daskem.core.statistics.base import Sums
from daskem.families.capabilities import Outcomes, SeedingHints
from daskem.families.columnwise import Columnwise
from daskem.families.counts import mark_non_counts
from daskem.families.exponential_family import LinearForm, inner_products
from daskem.kernels.arrays import Array, is_sparse

# Nearer to 0 or 1, the zeros are summed themselves, since too few digits of a difference are left.
_MIN_LOG_PROBABILITY = np.log(1e-4)


@dataclass(frozen=True)
class Probabilities:
    """The parameters of `Bernoulli`, `Binomial` and `Multinomial`."""

    probs: Array  # (K, d)


class Trials(Columnwise[Probabilities]):
    """The base of the families whose columns count successes: `Bernoulli` and `Binomial`.

    T is the successes and then the failures, so a probability of 1 is as exact as one of 0.
    """

    prior: priors.Beta | None

    params_type = Probabilities
    has_whole_values = True
    _n_blocks = 2

    def _column_log_partition(self, eta: Array) -> Array:
        """Return zeros, (K, d), since η holds log-probabilities that are normalised already."""
        return np.zeros((len(eta), eta.shape[1] // 2))

    def natural(self, params: Probabilities) -> Array:
        """Return η = (ln p, ln(1 − p)), (K, 2d)."""
        return np.concatenate([np.log(params.probs), np.log1p(-params.probs)], axis=1)

    def from_mean(self, mean: Array) -> Probabilities:
        """Return the probabilities: the mean successes over the mean successes and failures."""
        successes, failures = np.split(mean, 2, axis=1)
        return Probabilities(successes / (successes + failures))

    def _pseudo_counts(self, size: int) -> tuple[Array, float]:
        """Return the beta prior as a − 1 successes and b − 1 failures, with no count."""
        prior = self.prior or priors.Beta(1, 1)
        return np.repeat([prior.a - 1.0, prior.b - 1.0], size // 2), 0.0

    def domains(self) -> dict[str, Domain]:
        """Return the domain of the probabilities, from 0 to 1."""
        return {"probs": Interval(0, 1)}


@dataclass(frozen=True)
class Bernoulli(Trials):
    """Independent yes/no columns, whose values are 0 or 1.

    The only field is `probs`, of shape (K, d), which holds the probability of a 1.

    Parameters
    ----------
    prior : priors.Beta, optional
        A prior on each probability.
    """

    prior: priors.Beta | None = None

    support = "0 or 1"
    takes_sparse = True

    def __post_init__(self) -> None:
        priors.check_prior(self, priors.Beta)

    def sufficient(self, rows: Array) -> Array:
        """Return T(x) = (x, 1 − x), (n, 2d)."""
        return np.concatenate([rows, 1 - rows], axis=1)

    def log_density(self, params: Probabilities, rows: Array) -> Array:
        """Return ln p(x | θ_k), (n, K), without making sparse rows dense."""
        if not is_sparse(rows):
            return super().log_density(params, rows)
        # Start from a row of zeros, and correct for the ones.
        rows = rows.astype(np.float64)
        log_ones, log_zeros = np.split(self._eta(params), 2, axis=1)
        certain = np.isneginf(log_zeros)
        log_zeros = np.where(certain, 0.0, log_zeros)
        density = inner_products(rows, log_ones - log_zeros) + log_zeros.sum(axis=1)
        if certain.any():
            density[rows @ certain.T < certain.sum(axis=1)] = -np.inf
        return density

    # The override changes nothing for dense rows, so the fused E-steps and imputing still hold.
    summarize = Columnwise.summarize
    summarize_batch = Columnwise.summarize_batch
    impute = Columnwise.impute
    sample_missing = Columnwise.sample_missing

    def _sums(self, rows: Array, resp: Array) -> Sums:
        """Return Σφ and the weighted ones and zeros of each column, also for sparse rows."""
        if not is_sparse(rows):
            return super()._sums(rows, resp)
        ones = Sums.of(rows.astype(np.float64), resp)
        return _with_zeros(ones.count, ones.total)

    def _linear_form(self, params: Probabilities, log_weights: Array) -> LinearForm:
        """Return the log-densities as functions of x alone, which halves the kernel's work."""
        form = super()._linear_form(params, log_weights)
        has_own_statistics = type(self).sufficient is not Bernoulli.sufficient
        if has_own_statistics or form.slopes.min() < _MIN_LOG_PROBABILITY:
            return form
        log_ones, log_zeros = np.split(form.slopes, 2, axis=1)
        offsets = form.offsets + log_zeros.sum(axis=1)
        return LinearForm(log_ones - log_zeros, offsets, np.asarray, _with_zeros)

    def outside_support(self, rows: Array) -> Array:
        """Return a mask of the values that are neither 0 nor 1."""
        if is_sparse(rows):
            return mark_non_counts(rows) + (rows > 1)  # sparse arrays spell "or" as +
        return (rows != 0) & (rows != 1)

    def sample(self, params: Probabilities, labels: Array, rng: np.random.Generator) -> Array:
        """Draw a row of zeros and ones from each component in `labels`."""
        probs = params.probs[labels]
        return (rng.random(probs.shape) < probs).astype(np.int8)

    def _quantiles(self, params: Probabilities, shares: Array) -> Array:
        """Return 1 for each share that is above the probability of a 0."""
        return shares > 1 - params.probs

    def seeding_hints(self) -> SeedingHints:
        """Add to the usual hints that `probs` holds the components' centres."""
        return replace(super().seeding_hints(), centre_field="probs")

    def outcomes(self, n_columns: int) -> Outcomes:
        """Return that each column takes two values, in any combination."""
        return Outcomes.of_independent(np.full(n_columns, 2.0))


def _with_zeros(counts: Array, ones: Array) -> Sums:
    """Return the sums of the ones and of the zeros, given Σφ, (K,), and Σφ·x, (K, d)."""
    return Sums(counts, np.hstack([ones, np.maximum(counts[:, None] - ones, 0.0)]))
