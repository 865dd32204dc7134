"""What a pass learns of the user's own columns, for drift: a sample, and the gaps."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import ClassVar, Self

import numpy as np

from daskem.core.invalid_values import InvalidMarks
from daskem.core.roles import ColumnRoles
from daskem.core.rows import Rows
from daskem.families import capabilities
from daskem.families.capabilities import AnyFamily
from daskem.kernels.arrays import Array, has_missing, is_sparse, to_host
from daskem.model.columns.sample import ColumnSample, InputModel
from daskem.passes.calibration import DrawForCalibration, calibration_sample
from daskem.passes.reduction import Reduction
from daskem.passes.samples.priority import PrioritySample
from daskem.passes.samples.weighted import WeightedSample
from daskem.preprocessing import Step, inverse_transform_rows, transform_rows

#: A fit summarizes the columns of at least this many of its sampled rows, and under twice as many.
#: That gives a mean to 0.02 deviations, and takes a few milliseconds.
SUMMARIZED_ROWS = 2500
_MAX_RESPONSIBILITIES = 1 << 21  # of a larger sample, since drift may assign it dozens of times


def draw_input_rows(steps: Sequence[Step], width: int, missing: str) -> Reduction:
    """Return the reduction that draws for `input_sample`, given the input's own width."""
    draw = DrawForCalibration.of(width, missing)
    return _WithInputValues(draw) if any(step.discards for step in steps) else draw


@dataclass(frozen=True)
class _WithInputValues:
    """A draw whose rows get the role "input_values" in place of their preprocessed values."""

    label: ClassVar[str] = "sample"
    draw: DrawForCalibration

    def __call__(self, rows: Rows) -> PrioritySample:
        """Return a sample of these rows as they were before any preprocessing."""
        draw = self.draw(rows)
        values = to_host(rows.roles["input_values"])[draw.numbers - rows.first_row]
        return replace(draw, rows=draw.rows.with_values(values))


def input_sample(draw: PrioritySample, steps: Sequence[Step]) -> WeightedSample:
    """Return the sample that a result of `draw_input_rows` holds, in the user's own columns.

    A fit sees its rows only after `Normalize`, so these lose their lengths in the same way.
    """
    sample = calibration_sample(draw).training
    leading = list(takewhile(lambda step: not step.discards, steps))
    if len(leading) < len(steps):
        sample = sample.with_values(transform_rows(leading, sample.rows.values))
    return before_steps(sample, leading)


def before_steps(sample: WeightedSample, steps: Sequence[Step]) -> WeightedSample:
    """Return a sample of preprocessed rows in the user's own columns. No step may discard any."""
    return sample.with_values(inverse_transform_rows(steps, sample.rows.values))


def column_sample(
    model: InputModel, sample: WeightedSample, *, frequencies: bool, effective_size: float | None
) -> ColumnSample:
    """Return a sample in the user's own columns with the precision of each of its rows.

    `frequencies` says whether the rows' own weights count observations. An `effective_size` says
    how many observations all rows are, whatever their weights.
    """
    sample = sample.excerpt(max(_MAX_RESPONSIBILITIES // model.model.n_components, SUMMARIZED_ROWS))
    rows, total = sample.rows, sample.weights.sum()
    shares = sample.weights / total
    observation_weights = 1.0 if frequencies else sample.own_weights
    if effective_size is not None:
        observation_weights = total / effective_size
    not_drawn = sample.weights - sample.own_weights
    return ColumnSample(
        model=model,
        values=_joined_columns(rows),
        weights=shares,
        variances=shares * (observation_weights + not_drawn) / total,
    )


@dataclass(frozen=True)
class GapTotals:
    """The weight of the rows that hold anything, and of those with a gap in each column, (d,)."""

    weight: float
    missing: Array
    unseen: Array  # levels that the family takes as missing
    invalid: Array
    invalid_rows: float  # in which no one value is to blame

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(operator.add, vars(self).values(), vars(other).values()))


@dataclass(frozen=True, eq=False)
class CountGaps:
    """The reduction that gives `GapTotals`. It includes the rows that are omitted for a gap."""

    label: ClassVar[str] = "score"
    family: AnyFamily
    column_roles: ColumnRoles | None  # of the table

    def __call__(self, rows: Rows) -> GapTotals:
        """Return the `GapTotals` of these rows."""
        rows = rows.map(to_host)
        values = rows.roles.get("input_values", _joined_columns(rows))
        weights = rows.weights_or_ones()
        zeros = np.zeros(values.shape[1])
        totals = GapTotals(float(weights.sum()), zeros, zeros, zeros, invalid_rows=0.0)
        if rows.invalid is None and is_sparse(values):
            return totals
        marks = rows.invalid or InvalidMarks.blank(*values.shape)
        cells = marks.cells
        if rows.invalid and self.column_roles:
            cells = cells[:, self.column_roles.all_columns]
        whole = marks.whole & ~marks.has_cells
        totals = replace(totals, invalid=weights @ cells, invalid_rows=float(weights @ whole))
        if has_missing(values):
            is_missing = np.isnan(values) & ~cells.toarray() & ~marks.omitted[:, None]
            weights = np.where(is_missing.all(axis=1), 0.0, weights)  # such a row is only masked
            totals = replace(totals, weight=float(weights.sum()), missing=weights @ is_missing)
        masked = capabilities.mask_unseen(self.family, rows.values)
        if masked is rows.values or "input_values" in rows.roles:
            return totals
        unseen = weights @ (np.isnan(masked) & ~np.isnan(rows.values))
        return replace(totals, unseen=np.pad(unseen, (0, len(zeros) - len(unseen))))


def _joined_columns(rows: Rows) -> Array:
    """Return the values of some rows, followed by the columns of any roles such as predictors."""
    arrays = rows.column_arrays
    return np.hstack([rows.values, *arrays.values()]) if arrays else rows.values
