"""A candidate of a search, as a strategy: it is fitted, and then scored in one more pass."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskem.core.statistics.e_step_result import EStepResult
from daskem.em.criteria import CandidateScores, relative_entropy
from daskem.em.degeneracy import (
    disqualifications,
    is_split_unevenly,
    name_columns,
    split_entropy,
    spurious_gains,
)
from daskem.em.fit import Fit, FitState
from daskem.em.results import FitResult, identifiability_problems, is_overfitted
from daskem.errors import DataError
from daskem.model.estimates import density_of, n_free_parameters
from daskem.model.mixture import Model
from daskem.passes.calibration import Calibration, DrawForCalibration, calibration_sample
from daskem.passes.classification import Classification
from daskem.passes.columns import before_steps
from daskem.passes.e_step import EStep
from daskem.passes.reduction import Reduction
from daskem.passes.reweighting import Subset, reweight
from daskem.passes.samples.priority import PrioritySample
from daskem.passes.scoring import ScoreTotals, Scoring
from daskem.preprocessing import Step


@dataclass(frozen=True)
class CandidateState:
    """Where a candidate stands: the state of its fit, and once that has ended, its scores."""

    progress: FitState
    trial: CandidateScores | None = None


@dataclass(frozen=True)
class Candidate:
    """One model of a `MixtureSearch`, as a strategy: a `Fit`, and then a pass that scores it."""

    fit: Fit
    held_out: Subset | None  # the rows to score it on, for the criterion "heldout"
    calibrates: bool  # whether its last pass also measures the baseline for percentiles and drift
    steps: Sequence[Step]  # which made the rows that it is fitted to
    has_labels: bool  # known labels tell components apart that the columns alone cannot

    def propose(self, state: CandidateState) -> Sequence[Reduction]:
        """Return the fit's next reductions, then those that score it, and after that none."""
        if state.trial is not None:
            return []
        return self.fit.propose(state.progress) or self._scoring_reductions(state.progress)

    def advance(self, state: CandidateState, results: Sequence[Any]) -> CandidateState:
        """Advance the fit or, if that had ended, record its scores."""
        if self.fit.propose(state.progress):
            return CandidateState(self.fit.advance(state.progress, results))
        return CandidateState(state.progress, self._scores(state.progress, results))

    @property
    def _n_columns(self) -> int:
        """The number of columns that the model sees."""
        return len(self.fit.validator.columns)

    def _scoring_reductions(self, state: FitState) -> list[Reduction]:
        """Return what the last pass computes: the log-likelihoods that are not known, and more.

        That is the score of any held-out rows, or what the calibration needs.
        """
        result = FitResult(state)
        density = _density(result)
        validator = replace(self.fit.validator, family=density.family)
        likelihoods: list[Reduction] = [Classification(density, validator)]
        if density is not result.model:
            likelihoods.append(EStep(density, validator, is_validated=True))
        reductions = [reweight(each, self.fit.subset, state.weight_scale) for each in likelihoods]
        if self.held_out is not None:
            hedged = density.hedged(
                result.e_step_result.stats, 1 / max(result.e_step_result.weight, 2)
            )
            return [*reductions, reweight(EStep(hedged, validator), self.held_out)]
        if not self.calibrates or state.calibration_rows is not None:
            return reductions  # with rows of its own, it is calibrated only if it wins
        reductions.append(DrawForCalibration.of(self.fit.width, validator.missing))
        if is_overfitted(result.model, self._n_columns, result.effective_size):
            return reductions
        return [*reductions, Scoring(result.model, validator)]

    def _scores(self, state: FitState, totals: Sequence[Any]) -> CandidateScores:
        """Return the candidate's scores, given the totals of `_scoring_reductions`."""
        result = FitResult(state)
        classified, *others = totals
        summary = result.e_step_result if _density(result) is result.model else others.pop(0)
        scores = replace(
            self._diagnose(result),
            n_passes=state.n_passes,
            weight=summary.weight,
            weight_scale=state.weight_scale,
            log_likelihood=summary.score,
            classified=classified.log_likelihood,
            entropy=relative_entropy(
                classified.entropy, classified.weight, result.model.n_components
            ),
        )
        match others:
            case [None]:
                raise DataError("No row was held out. Raise holdout, or use another criterion.")
            case [EStepResult() as held_out]:
                return replace(scores, heldout=held_out.score / held_out.weight)
            case [PrioritySample() as draw, *scored]:
                return replace(scores, calibration=self._calibration(result, draw, *scored))
        return scores

    def _calibration(
        self, result: FitResult, draw: PrioritySample, totals: ScoreTotals | None = None
    ) -> Calibration:
        """Return the calibration from a draw, with the scores of all rows if there are `totals`."""
        sample = calibration_sample(draw)
        calibration = totals.calibration if totals else result.calibrate(result.model, sample)
        columns = result.summarize_columns(before_steps(sample.training, self.steps), self.steps)
        return replace(calibration, columns=columns)

    def _diagnose(self, result: FitResult) -> CandidateScores:
        """Return the scores that need no pass: the model's size, and what is wrong with its fit."""
        run, size, d = result.run, self.fit.size, self._n_columns
        density = _density(result)
        n_rows = result.row_counts.n_counted
        unidentified = [] if self.has_labels else identifiability_problems(density, d)
        columns = name_columns(self.fit.validator.columns, is_preprocessed=bool(self.steps))
        degenerate = disqualifications(run, columns, size, n_rows)
        problems = unidentified + degenerate
        gains = spurious_gains(run, d, size, n_rows, is_disqualified=bool(degenerate))
        mean_gain = float(
            result.e_step_result.counts[: len(gains)] @ gains / result.e_step_result.weight
        )
        return CandidateScores(
            problem=" ".join(problems),
            converged=run.converged,
            n_parameters=n_free_parameters(density, d),
            spurious_gain=np.nan if unidentified else mean_gain,
            identified=not unidentified,
            split_entropy=split_entropy(run, problems),
            splits_unevenly=is_split_unevenly(run, problems, gains),
        )


def _density(result: FitResult) -> Model:
    """Return the density that a candidate's fit estimates. A search takes no k-means."""
    density = density_of(result.model)
    assert density is not None
    return density
