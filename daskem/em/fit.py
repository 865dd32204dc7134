"""A fit from end to end, as a strategy whose proposals are the reductions of the next pass.

A fit goes through these phases, each of which takes one pass or, for the last, many:

1. *Survey*: check and count all rows, and draw a sample of them.
2. *Redraw*: only if that sample is too small, because few rows count, draw it again.
3. *Draw outliers*: if the sample is not all the data, add the rows that a rough model fits worst.
4. *Iterate*: find starts on the sample, and then run EM from each on all rows until it ends. If
   EM proves slow, one of those passes also draws a larger sample for the look-ahead.

The caller's loop runs the passes. So any number of fits can share them, whatever their phases.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import partial
from typing import Any

import numpy as np

from daskem.em.fill_values import FilledRows, check_fill_values, find_fill_values
from daskem.em.initialization.restarts import Restarts
from daskem.em.initialization.search import StartSearch
from daskem.em.initialization.seeding import Seeding
from daskem.em.initialization.starts import pilot_model
from daskem.em.initialization.stepwise import OpenSample
from daskem.em.iteration.anderson import AndersonEM, is_accelerating
from daskem.em.iteration.config import EMConfig
from daskem.em.iteration.lookahead import SampleLookahead, larger_sample_size
from daskem.em.iteration.plain import EMState
from daskem.em.iteration.truncation import TruncatedEM, TruncatedModel, first_shortlists
from daskem.em.lockstep import Lockstep
from daskem.families import capabilities
from daskem.families.base import Family
from daskem.families.surveys import rescale_survey
from daskem.model.mixture import Model
from daskem.model.size import ModelSize
from daskem.passes.e_step import EStep, TruncatedEStep
from daskem.passes.reduction import Reduction
from daskem.passes.reweighting import Subset, reweight
from daskem.passes.samples.draws import DrawOutliers, Draws, DrawSample
from daskem.passes.samples.priority import PrioritySample, SampleSpec, merge_samples
from daskem.passes.samples.weighted import WeightedSample, checking_size, sample_size
from daskem.passes.survey import RowCounts, Survey, SurveyResult, check_row_counts
from daskem.passes.validation import RowValidator

_PROBE_ROWS = 64  # enough to reach most branches of a density, and few for a checkpoint to hold
_MAX_SHORTFALL = 4  # a draw with fewer than a quarter of the wanted rows is worth another pass


class Phase(Enum):
    """What the next pass of a fit is for."""

    SURVEY = auto()
    REDRAW = auto()
    DRAW_OUTLIERS = auto()
    ITERATE = auto()


@dataclass(frozen=True)
class FitState:
    """Where a fit stands between two passes. A checkpoint stores it."""

    n_rows: int
    spec: SampleSpec
    #: The draw that the next pass makes, or None once the sample is complete.
    next_draw: Reduction | None

    # What the survey found.
    row_counts: RowCounts | None = None
    #: The family's own survey of all rows.
    survey: Any = None
    #: What every weight is multiplied by, in the sample and in every later pass.
    weight_scale: float = 1.0
    #: The draws that together are the sample, until the starts have been found on it.
    draws: tuple[PrioritySample, ...] = ()

    # What the iterations need and make.
    #: One run of EM for each start.
    runs: tuple[EMState, ...] = ()
    lookahead: SampleLookahead = field(default_factory=SampleLookahead)
    n_passes: int = 0

    # What remains of the sample.
    #: The rows on which the fitted model's scores are measured.
    calibration_rows: WeightedSample | None = None
    #: A few rows, on which a checkpoint tries whether a user's family has changed.
    probe: WeightedSample | None = None
    #: The rows that seem to hold a fill value, until the finished fit has been checked for them.
    filled_rows: FilledRows | None = None

    @property
    def phase(self) -> Phase:
        """What the next pass is for."""
        if self.row_counts is None:
            return Phase.SURVEY
        if self.next_draw is None:
            return Phase.ITERATE
        return Phase.REDRAW if isinstance(self.next_draw, DrawSample) else Phase.DRAW_OUTLIERS

    @property
    def surveyed_counts(self) -> RowCounts:
        """The `row_counts`, for use once the survey has set them and they cannot be None."""
        assert self.row_counts is not None
        return self.row_counts

    @property
    def best(self) -> EMState | None:
        """The run with the highest objective, and of equals the first. None before any E-step."""
        started = (run for run in self.runs if run.history)
        return max(started, key=lambda run: run.history[-1], default=None)

    def merge_draws(self) -> WeightedSample:
        """Return the sample that the draws so far make together."""
        rows, weights = merge_samples(self.draws)
        rows = replace(rows, texts=self.surveyed_counts.texts)
        return WeightedSample(rows, weights, self.survey, self.surveyed_counts.examples)


@dataclass(frozen=True)
class Fit:
    """The settings of one fit, and the strategy that takes a `FitState` through its phases."""

    seeding: Seeding
    #: Compares many starts on the sample. None takes the first.
    search: StartSearch | None
    config: EMConfig
    seed: int
    size: ModelSize
    #: How many values a row is taken to hold, which limits the size of the sample.
    width: int
    #: About how many multiplications a pass spends on each row, for each run.
    row_work: int
    validator: RowValidator
    #: Prepares passes over a sample, for the search.
    open_sample: OpenSample
    #: Returns the start of each restart, which it may find in another process.
    find_starts: Callable[[Restarts], list[Model]]
    #: Whether preprocessing has changed the values, which messages about them must say.
    is_preprocessed: bool
    #: Rows with fill values that were found before the preprocessing, which may hide them.
    filled_rows: FilledRows | None
    #: What the weights of all rows are scaled to add up to, if the user says.
    effective_size: float | None
    #: Whether the runs may take truncated E-steps, where those save time.
    may_truncate: bool
    #: The rows to fit, unless they are all.
    subset: Subset | None = None
    #: Whether to keep some of the sample, to measure the fitted model's scores on.
    keeps_sample: bool = True

    def start(self, n_rows: int) -> FitState:
        """Return the state before the first pass over a table of `n_rows` rows."""
        # A fit from a given start must not depend on the seed, so neither may its sample.
        seed = 0 if self.seeding.is_given(len(self.validator.columns)) else self.seed
        only_centres = self.seeding.hints.only_centres
        size = sample_size(
            n_components=self.seeding.n_components,
            n_columns=self.width,
            # A centre needs no more rows in many columns than in few, unlike a covariance.
            n_parameters=0 if only_centres else self.size.n_parameters,
            n_rows=n_rows,
        )
        if only_centres and self.seeding.centres is not None:
            size = min(size, checking_size(self.seeding.n_components, self.width, n_rows))
        spec = SampleSpec(size, n_rows, seed)
        return FitState(n_rows, spec, next_draw=DrawSample(spec, self.validator.missing))

    def propose(self, state: FitState) -> Sequence[Reduction]:
        """Return the reductions of the next pass, or none if the fit has ended."""

        def reweighted(reduction: Reduction) -> Reduction:
            """Return the reduction as it runs on this fit's rows, with their weights scaled."""
            return reweight(reduction, self.subset, state.weight_scale)

        if state.next_draw is None:
            return list(map(reweighted, [*self._e_steps(state), *self._lookahead_draws(state)]))
        draw = reweighted(state.next_draw)
        if state.phase is not Phase.SURVEY:
            return [draw]
        # The family must know every level, also of the rows that it is not fitted to. Without a
        # subset the two surveys are equal, and so run only once.
        survey = Survey(self.validator)
        return [survey, reweight(survey, self.subset), draw]

    def advance(self, state: FitState, results: Sequence[Any]) -> FitState:
        """Return the state after a pass, given the total of each proposed reduction."""
        state = replace(state, n_passes=state.n_passes + 1)
        match state.phase:
            case Phase.SURVEY:
                return self._after_survey(state, *results)
            case Phase.REDRAW:
                return self._after_draw(state, results[0])
            case Phase.DRAW_OUTLIERS:
                state = replace(state, draws=(*state.draws, results[0]))
                return self._start_runs(state, state.merge_draws())
            case Phase.ITERATE:
                if self._lookahead_draws(state):
                    *results, draws = results
                    state = self._after_lookahead_draw(state, draws)
                return self._after_e_steps(state, results)

    def _after_survey(
        self, state: FitState, of_all_rows: SurveyResult, of_subset: SurveyResult, draws: Draws
    ) -> FitState:
        """Return the state after the first pass, with its counts, weight scale and sample.

        Raise `DataError` if too few rows count.
        """
        check_row_counts(of_subset.row_counts, state.n_rows, self.validator)
        all_counts = of_all_rows.row_counts
        weights = replace(of_subset.row_counts.weights, frequencies=all_counts.weights.frequencies)
        # The scale was not known during this pass, so its results are scaled here.
        scale = all_counts.weights.scale(self.effective_size)
        state = replace(
            state,
            row_counts=replace(of_subset.row_counts, texts=all_counts.texts, weights=weights),
            survey=rescale_survey(of_all_rows.family_survey, scale),
            weight_scale=scale,
        )
        return self._after_draw(state, draws.scale_weights(scale))

    def _after_draw(self, state: FitState, draws: Draws) -> FitState:
        """Return the state with a drawn sample, which asks for another draw or starts the runs."""
        spec = state.spec
        missing = self.validator.missing
        n_counted = state.surveyed_counts.n_counted
        n_drawn = len(draws.all_rows.keys)
        n_needed = min(spec.size, n_counted) // _MAX_SHORTFALL + self.validator.n_components
        if n_drawn < n_needed <= n_counted < spec.n_rows:
            # The draw kept too few rows, since its threshold assumed that all rows count.
            spec = replace(spec, n_rows=n_counted)
            return replace(state, spec=spec, next_draw=DrawSample(spec, missing))

        draw = draws.all_rows
        if n_drawn < n_counted:  # then the highest key only marks the threshold
            draw = replace(draw, size=min(n_drawn - 1, spec.size))
        state = replace(state, draws=(draw,) if draws.labelled is None else (draw, draws.labelled))
        sample = state.merge_draws()
        if sample.has_all_rows or self.search is None:
            return self._start_runs(state, sample)
        pilot = pilot_model(self.seeding, sample, spec.seed)
        return replace(state, next_draw=DrawOutliers.of(pilot, sample, spec, missing))

    def _start_runs(self, state: FitState, sample: WeightedSample) -> FitState:
        """Return the state with a run of EM for each restart, started on the finished sample.

        Of the sample, the state keeps only what the lookahead and the final checks need.
        """
        n_counted = state.surveyed_counts.n_counted
        restarts = Restarts(
            seeding=self.seeding,
            sample=sample,
            seed=state.spec.seed,
            search=self.search,
            open_sample=self.open_sample,
            n_rows=n_counted,
        )
        models = self.find_starts(restarts)
        return replace(
            state,
            next_draw=None,
            draws=(),
            runs=tuple(self._start_run(model, sample, n_counted) for model in models),
            lookahead=self._lookahead(state, sample),
            calibration_rows=sample.excerpt() if self.keeps_sample else None,
            probe=sample.excerpt(_PROBE_ROWS),
            filled_rows=self._find_filled_rows(state, sample, models[0].family),
        )

    def _start_run(self, model: Model, sample: WeightedSample, n_rows: int) -> EMState:
        """Return a run of EM from this model, which begins with truncated E-steps if those pay."""
        if not self.may_truncate:
            return EMState.start(model)
        shortlists = first_shortlists(model, sample, n_rows=n_rows, row_work=self.row_work)
        return EMState.start(model, shortlists)

    def _find_filled_rows(
        self, state: FitState, sample: WeightedSample, family: Family[Any, Any]
    ) -> FilledRows | None:
        """Return the sampled rows that seem to hold a fill value such as −9999, if any do."""
        if self.filled_rows is not None:
            share = 1.0 if self.subset is None else self.subset.high - self.subset.low
            return self.filled_rows.scale_weights(share * state.weight_scale)
        columns = self.validator.columns
        unbounded = np.flatnonzero(np.isinf(capabilities.outcomes(family, len(columns)).per_column))
        return find_fill_values(sample, columns, unbounded, preprocessed=self.is_preprocessed)

    def _e_steps(self, state: FitState) -> list[Reduction]:
        """Return an E-step for each model that a run wants evaluated."""
        is_complete = not (state.surveyed_counts.n_incomplete or state.surveyed_counts.n_omitted)
        exact = partial(
            EStep,
            validator=self.validator,
            is_validated=True,
            is_complete=is_complete,
            precedes_m_step=True,
        )
        return [
            TruncatedEStep(exact(proposal.model), proposal.shortlists)
            if isinstance(proposal, TruncatedModel)
            else exact(proposal)
            for proposal in self._runs_strategy(state).propose(state.runs)
        ]

    def _lookahead(self, state: FitState, sample: WeightedSample) -> SampleLookahead:
        """Return the look-ahead on this sample, as far as the passes that it saves pay for it."""
        return SampleLookahead.of(sample, self._pass_cost(state), self.size.n_parameters)

    def _pass_cost(self, state: FitState) -> int:
        """Return how many rows the look-ahead could read in the time of one pass."""
        return state.surveyed_counts.n_counted // self.seeding.hints.budget.sample_row_cost

    def _lookahead_draws(self, state: FitState) -> list[Reduction]:
        """Return the draw of a larger sample for the look-ahead, if the next pass should make one.

        It waits until a run proves slow, so that well separated clusters never pay for it.
        """
        n_counted = state.surveyed_counts.n_counted
        sample = state.lookahead.sample
        size = larger_sample_size(
            state.spec.size if sample is None else len(sample.rows),
            n_rows=self._pass_cost(state),
            n_columns=self.width,
            n_parameters=self.size.n_parameters,
        )
        if size == 0 or not any(map(is_accelerating, state.runs)):
            return []
        spec = replace(state.spec, size=size, n_rows=n_counted)
        return [DrawSample(spec, self.validator.missing)]

    def _after_lookahead_draw(self, state: FitState, draws: Draws) -> FitState:
        """Return the state with a look-ahead on the newly drawn sample."""
        rows, weights = draws.weighted_rows
        sample = WeightedSample(replace(rows, texts=state.surveyed_counts.texts), weights)
        lookahead = self._lookahead(state, sample)
        runs = tuple(map(AndersonEM(self.config.plain, lookahead).adopt, state.runs))
        return replace(state, lookahead=lookahead, runs=runs)

    def _after_e_steps(self, state: FitState, results: Sequence[Any]) -> FitState:
        """Take each run one iteration on. Once all have ended, check the best for fill values."""
        state = replace(state, runs=self._runs_strategy(state).advance(state.runs, results))
        if not all(run.has_ended for run in state.runs):
            return state
        if state.filled_rows is not None and state.best is not None:
            check_fill_values(state.best, state.filled_rows)
        return replace(state, lookahead=SampleLookahead(), filled_rows=None)

    def _runs_strategy(self, state: FitState) -> Lockstep:
        """Return the strategy that iterates all runs side by side, so that they share each pass."""
        min_rows = self.seeding.hints.budget.min_accelerated_rows * self.seeding.n_components
        accelerate = self.config.accelerate and state.surveyed_counts.n_counted >= min_rows
        one_run = TruncatedEM(replace(self.config, accelerate=accelerate), state.lookahead)
        return Lockstep([one_run] * len(state.runs))
