"""What the families with a mean and a covariance share: structure, floor and geometry."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, Literal, TypeVar

import numpy as np

from daskem.core.arguments import is_auto
from daskem.core.matrices import (
    as_matrix,
    diagonals,
    eigenvalues,
    first_indefinite,
    floor_eigenvalues,
    in_units,
    inverse_factor,
    log_determinants,
)
from daskem.core.parameters import Domain, Shape
from daskem.core.statistics.base import average, per_component
from daskem.core.statistics.moments import Moments
from daskem.errors import ArgumentError, DataError
from daskem.families.base import Family, Fixed
from daskem.families.capabilities import NEAR_LIMIT, SeedingHints
from daskem.families.elliptical.collapse import CollapseCheck
from daskem.families.elliptical.covariance import Structure
from daskem.families.elliptical.decomposed import STRUCTURES
from daskem.families.imputing import fill_with_residuals
from daskem.kernels import Quadratic, backend, missing_value_kernels
from daskem.kernels.arrays import Array, has_missing, to_host
from daskem.kernels.threads import cached

#: The default floor, as a share of each column's variance in the narrowest starting cluster.
FLOOR = 1e-6


@dataclass(frozen=True)
class GaussianParams:
    """The means and covariances of K components."""

    means: Array  # (K, d)
    covariances: Array  # shaped by the structure, as in scikit-learn
    precisions_cholesky: Array  # the same shape; U with U·Uᵀ = Σ⁻¹


EllipticalParams = TypeVar("EllipticalParams", bound=GaussianParams)


@dataclass(frozen=True)
class Mahalanobis:
    """What an elliptical density needs to know of each row's observed values."""

    distances: Array  # squared, from each mean, (n, K)
    log_scales: Array  # −ln |Σ| / 2 over the observed columns, (n, K)
    n_observed: Array  # (n, 1)


class Elliptical(Family[EllipticalParams, Any]):
    """The base of the families whose density depends on a row only by its Mahalanobis distance."""

    covariance: str
    reg_covar: float | Literal["auto"]
    spread: Array  # each column's variance in the narrowest starting cluster; `bind` fills it in

    marginalizes = True

    def __post_init__(self) -> None:
        if not isinstance(self.covariance, str) or self.covariance not in STRUCTURES:
            raise ArgumentError(
                f"The covariance type must be one of {', '.join(map(repr, STRUCTURES))}, "
                f"but got {self.covariance!r}."
            )
        is_number = isinstance(self.reg_covar, Real) and 0 <= float(self.reg_covar) < np.inf
        if not (is_number or is_auto(self.reg_covar)):
            raise ArgumentError(
                f"reg_covar must be 'auto' or a number ≥ 0, but got {self.reg_covar!r}."
            )

    @property
    def structure(self) -> Structure:
        """The covariance structure that `covariance` names."""
        return STRUCTURES[self.covariance]

    def factors(self, params: GaussianParams, times: float = 1.0) -> Array:
        """Return each precision's factor U, `times` a number: (K, d, d), or (K, d) if diagonal."""
        return precision_factors(params, self.structure, times)

    def make_params(self, means: Array, stack: Array) -> GaussianParams:
        """Return the parameters with these means and this stack of covariances, and its factors."""
        try:
            factors = inverse_factor(stack)
        except np.linalg.LinAlgError:
            raise self._singular_error(stack) from None
        return GaussianParams(means, self.structure.public(stack), self.structure.public(factors))

    def shapes(self, n_components: int, n_columns: int) -> dict[str, Shape]:
        """Return the shapes of `means` and of `covariances`, which depends on the structure."""
        return {
            "means": (n_components, n_columns),
            "covariances": self.structure.shape(n_components, n_columns),
        }

    def backtrack(self, old: EllipticalParams, new: EllipticalParams) -> EllipticalParams:
        """Keep the new parameters: the M-step never descends, so a shorter one gains nothing."""
        return new

    def domains(self) -> dict[str, Domain]:
        """Return the domain of `covariances`: positive definite matrices of the structure."""
        return {"covariances": self.structure}

    def seeding_hints(self) -> SeedingHints:
        """Tell the search that `means` are centres, and how units and correlations matter."""
        correlated = not self.structure.diagonal
        return SeedingHints(
            centre_field="means",
            scale_free=self.structure.scale_free,
            correlated=correlated,
            correlated_blocks=lambda rows: [rows] if correlated and rows.shape[1] > 1 else [],
        )

    def diagnose(self, params: EllipticalParams, stats: Any, columns: Sequence[str]) -> list[str]:
        """Describe the columns and components whose covariance has collapsed to the floor."""
        return self._collapse_check(params, stats).describe(columns, self._to_values)

    def _to_values(self, means: Array) -> Array:
        """Return some means, (K, d), in the units of the columns."""
        return means

    def mark_at_limits(self, params: EllipticalParams) -> dict[str, Array]:
        """Mark all fields of the components, or of their independent columns, on the floor."""
        if self.reg_covar == 0:
            return {}
        stack = self.structure.stack(params.covariances)
        floor = diagonals(self._regularize(np.zeros(stack[:1].shape)))
        is_flat: Any = eigenvalues(in_units(stack, floor)) <= NEAR_LIMIT
        if not self.structure.diagonal:
            is_flat = is_flat.any(axis=1, keepdims=True)
        if self.structure.shared:
            is_flat = is_flat.any(axis=0, keepdims=True)
        return dict.fromkeys(vars(params), is_flat)

    def collapse_gains(
        self, params: EllipticalParams, stats: Any, thin: Array, n_columns: int
    ) -> Array:
        """Return the log-density that a row owes to a collapsed or `thin` component, (K,)."""
        return self._collapse_check(params, stats).gains(thin)

    @abstractmethod
    def _covariance_moments(self, stats: Any) -> Moments:
        """Return the moments from which the M-step makes the covariances."""

    def _collapse_check(self, params: GaussianParams, stats: Any) -> CollapseCheck:
        """Return the comparison of these statistics with the covariance floor."""
        fitted = self.structure.stack(params.covariances)
        return CollapseCheck(self.structure, self._floor, self._covariance_moments(stats), fitted)

    def _mahalanobis(self, params: GaussianParams, rows: Array) -> Mahalanobis:
        """Measure rows, which may hold NaN, against each component. The result is on the host."""
        rows = to_host(rows)
        factors = self.factors(params)
        observed = ~np.isnan(rows)
        complete = observed.all(axis=1)
        # `corrections` turn each ln |Σ| into that of a row's observed columns.
        distances, corrections = np.zeros((2, len(rows), len(factors)))
        if complete.any():
            form = cached(_distance_form, params, self.covariance)
            distances[complete] = -backend(rows).evaluate(form, rows[complete])
        if not complete.all():
            normals = missing_value_kernels(params.means, factors)
            distances[~complete], corrections[~complete] = normals.distances(rows[~complete])
        log_scales = log_determinants(factors) - corrections / 2
        return Mahalanobis(distances, log_scales, observed.sum(axis=1)[:, None])

    def _expected_moments(
        self, params: GaussianParams, rows: Array, *, weights: Array, resp: Array
    ) -> Moments:
        """Return the expected moments of rows that may hold NaN, under `weights`, (n, K).

        The conditional covariance of a row's missing values is weighted by `resp` instead.
        """
        if not has_missing(rows):
            return self._complete_moments(rows, weights)
        normals = missing_value_kernels(params.means, self.factors(params))
        raw = normals.moments(to_host(rows), to_host(weights), to_host(resp))
        return self.structure.moments.from_raw(raw)

    def _complete_moments(self, rows: Array, weights: Array) -> Moments:
        """Return the moments of rows without missing values, under `weights`, (n, K)."""
        return self.structure.moments.of(rows, weights, self.structure.diagonal)

    def _initial_gaussians(self, rows: Array, resp: Array) -> GaussianParams:
        """Return the mean and the covariance of each starting cluster."""
        stats = self._with_extra_row(self._complete_moments(rows, resp))
        return self.make_params(stats.mean, self._fit_covariances(stats.count, stats.scatter, None))

    def _with_extra_row(self, stats: Moments) -> Moments:
        """Add a row of the usual spread to each cluster, so that no small one starts collapsed."""
        extra_rows = per_component(stats.sum_by_scatter(np.ones(len(stats.count))), stats.scatter)
        scatter = stats.scatter + extra_rows * as_matrix(self.spread, stats.scatter)
        return type(stats)(stats.count + 1, stats.mean, scatter)

    def _fit_covariances(self, count: Array, scatter: Array, last: Array | None) -> Array:
        """Return the regularised stack of covariances. Some structures start from the `last`."""
        try:
            with np.errstate(divide="raise", invalid="raise"):
                return self.structure.fit(count, scatter, last, self._regularize)
        except (FloatingPointError, np.linalg.LinAlgError):
            raise self._singular_error(average(scatter, count)) from None

    def _finish_m_step(
        self, old: GaussianParams, means: Array, *, count: Array, scatter: Array, fixed: Fixed
    ) -> GaussianParams:
        """Return the new means with their covariances, given the scatter about those means."""
        last = self.structure.stack(old.covariances)
        stack = self._fit_covariances(count, scatter, last)
        if "covariances" in fixed:
            # A shared matrix stays only if every component that shares it is fixed.
            held = np.all(fixed["covariances"].reshape(len(stack), -1), axis=1)
            stack = np.where(per_component(held, stack), last, stack)
        return self.make_params(means, stack)

    @property
    def _floor(self) -> Array:
        """The diagonal of the lowest covariance that `reg_covar="auto"` allows."""
        # A constant column has no scale of its own, and any floor gives it the same labels.
        return self.structure.floor(FLOOR * np.where(self.spread > 0, self.spread, 1.0))

    def _regularize(self, stack: Array) -> Array:
        """Lift covariances to the floor, or add a numeric `reg_covar` to their diagonals."""
        if self.reg_covar == "auto":
            return floor_eigenvalues(self._floor, stack)
        return stack + as_matrix(np.full(stack.shape[1], self.reg_covar), stack)

    def _singular_error(self, stack: Array) -> DataError:
        """Return the error that explains why a stack of covariances cannot be factored."""
        if not np.isfinite(stack).all():
            return DataError("The covariances overflow. Rescale X or sample_weight.")
        if self.reg_covar == "auto":
            return DataError(
                f"Covariance {first_indefinite(stack)} spans more digits than float64 has. Turn "
                "any fill values in X, such as -9999, into NaN, or use diagonal covariances."
            )
        return DataError(
            f"Covariance {first_indefinite(stack)} became singular with "
            f"reg_covar={self.reg_covar!r}: its rows lie on a line or a point. Use "
            "reg_covar='auto', a larger reg_covar, or fewer components."
        )

    def _sample_deviations(
        self, params: GaussianParams, labels: Array, rng: np.random.Generator
    ) -> Array:
        """Draw one row from N(0, Σ_k) for each component k in `labels`."""
        normals = rng.standard_normal((len(labels), params.means.shape[1]))
        return self._deviations(params, labels, normals)

    def _deviations(self, params: GaussianParams, labels: Array, rows: Array) -> Array:
        """Turn rows of standard normal values, which may be overwritten, into rows of N(0, Σ_k)."""
        stack = self.structure.stack(params.covariances)
        if self.structure.diagonal:
            return rows * np.sqrt(stack)[labels]
        for k in np.unique(labels):
            covariance = stack[k] if len(stack) > 1 else stack[0]
            rows[labels == k] = rows[labels == k] @ np.linalg.cholesky(covariance).T
        return rows

    def _conditional_means(self, params: GaussianParams, rows: Array, resp: Array) -> Array:
        """Return the rows with each NaN replaced by its regression on the others, under `resp`."""
        return missing_value_kernels(params.means, self.factors(params)).impute(rows, resp)

    def _conditional_draws(
        self, params: GaussianParams, rows: Array, labels: Array, normals: Array
    ) -> Array:
        """Return the rows with each NaN drawn given the others, from normal values, (n, d)."""
        deviations = self._deviations(params, labels, normals)
        means = partial(self._conditional_means, params)
        return fill_with_residuals(means, rows, deviations, labels, len(params.means))


def precision_factors(params: GaussianParams, structure: Structure, times: float = 1.0) -> Array:
    """Return `times` each component's U with U·Uᵀ = Σ⁻¹, with a shared one repeated K times."""
    k, d = params.means.shape
    stack = times * structure.stack(params.precisions_cholesky)
    shape = (k, d) if structure.diagonal else (k, d, d)
    return stack if stack.shape == shape else np.broadcast_to(stack, shape)


def _distance_form(params: GaussianParams, covariance: str) -> Quadratic:
    """Return the negated squared Mahalanobis distance to each component, as the kernels take it."""
    factors = precision_factors(params, STRUCTURES[covariance])
    return Quadratic(params.means, factors, np.zeros(len(factors)))
