"""The multivariate normal family."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Literal, Self

import numpy as np

from daskem.errors import ArgumentError, DataError
from daskem.families import covariance as cov
from daskem.families.base import Family, Fixed, Summary, hold
from daskem.families.fused import fused_summary
from daskem.families.sample import Ranges, Sample
from daskem.families.statistics import Moments, diagonals, eigenvalues, per_component
from daskem.kernels import Quadratic, backend
from daskem.kernels.arrays import Array

#: The default floor, as a share of each column's variance within the starting clusters.
FLOOR = 1e-6
# The fused kernels sum about the current means. Past this many standard deviations from the new
# ones, that cancels too many digits.
_FAR = 100.0


@dataclass(frozen=True)
class GaussianParams:
    means: Array  # (K, d)
    covariances: Array  # shaped by the structure, as in scikit-learn
    precisions_cholesky: Array  # the same shape; U with U·Uᵀ = Σ⁻¹


@dataclass(frozen=True)
class Gaussian(Family[GaussianParams, Moments]):
    """Normal components, with fields `means` and `covariances`.

    Parameters
    ----------
    covariance : {"full", "tied", "diag", "spherical"}, or mclust's "VVV", "EEE", "VVI", "VII"
    reg_covar : float or "auto"
        A number is added to the diagonal of every covariance. "auto" adds nothing, and keeps the
        covariances above a millionth of each column's variance within the starting clusters.
    """

    covariance: str = "full"
    reg_covar: float | Literal["auto"] = "auto"
    # Each column's variance within the starting clusters. `bind` fills it in.
    spread: Array = field(default=None, kw_only=True, repr=False, compare=False)

    params_type = GaussianParams
    centre_field = "means"
    devices = ("cpu", "cuda")

    def __post_init__(self) -> None:
        if not isinstance(self.covariance, str) or self.covariance not in cov.STRUCTURES:
            raise ArgumentError(
                f"The covariance type must be one of {', '.join(map(repr, cov.STRUCTURES))}, "
                f"but got {self.covariance!r}."
            )
        number = isinstance(self.reg_covar, Real) and 0 <= float(self.reg_covar) < np.inf
        if not number and self.reg_covar != "auto":
            raise ArgumentError(
                f"reg_covar must be 'auto' or a number ≥ 0, but got {self.reg_covar!r}."
            )

    @property
    def structure(self) -> cov.Structure:
        return cov.STRUCTURES[self.covariance]

    def initial(self, rows: Array, resp: Array) -> GaussianParams:
        stats = Moments.of(rows, resp, self.structure.diagonal)
        # One extra row of the usual spread keeps a small cluster from starting collapsed.
        scatter = stats.scatter + cov.as_matrix(self.spread, stats.scatter)
        estimate = self.structure.estimate(stats.count + 1, scatter)
        return self._params(stats.mean, self._regularised(estimate))

    def log_density(self, params: GaussianParams, rows: Array) -> Array:
        return backend(rows).evaluate(self._form(params), rows)

    def statistics(self, params: GaussianParams, rows: Array, resp: Array) -> Moments:
        return Moments.of(rows, resp, self.structure.diagonal)

    def maximize(self, params: GaussianParams, stats: Moments, fixed: Fixed) -> GaussianParams:
        means = hold("means", stats.mean, params, fixed)
        stack = self._regularised(self.structure.estimate(stats.count, stats.scatter_about(means)))
        if "covariances" in fixed:
            # A shared matrix stays only if every component that shares it is fixed.
            held = fixed["covariances"].reshape(len(stack), -1).all(axis=1)
            old = self.structure.stack(params.covariances)
            stack = np.where(per_component(held, stack), old, stack)
        return self._params(means, stack)

    def summarize(
        self, params: GaussianParams, log_weights: Array, rows: Array, weights: Array | None
    ) -> Summary:
        summary = fused_summary(self._form(params), log_weights, rows, weights, self.temperature)
        old = diagonals(self.structure.stack(params.covariances))
        reach = _FAR * np.sqrt(np.maximum(summary.stats.variances, old))
        moved = np.abs(summary.stats.mean - params.means)[summary.counts > 0]
        if (moved > reach[summary.counts > 0]).any():
            return super().summarize(params, log_weights, rows, weights)
        return summary

    def _form(self, params: GaussianParams) -> Quadratic:
        """ln N(x | μ, Σ) = ln |U| − (d/2) ln 2π − ‖(x − μ)·U‖² / 2."""
        k, d = params.means.shape
        factors = self.structure.stack(params.precisions_cholesky)
        factors = np.broadcast_to(factors, (k, d) if self.structure.diagonal else (k, d, d))
        offsets = np.log(diagonals(factors)).sum(axis=1) - d / 2 * np.log(2 * np.pi)
        return Quadratic(params.means, factors * np.sqrt(0.5), offsets)

    @property
    def _floor(self) -> Array:
        # A constant column has no scale of its own, and any floor gives it the same labels.
        return self.structure.floor(FLOOR * np.where(self.spread > 0, self.spread, 1.0))

    def _regularised(self, stack: Array) -> Array:
        if self.reg_covar == "auto":
            return cov.raise_to(self._floor, stack)
        return stack + cov.as_matrix(np.full(stack.shape[1], self.reg_covar), stack)

    def _params(self, means: Array, stack: Array) -> GaussianParams:
        try:
            factors = cov.inverse_factor(stack)
        except np.linalg.LinAlgError:
            raise DataError(
                f"Covariance {cov.first_indefinite(stack)} became singular with "
                f"reg_covar={self.reg_covar!r}: its rows lie on a line or a point. Use "
                "reg_covar='auto', a larger reg_covar, or fewer components."
            ) from None
        return GaussianParams(means, self.structure.public(stack), self.structure.public(factors))

    def shapes(self, n_components: int, n_columns: int) -> dict[str, tuple[int, ...]]:
        k, d = n_components, n_columns
        return {"means": (k, d), "covariances": self.structure.shape(k, d)}

    def n_parameters(self, n_components: int, n_columns: int) -> int:
        return n_components * n_columns + self.structure.n_parameters(n_components, n_columns)

    def check(self, fields: Mapping[str, Array]) -> None:
        if "covariances" in fields:
            cov.check_definite("covariances", self.structure.stack(fields["covariances"]))

    def with_fields(self, params: GaussianParams, fields: Mapping[str, Array]) -> GaussianParams:
        params = super().with_fields(params, fields)
        return self._params(params.means, self.structure.stack(params.covariances))

    def sample(self, params: GaussianParams, labels: Array, rng: np.random.Generator) -> Array:
        noise = rng.standard_normal((len(labels), params.means.shape[1]))
        stack = self.structure.stack(params.covariances)
        if self.structure.diagonal:
            return params.means[labels] + noise * np.sqrt(stack)[labels]
        for k in np.unique(labels):
            noise[labels == k] = noise[labels == k] @ np.linalg.cholesky(stack[k % len(stack)]).T
        return params.means[labels] + noise

    def survey(self, rows: Array) -> Ranges:
        return Ranges.of(rows)

    def bind(self, survey: Ranges, sample: Sample) -> Self:
        return replace(self, spread=sample.spread(survey))

    def coordinates(self, points: Array, sample: Array) -> Array:
        if not self.structure.scale_free:
            return points
        deviations = (sample - sample[0]).std(axis=0)
        return (points - sample[0]) / np.where(deviations > 0, deviations, np.inf)

    def diagnose(self, params: GaussianParams, stats: Moments, columns: Sequence[str]) -> list[str]:
        own = cov.in_units(self.structure.estimate(stats.count, stats.scatter), self._floor)
        pooled = stats.scatter.sum(axis=0, keepdims=True) / stats.count.sum()
        pooled = cov.in_units(pooled, np.broadcast_to(self._floor, len(columns)))[0]
        values, vectors = np.linalg.eigh(pooled) if pooled.ndim == 2 else (pooled, None)
        flat = values <= 1
        involved = flat if vectors is None else (vectors[:, flat] ** 2).sum(axis=1) > 1e-3
        problems = []
        if involved.any():
            names = ", ".join(name for name, bad in zip(columns, involved, strict=True) if bad)
            problems.append(
                f"Within every component, these columns are constant or determine one another: "
                f"{names}. The likelihood then depends on the covariance floor. Drop the "
                "redundant ones."
            )
        collapsed = ((eigenvalues(own) <= 1).sum(axis=1) > flat.sum()) & (stats.count > 0)
        if collapsed.any():
            problems.append(
                f"Components {np.flatnonzero(collapsed).tolist()} collapsed onto repeated values "
                "or too few rows, so the likelihood depends on the covariance floor. Use fewer "
                "components, a simpler covariance type or a numeric reg_covar."
            )
        return problems
