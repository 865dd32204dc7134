"""The multivariate t family: Gaussians whose tails make room for outliers."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np
from scipy.special import digamma, gammaincinv, gammaln, ndtri

from daskem.core.checks import check_setting
from daskem.core.outliers import winsorize, winsorize_by_cluster, winsorize_lightly
from daskem.core.parameters import Domain, Positive, Shape
from daskem.core.sample import ClusteredSample
from daskem.core.statistics.base import Sums, average, join
from daskem.core.statistics.moments import Moments
from daskem.core.statistics.ranges import Ranges
from daskem.families.base import Fixed, keep_fixed
from daskem.families.capabilities import NEAR_LIMIT, SeedingHints, Uniforms
from daskem.families.continuous.concentration import gamma_shape
from daskem.families.elliptical.base import Elliptical, GaussianParams
from daskem.kernels.arrays import Array, Learned

_START_DOF = 10.0  # heavy enough to discount outliers, and near enough to a normal
_DOF_RANGE = 0.5, 1000.0  # repeated rows would lower it for ever, and normal ones raise it


@dataclass(frozen=True)
class StudentTParams(GaussianParams):
    """The parameters of `StudentT`, whose `covariances` are its scale matrices."""

    dofs: Array  # (K,)


@dataclass(frozen=True)
class StudentT(Elliptical[StudentTParams]):
    """Multivariate Student t distributions, whose heavy tails make them tolerant of outliers.

    The fields are `means`, `covariances` and `dofs`. Despite its name, `covariances` holds the
    scale matrices. `dofs` holds each component's degrees of freedom, and fewer of them give heavier
    tails.

    Parameters
    ----------
    dof : float, optional
        Holds all degrees of freedom at this value. By default each component's are estimated.
    covariance : {"full", "tied", "diag", "spherical"}, or any of mclust's 14 codes
        The structure of the scale matrices.
    reg_covar : float or "auto"
        A number is added to the diagonal of every scale matrix. "auto" sets a floor from the data.
    """

    dof: float | None = None
    covariance: str = "full"
    reg_covar: float | Literal["auto"] = "auto"
    spread: Learned = field(default=None, kw_only=True, repr=False, compare=False)

    params_type = StudentTParams

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dof is not None:
            check_setting("dof", self.dof, 0, above=True)

    def initial(self, rows: Array, resp: Array) -> StudentTParams:
        """Return each cluster's mean and covariance with outliers clipped, and a starting ν."""
        gaussians = self._initial_gaussians(winsorize_by_cluster(rows, resp.argmax(axis=1)), resp)
        dofs = np.full(resp.shape[1], float(self.dof or _START_DOF))
        return StudentTParams(**vars(gaussians), dofs=dofs)

    def log_density(self, params: StudentTParams, rows: Array) -> Array:
        """Return the multivariate t log-density of each row's observed values, (n, K)."""
        observed = self._mahalanobis(params, rows)
        dofs, d = params.dofs, observed.n_observed
        # The normaliser depends on a row only by its number of observed values.
        distinct_d, inverse = np.unique(d[:, 0], return_inverse=True)
        halves = distinct_d[:, None] / 2
        log_norms = gammaln(dofs / 2 + halves) - gammaln(dofs / 2) - halves * np.log(np.pi * dofs)
        exponents = (dofs + d) / 2 * np.log1p(observed.distances / dofs)
        return log_norms[inverse] + observed.log_scales - exponents

    def statistics(self, params: StudentTParams, rows: Array, resp: Array) -> Any:
        """Return Σφ·E[u − ln u − 1], from which ν follows, and the moments under φ·E[u]."""
        observed = self._mahalanobis(params, rows)
        dofs, d = params.dofs, observed.n_observed
        precisions = (dofs + d) / (dofs + observed.distances)
        distinct_d, inverse = np.unique(d[:, 0], return_inverse=True)
        shapes = (dofs + distinct_d[:, None]) / 2  # of u's posterior
        jensen_gaps = (np.log(shapes) - digamma(shapes))[inverse]  # ln E[u] − E[ln u]
        divergences = precisions - np.log(precisions) - 1 + jensen_gaps
        tails = Sums(resp.sum(axis=0), (resp * divergences).sum(axis=0)[:, None])
        moments = self._expected_moments(params, rows, weights=resp * precisions, resp=resp)
        return join(tails, moments)

    def maximize(self, params: StudentTParams, stats: Any, fixed: Fixed) -> StudentTParams:
        """Return the new means and scale matrices, and the best ν unless `dof` is given."""
        tails, moments = stats.parts
        means = keep_fixed("means", moments.mean, params, fixed)
        gaussians = self._finish_m_step(
            params, means, count=stats.count, scatter=moments.scatter_about(means), fixed=fixed
        )
        if self.dof:
            return StudentTParams(**vars(gaussians), dofs=params.dofs)
        dofs = 2 * gamma_shape(average(tails.total, tails.count)[:, 0])
        dofs = keep_fixed("dofs", dofs.clip(*_DOF_RANGE), params, fixed)
        return StudentTParams(**vars(gaussians), dofs=dofs)

    def shapes(self, n_components: int, n_columns: int) -> dict[str, Shape]:
        """Return the shapes of `means`, `covariances` and, unless `dof` is given, `dofs`."""
        shapes = super().shapes(n_components, n_columns)
        return shapes if self.dof else shapes | {"dofs": (n_components,)}

    def sample(self, params: StudentTParams, labels: Array, rng: np.random.Generator) -> Array:
        """Draw a row from each component in `labels`, as a normal one with a gamma precision."""
        halves = params.dofs[labels, None] / 2
        precisions = np.maximum(rng.gamma(halves, 1 / halves), 1e-200)
        deviations = self._sample_deviations(params, labels, rng)
        return params.means[labels] + deviations / np.sqrt(precisions)

    def impute(self, params: StudentTParams, rows: Array, resp: Array) -> Array:
        """Return the rows with each NaN replaced by its expectation, which is a Gaussian's."""
        return self._conditional_means(params, rows, resp)

    def sample_missing(
        self, params: StudentTParams, rows: Array, labels: Array, uniforms: Uniforms
    ) -> Array:
        """Draw each row's precision given its observed values, and then its NaNs as normal."""
        observed = self._mahalanobis(params, rows)
        dofs = params.dofs[labels, None]
        distances = np.take_along_axis(observed.distances, labels[:, None], axis=1)
        gammas = gammaincinv((dofs + observed.n_observed) / 2, uniforms(1))
        precisions = np.maximum(2 * gammas / (dofs + distances), 1e-200)
        normals = ndtri(uniforms(rows.shape[1])) / np.sqrt(precisions)
        return self._conditional_draws(params, rows, labels, normals)

    def domains(self) -> dict[str, Domain]:
        """Return the domains: positive definite scale matrices, and positive `dofs`."""
        return super().domains() | {"dofs": Positive()}

    def mark_at_limits(self, params: StudentTParams) -> dict[str, Array]:
        """Mark the collapsed components, and the degrees of freedom at an end of their range."""
        masks, (low, high) = super().mark_at_limits(params), _DOF_RANGE
        is_extreme = (params.dofs < low * NEAR_LIMIT) | (params.dofs > high / NEAR_LIMIT)
        return masks | {"dofs": is_extreme[:, None] | masks.get("dofs", False)}

    def survey(self, rows: Array, weights: Array | None) -> Ranges:
        """Return the range of each column."""
        return Ranges.of(rows)

    def bind(self, survey: Ranges, sample: ClusteredSample) -> Self:
        """Return the family with its covariance floor, from the sample with outliers clipped."""
        bulk = replace(sample, rows=winsorize_by_cluster(sample.rows, sample.labels))
        return replace(self, spread=bulk.floor_spread(survey, self.structure.diagonal))

    def coordinates(self, points: Array, sample: Array) -> Array:
        """Return the points with their outliers clipped, for k-means."""
        return winsorize(points, sample)

    def seeding_hints(self) -> SeedingHints:
        """Add to the usual hints that the search should also try lighter clipping."""
        return replace(super().seeding_hints(), other_coordinates=winsorize_lightly)

    def _covariance_moments(self, stats: Any) -> Moments:
        """Return the moments under φ·E[u], with Σφ as their count, as the M-step divides them."""
        _, moments = stats.parts
        return replace(moments, count=stats.count)
