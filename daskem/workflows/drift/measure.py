"""The one pass over some rows that gives both a baseline and what is compared with one."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace

from daskem.core.invalid_values import InvalidCounts
from daskem.errors import DataError
from daskem.inputs.input_table import InputTable
from daskem.kernels import host_backend_for
from daskem.model.columns.sample import ColumnSample, InputModel
from daskem.model.fitted import Baseline, FittedModel
from daskem.model.mixture import Model
from daskem.passes.calibration import Calibration
from daskem.passes.columns import column_sample, draw_input_rows, input_sample
from daskem.passes.reduction import Reduction
from daskem.passes.samples.priority import PrioritySample
from daskem.passes.scoring import ScoreTotals, Scoring
from daskem.passes.screening import CountInvalid
from daskem.passes.unusable_values import CountUnusable, UnusableTotals
from daskem.passes.validation import RowValidator
from daskem.workflows.evaluation import Evaluator, RunOptions, refuse_groups
from daskem.workflows.preprocessing.apply import with_discarded_parts


@dataclass(frozen=True)
class Measurements:
    """What one pass finds out about some rows: the totals of `measuring_reductions`, in order."""

    scores: ScoreTotals
    unusable: UnusableTotals
    draw: PrioritySample
    invalid: InvalidCounts = field(default_factory=InvalidCounts)  # only `measure` counts them

    def column_sample(self, fitted: FittedModel, effective_size: float | None) -> ColumnSample:
        """Return the sampled rows under a model, which is hedged so that it can assign them all."""
        steps = fitted.inputs.steps
        return column_sample(
            InputModel(fitted.hedged_model(), steps),
            input_sample(self.draw, steps),
            frequencies=self.scores.weights.frequencies,
            effective_size=effective_size,
        )

    def sample_backend(self, fitted: FittedModel) -> AbstractContextManager[None]:
        """Return the context in which a model runs on the kernels that suit the sample's size."""
        n_rows = len(self.draw.rows)
        return host_backend_for(n_rows, fitted.n_columns, fitted.n_components)

    def calibration(self, fitted: FittedModel) -> Calibration:
        """Return what a model must remember to compare later rows with these."""
        with self.sample_backend(fitted):
            columns = self.column_sample(fitted, effective_size=None).summary()
        return replace(self.scores.calibration, columns=columns)


def measuring_reductions(
    model: Model, table: InputTable, validator: RowValidator
) -> list[Reduction]:
    """Return the reductions that give `Measurements` of a table `with_discarded_parts`."""
    return [
        Scoring(model, validator),
        CountUnusable(model.family),
        draw_input_rows(table.steps, table.given.width, validator.missing),
    ]


def measure(fitted: FittedModel, table: InputTable, options: RunOptions) -> Measurements:
    """Measure the rows of a table under a model, in one pass. Impossible rows are no error."""
    refuse_groups(fitted.model, "A comparison with the training rows")
    evaluator = Evaluator(fitted.model, with_discarded_parts(table), options)
    reductions = measuring_reductions(fitted.model, table, evaluator.validator)
    return Measurements(*evaluator.reduce(*reductions, CountInvalid(options.missing)))


def measure_baseline(fitted: FittedModel, table: InputTable, options: RunOptions) -> Baseline:
    """Return the baseline that all rows of a table give, in one pass."""
    measured = measure(fitted, table, options)
    if measured.scores.sketch is None:
        raise DataError(
            "No row is complete, and the family has no `sample` method with which to allow for "
            "missing values. Pass some complete rows."
        )
    calibration = measured.calibration(fitted)
    return Baseline(
        mean_score=measured.scores.mean_score,
        unusable=measured.unusable.shares(table.used_columns),
        quantiles=calibration.quantiles(),
        columns=calibration.columns,
    )
