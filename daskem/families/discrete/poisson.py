"""Independent Poisson counts."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from daskem import priors
from daskem.core.checks import check_bounds
from daskem.families.columnwise import Columnwise
from daskem.kernels.arrays import Array
from daskem.kernels.special import log_factorial, not_counts


@dataclass(frozen=True)
class PoissonParams:
    rates: Array  # (K, d)


@dataclass(frozen=True)
class Poisson(Columnwise[PoissonParams]):
    """Each column is a count with its own rate. The one field is `rates`, (K, d)."""

    prior: priors.Gamma | None = None

    params_type = PoissonParams
    centre_field = "rates"
    support = "whole numbers ≥ 0 and up to 1e12"
    takes_sparse = True

    def __post_init__(self) -> None:
        priors.check_prior(self, priors.Gamma)

    def sufficient(self, rows: Array) -> Array:
        return rows

    def column_base(self, rows: Array) -> Array:
        return -log_factorial(rows)

    def column_partition(self, eta: Array) -> Array:
        return np.exp(eta)

    def natural(self, params: PoissonParams) -> Array:
        return np.log(params.rates)

    def from_mean(self, mean: Array) -> PoissonParams:
        return PoissonParams(mean)

    def pseudo_counts(self, size: int) -> tuple[Array, float]:
        prior = self.prior or priors.Gamma(1, 0)
        return np.full(size, prior.shape - 1.0), prior.rate

    def check(self, fields: Mapping[str, Array]) -> None:
        check_bounds(fields, "rates", 0, np.inf)

    def outside_support(self, rows: Array) -> Array:
        return not_counts(rows)

    def sample(self, params: PoissonParams, labels: Array, rng: np.random.Generator) -> Array:
        return rng.poisson(params.rates[labels])

    def coordinates(self, points: Array, sample: Array) -> Array:
        return points**0.5  # makes the variance nearly the same at every rate
