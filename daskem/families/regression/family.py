"""Generalised linear models as components: the response depends on η = a_k + x·b_k + offset."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

import numpy as np

from daskem.core import arguments
from daskem.core.columns.design import Design, mark_collinear
from daskem.core.columns.schema import Schema, read_column, read_columns
from daskem.core.least_squares import (
    MIN_VARIANCE,
    ROUNDING,
    inverse_covariances,
    inverse_deviations,
    least_squares_slopes,
)
from daskem.core.parameters import Domain, Positive, Shape
from daskem.core.roles import ColumnRoles
from daskem.core.rows import Rows
from daskem.core.sample import ClusteredSample
from daskem.core.statistics.base import Joined, Sums, average
from daskem.core.statistics.e_step_result import EStepResult
from daskem.core.statistics.moments import Moments
from daskem.errors import ArgumentError, DataError, format_count
from daskem.families.base import Family, Fixed, keep_fixed
from daskem.families.capabilities import NEAR_LIMIT, Boundary, SeedingHints, Uniforms
from daskem.families.regression import spaces
from daskem.families.regression.distributions import (
    DISTRIBUTIONS,
    Distribution,
    GLMParams,
    RegressionParams,
)
from daskem.families.regression.fused import regression_e_step
from daskem.families.regression.separation import check_not_separated
from daskem.families.regression.working import RegressionRows, limit_step, working_moments
from daskem.families.surveys import RegressionSurvey
from daskem.kernels.arrays import Array, column_sums, has_missing

# A residual variance is a difference of moments, so below this share of the response's variance
# few of its digits are left.
_MIN_VARIANCE_SHARE = 1e-12
_MIN_ROWS_PER_TERM = 2  # that a starting cluster needs for a line of its own
_N_STARTING_STEPS = 3  # of IRLS, which bring a start near to the best fit of its cluster
# A component has seen fewer events than this, and in fewer than this share of its rows, if it only
# explains zeros. Under the last number it has seen none, and its intercept heads for infinity.
_FEW_EVENTS, _FEW_EVENTS_SHARE, _NO_EVENTS = 5.0, 0.02, 0.1
_MIN_LOGIT_DEVIATIONS = 2.0  # by which the log-odds lie off 0, if nearly all rows have one outcome


@dataclass(frozen=True)
class Coefficients(Domain):
    """Matrices, (K, p), in which the columns that are marked as shared each hold one value."""

    is_shared: Array  # (p,)

    @property
    def shared(self) -> bool:  # type: ignore[override]
        """Whether the components have any coefficient in common."""
        return bool(self.is_shared.any())

    def check(self, name: str, value: Array) -> None:
        """Raise `ArgumentError` if a shared coefficient differs between the components."""
        if (value != value[0])[:, self.is_shared].any():
            raise ArgumentError(f"The shared {name} must be the same in every component.")

    def n_free(self, shape: Shape) -> int:
        """Return the number of coefficients, with each shared one counted once."""
        return math.prod(shape) - (shape[0] - 1) * int(self.is_shared.sum())


@dataclass(frozen=True)
class Regression(Family[Any, Any]):
    """A regression of one column on others, with its own coefficients in each component.

    The likelihood is that of the response given the predictors. Other columns are ignored. The
    fields are `intercepts`, (K,), and `coefficients`, (K, p), whose columns are the fitted family's
    `terms`. A Gaussian response also has residual `variances`, (K,). Every column is given by its
    name or its position.

    Parameters
    ----------
    response : column
    predictors : list of columns
        A column of text or of pandas categories has a coefficient for each level but its first. An
        intercept is always fitted.
    distribution : {"gaussian", "poisson", "binomial"}
        Their links are the identity, the logarithm and the logit.
    offset : column, optional
        Is added to the linear predictor as it stands, such as the logarithm of an exposure.
    trials_column : column, optional
        The trials of a binomial response. Without it, the response must be 0 or 1.
    shared : list of columns
        The predictors whose coefficients are the same in every component.
    categorical : list of columns
        The predictors that hold levels although they are numbers, such as the code of a site.
    """

    response: Any
    predictors: Sequence[Any] = ()
    distribution: str = "gaussian"
    _: KW_ONLY
    offset: Any = None
    trials_column: Any = None
    shared: Sequence[Any] = ()
    categorical: Sequence[Any] = ()
    # The predictors with their levels, which `for_columns` sets, and their moments from `bind`.
    design: Design | None = field(default=None, repr=False, compare=False)
    variance_floor: float = field(default=MIN_VARIANCE, repr=False, compare=False)  # from `bind`

    params_type = RegressionParams  # of a Gaussian response; each instance has its own

    def __post_init__(self) -> None:
        arguments.choice("distribution", self.distribution, DISTRIBUTIONS)
        object.__setattr__(self, "params_type", self._distribution.params_type)
        for name in ("response", "offset", "trials_column"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, read_column(name, getattr(self, name)))
        for name in ("predictors", "shared", "categorical"):
            object.__setattr__(self, name, read_columns(name, getattr(self, name)))
            if others := [x for x in getattr(self, name) if x not in self.predictors]:
                raise ArgumentError(
                    f"{name} holds {others[0]!r}. Add that column to the predictors too."
                )
        if self.trials_column is not None and self.distribution != "binomial":
            raise ArgumentError("trials_column needs distribution='binomial'. Leave it out.")

    @property
    def terms(self) -> list[Any]:
        """The name of each coefficient, such as "dose", or for a level "site[north]"."""
        return self._design.terms

    @property
    def row_roles(self) -> tuple[str, ...]:  # type: ignore[override]
        """The predictors, and any offset and trials."""
        return tuple(self._role_columns)

    @property
    def may_overshoot(self) -> bool:  # type: ignore[override]
        """Whether the M-step is one step of Newton's method, as for all but a Gaussian response."""
        return not self._is_linear

    @property
    def support(self) -> str:  # type: ignore[override]
        """What the response must be, for error messages."""
        return self._distribution.support

    @property
    def _design(self) -> Design:
        """The predictors with their levels, as far as those are known."""
        return self.design or Design.of(self.predictors, self.categorical)

    @property
    def _distribution(self) -> Distribution:
        """The distribution that `distribution` names."""
        return DISTRIBUTIONS[self.distribution]

    @property
    def _is_linear(self) -> bool:
        """Whether the response is Gaussian, so that least squares fits it exactly."""
        return self.distribution == "gaussian"

    @property
    def _role_columns(self) -> dict[str, tuple[Any, ...]]:
        """The columns that fill each role."""
        optional = {"offset": self.offset, "trials": self.trials_column}
        given = {role: (column,) for role, column in optional.items() if column is not None}
        return {"predictors": tuple(self.predictors), **given}

    @property
    def _is_shared(self) -> Array:
        """A mask, (p,), of the terms whose coefficient is the same in every component."""
        by_column = np.array([column in self.shared for column in self.predictors], bool)
        return by_column[self._design.term_columns]

    def _read(self, rows: Rows) -> RegressionRows:
        """Return the design matrix of some rows, with their response, offsets and trials."""
        return RegressionRows(
            terms=self._design.matrix(rows.roles["predictors"]),
            response=rows.values,
            offsets=rows.roles.get("offset", 0.0),
            trials=rows.roles.get("trials", 1.0),
        )

    # The four methods of every family.

    def initial(self, rows: Rows, resp: Array) -> GLMParams:
        """Fit a regression to each cluster. One with too few rows borrows an average row."""
        seen = self._read(rows)
        row_weights = resp.max(axis=1, keepdims=True)  # since the clusters may be of several starts
        n_members = (resp > row_weights / 2).sum(axis=0)
        is_small = n_members <= _MIN_ROWS_PER_TERM * (1 + seen.terms.shape[1])
        # Large clusters borrow nothing, since a share of distant rows would pull their lines off.
        resp = resp + is_small * row_weights / len(resp)
        moments = Moments.of(seen.linked_columns(self._distribution), resp, diagonal=False)
        params = self._solve(moments, moments.count, None, {})
        if isinstance(params, RegressionParams):  # one row of the pooled variance, so none is exact
            pooled = np.average(params.variances, weights=moments.count)
            shares = row_weights.mean() / (moments.count + row_weights.mean())
            return replace(
                params, variances=params.variances + shares * (pooled - params.variances)
            )
        for _ in range(_N_STARTING_STEPS):
            params = self.maximize(params, self._working_statistics(params, seen, resp), {})
        return params

    def log_density(self, params: GLMParams, rows: Rows) -> Array:
        """Return the log-density of each row's response, (n, K), which is 0 if that is missing."""
        if has_missing(rows.values):
            is_missing = np.isnan(rows.values)
            filled = rows.with_values(np.where(is_missing, 0, rows.values))
            return np.where(is_missing, 0.0, self.log_density(params, filled))
        seen = self._read(rows)
        return self._distribution.log_density(params, seen.response, seen.eta(params), seen.trials)

    def statistics(self, params: GLMParams, rows: Rows, resp: Array) -> Moments | Joined:
        """Return the moments of the terms and the response, about each component's means.

        Unlike the raw sums XᵀX and Xᵀy, they keep their digits however large those means are.
        """
        seen = self._read(rows)
        if self._is_linear:
            return Moments.of(seen.linked_columns(self._distribution), resp, diagonal=False)
        return self._working_statistics(params, seen, resp)

    def maximize(self, params: Any, stats: Any, fixed: Fixed) -> GLMParams:
        """Fit each component by weighted least squares, which for a GLM is one Newton step."""
        if self._is_linear:
            return self._solve(stats, stats.count / params.variances, params, fixed)
        _, moments = stats.parts
        new = self._solve(moments, moments.count, params, fixed)
        return limit_step(params, new, moments, together=bool(self.shared))

    def summarize(
        self, params: Any, log_weights: Array, rows: Rows, weights: Array | None
    ) -> EStepResult | None:
        """Run the whole E-step of a Gaussian response in one kernel, or else return None."""
        if not self._is_linear:
            return None
        return regression_e_step(params, log_weights, self._linked_columns(rows), weights)

    def _working_statistics(self, params: GLMParams, seen: RegressionRows, resp: Array) -> Joined:
        """Return the components' counts, and the moments of their working least-squares problem."""
        counts = Sums(column_sums(resp), total=np.zeros((resp.shape[1], 0)))
        return Joined.of(
            [counts, working_moments(self._distribution, seen, seen.eta(params), resp)]
        )

    def _solve(self, moments: Moments, precisions: Array, old: Any, fixed: Fixed) -> GLMParams:
        """Return the least-squares parameters. Shared ones are pooled by the `precisions`."""
        # The best line passes through the means, unless a fixed intercept pins it at x = 0.
        pivots = moments.mean.copy()
        if "intercepts" in fixed:
            is_pinned = fixed["intercepts"]
            pivots[is_pinned, :-1] = 0.0
            pivots[is_pinned, -1] = old.intercepts[is_pinned]
        covariances = average(moments.scatter_about(pivots), moments.count)
        is_shared = self._is_shared
        slopes = least_squares_slopes(covariances, pivots, is_shared=is_shared, weights=precisions)
        if "coefficients" in fixed:
            # An empty component is fixed too, but must follow the others' shared coefficients.
            follows = is_shared & ~fixed["coefficients"].all()
            slopes = np.where(follows, slopes, keep_fixed("coefficients", slopes, old, fixed))
        intercepts = pivots[:, -1] - (slopes * pivots[:, :-1]).sum(axis=1)
        if not self._is_linear:
            return GLMParams(intercepts, slopes)
        to_residual = np.column_stack([-slopes, np.ones(len(slopes))])
        variances = np.einsum("ki,kij,kj->k", to_residual, covariances, to_residual)
        variances = keep_fixed("variances", np.maximum(variances, self.variance_floor), old, fixed)
        return RegressionParams(intercepts, slopes, variances)

    # Its columns, and what it predicts of them.

    def column_roles(self) -> ColumnRoles:
        """Return the response as the values to model, and the other columns in their roles."""
        values = () if self.response is None else (self.response,)  # as when it predicts one
        return ColumnRoles(values, self._role_columns, {"predictors": self._design})

    def for_columns(self, schema: Schema) -> Self:
        """Return the family with the levels of its predictors. The response must be numbers."""
        schema.check("the response of a Regression", takes_sparse=False, can_share=False)
        design = schema.designs.get("predictors", self._design)
        # A fit refuses a table that was made for other predictors.
        return replace(self, design=design) if len(design.names) == len(self.predictors) else self

    def outside_support(self, rows: Rows) -> Array | None:
        """Return a mask of the responses that the distribution does not allow."""
        if self.response is None:
            return None
        return self._distribution.outside_support(rows.values, rows.roles.get("trials", 1.0))

    def expected_responses(self, params: GLMParams, rows: Rows) -> Array:
        """Return each component's mean response, (n, K), which for a binomial is a probability."""
        return self._distribution.mean(self._read(rows).eta(params))

    def residuals(self, params: GLMParams, rows: Rows, labels: Array) -> Array:
        """Return each row's response less its mean under its component in `labels`, (n, 1)."""
        return rows.values - rows.roles.get("trials", 1.0) * self._means_under(params, rows, labels)

    def sample_given(
        self, params: GLMParams, rows: Rows, labels: Array, rng: np.random.Generator
    ) -> Array:
        """Draw a new response, (n, 1), for each row from its component in `labels`."""
        means = self._means_under(params, rows, labels)
        return self._distribution.draw(params, labels, means, rows.roles.get("trials", 1), rng)

    def impute(self, params: GLMParams, rows: Rows, resp: Array) -> Array:
        """Return the responses, (n, 1), with each NaN replaced by its expectation under `resp`."""
        means = (resp * self.expected_responses(params, rows)).sum(axis=1, keepdims=True)
        return np.where(np.isnan(rows.values), rows.roles.get("trials", 1) * means, rows.values)

    def sample_missing(
        self, params: GLMParams, rows: Rows, labels: Array, uniforms: Uniforms
    ) -> Array:
        """Return the responses, (n, 1), with each NaN drawn from its component in `labels`."""
        means, trials = self._means_under(params, rows, labels), rows.roles.get("trials", 1)
        drawn = self._distribution.quantiles(params, labels, means, trials, uniforms(1))
        return np.where(np.isnan(rows.values), drawn, rows.values)

    def sample(self, params: GLMParams, labels: Array, rng: np.random.Generator) -> Array:
        """Raise `NotImplementedError`, since the predictors have no distribution to draw from."""
        raise NotImplementedError(
            "Regression cannot draw rows, since it has no distribution of the predictors."
        )

    def _means_under(self, params: GLMParams, rows: Rows, labels: Array) -> Array:
        """Return each row's mean response for one trial under its component in `labels`, (n, 1)."""
        seen = self._read(rows)
        slopes = np.einsum("ij,ij->i", seen.terms, params.coefficients[labels])
        return self._distribution.mean((params.intercepts[labels] + slopes)[:, None] + seen.offsets)

    # Its parameters.

    def shapes(self, n_components: int, n_columns: int) -> dict[str, Shape]:
        """Return the shapes of `intercepts`, `coefficients` and any `variances`."""
        shapes: dict[str, Shape] = {
            "intercepts": (n_components,),
            "coefficients": (n_components, len(self._design.term_columns)),
        }
        return shapes | {"variances": (n_components,)} if self._is_linear else shapes

    def domains(self) -> dict[str, Domain]:
        """Return the domains of the coefficients, which may be shared, and of any variances."""
        domains: dict[str, Domain] = {"coefficients": Coefficients(self._is_shared)}
        return domains | {"variances": Positive()} if self._is_linear else domains

    def diagnose(self, params: Any, stats: Any, columns: Sequence[str]) -> list[str]:
        """Name each component that fits its rows exactly, or has a coefficient without a bound."""
        if self._is_linear:
            is_exact = (params.variances <= self.variance_floor) & (stats.count > 0)
            return [
                f"Component {k} has collapsed: its line fits its rows exactly, so only the floor "
                "of its variance limits the likelihood. Use fewer components or fewer predictors."
                for k in np.flatnonzero(is_exact)
            ]
        findings: list[str] = []
        for k, marked in enumerate(self.mark_unbounded(params, stats)):
            if outcome := self._only_outcome(params, stats, k, is_separated=marked.any()):
                finding = (
                    f"Component {k} holds almost nothing but {outcome} of {self.response!r}, so "
                    "its intercept and its own coefficients have no finite estimate. Read it as a "
                    "class with that one outcome, and do not interpret the size of those "
                    "coefficients."
                )
            elif marked.any():
                finding = (
                    f"In component {k} there is separation by {self._design.list_columns(marked)}: "
                    "some rows are predicted with certainty, so those coefficients have no finite "
                    "estimate. Do not interpret their size. Merge rare levels, or use fewer "
                    "components."
                )
            else:
                continue
            findings.append(Boundary(finding))
        return findings

    def _only_outcome(self, params: GLMParams, stats: Any, k: int, *, is_separated: bool) -> str:
        """Return "zeros" or "successes" if a component has run off to that outcome, or else "".

        Its slopes may then steepen to catch a few other rows, which looks like separation.
        """
        counts, moments = stats.parts
        n_events = moments.count[k]  # the working weights sum to about the rarer outcome's count
        limit = _FEW_EVENTS if is_separated else _NO_EVENTS
        if not n_events < min(limit, _FEW_EVENTS_SHARE * counts.count[k]):
            return ""
        if self.distribution == "poisson":
            return "zeros"
        slopes, design = params.coefficients[k], self._design
        mean = params.intercepts[k] + slopes @ design.means
        if mean**2 <= _MIN_LOGIT_DEVIATIONS**2 * (slopes @ design.covariance @ slopes):
            return ""
        return "zeros" if mean < 0 else "successes"

    def mark_at_limits(self, params: Any) -> dict[str, Array]:
        """Mark every field of each component whose line fits its rows exactly."""
        if not self._is_linear:
            return {}
        is_exact = params.variances <= NEAR_LIMIT * self.variance_floor
        return dict.fromkeys(vars(params), is_exact[:, None])

    def mark_collinear(self, stats: Any) -> Array:
        """Return a mask, (p,), of the terms that are collinear in all components' rows together."""
        moments = stats if self._is_linear else stats.parts[1]
        total = moments.count.sum()
        means = moments.count @ moments.mean / total
        covariance = moments.scatter_about(np.tile(means, (len(moments.count), 1))).sum(0) / total
        return mark_collinear(means[:-1], covariance[:-1, :-1])

    def mark_unbounded(self, params: GLMParams, stats: Any) -> Array:
        """Return a mask, (K, p), of the coefficients that separation sends to infinity."""
        if self._is_linear:
            return np.zeros(params.coefficients.shape, bool)
        counts, moments = stats.parts
        information = moments.scatter[:, :-1, :-1]
        scales = inverse_deviations(information.diagonal(axis1=1, axis2=2), np.zeros(1))
        variances = inverse_covariances(information, scales).diagonal(axis1=1, axis2=2)
        variances = np.where(scales > 0, variances, np.inf)
        is_unbounded = self._design.mark_unbounded(params.coefficients, variances)
        is_unbounded &= (counts.count > 0)[:, None]
        return is_unbounded & (is_unbounded.all(axis=0) | ~self._is_shared)

    # What it takes from the data before EM starts.

    def survey(self, rows: Rows, weights: Array | None) -> RegressionSurvey:
        """Return the moments of the terms and the response over these rows, without weights."""
        return RegressionSurvey(
            Moments.of(self._linked_columns(rows), np.ones((len(rows), 1)), diagonal=False)
        )

    def bind(self, survey: RegressionSurvey, sample: ClusteredSample) -> Self:
        """Refuse collinear or separating predictors, and set the floor of the variances."""
        (n_rows,), (means,) = survey.moments.count, survey.moments.mean
        if n_rows <= len(self.terms):
            raise DataError(
                f"X has too few rows (n_samples={n_rows:.0f}) for an intercept and "
                f"{format_count(len(self.terms), 'coefficient')}. Use fewer predictors."
            )
        covariance = survey.moments.scatter[0] / n_rows
        design = self._design.measured(means[:-1], covariance[:-1, :-1], "predictor")
        rows, has_all_rows = sample.view(self.row_roles), len(sample.rows) == n_rows
        design = design.with_spreads(rows.roles["predictors"].T)
        if self.distribution == "poisson" and has_all_rows and not rows.values.any():
            raise DataError(
                f"The response {self.response!r} holds only zeros, so its rate cannot be "
                "estimated. Check that it is the right column."
            )
        if self.distribution == "binomial":
            seen = self._read(rows)
            check_not_separated(seen, design, response=self.response, has_all_rows=has_all_rows)
        rounding = (ROUNDING * means[-1]) ** 2
        floor = max(_MIN_VARIANCE_SHARE * covariance[-1, -1], rounding, MIN_VARIANCE)
        return replace(self, design=design, variance_floor=float(floor))

    def coordinates(self, points: Rows, sample: Rows) -> Array:
        """Return the residuals about one line through all rows, which separate parallel lines."""
        return spaces.pooled_residuals(self._linked_columns(points), self._linked_columns(sample))

    def seeding_hints(self) -> SeedingHints:
        """Return more spaces to seed in, for components that do not just lie above one another."""
        return SeedingHints(other_coordinates=self._other_coordinates)

    def _other_coordinates(self, points: Rows, sample: Rows) -> list[Array]:
        """Return spaces for k-means that separate lines by their position, noise and slopes."""
        return spaces.other_spaces(self._linked_columns(points), self._linked_columns(sample))

    def _linked_columns(self, rows: Rows) -> Array:
        """Return the terms, and last the response on the scale of the coefficients, (n, p + 1)."""
        return self._read(rows).linked_columns(self._distribution)
