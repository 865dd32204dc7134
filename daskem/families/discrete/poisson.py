"""Independent Poisson counts."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import pdtr

from daskem import priors
from daskem.core.parameters import Domain, Interval
from daskem.families.capabilities import SeedingHints
from daskem.families.columnwise import Columnwise
from daskem.families.counts import COUNT_SUPPORT, invert_count_cdf, mark_non_counts
from daskem.kernels.arrays import Array
from daskem.kernels.special import log_factorial


@dataclass(frozen=True)
class PoissonParams:
    """The parameters of `Poisson`."""

    rates: Array  # (K, d)


@dataclass(frozen=True)
class Poisson(Columnwise[PoissonParams]):
    """Independent Poisson distributions, for counts.

    The only field is `rates`, of shape (K, d), which holds the mean count of each column.

    Parameters
    ----------
    prior : priors.Gamma, optional
        A prior on each rate.
    """

    prior: priors.Gamma | None = None

    params_type = PoissonParams
    support = COUNT_SUPPORT
    has_whole_values = True
    takes_sparse = True

    def __post_init__(self) -> None:
        priors.check_prior(self, priors.Gamma)

    def sufficient(self, rows: Array) -> Array:
        """Return T(x) = x, the counts themselves."""
        return rows

    def _column_log_base(self, rows: Array) -> Array:
        """Return each value's ln h = −ln x!, (n, d)."""
        return -log_factorial(rows)

    def _column_log_partition(self, eta: Array) -> Array:
        """Return each column's A = exp(η), which is its rate, (K, d)."""
        return np.exp(eta)

    def natural(self, params: PoissonParams) -> Array:
        """Return η = ln λ, (K, d)."""
        return np.log(params.rates)

    def from_mean(self, mean: Array) -> PoissonParams:
        """Return the rates, which are the mean counts."""
        return PoissonParams(mean)

    def _pseudo_counts(self, size: int) -> tuple[Array, float]:
        """Return the gamma prior as a total of its shape less 1, and a count of its rate."""
        prior = self.prior or priors.Gamma(1, 0)
        return np.full(size, prior.shape - 1.0), prior.rate

    def outside_support(self, rows: Array) -> Array:
        """Return a mask of the values that are not counts."""
        return mark_non_counts(rows)

    def sample(self, params: PoissonParams, labels: Array, rng: np.random.Generator) -> Array:
        """Draw a row of counts from each component in `labels`."""
        return rng.poisson(params.rates[labels])

    def _quantiles(self, params: PoissonParams, shares: Array) -> Array:
        """Return the least counts up to which these shares lie."""
        return invert_count_cdf(lambda x: pdtr(x, params.rates), shares, params.rates)

    def domains(self) -> dict[str, Domain]:
        """Return the domain of the rates, which are at least 0."""
        return {"rates": Interval(0)}

    def coordinates(self, points: Array, sample: Array) -> Array:
        """Return the roots of the counts, for k-means."""
        return points**0.5  # makes the variance nearly the same at every rate

    def seeding_hints(self) -> SeedingHints:
        """Add to the usual hints that `rates` holds the components' centres."""
        return replace(super().seeding_hints(), centre_field="rates")
