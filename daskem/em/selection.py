"""A candidate of a search, as a strategy: it is fitted, and then scored in one more pass."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import clone

from daskem.core.e_step_result import EStepResult
from daskem.em.criteria import CandidateScores
from daskem.em.degeneracy import disqualifications, split_entropy, splits_unevenly, spurious_gains
from daskem.em.fit import Fit, FitState
from daskem.engine.table import Table
from daskem.errors import DataError
from daskem.passes.calibration import DrawForCalibration, calibration_sample
from daskem.passes.classification import Classification
from daskem.passes.e_step import EStep
from daskem.passes.priority_sample import PrioritySample
from daskem.passes.reduction import Reduction
from daskem.passes.reweighting import Subset, reweighted
from daskem.passes.scoring import ScoreTotals, Scoring

if TYPE_CHECKING:  # whose checkpoints name the classes here
    from daskem.estimators.density import DensityEstimator


@dataclass(frozen=True)
class CandidateState:
    progress: FitState
    trial: CandidateScores | None = None


@dataclass(frozen=True)
class Candidate:
    estimator: "DensityEstimator"  # unfitted
    table: Table
    fit: Fit
    held_out: Subset | None = None

    def fitted(self, progress: FitState, n_passes: int) -> "DensityEstimator":
        return clone(self.estimator)._adopt(self.fit, progress, self.table, n_passes)

    def propose(self, state: CandidateState) -> Sequence[Reduction]:
        return (
            [] if state.trial else self.fit.propose(state.progress) or self._scoring(state.progress)
        )

    def advance(self, state: CandidateState, results: Sequence[Any]) -> CandidateState:
        if self.fit.propose(state.progress):
            return CandidateState(self.fit.advance(state.progress, results))
        return CandidateState(state.progress, self._trial(state.progress, results))

    def _scoring(self, progress: FitState) -> list[Reduction]:
        """Return the reductions for the criteria, and then any one that `_trial` tells apart."""
        run, estimator = progress.best, self.fitted(progress, 0)
        model = estimator._density()
        assert run is not None
        assert run.summary is not None
        validator, scale = replace(self.fit.validator, family=model.family), progress.weight_scale
        reductions = [
            reweighted(EStep(model, validator, is_validated=True), self.fit.subset, scale),
            reweighted(Classification(model, validator), self.fit.subset, scale),
        ]
        if self.held_out is not None:
            hedged = model.hedged(run.summary.stats, 1 / max(run.summary.weight, 2))
            return [*reductions, reweighted(EStep(hedged, validator), self.held_out)]
        if self.fit.subset is not None or self.table.sample is not None:
            return reductions  # should it win, it is calibrated on another sample
        if estimator._overfits():
            draw = DrawForCalibration.of(progress.n_rows, self.table.width, validator.missing)
            return [*reductions, draw]
        return [*reductions, Scoring(estimator._model(), validator)]

    def _trial(self, progress: FitState, results: Sequence[Any]) -> CandidateScores:
        run, row_counts, estimator = progress.best, progress.row_counts, self.fitted(progress, 0)
        assert run is not None
        assert row_counts is not None
        summary, classified, *others = results
        assert run.summary is not None
        size, n_rows = self.fit.size, row_counts.n_counted
        unidentified = estimator._not_identified(self.table)
        problems = [*unidentified, *disqualifications(run, self.table.columns, size, n_rows)]
        gains = spurious_gains(run, self.table.n_columns, size, n_rows)
        gain = float(run.summary.counts[: len(gains)] @ gains / run.summary.weight)
        trial = CandidateScores(
            problem=" ".join(problems),
            converged=run.converged,
            n_passes=progress.n_passes,
            n_parameters=estimator._n_parameters(),
            weight=summary.weight,
            weight_scale=progress.weight_scale,
            log_likelihood=summary.score,
            classified=classified.log_likelihood,
            spurious_gain=np.nan if unidentified else gain,
            identified=not unidentified,
            split_entropy=split_entropy(run, problems),
            splits_unevenly=splits_unevenly(run, problems, gains),
        )
        match others:
            case [None]:
                raise DataError("No row was held out. Raise holdout, or use another criterion.")
            case [EStepResult() as held_out]:
                return replace(trial, heldout=held_out.score / held_out.weight)
            case [PrioritySample() as draw]:
                calibration = estimator._calibration(progress, calibration_sample(draw))
                return replace(trial, calibration=calibration)
            case [ScoreTotals() as totals]:
                return replace(trial, calibration=totals.calibration)
        return trial
