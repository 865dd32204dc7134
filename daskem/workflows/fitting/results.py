"""From the last state of a fit to its `FittedModel` and its warnings."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from daskem.core.invalid_values import InvalidCounts
from daskem.em.degeneracy import degeneracies, name_columns
from daskem.em.fit import Fit, FitState
from daskem.em.results import FitResult, identifiability_problems
from daskem.engine.maps.rows import LABELS
from daskem.engine.schedulers import m_step_threads
from daskem.errors import DegenerateFitWarning
from daskem.families import capabilities
from daskem.families.base import has_exact_m_step
from daskem.inputs.input_table import InputTable
from daskem.kernels import host_backend_for
from daskem.model.estimates import density_of, with_scores
from daskem.model.fitted import Baseline, FittedModel, ModelInputs, OnlineState, TrainingRecord
from daskem.passes.calibration import CalibrationSample
from daskem.passes.columns import before_steps
from daskem.passes.sample_weights import rescale
from daskem.passes.survey import RowCounts
from daskem.passes.unusable_values import CountUnusable
from daskem.workflows.evaluation import Evaluator, RunOptions, invalid_warnings
from daskem.workflows.fitting.plan import FitPlan
from daskem.workflows.groups.table import GroupTable
from daskem.workflows.preprocessing.apply import hides_missing_values, with_discarded_parts
from daskem.workflows.score import e_step_on_table, label_scores, with_calibration
from daskem.workflows.tables.known_labels import prefer_known_labels

_UNFINISHED = (
    "This model was kept before its fit had ended, and was not checked for degenerate components. "
    "Resume or repeat the fit."
)


def to_fitted_model(fit: Fit, state: FitState, table: InputTable, *, n_passes: int) -> FittedModel:
    """Return the best model of a fit so far, without quantiles. `n_passes` are the fit's own."""
    result = FitResult(state)
    e_step_result = rescale(result.e_step_result, 1 / state.weight_scale)  # the user's own weights
    row_counts = counts_of_rows(table, state.surveyed_counts)
    record = TrainingRecord(
        converged=result.run.converged,
        seed=fit.seed,
        n_rows=n_input_rows(table, state.n_rows),
        n_groups=state.n_rows if isinstance(table, GroupTable) else None,
        n_incomplete=row_counts.n_incomplete,
        n_omitted=row_counts.n_omitted,
        n_missing=np.zeros(table.n_columns, np.int64) + row_counts.n_missing,
        effective_size=result.effective_size,
        n_passes=n_passes + table.n_passes,
        n_iter=result.run.n_iter,
        history=np.array(result.run.history),
        has_weights="sample_weight" in table.given.roles,
        findings=[_UNFINISHED],  # until `with_findings` replaces them
    )
    record = with_invalid_counts(record, row_counts.invalid, table)
    model, record = with_scores(result.model, record, e_step_result)
    names = table.given.component_names
    n_unnamed = fit.seeding.n_components - len(names)
    totals = row_counts.unusable
    unusable = (
        None if totals is None or table.origin.is_grouped else totals.shares(table.used_columns)
    )
    can_blend = has_exact_m_step(model.family, e_step_result.stats)
    return FittedModel(
        model=model,
        density=density_of(model),
        inputs=_inputs_of(table),
        component_names=(*names, *[None] * n_unnamed) if names else (),
        record=record,
        online=OnlineState(e_step_result.stats, e_step_result.weight) if can_blend else None,
        baseline=Baseline(mean_score=result.run.scores[-1], unusable=unusable),
    )


def counts_of_rows(table: InputTable, surveyed: RowCounts) -> RowCounts:
    """Return the counts of the user's own rows, also if the fit has seen only groups of them."""
    return table.row_counts if isinstance(table, GroupTable) else surveyed


def n_input_rows(table: InputTable, n_seen: int) -> int:
    """Return the number of the user's own rows, given that of the rows or groups that a fit saw."""
    return len(table.rows.values) if isinstance(table, GroupTable) else n_seen


def with_invalid_counts(
    record: TrainingRecord, counts: InvalidCounts, table: InputTable
) -> TrainingRecord:
    """Return a record with the counts of a table's invalid values added to its own."""
    return replace(
        record,
        n_invalid=record.n_invalid + counts.by_column(len(table.given.schema.names)),
        n_invalid_rows=record.n_invalid_rows + counts.n_rows,
    )


def calibrate_on_sample(fitted: FittedModel, state: FitState, table: InputTable) -> FittedModel:
    """Return the model with the baseline of the sample that its fit has at hand, if any."""
    sample, inputs = table.preprocessing.sample, table.preprocessing.input_sample
    if sample is None and state.calibration_rows is not None:
        sample = CalibrationSample.of(state.calibration_rows.divide_weights(state.weight_scale))
        inputs = before_steps(sample.training, table.steps)
    if sample is None or inputs is None:
        return fitted
    result = FitResult(state)
    with host_backend_for(state.n_rows, table.width, fitted.n_components):
        with m_step_threads():
            calibration = result.calibrate(fitted.model, sample)
        columns = result.summarize_columns(inputs, table.steps)
    return with_calibration(fitted, replace(calibration, columns=columns))


def recount_missing(fitted: FittedModel, table: InputTable, options: RunOptions) -> FittedModel:
    """Return the model with its missing values counted in another pass, if the fit could not.

    That is so if it omitted incomplete rows after a step that needs whole ones, such as a PCA.
    """
    record = fitted.record
    assert record is not None
    if table.origin.is_grouped:  # groups have no drift, which alone needs the counts
        return fitted
    if not (options.missing == "omit" and record.n_omitted and hides_missing_values(table)):
        return fitted
    evaluator = Evaluator(fitted.model, with_discarded_parts(table), options.without_warnings())
    (unusable,) = evaluator.reduce(CountUnusable(fitted.model.family))
    baseline = replace(fitted.baseline, unusable=unusable.shares(table.used_columns))
    return replace(fitted, record=replace(record, n_passes=record.n_passes + 1), baseline=baseline)


def run_last_passes(fitted: FittedModel, table: InputTable, options: RunOptions) -> FittedModel:
    """Return the model with the parts of its record that each take one more pass over the rows."""
    record, density = fitted.record, fitted.density
    assert record is not None
    options = options.without_warnings()
    if density is None and not table.origin.is_lazy:
        # As in scikit-learn, k-means keeps the labels of rows that are in memory.
        predicted = Evaluator(fitted.model, table, options).map(LABELS)
        labels = prefer_known_labels(predicted, table.roles.get("labels"))
        record = replace(record, labels=labels, n_passes=record.n_passes + 1)
    if density is not None and "labels" in table.roles:
        scores = label_scores(density, table, options)
        record = replace(record, label_scores=scores, n_passes=record.n_passes + 1)
    if density is not None and fitted.is_posterior:
        # The E-steps of variational Bayes give a bound, and not the likelihood.
        total = e_step_on_table(density, table, options).score
        record = replace(record, log_likelihood=total, n_passes=record.n_passes + 1)
    return replace(fitted, record=record)


def fit_warnings(plan: FitPlan, state: FitState, table: InputTable) -> list[Warning]:
    """Return what the user should be warned of after a fit, given its last state."""
    run = FitResult(state).run
    warnings = invalid_warnings(counts_of_rows(table, state.surveyed_counts).invalid, table)
    if not run.converged and run.n_iter > 0:
        change = (run.history[-1] - run.history[-2]) / capabilities.score_unit(run.model.family)
        tol = "'auto'" if plan.tol is None else f"{plan.tol:g}"
        message = (
            f"The fit did not converge in max_iter={plan.max_iter} iterations: the last one "
            f"changed the objective by {change:.3g} per row, with tol={tol}. Raise max_iter, or "
            "give a larger tol."
        )
        warnings.append(ConvergenceWarning(message))
    problems = degeneracies(run, name_columns(table.columns, is_preprocessed=bool(table.steps)))
    density = density_of(run.model)
    if density is not None and "labels" not in table.roles:
        problems += identifiability_problems(density, table.n_columns)
    return warnings + [DegenerateFitWarning(problem) for problem in problems]


def with_findings(fitted: FittedModel, warnings: Iterable[Warning | str]) -> FittedModel:
    """Return the model with the texts of these warnings as the findings that are saved with it."""
    assert fitted.record is not None
    return replace(fitted, record=replace(fitted.record, findings=list(map(str, warnings))))


def _inputs_of(table: InputTable) -> ModelInputs:
    """Return the description of the columns of a training table, and of its steps."""
    given = table.given
    return ModelInputs(
        n_columns=len(given.schema.names),
        labels=tuple(given.names or given.origin.column_labels),
        file_columns=tuple(table.origin.file_columns),
        layout=table.origin.cube.layout if table.origin.cube else None,
        weights_column=table.origin.weights_column,
        steps=tuple(table.steps),
    )


def to_calibrated_model(
    fit: Fit, state: FitState, table: InputTable, *, n_passes: int
) -> FittedModel:
    """Return the best model of a state, with the baseline that its sample gives."""
    return calibrate_on_sample(to_fitted_model(fit, state, table, n_passes=n_passes), state, table)
