"""Counts that share a total, such as the words of a document."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy.special import comb

from daskem import priors
from daskem.core.checks import check_shares
from daskem.core.sample import ClusteredSample, root_shares, thinned
from daskem.families.discrete.bernoulli import Probabilities
from daskem.families.exponential_family import ExponentialFamily
from daskem.kernels.arrays import Array
from daskem.kernels.special import log_factorial, not_counts


@dataclass(frozen=True)
class Multinomial(ExponentialFamily[Probabilities]):
    """A row's total is given, and is dealt out to the columns. The rows of `probs` sum to 1."""

    prior: priors.Dirichlet | None = None

    params_type = Probabilities
    centre_field = "probs"
    support = "whole numbers ≥ 0 and up to 1e12"
    devices = ("cpu",)
    takes_sparse = True
    # Quantiles of the rows' totals, for `sample`. `bind` fills them in.
    totals: Array = field(default=None, kw_only=True, repr=False, compare=False)

    def __post_init__(self) -> None:
        priors.check_prior(self, priors.Dirichlet)

    def sufficient(self, rows: Array) -> Array:
        return rows

    def log_base(self, rows: Array) -> Array:
        return log_factorial(rows.sum(axis=1)) - log_factorial(rows).sum(axis=1)

    def log_partition(self, eta: Array) -> Array:
        return np.zeros(len(eta))

    def natural(self, params: Probabilities) -> Array:
        return np.log(params.probs)

    def from_mean(self, mean: Array) -> Probabilities:
        mean = mean + ~mean.any(axis=1, keepdims=True)  # rows of zeros favour no column
        return Probabilities(mean / mean.sum(axis=1, keepdims=True))

    def pseudo_counts(self, size: int) -> tuple[Array, float]:
        return np.full(size, self.prior.concentration - 1.0 if self.prior else 0.0), 0.0

    def shapes(self, n_components: int, n_columns: int) -> dict[str, tuple[int, ...]]:
        return {"probs": (n_components, n_columns)}

    def free_counts(self, n_components: int, n_columns: int) -> dict[str, int]:
        return {"probs": n_components * (n_columns - 1)}

    def check(self, fields: Mapping[str, Array]) -> None:
        if "probs" in fields:
            check_shares("probs", fields["probs"])

    def n_outcomes(self, n_columns: int) -> float:
        """Count the ways to deal out the largest total. Smaller totals identify nothing more."""
        return float(comb(float(self.totals.max() + n_columns - 1), n_columns - 1))

    def outside_support(self, rows: Array) -> Array:
        return not_counts(rows)

    def bind(self, survey: Any, sample: ClusteredSample) -> Self:
        return replace(self, totals=thinned(sample.rows.sum(axis=1)))

    def sample(self, params: Probabilities, labels: Array, rng: np.random.Generator) -> Array:
        probs = params.probs / params.probs.sum(axis=1, keepdims=True)
        return rng.multinomial(rng.choice(self.totals, len(labels)), probs[labels])

    def typical(self, params: Probabilities) -> Array:
        return params.probs * self.totals.mean()

    def coordinates(self, points: Array, sample: Array) -> Array:
        return root_shares(points)
