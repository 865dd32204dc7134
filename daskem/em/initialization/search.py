"""The search for a start: race many on the sample, and improve the winner by split and merge.

Its budget counts *steps*, each of which is one model's E-step on the sample. It never counts
seconds, so the result does not depend on the machine.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from daskem.em.driver import RunESteps
from daskem.em.initialization.overclustering import (
    MergedStart,
    can_overcluster,
    overcluster_and_merge,
)
from daskem.em.initialization.race import Race, Start
from daskem.em.initialization.scoring import StartScorer
from daskem.em.initialization.split_merge.local_search import improve_by_split_merge
from daskem.em.initialization.stacked.race import stacked_if_small
from daskem.em.initialization.starts import Starts
from daskem.em.initialization.stepwise import OpenSample, improve_stepwise
from daskem.em.iteration.config import EMConfig
from daskem.em.iteration.plain import PlainEM
from daskem.em.iteration.stopping import PlateauRule
from daskem.families import capabilities
from daskem.model.mixture import Model
from daskem.model.size import ModelSize

_SOFTMAX_WORK = 30  # multiplications that take as long as one responsibility does
# For each parameter. Over wide, sparse rows a whole E-step costs less than this, and the earlier
# steps that each run would keep take many times the memory of the rows.
_EXTRAPOLATION_WORK = 20
# Even cheap steps have a fixed cost, so their number is limited too: by the components, each of
# which may need a move, and by the rows, since very few can be clustered in few ways.
_BASE_STEPS = 100
_STEPS_PER_COMPONENT = 40
_STEPS_PER_ROW = 2
_RACE_SHARE = 0.5  # of the budget is for the starts, and the rest for split and merge

_STEPS_PER_START = 15  # about what a start takes before it wins or is stopped
_MAX_VARIED_STARTS = 10  # beyond them, steps are better spent on split and merge
_MAX_SPECIAL_STARTS = 2  # of each kind; they come ranked, so the later ones seldom win

_NEGLIGIBLE_GAIN_PER_PARAMETER = 0.05  # a tenth of the sampling noise, which is enough to rank runs
_MARGIN = 0.01  # nats on the whole sample, within which two runs have found the same optimum

# With more components, the luck of one start averages out over them, and the arrays of rows ×
# components that split and merge needs grow too large. Stepwise EM improves the first start.
_MAX_RACED_COMPONENTS = 400
_MIN_ROWS_PER_COMPONENT = 25  # of such a model; with fewer, EM would fit the sample's noise
_STEPWISE_WORK = 1.6e11  # multiplications that it may spend, or else the work of one pass
_MIN_STEPWISE_PASSES = 2  # of which the first is a plain one
_MAX_STEPWISE_PASSES = 12


@dataclass(frozen=True)
class StartSearch:
    """Finds a good starting model on the sample, at a cost that is modest beside EM on all rows."""

    config: EMConfig
    size: ModelSize
    #: About how many multiplications an E-step spends on each row.
    row_work: int

    def best_start(
        self, starts: Starts, restart: int, open_sample: OpenSample, n_rows: int
    ) -> Model:
        """Return the best model found on the sample, ready for EM on all `n_rows` rows."""
        budget = self._budget(starts, n_rows)
        if budget < starts.seeding.hints.budget.min_steps:
            return starts.first(restart)
        if starts.seeding.n_components > _MAX_RACED_COMPONENTS:
            return self._improved_first_start(starts, restart, open_sample, n_rows)
        n_starts = int(np.clip(_RACE_SHARE * budget // _STEPS_PER_START, 1, _MAX_VARIED_STARTS))
        with np.errstate(all="ignore"):
            merged = self._merged_start(starts, restart, open_sample)
            if merged is not None and merged.is_finished and n_starts == 1:
                return merged.model  # which has used up a budget so small
            special = _special_starts(starts, restart, min(n_starts, _MAX_SPECIAL_STARTS))
            entrants = [*starts.varied(restart, n_starts), *special]
            if merged is not None:
                entrants.append(starts.from_model(merged.model))
            with open_sample(starts.sample) as run_e_steps:
                return self._race_and_improve(
                    entrants, starts, run_e_steps, budget=budget, seed=starts.seeds[restart]
                )

    def _budget(self, starts: Starts, n_rows: int) -> float:
        """Return how many E-steps on the sample the search may take, for data of `n_rows` rows."""
        n_sampled = len(starts.sample.rows)
        k = starts.seeding.n_components
        row_work = self._step_work(starts) / n_sampled
        budget = starts.seeding.hints.budget
        affordable = max(budget.free_work / row_work, budget.n_passes * n_rows) / n_sampled
        return min(affordable, _BASE_STEPS + _STEPS_PER_COMPONENT * k, _STEPS_PER_ROW * n_sampled)

    def _step_work(self, starts: Starts) -> int:
        """Return about how many multiplications one E-step on the sample takes."""
        row_work = self.row_work + _SOFTMAX_WORK * starts.seeding.n_components
        return row_work * len(starts.sample.rows)

    def _improved_first_start(
        self, starts: Starts, restart: int, open_sample: OpenSample, n_rows: int
    ) -> Model:
        """Return the first start after as much stepwise EM as the sample and the budget allow."""
        first = starts.first(restart)
        n_sampled = len(starts.sample.rows)
        affordable = max(_STEPWISE_WORK // self._step_work(starts), n_rows // n_sampled)
        n_passes = int(min(affordable, _MAX_STEPWISE_PASSES))
        has_enough_rows = n_sampled >= _MIN_ROWS_PER_COMPONENT * starts.seeding.n_components
        if n_passes < _MIN_STEPWISE_PASSES or not has_enough_rows:
            return first
        with np.errstate(all="ignore"), suppress(ValueError):  # a component collapsed
            return improve_stepwise(
                starts, first, size=self.size, open_sample=open_sample, max_passes=n_passes
            )
        return first

    def _merged_start(
        self, starts: Starts, restart: int, open_sample: OpenSample
    ) -> MergedStart | None:
        """Return the start from surplus components, or None if it does not apply or has failed."""
        if not (_can_split_and_merge(starts) and can_overcluster(starts, self.size)):
            return None
        try:
            return overcluster_and_merge(starts, restart, size=self.size, open_sample=open_sample)
        except ValueError:  # a component collapsed, and the other starts remain
            return None

    def _race_and_improve(
        self,
        entrants: Sequence[Start],
        starts: Starts,
        run_e_steps: RunESteps,
        *,
        budget: float,
        seed: int,
    ) -> Model:
        """Race the entrants, improve the winner, and return it. If all fail, return the first."""
        race = self._race(starts, max_steps=_RACE_SHARE * budget)
        best, state = race.run(None, entrants, run_e_steps)
        if best.has_score and _can_split_and_merge(starts):
            race = replace(
                race, max_rounds=race.max_rounds - state.n_rounds, max_steps=budget - state.n_steps
            )
            best = improve_by_split_merge(
                best, race, run_e_steps, points=starts.spaces[0].points().values, seed=seed
            )
        if not best.has_score:
            return entrants[0].model()
        if starts.sample.has_all_rows:
            return replace(best.run.model, tentative=False)
        # The other rows may hold values that the sample never showed.
        return best.run.model.hedged(best.run.stats, 1 / len(starts.sample.rows))

    def _race(self, starts: Starts, max_steps: float) -> Race:
        """Return a race whose runs iterate as the fit's own do, but to a rougher tolerance."""
        n_sampled = len(starts.sample.rows)
        max_iter = self.config.plain.max_iter
        negligible_gain = _NEGLIGIBLE_GAIN_PER_PARAMETER * self.size.n_parameters
        rough = PlainEM(PlateauRule(negligible_gain, max_rows=n_sampled), max_iter)
        config = replace(self.config, plain=rough)
        if n_sampled * self.row_work < _EXTRAPOLATION_WORK * self.size.n_parameters:
            config = replace(config, accelerate=False)
        race = Race(
            strategy=config.strategy(),
            scorer=StartScorer(starts.sample, self.size),
            max_rounds=max_iter,
            max_steps=max_steps,
            margin=_MARGIN * capabilities.score_unit(starts.seeding.family) / n_sampled,
        )
        return stacked_if_small(race, starts, self.row_work)


def _special_starts(starts: Starts, restart: int, max_of_each: int) -> list[Start]:
    """Return the starts for the data that k-means serves badly: correlated or discrete columns."""
    if starts.has_fixed_order:
        return []
    special: list[Start] = []
    for make_starts in (starts.whitened, starts.from_short_runs):
        with suppress(ValueError):  # a component collapsed, and the other starts remain
            special.extend(make_starts(restart, max_of_each))
    return special


def _can_split_and_merge(starts: Starts) -> bool:
    """Return whether the components may be renumbered, and are enough for a move."""
    # A move merges two components and splits a third, unless the rule allows a merge alone.
    min_components = 2 if starts.seeding.rule.prunes else 3
    return not starts.has_fixed_order and starts.seeding.n_components >= min_components
