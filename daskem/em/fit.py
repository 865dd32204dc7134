"""A fit from end to end, as a strategy whose proposals are kernels of the reduction.

So any number of fits can share their passes, whatever stage each has reached.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from daskem.em.fill_values import FilledRows, check_fill_values, find_fill_values
from daskem.em.initialization.search import StartSearch
from daskem.em.initialization.seeding import Seeding
from daskem.em.iteration.config import EMConfig
from daskem.em.iteration.lookahead import SampleLookahead
from daskem.em.iteration.plain import EMState
from daskem.em.lockstep import Lockstep
from daskem.engine.devices.cpu import Device
from daskem.engine.sample_passes import open_sample
from daskem.families.base import Family
from daskem.model.size import ModelSize
from daskem.passes.e_step import EStep
from daskem.passes.priority_sample import PrioritySample, SampleSpec, merge_samples
from daskem.passes.reduction import Reduction
from daskem.passes.reweighting import Subset, reweighted
from daskem.passes.sample_weights import rescale
from daskem.passes.sampling import DrawOutliers, DrawSample
from daskem.passes.survey import RowCounts, Survey, check_row_counts
from daskem.passes.validation import RowValidator
from daskem.passes.weighted_sample import WeightedSample, sample_size

_PROBE_ROWS = 64  # enough to reach most branches of a density, and few for a checkpoint to hold


@dataclass(frozen=True)
class FitState:
    """Where a fit stands. It is sampling for as long as it has a `request`, and then climbs."""

    n_rows: int
    spec: SampleSpec
    request: Reduction | None
    row_counts: RowCounts | None = None
    survey: Any = None
    draws: tuple[PrioritySample, ...] = ()
    runs: tuple[EMState, ...] = ()
    lookahead: SampleLookahead = field(default_factory=SampleLookahead)
    n_passes: int = 0
    kept: WeightedSample | None = (
        None  # some of the sample, on which the model's scores are measured
    )
    probe: WeightedSample | None = None  # a few rows, on which a checkpoint tries a user's family
    weight_scale: float = 1.0  # by which the weights are multiplied, in the sample and every pass
    filled: FilledRows | None = None  # until the fit has ended and been checked for them

    @property
    def best(self) -> EMState | None:
        """The run with the highest objective, and of equals the first."""
        return max((r for r in self.runs if r.history), key=lambda r: r.history[-1], default=None)

    @property
    def drawn(self) -> WeightedSample:
        assert self.row_counts is not None
        return WeightedSample(
            *merge_samples(self.draws), self.survey, self.row_counts.examples, self.row_counts.texts
        )


@dataclass(frozen=True)
class Fit:
    seeding: Seeding
    search: StartSearch | None
    config: EMConfig
    seed: int
    size: ModelSize
    width: int
    row_work: int
    device: Device
    validator: RowValidator
    subset: Subset | None = None
    preprocessed: bool = False  # whether steps have changed the values, for messages
    filled: FilledRows | None = None  # that were found before those steps
    keeps: bool = True  # some of its sample to the end
    effective_size: float | None = None  # what the weights of all rows are scaled to add up to

    def start(self, n_rows: int) -> FitState:
        # A fit from a given start owes nothing to chance, so its sample must not either.
        seed = 0 if self.seeding.given(len(self.validator.columns)) else self.seed
        size = sample_size(self.seeding.n_components, self.width, self.size.n_parameters, n_rows)
        spec = SampleSpec(size, n_rows, seed)
        return FitState(n_rows, spec, DrawSample(spec, self.validator.missing))

    def propose(self, state: FitState) -> Sequence[Reduction]:
        kernels: list[Reduction] = [] if state.request is None else [state.request]
        if (row_counts := state.row_counts) is None:
            kernels.insert(0, survey := Survey(self.validator))
            # The family must know every level, also of the rows that it is not fitted to.
            return [survey, *(reweighted(kernel, self.subset) for kernel in kernels)]
        if models := self._strategy(state).propose(state.runs):
            complete = not (row_counts.n_incomplete or row_counts.n_omitted)
            kernels.append(EStep(models, self.validator, True, complete, stepping=True))
        return [reweighted(kernel, self.subset, state.weight_scale) for kernel in kernels]

    def advance(self, state: FitState, results: Sequence[Any]) -> FitState:
        state = replace(state, n_passes=state.n_passes + 1)
        if state.row_counts is None:
            (of_all, survey), (row_counts, _) = results[0].parts, results[1].parts
            check_row_counts(row_counts, state.n_rows, self.validator)
            # Only now is the scale known, so this pass's results have yet to be given it.
            scale = of_all.weights.scale(self.effective_size)
            weights = replace(row_counts.weights, frequencies=of_all.weights.frequencies)
            row_counts = replace(row_counts, texts=of_all.texts, weights=weights)
            state = replace(
                state, row_counts=row_counts, survey=rescale(survey, scale), weight_scale=scale
            )
            draws = [draw for draw in results[-1].parts if draw]
            return self._after_drawing(
                state, tuple(replace(draw, weights=scale * draw.weights) for draw in draws)
            )
        if isinstance(state.request, DrawSample):
            return self._after_drawing(state, tuple(filter(None, results[-1].parts)))
        if isinstance(state.request, DrawOutliers):
            state = replace(state, draws=(*state.draws, results[0]))
            return self._seeded(state, state.drawn)
        runs = self._strategy(state).advance(state.runs, results[0].parts)
        state = replace(state, runs=runs)
        if any(run.candidate for run in runs):
            return state
        if state.filled is not None and state.best is not None:
            check_fill_values(state.best, state.filled)
        return replace(state, lookahead=SampleLookahead(), filled=None)

    def _after_drawing(self, state: FitState, draws: tuple[PrioritySample, ...]) -> FitState:
        assert state.row_counts is not None
        spec, n_counted, missing = state.spec, state.row_counts.n_counted, self.validator.missing
        n_drawn, k = len(draws[0].keys), self.validator.n_components
        if n_drawn < min(spec.size, n_counted) // 4 + k <= n_counted < spec.n_rows:
            # The lottery let in too few, since it counted on rows that have proved void.
            spec = replace(spec, n_rows=n_counted)
            return replace(state, spec=spec, request=DrawSample(spec, missing))
        if n_drawn < n_counted:  # which makes the highest ticket the threshold
            draws = replace(draws[0], size=min(n_drawn - 1, spec.size)), *draws[1:]
        state = replace(state, draws=draws)
        if (drawn := state.drawn).whole or self.search is None:
            return self._seeded(state, drawn)
        pilot = self.seeding.pilot(drawn, spec.seed)
        return replace(state, request=DrawOutliers.of(pilot, drawn, spec, missing))

    def _seeded(self, state: FitState, drawn: WeightedSample) -> FitState:
        assert state.row_counts is not None
        starts = self.seeding.starts(drawn, state.spec.seed)
        restarts, n_rows = range(len(starts.seeds)), state.row_counts.n_counted
        if self.search is None or not self.search.suits(starts):
            models = [starts.first(restart) for restart in restarts]
        else:
            opener = partial(
                open_sample, validator=self.validator, row_work=self.row_work, device=self.device
            )
            models = [self.search.best(starts, each, opener, n_rows) for each in restarts]
        lookahead, runs = (
            SampleLookahead.of(drawn, n_rows, self.size.n_parameters),
            map(EMState.start, models),
        )
        kept = drawn.excerpt() if self.keeps else None
        state = replace(state, kept=kept, probe=drawn.excerpt(_PROBE_ROWS))
        state = replace(state, filled=self._filled(state, drawn, starts.seeding.family))
        return replace(state, request=None, draws=(), runs=tuple(runs), lookahead=lookahead)

    def _filled(
        self, state: FitState, drawn: WeightedSample, family: Family[Any, Any]
    ) -> FilledRows | None:
        if self.filled is not None:
            share = 1.0 if self.subset is None else self.subset.high - self.subset.low
            return self.filled.scaled(share * state.weight_scale)
        columns = self.validator.columns
        measured = np.flatnonzero(np.isinf(family.level_counts(len(columns))))
        return find_fill_values(drawn, columns, measured, preprocessed=self.preprocessed)

    def _strategy(self, state: FitState) -> Lockstep:
        return Lockstep(
            [replace(self.config, lookahead=state.lookahead).strategy()] * len(state.runs)
        )
