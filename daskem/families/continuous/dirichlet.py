"""Compositions: rows of shares that sum to 1."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import gammaln

from daskem.core.columns.schema import Schema
from daskem.core.parameters import NORM_TOLERANCE, Domain, Positive, Shape
from daskem.core.statistics.base import Sums
from daskem.errors import DataError
from daskem.families.capabilities import check_numeric_columns
from daskem.families.continuous.beta import FLOAT16_ZERO
from daskem.families.continuous.concentration import (
    concentration_gains,
    describe_collapse,
    dirichlet_concentrations,
    mark_collapsed,
)
from daskem.families.exponential_family import ExponentialFamily
from daskem.kernels.arrays import Array


@dataclass(frozen=True)
class DirichletParams:
    """The parameters of `Dirichlet`."""

    concentrations: Array  # (K, d)


@dataclass(frozen=True)
class Dirichlet(ExponentialFamily[DirichletParams]):
    """Dirichlet distributions, for rows of positive proportions that sum to 1.

    The density of a row is proportional to Π x^(α − 1). The only field is `concentrations`, which
    holds α and has the shape (K, d).
    """

    params_type = DirichletParams
    support = "rows of values > 0 that sum to 1"
    devices = ("cpu",)

    def sufficient(self, rows: Array) -> Array:
        """Return T(x) = ln x, (n, d), after scaling each row to a sum of exactly 1."""
        rows = np.where(rows == 0, FLOAT16_ZERO, rows)
        return np.log(rows / rows.sum(axis=1, keepdims=True))

    def log_partition(self, eta: Array) -> Array:
        """Return A = Σ ln Γ(α) − ln Γ(Σ α), (K,)."""
        return gammaln(eta + 1).sum(axis=1) - gammaln((eta + 1).sum(axis=1))

    def natural(self, params: DirichletParams) -> Array:
        """Return η = α − 1, (K, d)."""
        return params.concentrations - 1

    def from_mean(self, mean: Array) -> DirichletParams:
        """Return the α under which ln x has these means."""
        return DirichletParams(dirichlet_concentrations(mean, held=np.full_like(mean, np.nan)))

    def shapes(self, n_components: int, n_columns: int) -> dict[str, Shape]:
        """Return the shape of the one field, `concentrations`."""
        return {"concentrations": (n_components, n_columns)}

    def outside_support(self, rows: Array) -> Array:
        """Return a mask of any values that are not positive, or else of rows not summing to 1."""
        too_low = rows < 0 if rows.dtype == np.float16 else rows <= 0
        if too_low.any():
            return too_low
        return abs(rows.sum(axis=1, dtype=np.float64) - 1) > NORM_TOLERANCE

    def sample(self, params: DirichletParams, labels: Array, rng: np.random.Generator) -> Array:
        """Draw a row from each component in `labels`, as gamma variates over their sum."""
        # A small concentration underflows to 0, which is outside the support.
        amounts = np.maximum(rng.gamma(params.concentrations[labels]), 1e-290)
        return amounts / amounts.sum(axis=1, keepdims=True)

    def domains(self) -> dict[str, Domain]:
        """Return the domain of the concentrations, which are positive."""
        return {"concentrations": Positive()}

    def for_columns(self, schema: Schema) -> Self:
        """Return the family, or raise unless there are at least two columns, all of numbers."""
        if len(schema.names) < 2:
            raise DataError("Dirichlet needs at least 2 columns. For one proportion, use Beta.")
        check_numeric_columns(self, schema)
        return self

    def coordinates(self, points: Array, sample: Array) -> Array:
        """Return the roots of the shares, on which k-means measures Hellinger's distance."""
        return np.sqrt(points)

    def typical(self, params: DirichletParams) -> Array:
        """Return each component's mean α / Σ α, (K, d)."""
        return params.concentrations / params.concentrations.sum(axis=1, keepdims=True)

    def diagnose(self, params: DirichletParams, stats: Sums, columns: Sequence[str]) -> list[str]:
        """Return a warning's text if some Σ α has run to its limit."""
        return describe_collapse(params.concentrations.sum(axis=1))

    def mark_at_limits(self, params: DirichletParams) -> dict[str, Array]:
        """Mark all fields of the components that have collapsed."""
        return dict.fromkeys(vars(params), mark_collapsed(params.concentrations.sum(axis=1)))

    def collapse_gains(
        self, params: DirichletParams, stats: Sums, thin: Array, n_columns: int
    ) -> Array:
        """Return the log-density that a row owes to a collapsed or `thin` component, (K,)."""
        totals = params.concentrations.sum(axis=1, keepdims=True)
        return (n_columns - 1) * concentration_gains(totals, thin)
