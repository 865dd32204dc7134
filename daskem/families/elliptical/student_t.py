"""The multivariate t family: Gaussians whose tails make room for outliers."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np
from scipy.special import digamma, gammaln

from daskem.core.checks import check_positive, check_setting
from daskem.core.moments import Moments
from daskem.core.outliers import lightly_winsorized, winsorized, winsorized_by_cluster
from daskem.core.sample import ClusteredSample, Ranges
from daskem.core.statistics import Sums, average, join
from daskem.families.base import Fixed, hold
from daskem.families.elliptical.base import Elliptical, GaussianParams
from daskem.kernels.arrays import Array
from daskem.kernels.special import gamma_shape

_START_DOF = 10.0
_DOF_RANGE = 0.5, 1000.0  # repeated rows would lower it for ever, and normal ones raise it


@dataclass(frozen=True)
class StudentTParams(GaussianParams):
    dofs: Array  # (K,)


@dataclass(frozen=True)
class StudentT(Elliptical[StudentTParams]):
    """Student t components. Fields: `means`, `covariances` (the scale matrices) and `dofs`.

    A row is normal given a hidden precision u ~ Gamma(ν/2, ν/2), and the E-step averages over u.

    Parameters
    ----------
    dof : float, optional
        Holds all degrees of freedom at this value. By default each component's are estimated.
    covariance, reg_covar
        As for `Gaussian`.
    """

    dof: float | None = None
    covariance: str = "full"
    reg_covar: float | Literal["auto"] = "auto"
    spread: Array = field(default=None, kw_only=True, repr=False, compare=False)

    params_type = StudentTParams

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dof is not None:
            check_setting("dof", self.dof, 0, above=True)

    def initial(self, rows: Array, resp: Array) -> StudentTParams:
        dofs = np.full(resp.shape[1], float(self.dof or _START_DOF))
        return StudentTParams(
            **vars(self._start(winsorized_by_cluster(rows, resp.argmax(axis=1)), resp)), dofs=dofs
        )

    def log_density(self, params: StudentTParams, rows: Array) -> Array:
        (distances, logs, d), dofs = self._geometry(params, rows), params.dofs
        sizes, which = np.unique(d[:, 0], return_inverse=True)
        halves = sizes[:, None] / 2
        norms = gammaln(dofs / 2 + halves) - gammaln(dofs / 2) - halves * np.log(np.pi * dofs)
        return norms[which] + logs - (dofs + d) / 2 * np.log1p(distances / dofs)

    def statistics(self, params: StudentTParams, rows: Array, resp: Array) -> Any:
        """Return Σφ·E[u − ln u − 1], and the moments under φ·E[u]."""
        (distances, _, d), dofs = self._geometry(params, rows), params.dofs
        precisions = (dofs + d) / (dofs + distances)
        sizes, which = np.unique(d[:, 0], return_inverse=True)
        shapes = (dofs + sizes[:, None]) / 2
        gaps = precisions - np.log(precisions) - 1 + (np.log(shapes) - digamma(shapes))[which]
        tails = Sums(resp.sum(axis=0), (resp * gaps).sum(axis=0)[:, None])
        return join(tails, self._moments(params, rows, resp * precisions, resp))

    def maximize(self, params: StudentTParams, stats: Any, fixed: Fixed) -> StudentTParams:
        tails, moments = stats.parts
        means = hold("means", moments.mean, params, fixed)
        fitted = self._fitted(params, means, stats.count, moments.scatter_about(means), fixed)
        dofs = 2 * gamma_shape(average(tails.total, tails.count)[:, 0])
        dofs = params.dofs if self.dof else hold("dofs", dofs.clip(*_DOF_RANGE), params, fixed)
        return StudentTParams(**vars(fitted), dofs=dofs)

    def shapes(self, n_components: int, n_columns: int) -> dict[str, tuple[int, ...]]:
        shapes = super().shapes(n_components, n_columns)
        return shapes if self.dof else shapes | {"dofs": (n_components,)}

    def check(self, fields: Mapping[str, Array]) -> None:
        super().check(fields)
        check_positive(fields, "dofs")

    def sample(self, params: StudentTParams, labels: Array, rng: np.random.Generator) -> Array:
        halves = params.dofs[labels, None] / 2
        precisions = np.maximum(rng.gamma(halves, 1 / halves), 1e-200)
        return params.means[labels] + self._deviations(params, labels, rng) / np.sqrt(precisions)

    def survey(self, rows: Array, weights: Array | None) -> Ranges:
        return Ranges.of(rows)

    def bind(self, survey: Ranges, sample: ClusteredSample) -> Self:
        bulk = replace(sample, rows=winsorized_by_cluster(sample.rows, sample.labels))
        return replace(self, spread=bulk.floor_spread(survey, self.structure.diagonal))

    def coordinates(self, points: Array, sample: Array) -> Array:
        return winsorized(points, sample)

    def other_coordinates(self, points: Array, sample: Array) -> list[Array]:
        return lightly_winsorized(points, sample)

    def _spread_moments(self, stats: Any) -> Moments:
        return replace(stats.parts[1], count=stats.count)
