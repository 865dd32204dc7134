"""Compare the components on outcomes, corrected for classification error, in two passes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import ndtri

from daskem.core.statistics.base import JoinedTotals
from daskem.errors import ArgumentError, DataError, DegenerateFitWarning, format_components
from daskem.kernels.arrays import Array
from daskem.model.bch import CorrectedMeans, separations, wald_test
from daskem.model.estimates import n_free_parameters
from daskem.model.fitted import FittedModel
from daskem.passes.model_error import JitteredESteps, ModelErrorSums, SumModelError
from daskem.passes.outcomes import (
    AssignedSums,
    Correction,
    OutcomeReader,
    SumAssigned,
    SumInfluences,
)
from daskem.passes.reduction import Reduction
from daskem.passes.reweighting import Subset, reweight
from daskem.passes.sample_weights import WeightTotals
from daskem.passes.survey import SumWeights
from daskem.workflows.checkpoint.base import Checkpoint
from daskem.workflows.evaluation import Evaluator, RunOptions
from daskem.workflows.preprocessing.apply import apply_steps
from daskem.workflows.tables.variables import VariableColumn, table_with_variables

_Z = ndtri(0.975)  # the standard errors on either side of a 95% interval
_MAX_LEVELS = 100
_MAX_ESTIMATES = 2000  # of one outcome, whose covariance is a dense matrix
_MAX_PARAMETERS = 2000  # likewise; each also takes two E-steps
# The correction divides by a separation. Below the first of these, it multiplies the bias from any
# fault of the model by over 5. Below the second, nothing but noise is left to multiply.
_WEAK_SEPARATION = 0.2
_MIN_SEPARATION = 1e-3
_MIN_CONTRAST_SHARE = 0.3  # of the largest entry, for a message to name a component
_MIN_KNOWN_ERRORS = 3  # a ratio has a normal error only if its divisor is so many errors above 0
# The model's error is measured on a sample of at least this many rows, and of this many for each
# parameter of the lightest component.
_MIN_SAMPLED_ROWS = 100_000
_SAMPLED_ROWS_PER_PARAMETER = 200

_NEEDS_INDEPENDENCE = (
    "An outcome must be independent of the model's columns within each component. Use describe, or "
    "the parameters of the model, for such a column."
)


@dataclass(frozen=True, repr=False)
class ClassOutcomes:
    """How the classes differ on some outcomes, corrected for rows that are misclassified.

    Attributes
    ----------
    estimates : DataFrame
        A row for each outcome and component. It holds the `estimate` of the mean, its `std_error`,
        and the `low` and `high` ends of a 95% interval. A categorical outcome has the share of
        each level instead, under a name such as "plan[paid]".
    tests : DataFrame
        A row for each outcome, with the `statistic`, degrees of freedom (`dof`) and `p_value` of a
        Wald test. Its null hypothesis is that all components have the same mean or shares.
    classification_matrix : array, (K, K)
        Entry (k, j) is the share of the true members of class k that are assigned to component j.
        Each row sums to 1.
    """

    estimates: pd.DataFrame
    tests: pd.DataFrame
    classification_matrix: Array

    def __repr__(self) -> str:
        return f"{self.estimates!r}\n\n{self.tests!r}"

    def _repr_html_(self) -> str:
        """Return the two tables as a notebook shows them."""
        return str(self.estimates.to_html() + self.tests.to_html())


@dataclass(frozen=True)
class _Outcome:
    """One variable's estimates in all components."""

    column: VariableColumn
    means: Array  # (K, m)
    covariance: Array  # (K·m, K·m)
    is_estimable: Array  # (K,)

    def estimates(self) -> pd.DataFrame:
        """Return the variable's rows of `ClassOutcomes.estimates`."""
        name, levels = self.column.name, self.column.levels
        names = [name] if levels is None else [f"{name}[{level}]" for level in levels]
        errors = np.sqrt(np.diag(self.covariance).clip(0)).reshape(self.means.shape)
        means, errors = (
            np.where(self.is_estimable, x.T, np.nan).ravel() for x in (self.means, errors)
        )
        index = [(each, k) for each in names for k in range(len(self.means))]
        return pd.DataFrame(
            {"estimate": means, "std_error": errors}
            | {"low": means - _Z * errors, "high": means + _Z * errors},
            pd.MultiIndex.from_tuples(index, names=["outcome", "component"]),
        )

    def test(self, n_regular: int) -> tuple[float, int, float]:
        """Return the Wald test of the components that have an estimate, without any noise."""
        compared = self.is_estimable & (np.arange(len(self.means)) < n_regular)
        cells = compared.repeat(self.means.shape[1])
        return wald_test(self.means[compared], self.covariance[cells][:, cells])


def class_outcomes(
    fitted: FittedModel,
    X: Any,
    options: RunOptions,
    *,
    variables: Any,
    sample_weight: Any,
    categorical: Sequence[Any],
    model_error: bool,
) -> tuple[ClassOutcomes, list[Warning]]:
    """Return each variable's corrected means or shares, and what the user should be warned of."""
    density = fitted.density
    assert density is not None
    found = table_with_variables(
        X,
        fitted,
        options,
        variables=variables,
        sample_weight=sample_weight,
        categorical=categorical,
        max_levels=min(_MAX_LEVELS, max(_MAX_ESTIMATES // density.n_components, 2)),
    )
    columns = found.columns
    _check_names([variable.name for variable in found.variables], fitted)
    found = replace(found, table=Checkpoint().fix_row_order(found.table))
    table = apply_steps(found.table, fitted.inputs.steps, options.rules)
    evaluator = Evaluator(density, table, options)
    reader = OutcomeReader(density, evaluator.validator, found.reader(options))

    with evaluator.open_runner() as runner:
        first_step = _ModelError.of(fitted, options, runner.n_rows) if model_error else None
        first_pass: list[Reduction] = [SumAssigned(reader), SumWeights(options.missing)]
        if first_step is not None:
            first_pass.append(first_step.first_pass())
        sums, weights, *e_steps = evaluator.run(runner, *first_pass)
        _check_values(sums, columns, table.columns)
        inverse, problems = _invert(sums.cross_counts, weights, fitted)
        estimates = [CorrectedMeans.of(inverse, each) for each in sums.outcomes.parts]
        correction = Correction(reader, inverse, estimates, weights.frequencies)
        second_pass: list[Reduction] = [SumInfluences(correction)]
        if first_step is not None:
            second_pass.append(first_step.second_pass(correction, *e_steps))
        influences, *errors = runner.run(second_pass)
    covariances = influences.covariances
    if first_step is not None:
        covariances += first_step.covariances(correction, *errors, weights=weights)

    outcomes = []
    is_held = inverse.any(axis=1)
    for i, (column, estimate) in enumerate(zip(columns, estimates, strict=True)):
        noise = np.sqrt(influences.share_variances[i])
        is_estimable = is_held & (estimate.known_shares > _MIN_KNOWN_ERRORS * noise)
        outcomes.append(_Outcome(column, estimate.means, covariances.parts[i], is_estimable))
        if unknown := np.flatnonzero(is_held & ~is_estimable).tolist():
            problems.append(
                f"{column.name!r} is known in too few rows of "
                f"{format_components(unknown, 'component')}. Such a component gets NaN, and is "
                "left out of this outcome's test."
            )
    result = _to_result(outcomes, sums.cross_counts, density.n_regular)
    return result, list(map(DegenerateFitWarning, problems))


@dataclass(frozen=True)
class _ModelError:
    """Measures what the error in the model's parameters adds, on a share of the rows."""

    e_steps: JitteredESteps
    n_observations: float  # that the model was fitted to
    share: float

    @classmethod
    def of(cls, fitted: FittedModel, options: RunOptions, n_rows: int) -> Self | None:
        """Plan that for a table of `n_rows`, or return None if the model has no such error."""
        assert fitted.density is not None
        if fitted.density.n_components == 1:
            return None
        if fitted.record is None:
            raise ArgumentError(
                "The model is a marginal, or its parameters were set by hand, so their error is "
                "not known. Fit it, or pass model_error=False to take them as exact."
            )
        n_fitted = fitted.record.effective_size
        n_parameters = n_free_parameters(fitted.density, fitted.n_columns)
        if n_parameters > _MAX_PARAMETERS:
            raise ArgumentError(
                f"The model has {n_parameters:,} parameters, and outcomes can include the error of "
                f"at most {_MAX_PARAMETERS:,}. Pass model_error=False, whose intervals are too "
                "narrow unless the components are well apart."
            )
        if n_parameters == 0:
            return None
        lightest = max(fitted.weights.min(), 1 / n_fitted)
        n_wanted = _SAMPLED_ROWS_PER_PARAMETER * n_parameters / len(fitted.weights) / lightest
        # Of a masked table, only as many rows count as did in the fit.
        share = min(max(n_wanted, _MIN_SAMPLED_ROWS) / min(n_rows, n_fitted), 1.0)
        return cls(JitteredESteps(fitted.model, options.missing, n_parameters), n_fitted, share)

    def first_pass(self) -> Reduction:
        """Return the reduction from which the directions of the parameters follow."""
        return self._on_sample(self.e_steps)

    def second_pass(self, correction: Correction, e_steps: JoinedTotals | None) -> Reduction:
        """Return the reduction that takes differences along those directions."""
        if e_steps is None:
            raise DataError(
                "There are too few usable rows to measure the model's error. Pass the rows that "
                "the model was fitted to, with NaN for unknown outcomes, or pass model_error=False."
            )
        return self._on_sample(SumModelError(correction, self.e_steps.nearby_densities(e_steps)))

    def covariances(
        self, correction: Correction, sums: ModelErrorSums, *, weights: WeightTotals
    ) -> JoinedTotals:
        """Return what the model's error adds to each outcome's covariance."""
        ratio = weights.n_observations / self.n_observations
        added = sums.covariances(correction, rank=self.e_steps.n_parameters, size_ratio=ratio)
        return JoinedTotals(tuple(each / self.share for each in added))

    def _on_sample(self, reduction: Reduction) -> Reduction:
        """Return a reduction that sees only the share of the rows."""
        subset = Subset(seed=0, repeat=0, low=0.0, high=self.share) if self.share < 1 else None
        return reweight(reduction, subset)


def _check_names(names: Sequence[Any], fitted: FittedModel) -> None:
    """Raise if an outcome has the name of a column that the family reads."""
    inputs, roles = fitted.inputs, fitted.column_roles
    own = list(inputs.labels)
    if roles is not None and own:
        of_family = (js for role, js in roles.roles.items() if role != "covariates")
        own = inputs.names_of([*roles.values, *(j for js in of_family for j in js)])
    if inputs.layout:
        own += [name for name, _ in inputs.layout["variables"]]
    for name in names:
        if name in own:
            raise DataError(f"{name!r} is one of the model's own columns. {_NEEDS_INDEPENDENCE}")


def _check_values(
    sums: AssignedSums, columns: Sequence[VariableColumn], modelled: Sequence[str]
) -> None:
    """Raise if an outcome is never known, or has the values of one of the `modelled` columns."""
    for column, totals, is_copy in zip(columns, sums.outcomes.parts, sums.is_copy, strict=True):
        if not totals[:, 0].any():
            raise DataError(f"{column.name!r} is missing in all usable rows. Leave it out.")
        if is_copy.any():
            raise DataError(
                f"{column.name!r} is a copy of the model's column {modelled[is_copy.argmax()]}. "
                f"{_NEEDS_INDEPENDENCE}"
            )


def _invert(
    cross_counts: Array, weights: WeightTotals, fitted: FittedModel
) -> tuple[Array, list[str]]:
    """Return the inverse of Σ a·φᵀ, with zeros for empty components, and what is doubtful in it."""
    sizes = cross_counts.sum(axis=0) * weights.n_observations / weights.weight
    is_held = sizes >= min(1, sizes.max())
    held = np.ix_(is_held, is_held)
    problems = []
    if not is_held.all() and not fitted.model.rule.prunes:
        empty = np.flatnonzero(~is_held).tolist()
        problems.append(
            f"The outcomes of {format_components(empty, 'component')} are NaN, since less than one "
            "of these rows belongs there."
        )
    (separation, *_), (contrast, *_) = separations(cross_counts[held])
    if separation < _WEAK_SEPARATION:
        is_named = np.abs(contrast) >= _MIN_CONTRAST_SHARE * np.abs(contrast).max()
        finding = (
            "These rows can hardly tell the components apart, especially "
            f"{format_components(np.flatnonzero(is_held)[is_named], 'component')}: the "
            f"classification matrix is near singular, with an eigenvalue of {separation:.2g}."
        )
        remedy = "Use fewer components, or more columns."
        if separation < _MIN_SEPARATION:
            raise DataError(f"{finding} No correction is possible. {remedy}")
        problems.append(f"{finding} Do not trust their outcomes or intervals. {remedy}")
    inverse = np.zeros_like(cross_counts)
    inverse[held] = np.linalg.inv(cross_counts[held])
    return inverse, problems


def _to_result(outcomes: Sequence[_Outcome], cross_counts: Array, n_regular: int) -> ClassOutcomes:
    """Return the tables of all outcomes."""
    tests = pd.DataFrame(
        [outcome.test(n_regular) for outcome in outcomes],
        index=pd.Index(
            [each.column.name for each in outcomes], name="outcome", tupleize_cols=False
        ),
        columns=["statistic", "dof", "p_value"],
    )
    sizes = cross_counts.sum(axis=0)
    return ClassOutcomes(
        estimates=pd.concat([outcome.estimates() for outcome in outcomes]),
        tests=tests,
        classification_matrix=(cross_counts / np.where(sizes > 0, sizes, np.nan)).T,
    )
