"""`partial_fit`."""

import warnings
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np

from daskem.core import arguments
from daskem.core.rows import Rows
from daskem.core.statistics import Statistics
from daskem.display.events import FitStatus
from daskem.display.monitor import Monitor, monitoring
from daskem.em.degeneracy import degeneracies
from daskem.em.iteration.online import OnlineState, Stepwise
from daskem.em.iteration.plain import EMState
from daskem.engine.table import Table
from daskem.errors import ArgumentError, DataError, DegenerateFitWarning
from daskem.estimators.base import EMEstimator
from daskem.estimators.presentation import fit_status
from daskem.kernels.blas import single_threaded_blas
from daskem.model.anomaly import completed_scores, typical_rows
from daskem.model.mixture import Model
from daskem.passes.calibration import (
    Calibration,
    CalibrationSample,
    DrawForCalibration,
    calibrate,
    calibration_sample,
)
from daskem.passes.e_step import EStep
from daskem.passes.missing import NO_ROWS
from daskem.passes.sample_weights import WeightTotals, rescale
from daskem.passes.scoring import Scoring
from daskem.passes.survey import Survey
from daskem.workflows.checkpoint.base import NoCheckpoint
from daskem.workflows.preprocess import with_residual_scores

_TIED_ROWS = 2000  # of a batch, among which any score that a hundredth of the rows share is found


class OnlineEstimator(EMEstimator):
    learning_rate: float | Literal["auto"]
    learning_decay: float

    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        labels: Any = None,
        batch_id: str | None = None,
    ) -> Self:
        """Fold a batch of rows into the model, by one step of online EM.

        The arguments are those of `fit`, which is what an unfitted model runs on its first batch.
        Afterwards the counts of rows cover all batches, and the scores this one. A batch whose
        `batch_id` the model has seen changes nothing, so a task can safely be run again.
        """
        stepwise, seen = self._stepwise(), getattr(self, "batch_ids_", [])
        if batch_id is not None and str(batch_id) in seen:
            return self
        if hasattr(self, "n_features_in_"):
            verbose = arguments.is_verbose(self.verbose)
            with monitoring(type(self).__name__, verbose, method="partial_fit") as monitor:
                table = self._table(
                    X, sample_weight, labels, training=True, order=NoCheckpoint().order
                )
                self._absorb(stepwise, table, monitor)
        else:
            self.fit(X, y, sample_weight, labels=labels)._memory()
        if batch_id is not None:
            self.batch_ids_ = [*seen, str(batch_id)]
        return self

    def _absorb(self, stepwise: Stepwise, table: Table, monitor: Monitor) -> None:
        """Take one pass for the batch's statistics, and one to score it under the new model."""
        memory, before = self._memory(), self._model()
        fit, scored = self._plan(table, warm=True), with_residual_scores(table)
        validator = replace(fit.validator, family=before.family)
        run = EMState.start(before.hedged(memory.stats, 1 / max(self.effective_size_, 2)))
        with self._opened(scored, [fit], None, monitor) as data:
            monitor.show(0, data.n_rows, FitStatus("reading a batch"))
            survey, summary = data.run([Survey(validator), EStep(run.model, validator, True)])
            row_counts = survey.row_counts
            if summary is None:
                raise DataError(NO_ROWS)
            if _layout(summary.stats) != _layout(memory.stats):
                raise ArgumentError(
                    "The model's statistics_ do not match its parameters. Fit it again, or restore "
                    "its file from a copy."
                )
            effective_size = self.effective_size_ + self._n_observations(row_counts.weights)
            share = stepwise.step(memory, float(summary.stats.count.sum()))
            memory = stepwise.absorb(memory, summary.stats)
            scaled = self._weights_were_scaled() or not row_counts.weights.frequencies
            scale = effective_size / memory.weight if scaled else 1.0
            run = run.accept(rescale(summary, scale))
            monitor.show(data.n_passes, data.n_rows, fit_status(run))
            stats = rescale(memory.stats, scale)
            model = before.m_step(stats.count, stats)
            draw = DrawForCalibration.of(data.n_rows, table.width, validator.missing)
            totals, summary, drawn = data.run(
                [Scoring(model, validator), EStep(model, validator, True), draw]
            )
        run = replace(run, candidate=model).accept(rescale(summary, scale))
        monitor.show(data.n_passes, data.n_rows, replace(fit_status(run), ending="updated"))

        self.__dict__.pop("labels_", None)
        self.effective_size_ = effective_size
        if table.component_names:
            self.component_names_ = list(table.component_names)
        if table.weights_column is not None:
            self.weights_column_ = table.weights_column
        self._keep(replace(run, summary=summary))
        self._remember(memory)
        self._count(row_counts, data.n_rows)
        self.n_passes_ = data.n_passes

        sample = calibration_sample(drawn)
        calibration = totals.calibration
        with single_threaded_blas():
            if self._overfits():
                in_blend = share * effective_size / summary.weight  # of a row of weight 1
                calibration = calibrate(
                    model, sample, row_counts.weights.frequencies, stats, in_blend
                )
            self._blend_calibration(calibration, share, before, sample)
        self._finish(table)
        blended = replace(summary, counts=stats.count, stats=stats)
        for problem in degeneracies(replace(run, summary=blended), table.columns):
            warnings.warn(problem, DegenerateFitWarning, stacklevel=3)

    def _n_observations(self, batch: WeightTotals) -> float:
        """Return what a batch adds to the effective size, by the rule that the first rows had."""
        if self.effective_size is not None:
            return batch.weight * self.effective_size_ / self.total_weight_
        return batch.n_rows if self._weights_were_scaled() else batch.n_observations

    def _blend_calibration(
        self, batch: Calibration, share: float, before: Model, sample: CalibrationSample
    ) -> None:
        """Give a batch's scores their share beside those held, which the model `before` gave."""
        held = self._quantiles()
        usual = self._training().missing_shares
        self.missing_shares_ = (1 - share) * usual + share * batch.missing_shares
        if (quantiles := batch.quantiles()) is None:
            return
        if share == 1:
            self._keep_quantiles(quantiles)
        elif held is not None:  # a mere share of the scores is nothing to go by alone
            typical = typical_rows(before, self._n_columns())
            rows = [
                sample.training.excerpt(_TIED_ROWS).rows,
                None if typical is None else Rows(typical),
            ]
            old, new = (
                np.concatenate([completed_scores(model, own) for own in rows if own is not None])
                for model in (before, self._model())
            )
            self._keep_quantiles(held.moved(old, new).blended(quantiles, share))

    def _stepwise(self) -> Stepwise:
        auto = isinstance(self.learning_rate, str) and self.learning_rate == "auto"
        rate = None if auto else arguments.share("learning_rate", self.learning_rate, "'auto'")
        return Stepwise(rate, arguments.share("learning_decay", self.learning_decay))

    def _keep(self, run: EMState) -> None:
        super()._keep(run)
        assert run.summary is not None
        self.__dict__.pop("statistics_", None)
        if isinstance(run.summary.stats, Statistics):
            self._remember(OnlineState(run.summary.stats, run.summary.weight))

    def _remember(self, memory: OnlineState) -> None:
        self.statistics_, self.total_weight_ = memory.stats, memory.weight
        self.n_batches_ = memory.n_batches

    def _memory(self) -> OnlineState:
        if not hasattr(self, "statistics_"):
            raise ArgumentError(
                "partial_fit blends sufficient statistics, and this model has none: either it did "
                f"not come from fit, or {type(self._model().family).__name__} has no finite ones, "
                "as with an estimated dispersion. Use fit with warm_start=True."
            )
        return OnlineState(self.statistics_, self.total_weight_, self.n_batches_)


def _layout(stats: Any) -> list[Any]:
    shapes = [array.shape for name, array in vars(stats).items() if name != "parts"]
    return [type(stats), *shapes, *map(_layout, getattr(stats, "parts", ()))]
