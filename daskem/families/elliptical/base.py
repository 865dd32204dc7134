"""What the families with a mean and a covariance share: structure, floor and geometry."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any, ClassVar, Literal, TypeVar

import numpy as np

from daskem.core.matrices import (
    as_matrix,
    check_definite,
    eigenvalues,
    first_indefinite,
    floor_eigenvalues,
    in_units,
    inverse_factor,
    is_definite,
    log_determinants,
)
from daskem.core.moments import Moments
from daskem.core.statistics import average, per_component
from daskem.errors import ArgumentError, DataError
from daskem.families.base import Caveat, Family, Fixed, SplitByValue
from daskem.families.elliptical import covariance as cov
from daskem.families.elliptical.collapse import covariance_gains
from daskem.families.elliptical.decomposed import STRUCTURES
from daskem.kernels import Quadratic, backend, missing_value_kernels
from daskem.kernels.arrays import Array, has_missing, to_host

#: The default floor, as a share of each column's variance in the narrowest starting cluster.
FLOOR = 1e-6


@dataclass(frozen=True)
class GaussianParams:
    means: Array  # (K, d)
    covariances: Array  # shaped by the structure, as in scikit-learn
    precisions_cholesky: Array  # the same shape; U with U·Uᵀ = Σ⁻¹


Shaped = TypeVar("Shaped", bound=GaussianParams)


class Elliptical(Family[Shaped, Any]):
    covariance: str
    reg_covar: float | Literal["auto"]
    spread: Array  # each column's variance in the narrowest starting cluster; `bind` fills it in

    centre_field: ClassVar[str | None] = "means"
    marginalizes = True

    def __post_init__(self) -> None:
        if not isinstance(self.covariance, str) or self.covariance not in STRUCTURES:
            raise ArgumentError(
                f"The covariance type must be one of {', '.join(map(repr, STRUCTURES))}, "
                f"but got {self.covariance!r}."
            )
        number = isinstance(self.reg_covar, Real) and 0 <= float(self.reg_covar) < np.inf
        if not number and not (isinstance(self.reg_covar, str) and self.reg_covar == "auto"):
            raise ArgumentError(
                f"reg_covar must be 'auto' or a number ≥ 0, but got {self.reg_covar!r}."
            )

    @property
    def structure(self) -> cov.Structure:
        return STRUCTURES[self.covariance]

    def factors(self, params: GaussianParams, times: float = 1.0) -> Array:
        """Return each component's U, (K, d, d), or (K, d) for diagonal matrices."""
        k, d = params.means.shape
        stack = times * self.structure.stack(params.precisions_cholesky)
        shape = (k, d) if self.structure.diagonal else (k, d, d)
        return stack if stack.shape == shape else np.broadcast_to(stack, shape)

    def _geometry(self, params: GaussianParams, rows: Array) -> tuple[Array, Array, Array]:
        """Return the observed values' squared distances, their −ln |Σ| / 2, and their number."""
        factors, observed = self.factors(params), ~np.isnan(rows := to_host(rows))
        distances, logs = np.zeros((2, len(rows), len(factors)))
        complete = observed.all(axis=1)
        if complete.any():
            form = Quadratic(params.means, factors, np.zeros(len(factors)))
            distances[complete] = -backend(rows).evaluate(form, rows[complete])
        if not complete.all():
            normals = missing_value_kernels(params.means, factors)
            distances[~complete], logs[~complete] = normals.distances(rows[~complete])
        return distances, log_determinants(factors) - logs / 2, observed.sum(axis=1)[:, None]

    def _moments(self, params: GaussianParams, rows: Array, weights: Array, resp: Array) -> Moments:
        """Return the rows' expected moments under `weights`. Gaps add their doubt under `resp`."""
        if not has_missing(rows):
            return self._complete_moments(rows, weights)
        normals = missing_value_kernels(params.means, self.factors(params))
        return self.structure.moments.from_raw(
            normals.moments(*map(to_host, (rows, weights, resp)))
        )

    def _complete_moments(self, rows: Array, weights: Array) -> Moments:
        return self.structure.moments.of(rows, weights, self.structure.diagonal)

    def _start(self, rows: Array, resp: Array) -> GaussianParams:
        stats = self._complete_moments(rows, resp)
        # One extra row of the usual spread keeps a small cluster from starting collapsed.
        extra = per_component(stats.grouped(np.ones(len(stats.count))), stats.scatter)
        scatter = stats.scatter + extra * as_matrix(self.spread, stats.scatter)
        return self.factored(stats.mean, self._stack(stats.count + 1, scatter, None))

    def _stack(self, count: Array, scatter: Array, last: Array | None) -> Array:
        try:
            with np.errstate(divide="raise", invalid="raise"):
                return self.structure.fit(count, scatter, last, self._regularised)
        except (FloatingPointError, np.linalg.LinAlgError):
            raise self._singular(average(scatter, count)) from None

    def _fitted(
        self, old: GaussianParams, means: Array, count: Array, scatter: Array, fixed: Fixed
    ) -> GaussianParams:
        """Finish an M-step, given the scatter about the new means."""
        last = self.structure.stack(old.covariances)
        stack = self._stack(count, scatter, last)
        if "covariances" in fixed:
            # A shared matrix stays only if every component that shares it is fixed.
            held = fixed["covariances"].reshape(len(stack), -1).all(axis=1)
            stack = np.where(per_component(held, stack), last, stack)
        return self.factored(means, stack)

    @property
    def _floor(self) -> Array:
        # A constant column has no scale of its own, and any floor gives it the same labels.
        return self.structure.floor(FLOOR * np.where(self.spread > 0, self.spread, 1.0))

    def _regularised(self, stack: Array) -> Array:
        if self.reg_covar == "auto":
            return floor_eigenvalues(self._floor, stack)
        return stack + as_matrix(np.full(stack.shape[1], self.reg_covar), stack)

    def factored(self, means: Array, stack: Array) -> GaussianParams:
        try:
            factors = inverse_factor(stack)
        except np.linalg.LinAlgError:
            raise self._singular(stack) from None
        return GaussianParams(means, self.structure.public(stack), self.structure.public(factors))

    def _singular(self, stack: Array) -> DataError:
        if not np.isfinite(stack).all():
            return DataError("The covariances overflow. Rescale X or sample_weight.")
        if self.reg_covar == "auto":
            return DataError(
                f"Covariance {first_indefinite(stack)} spans more digits than float64 has. "
                "Turn any fill values in X into NaN, or use diagonal covariances."
            )
        return DataError(
            f"Covariance {first_indefinite(stack)} became singular with "
            f"reg_covar={self.reg_covar!r}: its rows lie on a line or a point. Use "
            "reg_covar='auto', a larger reg_covar, or fewer components."
        )

    def shapes(self, n_components: int, n_columns: int) -> dict[str, tuple[int, ...]]:
        k, d = n_components, n_columns
        return {"means": (k, d), "covariances": self.structure.shape(k, d)}

    def free_counts(self, n_components: int, n_columns: int) -> dict[str, int]:
        covariances = self.structure.n_parameters(n_components, n_columns)
        return super().free_counts(n_components, n_columns) | {"covariances": covariances}

    def read_field(self, name: str, value: Any, label: str, k: int, d: int) -> Array:
        given = super().read_field(name, value, label, k, d)
        if name == "covariances":
            stack = self.structure.stack(given)
            if not np.allclose(self.structure.public(stack), given, 0, 1e-12 * np.abs(given).max()):
                raise ArgumentError(f"With {self.covariance!r}, {label} must be diagonal matrices.")
            check_definite(label, stack)
        return given

    def check(self, fields: Mapping[str, Array]) -> None:
        if "covariances" in fields:
            check_definite("covariances", self.structure.stack(fields["covariances"]))

    def check_fixed(self, fixed: Fixed) -> None:
        if not self.structure.separate and len(set(fixed.get("covariances", ()))) > 1:
            raise ArgumentError(
                f"With {self.covariance!r} the components share parts of their covariances. Fix "
                "those of all components or of none."
            )

    def with_fields(self, params: Shaped, fields: Mapping[str, Array]) -> Shaped:
        params = super().with_fields(params, fields)
        factored = self.factored(params.means, self.structure.stack(params.covariances))
        return replace(params, **vars(factored))

    def backtrack(self, old: Shaped, new: Shaped) -> Shaped:
        return new

    def _deviations(self, params: GaussianParams, labels: Array, rng: np.random.Generator) -> Array:
        """Draw from N(0, Σ_k)."""
        noise = rng.standard_normal((len(labels), params.means.shape[1]))
        stack = self.structure.stack(params.covariances)
        if self.structure.diagonal:
            return noise * np.sqrt(stack)[labels]
        for k in np.unique(labels):
            noise[labels == k] = noise[labels == k] @ np.linalg.cholesky(stack[k % len(stack)]).T
        return noise

    @property
    def scale_free(self) -> bool:
        return self.structure.scale_free

    @property
    def correlated(self) -> bool:
        return not self.structure.diagonal

    def correlated_blocks(self, rows: Array) -> list[Array]:
        return [rows] if self.correlated and rows.shape[1] > 1 else []

    @abstractmethod
    def _spread_moments(self, stats: Any) -> Moments:
        """Return the moments from which the M-step makes the covariances."""

    def diagnose(self, params: Shaped, stats: Any, columns: Sequence[str]) -> list[str]:
        return self._degeneracies(self._spread_moments(stats), columns)

    def collapse_gains(self, params: Shaped, stats: Any, thin: Array, n_columns: int) -> Array:
        moments, floor = self._spread_moments(stats), np.broadcast_to(self._floor, n_columns)
        stack = self.structure.stack(params.covariances)
        fitted = in_units(stack, floor)
        # A sphere has one eigenvalue, which stands for all directions.
        n_flat = self._n_flat(moments) * n_columns // stack.shape[1]
        scaled = replace(
            moments, mean=moments.mean / floor**0.5, scatter=in_units(moments.scatter, floor)
        )
        return covariance_gains(
            fitted=np.broadcast_to(fitted, (len(thin), *fitted.shape[1:])),
            n_flat=np.broadcast_to(n_flat, len(thin)),
            stats=scaled,
            thin=thin,
        )

    def _n_flat(self, stats: Moments) -> Array:
        """Return how many eigenvalues of each covariance would lie under the floor."""
        below_floor = partial(floor_eigenvalues, self._floor / 2)
        own = self.structure.fit(stats.count, stats.scatter, None, below_floor)
        return (eigenvalues(in_units(own, self._floor)) <= 1).sum(axis=1)

    def _degeneracies(self, stats: Moments, columns: Sequence[str]) -> list[str]:
        count, scatter = stats.count, stats.scatter
        if self.structure.separate and is_definite(average(scatter, count), self._floor):
            return []
        pooled = scatter.sum(axis=0, keepdims=True) / count.sum()
        pooled = in_units(pooled, np.broadcast_to(self._floor, len(columns)))[0]
        values, vectors = np.linalg.eigh(pooled) if pooled.ndim == 2 else (pooled, None)
        flat = values <= 1
        involved = flat if vectors is None else (vectors[:, flat] ** 2).sum(axis=1) > 1e-3
        problems: list[str] = []
        if involved.any():
            names = ", ".join(name for name, bad in zip(columns, involved, strict=True) if bad)
            problem = (
                f"Within every component, these columns are constant or determine one another: "
                f"{names}. The likelihood then depends on the covariance floor. Drop the "
                "redundant ones, and give a column of few values its own family in a Product."
            )
            # If the means differ there, each component has instead taken one value for itself.
            kind = Caveat if self._flat_overall(stats, flat.sum()) else SplitByValue
            problems.append(kind(problem))
        collapsed = (self._n_flat(stats) > flat.sum()) & (count > 0)
        if collapsed.any():
            problems.append(
                f"Components {np.flatnonzero(collapsed).tolist()} collapsed onto repeated values "
                "or too few rows, so the likelihood depends on the covariance floor. Use fewer "
                "components, a simpler covariance type or a numeric reg_covar."
            )
        return problems

    def _flat_overall(self, stats: Moments, n_directions: int) -> bool:
        """Whether all rows together are under the floor in so many directions."""
        total = stats.count.sum()
        scatter = stats.scatter_about(stats.count @ stats.mean / total).sum(axis=0, keepdims=True)
        floor = np.broadcast_to(self._floor, stats.mean.shape[1])
        return bool((eigenvalues(in_units(scatter / total, floor)) <= 1).sum() >= n_directions)
