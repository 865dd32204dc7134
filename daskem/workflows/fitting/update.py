"""Fold a batch of rows into a fitted model, by one step of online EM."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskem.core.rows import Rows
from daskem.core.statistics.e_step_result import EStepResult
from daskem.display.events import FitStatus
from daskem.em.degeneracy import degeneracies, name_columns
from daskem.em.iteration.online import Stepwise
from daskem.em.iteration.plain import EMState
from daskem.em.results import identifiability_problems, is_overfitted
from daskem.engine.reduction.runner import PassRunner
from daskem.engine.schedulers import m_step_threads
from daskem.errors import ArgumentError, DataError, DegenerateFitWarning
from daskem.inputs.input_table import InputTable
from daskem.kernels import host_backend
from daskem.model.anomaly import completed_scores, typical_rows
from daskem.model.columns.sample import InputModel
from daskem.model.columns.summary import ColumnSummary
from daskem.model.estimates import density_of, with_scores
from daskem.model.fitted import Baseline, FittedModel, OnlineState, TrainingRecord
from daskem.model.mixture import Model
from daskem.passes.calibration import (
    Calibration,
    CalibrationSample,
    DrawForCalibration,
    calibrate,
    calibration_sample,
)
from daskem.passes.columns import SUMMARIZED_ROWS, column_sample, draw_input_rows, input_sample
from daskem.passes.e_step import EStep
from daskem.passes.reduction import Reduction
from daskem.passes.sample_weights import WeightTotals, rescale
from daskem.passes.samples.priority import PrioritySample
from daskem.passes.scoring import Scoring
from daskem.passes.survey import NO_ROWS, RowCounts, Survey
from daskem.passes.validation import RowValidator
from daskem.workflows.drift.measure import Measurements, measuring_reductions
from daskem.workflows.drift.report import Drift, DriftTest
from daskem.workflows.evaluation import invalid_warnings
from daskem.workflows.fitting.plan import FitContext, FitPlan, status_of
from daskem.workflows.fitting.results import (
    counts_of_rows,
    n_input_rows,
    run_last_passes,
    with_findings,
    with_invalid_counts,
)
from daskem.workflows.fitting.warm_start import seeding_from
from daskem.workflows.preprocessing.apply import with_discarded_parts

_ROWS_TO_FIND_TIES = 2000  # of a batch; any score that a hundredth of it shares is among these


@dataclass(frozen=True)
class _Blend:
    """A model's statistics with those of a batch blended in."""

    online: OnlineState  # in the user's own weights
    share: float  # of the batch in the blend
    effective_size: float  # of all rows so far
    weight_scale: float  # which makes the weights of those rows add up to that

    @property
    def stats(self) -> Any:
        """The statistics that the M-step takes, which count observations."""
        return rescale(self.online.stats, self.weight_scale)


@dataclass(frozen=True)
class Update:
    """The outcome of folding a batch into a model."""

    model: FittedModel
    warnings: list[Warning]
    drift: Drift | None  # of the batch from the model as it was, if asked for and without groups


def update_model(
    fitted: FittedModel,
    table: InputTable,
    context: FitContext,
    *,
    plan: FitPlan,
    stepwise: Stepwise,
    drift_test: DriftTest | None,
) -> Update:
    """Return the model after one more batch, and what the user should be warned of.

    One pass finds the batch's statistics, and a second scores it under the new model. The second
    also measures it for any `drift_test`. With groups, the batch must hold whole ones.
    """
    _, record = check_updatable(fitted)
    before = fitted.model
    table = plan.in_groups(table, context.options)
    plan = replace(plan, seeding=seeding_from(before, plan.seeding, table.n_columns))
    fit = plan.make_fit(table, context.options)
    validator = replace(fit.validator, family=before.family)
    fit = replace(fit, validator=validator)
    run = EMState.start(fitted.hedged_model())
    calibrates = fit.keeps_sample
    drift_test = drift_test if calibrates else None  # groups have no baseline to drift from

    with context.open_runner(with_discarded_parts(table) if calibrates else table, [fit]) as runner:
        context.monitor.show(0, runner.n_rows, FitStatus("reading a batch"))
        surveyed, e_step_result = _read_batch(run.model, runner, validator)
        blend = _blend(fitted, e_step_result, surveyed.weights, plan=plan, stepwise=stepwise)
        run = run.accept(rescale(e_step_result, blend.weight_scale))
        context.show(runner, status_of(run))
        stats = blend.stats
        model = before.m_step(stats.count, stats)
        for_baseline = _baseline_reductions(model, table, validator) if calibrates else []
        for_drift = measuring_reductions(before, table, validator) if drift_test else []
        e_step = EStep(model, validator, is_validated=True)
        totals = runner.run([*for_baseline, e_step, *for_drift])
    scored, (e_step_result, *measured) = totals[: len(for_baseline)], totals[len(for_baseline) :]
    run = replace(run, candidate=model).accept(rescale(e_step_result, blend.weight_scale))
    context.show(runner, replace(status_of(run), final_state="updated"))

    # Where the user has said how many observations the rows are, this is the batch's part of them.
    given_size = plan.effective_size and blend.effective_size - record.effective_size
    row_counts = counts_of_rows(table, surveyed)
    record = _record_after(record, run, table, row_counts=row_counts, runner=runner, blend=blend)
    record = with_invalid_counts(record, row_counts.invalid, table)
    after, record = with_scores(model, record, e_step_result)
    baseline = Baseline()
    if calibrates:
        with m_step_threads(), host_backend(runner.device.host_backend):
            baseline = _baseline_after(
                fitted,
                model,
                after,
                scored,
                table=table,
                row_counts=row_counts,
                blend=blend,
                given_size=given_size,
            )
    weights_column = table.origin.weights_column or fitted.inputs.weights_column
    updated = FittedModel(
        model=after,
        density=density_of(after),
        inputs=replace(fitted.inputs, weights_column=weights_column),
        component_names=tuple(table.component_names),
        record=record,
        online=blend.online,
        baseline=replace(baseline, mean_score=run.scores[-1]),
    )
    all_rows = replace(run, e_step_result=replace(e_step_result, counts=stats.count, stats=stats))
    warnings = invalid_warnings(row_counts.invalid, table)
    columns = name_columns(table.columns, is_preprocessed=bool(table.steps))
    warnings += map(DegenerateFitWarning, degeneracies(all_rows, columns))
    updated = with_findings(updated, [*warnings, *_lasting_findings(updated, table)])
    drift = None
    if drift_test is not None:
        drift = drift_test.compare(fitted, Measurements(*measured), table)
    return Update(run_last_passes(updated, table, context.options), warnings, drift)


def check_updatable(fitted: FittedModel) -> tuple[OnlineState, TrainingRecord]:
    """Return what online EM goes on from, or raise if the model lacks it."""
    if fitted.online is None or fitted.record is None:
        raise ArgumentError(
            "partial_fit needs the model's sufficient statistics, but this model has none. Either "
            f"it did not come from fit, or {type(fitted.model.family).__name__} cannot sum up its "
            "rows in such statistics, as when it estimates a dispersion. Use fit with "
            "warm_start=True."
        )
    return fitted.online, fitted.record


def _lasting_findings(fitted: FittedModel, table: InputTable) -> list[str]:
    """Return what the first fit warned of that still holds, and that an update does not repeat."""
    record = fitted.record
    assert record is not None
    findings = []
    if not record.converged:
        findings.append("The fit that the updates began from did not converge.")
    if fitted.density is not None and "labels" not in table.roles:
        problems = identifiability_problems(fitted.density, table.n_columns)
        # Known labels in an earlier batch may have identified the model.
        findings += [x for x in problems if record.findings is None or x in record.findings]
    of_search = (record.selection or {}).get("findings", ())
    return findings + [f"From the search, before any update: {text}" for text in of_search]


def _read_batch(
    model: Model, runner: PassRunner, validator: RowValidator
) -> tuple[RowCounts, EStepResult]:
    """Check and count a batch's rows, and run the E-step on them, in one pass."""
    survey, e_step_result = runner.run(
        [Survey(validator), EStep(model, validator, is_validated=True)]
    )
    if e_step_result is None:
        raise DataError(NO_ROWS)
    return survey.row_counts, e_step_result


def _blend(
    fitted: FittedModel,
    batch: EStepResult,
    weights: WeightTotals,
    *,
    plan: FitPlan,
    stepwise: Stepwise,
) -> _Blend:
    """Return the model's statistics with a batch's blended in, and the batch's share of them.

    The batch's weights are turned into observations by the same rule as those of the first fit.
    """
    online, record = check_updatable(fitted)
    if _layout(batch.stats) != _layout(online.stats):
        raise ArgumentError(
            "The model's statistics_ do not match its parameters. Fit it again, or restore "
            "its file from a copy."
        )
    if plan.effective_size is not None:
        n_observations = weights.weight * record.effective_size / online.weight
    else:
        n_observations = weights.n_rows if fitted.has_scaled_weights else weights.n_observations
    effective_size = record.effective_size + n_observations
    blended = stepwise.absorb(online, batch.stats)
    is_scaled = fitted.has_scaled_weights or not weights.frequencies
    return _Blend(
        online=blended,
        share=stepwise.step_size(online, float(batch.stats.count.sum())),
        effective_size=effective_size,
        weight_scale=effective_size / blended.weight if is_scaled else 1.0,
    )


def _record_after(
    record: TrainingRecord,
    run: EMState,
    table: InputTable,
    *,
    row_counts: RowCounts,
    runner: PassRunner,
    blend: _Blend,
) -> TrainingRecord:
    """Return the record with a batch's rows added, and its history in place of the last one."""
    return replace(
        record,
        n_rows=record.n_rows + n_input_rows(table, runner.n_rows),
        n_groups=record.n_groups and record.n_groups + runner.n_rows,
        n_incomplete=record.n_incomplete + row_counts.n_incomplete,
        n_omitted=record.n_omitted + row_counts.n_omitted,
        n_missing=record.n_missing + row_counts.n_missing,
        effective_size=blend.effective_size,
        n_passes=runner.n_passes,
        n_iter=run.n_iter,
        history=np.array(run.history),
        has_weights=record.has_weights or "sample_weight" in table.given.roles,
        label_scores=None,
        labels=None,
    )


def _baseline_reductions(
    model: Model, table: InputTable, validator: RowValidator
) -> list[Reduction]:
    """Return the reductions that score a batch under the updated model, and sample it."""
    return [
        Scoring(model, validator),
        DrawForCalibration.of(table.width, validator.missing),
        draw_input_rows(table.steps, table.given.width, validator.missing),
    ]


def _baseline_after(
    before: FittedModel,
    model: Model,
    after: Model,
    scored: Sequence[Any],
    *,
    table: InputTable,
    row_counts: RowCounts,
    blend: _Blend,
    given_size: float | None,
) -> Baseline:
    """Return the baseline with a batch blended in, given the totals of `_baseline_reductions`.

    `model` is the updated model as it scored the batch, and `after` as the estimator will hold it.
    """
    totals, draw, input_draw = scored
    sample, weights = calibration_sample(draw), row_counts.weights
    calibration = totals.calibration
    if is_overfitted(after, table.n_columns, blend.effective_size):
        scale = blend.share * blend.effective_size / weights.weight
        calibration = calibrate(
            model, sample, frequencies=weights.frequencies, stats=blend.stats, scale=scale
        )
    columns = _summarize_batch(
        InputModel(after, table.steps),
        input_draw,
        frequencies=weights.frequencies,
        effective_size=given_size,
    )
    calibration = replace(calibration, columns=columns)
    baseline = _blend_baseline(before, after, calibration, share=blend.share, sample=sample)
    assert row_counts.unusable is not None
    unusable = row_counts.unusable.shares(table.used_columns)
    return replace(baseline, unusable=before.unusable_shares.blend(unusable, blend.share))


def _summarize_batch(
    model: InputModel, draw: PrioritySample, *, frequencies: bool, effective_size: float | None
) -> ColumnSummary:
    """Return the summary of a batch's columns, given a draw of its input rows."""
    sample = input_sample(draw, model.steps).excerpt(SUMMARIZED_ROWS)
    return column_sample(
        model, sample, frequencies=frequencies, effective_size=effective_size
    ).summary()


def _blend_baseline(
    before: FittedModel,
    after: Model,
    batch: Calibration,
    *,
    share: float,
    sample: CalibrationSample,
) -> Baseline:
    """Return the quantiles and the summary in which a batch, scored by `after`, has this share."""
    quantiles = before.baseline.quantiles
    of_batch = batch.quantiles()
    if of_batch is not None and share == 1:
        quantiles = of_batch
    elif of_batch is not None and quantiles is not None:  # a mere share is no baseline by itself
        probes = [sample.training.excerpt(_ROWS_TO_FIND_TIES).rows]
        typical = None if after.role_designs else typical_rows(before.model, before.n_columns)
        if typical is not None:
            probes.append(Rows(typical))
        old_scores = np.concatenate([completed_scores(before.model, rows) for rows in probes])
        new_scores = np.concatenate([completed_scores(after, rows) for rows in probes])
        quantiles = quantiles.follow_update(old_scores, new_scores).blend(of_batch, share)
    columns = batch.columns
    if columns is not None and share < 1:
        columns = before.baseline.columns and before.baseline.columns.blend(columns, share)
    return Baseline(quantiles=quantiles, columns=columns)


def _layout(stats: Any) -> list[Any]:
    """Return the classes and the shapes of some statistics, which must match to be blended."""
    shapes = [array.shape for name, array in vars(stats).items() if name != "parts"]
    return [type(stats), *shapes, *map(_layout, getattr(stats, "parts", ()))]
