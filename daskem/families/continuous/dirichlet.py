"""Compositions: rows of shares that sum to 1."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import gammaln

from daskem.core.checks import ROUNDING, UNDERFLOW, check_positive
from daskem.core.schema import Schema
from daskem.core.statistics import Sums
from daskem.errors import DataError
from daskem.families.exponential_family import ExponentialFamily
from daskem.kernels.arrays import Array
from daskem.kernels.special import collapsed, concentrations, sharpness_gains


@dataclass(frozen=True)
class DirichletParams:
    concentrations: Array  # (K, d)


@dataclass(frozen=True)
class Dirichlet(ExponentialFamily[DirichletParams]):
    """A row has a density ∝ Π x^(α − 1). The one field is `concentrations`, (K, d)."""

    params_type = DirichletParams
    devices = ("cpu",)
    support = "rows of values > 0 that sum to 1"

    def for_columns(self, schema: Schema) -> Self:
        if len(schema.names) < 2:
            raise DataError("Dirichlet needs at least 2 columns. For one proportion, use Beta.")
        return super().for_columns(schema)

    def sufficient(self, rows: Array) -> Array:
        rows = np.where(rows == 0, UNDERFLOW, rows)
        return np.log(rows / rows.sum(axis=1, keepdims=True))

    def log_partition(self, eta: Array) -> Array:
        return gammaln(eta + 1).sum(axis=1) - gammaln((eta + 1).sum(axis=1))

    def natural(self, params: DirichletParams) -> Array:
        return params.concentrations - 1

    def from_mean(self, mean: Array) -> DirichletParams:
        return DirichletParams(concentrations(mean, np.full_like(mean, np.nan)))

    def shapes(self, n_components: int, n_columns: int) -> dict[str, tuple[int, ...]]:
        return {"concentrations": (n_components, n_columns)}

    def check(self, fields: Mapping[str, Array]) -> None:
        check_positive(fields, "concentrations")

    def outside_support(self, rows: Array) -> Array:
        if (bad := rows < 0 if rows.dtype == np.float16 else rows <= 0).any():
            return bad
        return abs(rows.sum(axis=1, dtype=np.float64) - 1) > ROUNDING

    def sample(self, params: DirichletParams, labels: Array, rng: np.random.Generator) -> Array:
        amounts = np.maximum(rng.gamma(params.concentrations[labels]), 1e-290)
        return amounts / amounts.sum(axis=1, keepdims=True)

    def typical(self, params: DirichletParams) -> Array:
        return params.concentrations / params.concentrations.sum(axis=1, keepdims=True)

    def coordinates(self, points: Array, sample: Array) -> Array:
        return np.sqrt(points)

    def collapse_gains(
        self, params: DirichletParams, stats: Sums, thin: Array, n_columns: int
    ) -> Array:
        return (n_columns - 1) * sharpness_gains(params.concentrations.sum(axis=1)[:, None], thin)

    def diagnose(self, params: DirichletParams, stats: Sums, columns: Sequence[str]) -> list[str]:
        return collapsed(params.concentrations.sum(axis=1))
