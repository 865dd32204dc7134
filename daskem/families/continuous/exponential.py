"""Independent waiting times."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from daskem import priors
from daskem.core.parameters import Domain, Positive
from daskem.core.sample import ClusteredSample
from daskem.core.statistics.base import Sums
from daskem.families.columnwise import Columnwise
from daskem.families.continuous.concentration import (
    MAX_CONCENTRATION,
    concentration_gains,
    describe_collapse,
)
from daskem.kernels.arrays import Array, Learned


@dataclass(frozen=True)
class ExponentialParams:
    """The parameters of `Exponential`."""

    rates: Array  # (K, d)


@dataclass(frozen=True)
class Exponential(Columnwise[ExponentialParams]):
    """Each column has the density λ·exp(−λx). The one field is `rates`, (K, d)."""

    prior: priors.Gamma | None = None
    # A small value of each column, which bounds the rate of a component of zeros. `bind` sets it.
    scale: Learned = field(default=None, kw_only=True, repr=False, compare=False)

    params_type = ExponentialParams
    support = "values ≥ 0"
    devices = ("cpu",)

    def __post_init__(self) -> None:
        priors.check_prior(self, priors.Gamma)

    def sufficient(self, rows: Array) -> Array:
        return rows

    def _column_log_partition(self, eta: Array) -> Array:
        return -np.log(-eta)

    def natural(self, params: ExponentialParams) -> Array:
        return -params.rates

    def from_mean(self, mean: Array) -> ExponentialParams:
        return ExponentialParams(1 / np.maximum(mean, self.scale / MAX_CONCENTRATION))

    def _pseudo_counts(self, size: int) -> tuple[Array, float]:
        prior = self.prior or priors.Gamma(1, 0)
        return np.full(size, float(prior.rate)), prior.shape - 1.0

    def outside_support(self, rows: Array) -> Array:
        return rows < 0

    def sample(self, params: ExponentialParams, labels: Array, rng: np.random.Generator) -> Array:
        return rng.exponential(1 / params.rates[labels])

    def domains(self) -> dict[str, Domain]:
        return {"rates": Positive()}

    def bind(self, survey: Any, sample: ClusteredSample) -> Self:
        return replace(self, scale=_lowest_deciles(sample.rows))

    def coordinates(self, points: Array, sample: Array) -> Array:
        return np.log(points + _lowest_deciles(sample))

    def typical(self, params: ExponentialParams) -> Array:
        return 1 / params.rates

    def diagnose(self, params: ExponentialParams, stats: Sums, columns: Sequence[str]) -> list[str]:
        return describe_collapse(params.rates * self.scale)

    def collapse_gains(
        self, params: ExponentialParams, stats: Sums, thin: Array, n_columns: int
    ) -> Array:
        return 2 * concentration_gains(params.rates * self.scale, thin)  # a variance is 1 / rate²


def _lowest_deciles(rows: Array) -> Array:
    """Return the lowest decile of each column's positive values, (d,), or 1 if it has none."""
    return np.array([np.quantile(x[x > 0], 0.1) if x.any() else 1.0 for x in rows.T])
