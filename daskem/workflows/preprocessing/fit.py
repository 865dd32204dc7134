"""Fit preprocessing steps to a table, in one pass for each step that learns from the rows."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from daskem.core.rows import Rows
from daskem.em.fill_values import FilledRows, find_fill_values
from daskem.engine.devices.cpu import Device
from daskem.engine.reduction.runner import PassRunner, open_runner
from daskem.errors import DataError
from daskem.inputs.input_table import FittedSteps, InputTable
from daskem.kernels import host_backend_for
from daskem.kernels.blas import single_threaded_blas
from daskem.passes.calibration import (
    CalibrationSample,
    DrawForCalibration,
    calibration_sample,
    leave_out_folds,
    overfits,
)
from daskem.passes.columns import SUMMARIZED_ROWS, before_steps, draw_input_rows, input_sample
from daskem.passes.missing import NO_ROWS, is_counted
from daskem.passes.reduction import Reduction
from daskem.passes.sample_weights import WeightTotals
from daskem.passes.screening import RowScreen, ValueRules
from daskem.passes.survey import SumWeights
from daskem.passes.validation import RowValidator
from daskem.preprocessing import PCA, Step
from daskem.workflows.evaluation import screen_for
from daskem.workflows.preprocessing.apply import apply_steps, step_validator, with_discarded_parts

_WORK_PER_VALUE = 32  # multiplications, roughly; it only decides how many rows share a task


@dataclass(frozen=True)
class StepFitter:
    """Fits preprocessing steps to a table, each to the rows that the steps before it make."""

    table: InputTable
    steps: Sequence[Step]
    rules: ValueRules

    def fit(self, choose: Callable[[int, Step], Step] = lambda _, step: step) -> FittedSteps:
        """Fit the steps. `choose` gets each with its position, and returns the one to use."""
        fitted = FittedSteps()
        for position, step in enumerate(self.steps):
            n_passes, filled, inputs = fitted.n_passes, fitted.filled, fitted.input_sample
            seen = None
            if step.learns:
                table = apply_steps(self.table, fitted.steps, self.rules)
                seen = _survey_table(step, table, self.rules)
                step = step.bind(seen.survey, table.columns)
                n_passes += seen.n_passes
                filled = filled or find_fill_values(
                    seen.sample.training,
                    table.columns,
                    range(table.n_columns),
                    preprocessed=position > 0,
                )
            step = choose(position, step)
            with single_threaded_blas():
                sample = fitted.sample and _sample_after(step, fitted.sample)
                if sample is None and seen and isinstance(step, PCA) and step.discards:
                    sample = _cross_fitted_sample(step, seen)
                    inputs = before_steps(
                        seen.sample.training.excerpt(SUMMARIZED_ROWS), fitted.steps
                    )
                filled = filled and _filled_rows_after(step, filled)
            steps = (*fitted.steps, step)
            fitted = FittedSteps(steps, n_passes, sample=sample, filled=filled, input_sample=inputs)
        return fitted


def open_host_runner(
    table: InputTable, screen: RowScreen | None = None
) -> AbstractContextManager[PassRunner]:
    """Plan one pass over a table on the host's processor, where all preprocessing runs."""
    row_work = _WORK_PER_VALUE * table.width
    return open_runner(table, row_work=row_work, cache=False, device=Device(), screen=screen)


def sample_with_residuals(table: InputTable, missing: str) -> FittedSteps:
    """Draw the samples that fitting the table's steps would have given, in one pass."""
    steps = table.steps
    draws = (
        DrawForCalibration.of(table.width, missing),
        draw_input_rows(steps, table.given.width, missing),
    )
    with open_host_runner(with_discarded_parts(table)) as runner:
        draw, input_draw = runner.run(draws)
    if not len(draw.keys):
        return FittedSteps(steps, runner.n_passes)
    inputs = input_sample(input_draw, steps).excerpt(SUMMARIZED_ROWS)
    return FittedSteps(steps, runner.n_passes, sample=calibration_sample(draw), input_sample=inputs)


@dataclass(frozen=True, eq=False)
class _SurveyForStep:
    """The reduction that checks the rows, and gives a step's survey of those that count."""

    label: ClassVar[str] = "prepare"
    step: Step
    validator: RowValidator

    def __call__(self, rows: Rows) -> Any:
        """Check these rows, and return the step's survey of those that count, if any do."""
        self.validator(rows)
        rows = rows.select(is_counted(rows, self.validator.missing))
        if not len(rows):
            return None
        return self.step.survey(rows.values.astype(np.float64, order="C"), rows.weights_or_ones())


@dataclass(frozen=True)
class _StepInput:
    """What the pass for one step found out about the rows that the step takes."""

    survey: Any  # the step's own
    weights: WeightTotals
    sample: CalibrationSample
    n_passes: int  # which includes any pass that counted the rows


def _survey_table(step: Step, table: InputTable, rules: ValueRules) -> _StepInput:
    """Read a table once, for a step's survey, the rows' total weight and a sample of them."""
    weights = {role: values for role, values in table.roles.items() if role == "sample_weight"}
    missing = rules.missing
    validator = step_validator(step, table, missing)
    with open_host_runner(
        replace(table, roles=weights), screen_for([step], table, rules)
    ) as runner:
        draw = DrawForCalibration.of(table.width, missing)
        reductions: list[Reduction] = [_SurveyForStep(step, validator), SumWeights(missing), draw]
        survey, totals, sample = runner.run(reductions)
    if survey is None:
        raise DataError(NO_ROWS)
    return _StepInput(survey, totals, sample=calibration_sample(sample), n_passes=runner.n_passes)


def _filled_rows_after(step: Step, filled: FilledRows) -> FilledRows:
    """Return the rows that hold a fill value as they are after a step."""
    return replace(filled, sample=filled.sample.with_values(step.apply(filled.sample.rows.values)))


def _sample_after(step: Step, sample: CalibrationSample) -> CalibrationSample:
    """Return a sample after a step, with the residual scores of all steps so far."""
    training = replace(sample.training, rows=_apply_and_score(step, sample.training.rows))
    return CalibrationSample(training, _apply_and_score(step, sample.as_new))


def _apply_and_score(step: Step, rows: Rows) -> Rows:
    """Return the rows after a step, with the score of what it discards added to their own."""
    scores = rows.roles.get("residual_scores", 0.0) + step.residual_scores(rows.values)
    return rows.with_values(step.apply(rows.values)).with_roles(residual_scores=scores)


def _cross_fitted_sample(pca: PCA, seen: _StepInput) -> CalibrationSample:
    """Return the sample after a PCA, with each row also as a PCA fitted without it would leave it.

    That matters only for a PCA of few rows, which leaves smaller residuals of them than of others.
    """
    after = _sample_after(pca, seen.sample)
    if not overfits(pca.components.size, len(pca.mean), seen.weights.n_observations):
        return after
    training = seen.sample.training
    before = training.rows.values
    values, scores = after.as_new.values, after.as_new.roles["residual_scores"]
    survey_of = partial(pca.survey, before)
    with host_backend_for(len(before), before.shape[1], n_components=1):
        for fold, rest in leave_out_folds(
            training, seen.weights.frequencies, seen.survey, seen.weights.weight, survey_of
        ):
            values[fold], scores[fold] = pca.apply_without(rest, before[fold])
    return after
