"""Draw a sample of rows in the user's own columns, for drift."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import ClassVar

from daskem.core.rows import Rows
from daskem.kernels.arrays import to_host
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
        values=rows.joined_columns(),
        weights=shares,
        variances=shares * (observation_weights + not_drawn) / total,
    )
