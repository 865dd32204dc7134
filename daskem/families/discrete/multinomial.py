"""Counts that share a total, such as the words of a document."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy.special import comb

from daskem import priors
from daskem.core.parameters import Domain, Shape, Simplex
from daskem.core.rows import Rows
from daskem.core.sample import ClusteredSample
from daskem.families.capabilities import Outcomes, SeedingHints
from daskem.families.counts import (
    COUNT_SUPPORT,
    count_quantiles,
    mark_non_counts,
    root_shares,
)
from daskem.families.discrete.bernoulli import Probabilities
from daskem.families.exponential_family import ExponentialFamily
from daskem.kernels.arrays import Array, Learned
from daskem.kernels.special import log_factorial


@dataclass(frozen=True)
class Multinomial(ExponentialFamily[Probabilities]):
    """Rows of counts that divide a total among the columns, such as a document's word counts.

    The total of each row is taken as given. The only field is `probs`, of shape (K, d), in which
    each component's probabilities sum to 1.

    Parameters
    ----------
    prior : priors.Dirichlet, optional
        A prior on each component's probabilities.
    """

    prior: priors.Dirichlet | None = None
    # Quantiles of the rows' totals, for `sample`. `bind` fills them in.
    totals: Learned = field(default=None, kw_only=True, repr=False, compare=False)

    params_type = Probabilities
    support = COUNT_SUPPORT
    devices = ("cpu",)
    takes_sparse = True

    def __post_init__(self) -> None:
        priors.check_prior(self, priors.Dirichlet)

    def sufficient(self, rows: Array) -> Array:
        """Return T(x) = x, the counts themselves."""
        return rows

    def log_base(self, rows: Array) -> Array:
        """Return the logarithm of each row's multinomial coefficient, (n,)."""
        return log_factorial(rows.sum(axis=1)) - log_factorial(rows).sum(axis=1)

    def log_partition(self, eta: Array) -> Array:
        """Return zeros, (K,), since η holds log-probabilities that are normalised already."""
        return np.zeros(len(eta))

    def natural(self, params: Probabilities) -> Array:
        """Return η = ln p, (K, d)."""
        return np.log(params.probs)

    def from_mean(self, mean: Array) -> Probabilities:
        """Return the probabilities: each column's share of the mean counts."""
        return Probabilities(as_probabilities(mean))

    def _pseudo_counts(self, size: int) -> tuple[Array, float]:
        """Return the Dirichlet prior as its concentration less 1 for each column, with no count."""
        prior = self.prior or priors.Dirichlet(1)
        return np.full(size, prior.concentration - 1.0), 0.0

    def shapes(self, n_components: int, n_columns: int) -> dict[str, Shape]:
        """Return the shape of the one field, `probs`."""
        return {"probs": (n_components, n_columns)}

    def outside_support(self, rows: Array) -> Array:
        """Return a mask of the values that are not counts."""
        return mark_non_counts(rows)

    def sample(self, params: Probabilities, labels: Array, rng: np.random.Generator) -> Array:
        """Draw a row from each component in `labels`, with a total like the training rows'."""
        return rng.multinomial(rng.choice(self.totals, len(labels)), _normalized(params)[labels])

    def sample_given(
        self, params: Probabilities, rows: Rows, labels: Array, rng: np.random.Generator
    ) -> Array:
        """Draw new counts for each row, which keeps its own total."""
        totals = rows.values.sum(axis=1).astype(np.int64)
        return rng.multinomial(totals, _normalized(params)[labels])

    def domains(self) -> dict[str, Domain]:
        """Return the domain of `probs`, whose rows sum to 1."""
        return {"probs": Simplex()}

    def bind(self, survey: Any, sample: ClusteredSample) -> Self:
        """Return the family with quantiles of the sample's totals, from which `sample` draws."""
        return replace(self, totals=count_quantiles(sample.rows.sum(axis=1)))

    def coordinates(self, points: Array, sample: Array) -> Array:
        """Return the root of each count's share of its row, for k-means."""
        return root_shares(points)

    def seeding_hints(self) -> SeedingHints:
        """Tell the search that `probs` holds the components' centres."""
        return SeedingHints(centre_field="probs")

    def typical(self, params: Probabilities) -> Array:
        """Return each component's mean counts at the mean total, (K, d)."""
        return params.probs * self.totals.mean()

    def outcomes(self, n_columns: int) -> Outcomes:
        """Count the ways to divide the largest total. Smaller totals identify nothing more."""
        n_ways = comb(float(self.totals.max() + n_columns - 1), n_columns - 1)
        return Outcomes(per_column=np.full(n_columns, np.inf), total=float(n_ways))


def as_probabilities(counts: Array) -> Array:
    """Scale each row of mean counts, (K, m), to a sum of 1. A row of zeros becomes uniform."""
    counts = np.where(counts.any(axis=1, keepdims=True), counts, 1.0)
    return counts / counts.sum(axis=1, keepdims=True)


def _normalized(params: Probabilities) -> Array:
    """Return the probabilities without the rounding error in their sums, which NumPy refuses."""
    return params.probs / params.probs.sum(axis=1, keepdims=True)
