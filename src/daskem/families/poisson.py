"""Independent Poisson counts."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from daskem.families.bounds import check_bounds
from daskem.families.exponential_family import ExponentialFamily
from daskem.kernels.arrays import Array


@dataclass(frozen=True)
class PoissonParams:
    rates: Array  # (K, d)


@dataclass(frozen=True)
class Poisson(ExponentialFamily[PoissonParams]):
    """Each column is a count with its own rate. The one field is `rates`, (K, d)."""

    params_type = PoissonParams
    centre_field = "rates"
    support = "whole numbers ≥ 0"

    def sufficient(self, rows: Array) -> Array:
        return rows

    def log_base(self, rows: Array) -> Array:
        return -gammaln(rows + 1).sum(axis=1)

    def log_partition(self, eta: Array) -> Array:
        return np.exp(eta).sum(axis=1)

    def natural(self, params: PoissonParams) -> Array:
        return np.log(params.rates)

    def from_mean(self, mean: Array) -> PoissonParams:
        return PoissonParams(mean)

    def shapes(self, n_components: int, n_columns: int) -> dict[str, tuple[int, ...]]:
        return {"rates": (n_components, n_columns)}

    def check(self, fields: Mapping[str, Array]) -> None:
        check_bounds(fields, "rates", 0, np.inf)

    def outside_support(self, rows: Array) -> Array:
        return (rows < 0) | (rows != np.floor(rows)) if rows.dtype.kind == "f" else rows < 0

    def sample(self, params: PoissonParams, labels: Array, rng: np.random.Generator) -> Array:
        return rng.poisson(params.rates[labels])

    def coordinates(self, points: Array, sample: Array) -> Array:
        return np.sqrt(points)  # makes the variance nearly the same at every rate
