"""Preprocessing: each step is fitted by the reduction, and applied as a block is read."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate
from typing import Any, ClassVar

import numpy as np

from daskem.core.rows import Rows
from daskem.core.schema import Schema
from daskem.core.tree import even_spans
from daskem.em.fill_values import find_fill_values
from daskem.engine.block_graphs import fresh_name
from daskem.engine.blocks import plain
from daskem.engine.devices.cpu import Device
from daskem.engine.reduction.runner import PassRunner, open_runner
from daskem.engine.row_maps import placed
from daskem.errors import DataError
from daskem.inputs.input_table import FittedSteps, InputTable
from daskem.kernels.arrays import (
    Array,
    concatenate,
    is_sparse,
    to_device_of,
    to_host,
    working_dtype,
)
from daskem.kernels.blas import single_threaded_blas
from daskem.passes.calibration import (
    CalibrationSample,
    DrawForCalibration,
    calibration_sample,
    leave_out_folds,
    overfits,
)
from daskem.passes.missing import NO_ROWS, excluded_mask, is_counted
from daskem.passes.sample_weights import WeightTotals
from daskem.passes.survey import SumWeights
from daskem.passes.validation import RowValidator
from daskem.passes.weighted_sample import WeightedSample
from daskem.preprocessing import PCA, Step, schema_after


@dataclass(frozen=True)
class StepFitter:
    """Fits preprocessing steps to a table, each to the rows that the steps before it make."""

    table: InputTable
    steps: Sequence[Step]
    missing: str

    def fit(self, choose: Callable[[int, Step], Step] = lambda _, step: step) -> FittedSteps:
        """Fit the steps. `choose` gets each with its position, and returns the one to use."""
        fitted = FittedSteps()
        for position, step in enumerate(self.steps):
            sample: CalibrationSample | None
            n_passes, filled = fitted.n_passes, fitted.filled
            if step.learns:
                table = prepared(self.table, fitted.steps, self.missing)
                survey, weights, drawn, n_reads = self._survey(step, table)
                step = step.bind(survey, table.columns)
                n_passes += n_reads
                filled = filled or find_fill_values(
                    drawn.training, table.columns, range(table.n_columns), preprocessed=position > 0
                )
            step = choose(position, step)
            with single_threaded_blas():
                if isinstance(step, PCA) and step.discards and fitted.sample is None:
                    sample = _after_pca(step, survey, weights, drawn)
                else:
                    sample = fitted.sample and _after_step(step, fitted.sample)
                filled = filled and replace(filled, sample=_applied(step, filled.sample))
            fitted = FittedSteps((*fitted.steps, step), n_passes, sample, filled)
        return fitted

    def open(self, table: InputTable) -> AbstractContextManager[PassRunner]:
        """Plan one pass over a table, on the host's processor."""
        return open_runner(table, row_work=32 * table.width, cache=False, device=Device())

    def _survey(
        self, step: Step, table: InputTable
    ) -> tuple[Any, WeightTotals, CalibrationSample, int]:
        """Return the step's survey, the rows' weights, a sample, and the passes taken."""
        extras = {k: v for k, v in table.roles.items() if k == "sample_weight"}
        validator = _validator(step, table.schema, table, self.missing)
        with self.open(replace(table, roles=extras)) as data:
            draw = DrawForCalibration.of(data.n_rows, table.width, self.missing)
            survey, weights, drawn = data.run(
                [_Surveying(step, validator), SumWeights(self.missing), draw]
            )
        if survey is None:
            raise DataError(NO_ROWS)
        return survey, weights, calibration_sample(drawn), data.n_passes


def _applied(step: Step, drawn: WeightedSample) -> WeightedSample:
    return replace(drawn, rows=drawn.rows.with_values(step.apply(drawn.rows.values)))


def _after_step(step: Step, sample: CalibrationSample) -> CalibrationSample:
    training = replace(sample.training, rows=_apply_and_score(step, sample.training.rows))
    return CalibrationSample(training, _apply_and_score(step, sample.as_new))


def _apply_and_score(step: Step, rows: Rows) -> Rows:
    """Return the rows after a step, with the score of what it discards added to their own."""
    scores = rows.roles.get("residual_scores", 0.0) + step.residual_scores(rows.values)
    return rows.with_values(step.apply(rows.values)).with_roles(residual_scores=scores)


def _after_pca(
    pca: PCA, survey: Any, weights: WeightTotals, sample: CalibrationSample
) -> CalibrationSample:
    """A PCA of few rows leaves smaller residuals of its own rows than of new ones."""
    drawn, after = sample.training, _after_step(pca, sample)
    if not overfits(pca.components.size, len(pca.mean), weights.n_observations):
        return after
    survey_of = partial(pca.survey, drawn.rows.values)
    values, scores = after.as_new.values, after.as_new.roles["residual_scores"]
    for fold, rest in leave_out_folds(
        drawn, weights.frequencies, survey, weights.weight, survey_of
    ):
        values[fold], scores[fold] = pca.apply_without(rest, drawn.rows.values[fold])
    return after


def residual_scores(table: InputTable) -> Array | None:
    """Return the log-density of what the steps discarded of each row, (n,), if they discard any."""
    if not any(step.discards for step in table.steps):
        return None
    score, rows = partial(block_residual_scores, table.steps), table.given.values
    if not table.is_lazy:
        return score(rows)[:, 0]
    chunks = rows.chunks[0], (1,)
    meta = np.empty((0, 0))
    return rows.map_blocks(score, name=fresh_name("residual"), chunks=chunks, meta=meta)[:, 0]


def block_residual_scores(steps: Sequence[Step], block: Array) -> Array:
    """Return the residual scores of a block of the user's own rows, (n, 1)."""
    rows = to_host(plain(block))
    scores = np.zeros((len(rows), 1))
    with single_threaded_blas(), np.errstate(all="ignore"):  # `Preparer` refuses bad values
        for start, stop in even_spans(len(rows), Device().leaf_rows(rows.shape[1])):
            values = rows[start:stop].astype(np.float64)
            for step in steps:
                scores[start:stop, 0] += step.residual_scores(values)
                values = step.apply(values)
    return scores


def with_residual_scores(table: InputTable) -> InputTable:
    """Return the table with its residual scores as a role, if it has any."""
    scores = residual_scores(table)
    return (
        table
        if scores is None
        else replace(table, roles={**table.roles, "residual_scores": scores})
    )


def sample_with_residuals(table: InputTable, missing: str) -> FittedSteps:
    """Draw the sample that fitting the table's steps would have given, in one pass."""
    scored = with_residual_scores(table)
    with open_runner(scored, row_work=32 * table.width, cache=False, device=Device()) as data:
        (draw,) = data.run([DrawForCalibration.of(data.n_rows, table.width, missing)])
    sample = calibration_sample(draw) if len(draw.keys) else None
    return FittedSteps(table.steps, data.n_passes, sample)


def prepared(table: InputTable, steps: Sequence[Step], missing: str) -> InputTable:
    """Return the table after fitted steps: lazily if it is lazy, and otherwise as a copy."""
    if not steps:
        return table
    rows, schema = table.values, schema_after(steps, table.schema)
    prepare = Preparer.of(table, steps, missing)
    if table.is_lazy:
        prepare = replace(prepare, first_rows=tuple(accumulate(rows.chunks[0], initial=0)))
        meta = rows._meta.astype(working_dtype(rows.dtype))
        chunks = rows.chunks[0], (len(schema.names),)
        rows = rows.map_blocks(prepare, name=fresh_name("prepare"), chunks=chunks, meta=meta)
    else:
        rows = prepare.rows(rows, 0)
    return replace(
        table, values=rows, schema=schema, raw=table, preprocessing=FittedSteps(tuple(steps))
    )


@dataclass(frozen=True)
class Preparer:
    steps: Sequence[tuple[Step, RowValidator]]
    first_rows: Sequence[float] = ()
    token: str = field(default_factory=lambda: fresh_name("steps"))

    @classmethod
    def of(cls, table: InputTable, steps: Sequence[Step], missing: str) -> "Preparer":
        headers = accumulate(steps, lambda schema, step: step.schema(schema), initial=table.schema)
        pairs = zip(steps, headers, strict=False)
        return cls([(step, _validator(step, schema, table, missing)) for step, schema in pairs])

    def __dask_tokenize__(self) -> str:
        return self.token

    def __call__(self, block: Array, block_id: tuple[int, ...]) -> Array:
        with placed(self.first_rows, block_id[0]) as first_row:
            return self.rows(block, first_row)

    def rows(self, block: Array, first_row: int) -> Array:
        dtype, rows = working_dtype(block.dtype), to_host(plain(block))
        spans = even_spans(len(rows), Device().leaf_rows(1 if is_sparse(rows) else rows.shape[1]))
        with single_threaded_blas():
            parts = [self._leaf(rows[a:b], first_row + a).astype(dtype) for a, b in spans]
        return to_device_of(block, concatenate(parts))

    def _leaf(self, rows: Array, first_row: int) -> Array:
        """Masked rows are set aside, which spares the rest the slow checks of data with gaps."""
        if (masked := excluded_mask(Rows(rows), "marginalize")) is None or masked.all():
            return self._applied(rows, range(first_row, first_row + rows.shape[0]))
        kept = np.flatnonzero(~masked)
        values = self._applied(rows.take(kept, axis=0), first_row + kept)
        whole = np.full((len(rows), values.shape[1]), np.nan)
        whole[kept] = values
        return whole

    def _applied(self, rows: Array, numbers: Array) -> Array:
        def where(row: int) -> str:
            return validator.where(int(numbers[row]))

        rows = rows.astype(np.float64)
        for step, validator in self.steps:
            # Before the step, or a product would make a gap of ∞.
            replace(validator, where=where)(Rows(rows))
            rows = step.apply(rows)
        return rows


@dataclass(frozen=True, eq=False)
class _Surveying:
    label: ClassVar[str] = "prepare"
    step: Step
    validator: RowValidator

    def __call__(self, rows: Rows) -> Any:
        self.validator(rows)
        rows = rows.select(is_counted(rows, self.validator.missing))
        if not len(rows):
            return None
        return self.step.survey(rows.values.astype(np.float64, order="C"), rows.weights_or_ones())


def _validator(step: Step, schema: Schema, table: InputTable, missing: str) -> Any:
    return RowValidator(
        family=step,
        columns=tuple(map(repr, schema.names)),
        missing=missing,
        n_components=0,
        where=table.origin.name_row,
        has_empty_rows=table.origin.has_empty_rows,
    )
