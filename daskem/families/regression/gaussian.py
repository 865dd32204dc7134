"""Linear regressions with normal errors: y | x ~ N(a_k + x·b_k, σ²_k)."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from numbers import Real
from typing import Any, Self

import numpy as np

from daskem.core.columns.schema import as_column_list
from daskem.core.parameters import Domain, Positive, Shape
from daskem.core.roles import ColumnRoles
from daskem.core.rows import Rows
from daskem.core.sample import ClusteredSample
from daskem.core.statistics.base import average
from daskem.core.statistics.moments import Moments
from daskem.errors import ArgumentError, DataError
from daskem.families import capabilities
from daskem.families.base import Family, Fixed, keep_fixed
from daskem.families.capabilities import SeedingHints
from daskem.kernels.arrays import Array

# A residual variance is a difference of moments, so below this share of the response's variance
# few of its digits are left.
_MIN_VARIANCE_SHARE = 1e-12
_MIN_VARIANCE = 1e-280  # its inverse must not overflow
_MIN_EIGENVALUE = 1e-12  # of the predictors' correlations; a smaller one is mostly rounding
_MIN_LOADING = 1e-6  # a predictor with a smaller squared loading plays no part in an eigenvector
_ROUNDING = 16 * np.finfo(np.float64).eps  # a deviation below this share of the mean is no spread
_MAX_SLOPE_SPACES = 4  # each costs a run of k-means and a few EM steps on the sample


@dataclass(frozen=True)
class RegressionParams:
    """Each component's line, and the variance of the response about it."""

    intercepts: Array  # (K,)
    coefficients: Array  # (K, p), in the order of the predictors
    variances: Array  # (K,)


@dataclass(frozen=True)
class Regression(Family[RegressionParams, Moments]):
    """A linear regression of one column on others, with its own line in each component.

    The likelihood is that of the response given the predictors. Other columns are ignored. The
    fields are `intercepts`, (K,), `coefficients`, (K, p), and the residual `variances`, (K,).

    Parameters
    ----------
    response : name or position
    predictors : list of names or positions
        Columns of numbers. An intercept is always fitted.
    distribution : "gaussian"
    offset, trials_column, shared
        These are not supported, and must keep their defaults.
    """

    response: Any
    predictors: Sequence[Any] = ()
    distribution: str = "gaussian"
    _: KW_ONLY
    offset: Any = None
    trials_column: Any = None
    shared: Sequence[Any] = ()
    variance_floor: float = field(default=_MIN_VARIANCE, repr=False)  # `bind` sets it

    params_type = RegressionParams
    row_roles = ("predictors",)

    def __post_init__(self) -> None:
        predictors = as_column_list(self.predictors)
        object.__setattr__(self, "response", _read_column(self.response))
        object.__setattr__(self, "predictors", tuple(map(_read_column, predictors)))
        object.__setattr__(self, "shared", tuple(self.shared or ()))
        if self.distribution != "gaussian":
            raise ArgumentError(
                f"Regression supports only distribution='gaussian', but got {self.distribution!r}."
            )
        if self.offset is not None or self.trials_column is not None or self.shared:
            raise ArgumentError(
                "Regression does not support offset, trials_column or shared. Leave them out."
            )

    def column_roles(self) -> ColumnRoles:
        """Return the response as the values to model, and the predictors as their role."""
        return ColumnRoles((self.response,), {"predictors": tuple(self.predictors)})

    def residuals(self, params: RegressionParams, rows: Rows, labels: Array) -> Array:
        """Return each row's response less the line of its component in `labels`, (n, 1)."""
        slopes = np.einsum("ij,ij->i", rows.roles["predictors"], params.coefficients[labels])
        return rows.values - (params.intercepts[labels] + slopes)[:, None]

    def shapes(self, n_components: int, n_columns: int) -> dict[str, Shape]:
        """Return the shapes of `intercepts`, `coefficients` and `variances`."""
        return {
            "intercepts": (n_components,),
            "coefficients": (n_components, len(self.predictors)),
            "variances": (n_components,),
        }

    def domains(self) -> dict[str, Domain]:
        """Return the domain of the variances, the only field that is restricted."""
        return {"variances": Positive()}

    def log_density(self, params: RegressionParams, rows: Rows) -> Array:
        """Return the log-density of each row's response given its predictors, (n, K)."""
        means = np.dot(rows.roles["predictors"], params.coefficients.T) + params.intercepts
        squares = (rows.values - means) ** 2 / params.variances
        return -0.5 * (squares + np.log(2 * np.pi * params.variances))

    def statistics(self, params: RegressionParams, rows: Rows, resp: Array) -> Moments:
        """Return the moments of the predictors and the response, about each component's means.

        Unlike the raw sums XᵀX and Xᵀy, they keep their digits however large those means are.
        """
        return _joint_moments(rows, resp)

    def maximize(self, params: RegressionParams, stats: Moments, fixed: Fixed) -> RegressionParams:
        """Fit each component's line by weighted least squares."""
        # The best line passes through the means, unless a fixed intercept pins it at x = 0.
        pivots = stats.mean.copy()
        if "intercepts" in fixed:
            is_pinned = fixed["intercepts"]
            pivots[is_pinned, :-1] = 0.0
            pivots[is_pinned, -1] = params.intercepts[is_pinned]
        covariances = average(stats.scatter_about(pivots), stats.count)
        coefficients = keep_fixed("coefficients", _slopes(covariances, pivots), params, fixed)
        best = self._line_through(pivots, coefficients, covariances)
        return replace(best, variances=keep_fixed("variances", best.variances, params, fixed))

    def initial(self, rows: Rows, resp: Array) -> RegressionParams:
        """Fit a line to each cluster, with one average row added so that none fits exactly."""
        stats = _joint_moments(rows, resp + resp.sum(axis=1, keepdims=True) / len(resp))
        covariances = average(stats.scatter, stats.count)
        return self._line_through(stats.mean, _slopes(covariances, stats.mean), covariances)

    def _line_through(
        self, pivots: Array, coefficients: Array, covariances: Array
    ) -> RegressionParams:
        """Return the lines with these slopes through these points, given the moments about them."""
        intercepts = pivots[:, -1] - (coefficients * pivots[:, :-1]).sum(axis=1)
        to_residual = np.column_stack([-coefficients, np.ones(len(coefficients))])
        variances = np.einsum("ki,kij,kj->k", to_residual, covariances, to_residual)
        variances = np.maximum(variances, self.variance_floor)
        return RegressionParams(intercepts, coefficients, variances)

    def sample(self, params: RegressionParams, labels: Array, rng: np.random.Generator) -> Array:
        """Raise `NotImplementedError`, since the predictors have no distribution to draw from."""
        raise NotImplementedError(
            "Regression cannot draw rows, since it has no distribution of the predictors."
        )

    def survey(self, rows: Rows, weights: Array | None) -> Moments:
        """Return the moments of the predictors and the response over all these rows."""
        weights = np.ones(len(rows)) if weights is None else weights
        return _joint_moments(rows, weights[:, None])

    def bind(self, survey: Moments, sample: ClusteredSample) -> Self:
        """Refuse collinear predictors, and set the variance floor from the response's scale."""
        covariances = average(survey.scatter, survey.count)
        self._check_not_collinear(covariances, survey.mean)
        rounding = (_ROUNDING * survey.mean[0, -1]) ** 2
        floor = max(_MIN_VARIANCE_SHARE * covariances[0, -1, -1], rounding, _MIN_VARIANCE)
        return replace(self, variance_floor=float(floor))

    def _check_not_collinear(self, covariances: Array, means: Array) -> None:
        """Raise `DataError` with the names of predictors that the data cannot tell apart."""
        (correlations,), (scales,) = _correlations(covariances, means)
        names = np.array([repr(name) for name in self.predictors])
        if not scales.all():
            raise DataError(
                f"The predictor {names[scales == 0][0]} is constant, and so collinear with the "
                "intercept. Drop it."
            )
        eigenvalues, eigenvectors = np.linalg.eigh(correlations)
        loadings = (eigenvectors[:, eigenvalues < _MIN_EIGENVALUE] ** 2).sum(axis=1)
        if loadings.any():
            raise DataError(
                f"The predictors {', '.join(names[loadings > _MIN_LOADING])} are collinear: one "
                "is a linear function of the others, so their coefficients cannot be told apart. "
                "Drop one of them."
            )

    def coordinates(self, points: Rows, sample: Rows) -> Array:
        """Return the residuals about one line through all rows, which separate parallel lines."""
        return _standardize(_pooled_residuals(points, sample), _pooled_residuals(sample, sample))

    def seeding_hints(self) -> SeedingHints:
        """Return more spaces to seed in, for components that do not just lie above one another."""
        return SeedingHints(other_coordinates=self._other_coordinates)

    def _other_coordinates(self, points: Rows, sample: Rows) -> list[Array]:
        """Return spaces for k-means that separate lines by their position, noise and slopes."""
        residuals = capabilities.coordinates(self, points, sample)
        columns = _standardize(_joint_columns(points), _joint_columns(sample))
        # A row's residual has the sign of x on the steeper of two crossing lines.
        by_slope = residuals * np.sign(columns[:, :-1])
        # Slopes differ most along the predictors at whose ends the residuals are largest.
        fanning = (residuals**2 - 1).T @ columns[:, :-1] ** 2
        steepest = np.argsort(-fanning[0], kind="stable")[:_MAX_SLOPE_SPACES]
        return [columns, np.sqrt(abs(residuals)), *(by_slope[:, [j]] for j in steepest)]

    def diagnose(
        self, params: RegressionParams, stats: Moments, columns: Sequence[str]
    ) -> list[str]:
        """Name each component whose line fits its rows exactly."""
        collapsed = np.flatnonzero((params.variances <= self.variance_floor) & (stats.count > 0))
        return [
            f"Component {k} has collapsed: its line fits its rows exactly, so only the floor of "
            "its variance limits the likelihood. Use fewer components or fewer predictors."
            for k in collapsed
        ]


def _read_column(column: Any) -> Any:
    """Return a column's name or position as plain text or a plain number, or refuse it."""
    if not isinstance(column, str | Real):
        raise ArgumentError(
            "Regression takes the name or the position of each column, as in "
            f"Regression('y', ['x1', 'x2']), but got a {type(column).__name__}."
        )
    return column.item() if isinstance(column, np.generic) else column


def _joint_columns(rows: Rows) -> Array:
    """Return the predictors with the response as a last column, (n, p + 1)."""
    return np.hstack([rows.roles["predictors"], rows.values])


def _joint_moments(rows: Rows, resp: Array) -> Moments:
    """Return each component's moments of the predictors and, last, the response."""
    return Moments.of(_joint_columns(rows), resp, diagonal=False)


def _correlations(covariances: Array, means: Array) -> tuple[Array, Array]:
    """Return the predictors' correlations, (K, p, p), and inverse deviations, (K, p).

    The arguments are moments of the predictors and the response. A constant predictor gets zeros.
    """
    covariances = covariances[:, :-1, :-1]
    variances = covariances.diagonal(axis1=1, axis2=2)
    varies = variances > np.maximum((_ROUNDING * means[:, :-1]) ** 2, _MIN_VARIANCE)
    scales = np.where(varies, variances, np.inf) ** -0.5
    return covariances * scales[:, :, None] * scales[:, None, :], scales


def _slopes(covariances: Array, means: Array) -> Array:
    """Return the least-squares slopes, (K, p), from the moments of predictors and response.

    Predictors may be collinear within one component. Then the smallest slopes that fit are taken.
    """
    correlations, scales = _correlations(covariances, means)
    inverses = np.linalg.pinv(correlations, rtol=_MIN_EIGENVALUE, hermitian=True)
    return scales * np.einsum("kij,kj->ki", inverses, scales * covariances[:, :-1, -1])


def _pooled_residuals(points: Rows, sample: Rows) -> Array:
    """Return the points' residuals, (n, 1), about the least-squares line through the sample."""
    moments = _joint_moments(sample, np.ones((len(sample), 1)))
    slopes = _slopes(average(moments.scatter, moments.count), moments.mean)
    centred = _joint_columns(points) - moments.mean
    return centred[:, -1:] - centred[:, :-1] @ slopes.T


def _standardize(points: Array, sample: Array) -> Array:
    """Return the points in units of the sample's deviations, about its means."""
    deviations = sample.std(axis=0)
    return (points - sample.mean(axis=0)) / np.where(deviations > 0, deviations, 1.0)
