"""A race whose runs are stacked, and are judged only after each stage of several steps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, ClassVar

import numpy as np

from daskem.core.segments import Segments
from daskem.em.driver import RunESteps, drive_to_end
from daskem.em.initialization.race import (
    MIN_ACTIVE_RUNS,
    REMAINING_GAIN_FACTOR,
    Race,
    RaceState,
    Start,
)
from daskem.em.initialization.scoring import ScoredRun
from daskem.em.initialization.seeding import Seeding
from daskem.em.initialization.stacked.em import StackedEM, StackedRuns
from daskem.em.initialization.starts import Starts
from daskem.em.iteration.plain import EMState
from daskem.families import capabilities
from daskem.kernels.arrays import Array, has_missing, is_sparse
from daskem.model.mixture import Model, has_noise
from daskem.model.weight_rules import Free
from daskem.passes.samples.weighted import WeightedSample

# Beyond either limit, the fused E-step of one run at a time is as fast.
_MAX_PAIRS = 12_000  # of a row and a component
_MAX_WORK = 1_000_000  # multiplications in one run's E-step
_STEPS_PER_STAGE = 5
# A run that is still moving after so many steps needs a better accelerator than momentum.
_MAX_ROUNDS = 40
# In margins. A leader that ends with more to gain may be on a plateau, with a collapse beyond it.
_TOLERANCE = 0.01
_STEP_COST = 0.25  # of a stacked run's step, in steps of a run by itself, which the budget counts


@dataclass(frozen=True)
class StackedRace(Race):
    """A `Race` on a small sample. After each stage, half of the runs that have a chance go on.

    Each run has a number, which is 0 for the incumbent, and a position in the stack.
    """

    em: StackedEM

    n_attempts: ClassVar[int] = 3  # in a stack, more runs cost less than more races

    def family_on_sample(self, model: Model, k: int) -> Any:
        """Return the stack's methods for k components, which serve only for the whole sample."""
        return self.em.stack.family_of(Segments([k]))

    def run(
        self, incumbent: ScoredRun | None, starts: Sequence[Start], run_e_steps: RunESteps
    ) -> tuple[ScoredRun, RaceState]:
        """Race the starts as one stack, and finish a leader that outlasts the stages by itself.

        If the stack fails, as it does when one run does, all are raced one at a time.
        """
        try:
            scored, unfinished, state = self._run_stages(incumbent, starts)
        except ValueError:
            return super().run(incumbent, starts, run_e_steps)
        # A run that was left behind leads again if those ahead of it have collapsed.
        while (leader := self._leading(scored)) in unfinished and state.n_rounds < self.max_rounds:
            unfinished.remove(leader)
            model = scored[leader].run.model
            (result,) = run_e_steps([model])
            scored[leader] = self._advance_run(self.scorer.score(EMState.start(model)), result)
            state = drive_to_end(self, run_e_steps, replace(state, runs=tuple(scored.values())))
            scored = dict(zip(scored, state.runs, strict=True))
        return scored[leader], state

    def _run_stages(
        self, incumbent: ScoredRun | None, starts: Sequence[Start]
    ) -> tuple[dict[int, ScoredRun], set[int], RaceState]:
        """Return the runs that may win, the numbers of the unfinished, and the last state."""
        runs = self.em.start([start.resp() for start in starts])
        scored = {} if incumbent is None else {0: incumbent}
        numbers = list(range(len(scored), len(scored) + len(starts)))
        unfinished = set(numbers)
        state = RaceState(runs=())
        while True:
            n_rounds = max(min(_STEPS_PER_STAGE, self.max_rounds - state.n_rounds), 1)
            runs = self.em.iterate(runs, n_rounds)
            scored = self._score_contenders(runs, numbers, scored)
            state = RaceState(
                runs=tuple(scored.values()),
                n_rounds=state.n_rounds + n_rounds,
                n_steps=state.n_steps + math.ceil(_STEP_COST * n_rounds * len(numbers)),
            )
            has_converged = REMAINING_GAIN_FACTOR * runs.recent_changes < _TOLERANCE * self.margin
            unfinished -= set(compress(numbers, has_converged))
            kept = self._going_on(runs, numbers, scored, state)
            kept = kept[~has_converged[kept]]
            if not len(kept) or state.n_rounds >= min(self.max_rounds, _MAX_ROUNDS):
                return scored, unfinished, state
            kept = kept[: max((len(numbers) + 1) // 2, MIN_ACTIVE_RUNS)]
            runs, numbers = self.em.take(runs, kept), [numbers[position] for position in kept]

    def _score_contenders(
        self, runs: StackedRuns, numbers: list[int], earlier: dict[int, ScoredRun]
    ) -> dict[int, ScoredRun]:
        """Return the scores of the runs that may lead, by their numbers, the incumbent's first.

        No penalty is negative, so a run whose objective is below the leader's score needs none.
        """

        def score(position: int) -> ScoredRun:
            """Return the score of a run that is in the stack."""
            return self.scorer.score(self.em.unstack(runs, position))

        scored = {0: score(numbers.index(0))} if 0 in numbers else {0: earlier[0]}
        scored |= {number: run for number, run in earlier.items() if number not in numbers}
        for position in np.argsort(-runs.objectives, kind="stable").tolist():
            if runs.objectives[position] <= scored[self._leading(scored)].adjusted_objective:
                break
            if numbers[position] not in scored:
                scored[numbers[position]] = score(position)
        return scored

    def _leading(self, scored: dict[int, ScoredRun]) -> int:
        """Return the number of the run that leads among those with a score."""
        return list(scored)[self.leader(RaceState(tuple(scored.values())))]

    def _going_on(
        self, runs: StackedRuns, numbers: list[int], scored: dict[int, ScoredRun], state: RaceState
    ) -> Array:
        """Return the positions of the leader, and of its rivals with the likeliest first."""
        leader = self._leading(scored)
        scores = [
            scored[number].adjusted_objective if number in scored else objective
            for number, objective in zip(numbers, runs.objectives, strict=True)
        ]
        remaining_gains = REMAINING_GAIN_FACTOR * runs.recent_changes
        is_leader = np.equal(numbers, leader)
        bounds = np.where(is_leader, np.inf, scores + remaining_gains)
        to_beat = scored[leader].adjusted_objective + self.margin
        has_chance = bounds > to_beat if state.n_steps < self.max_steps else is_leader
        is_active = has_chance & (is_leader | (remaining_gains > self.margin))
        order = np.argsort(-bounds, kind="stable")
        return order[is_active[order]]


def stacked_if_small(race: Race, starts: Starts, row_work: int) -> Race:
    """Return the race with its runs stacked, if the sample is small and the model allows that."""
    seeding, sample = starts.seeding, starts.sample
    if not can_stack(seeding, sample, row_work):
        return race
    em = StackedEM.of(seeding.family, seeding.n_components, sample)
    return race if em is None else StackedRace(**vars(race), em=em)


def can_stack(seeding: Seeding, sample: WeightedSample, row_work: int) -> bool:
    """Return whether the sample is all of a few complete rows, and no setting rules a stack out."""
    family, values = seeding.family, sample.rows.values
    n = len(sample.rows)
    if n * seeding.n_components > _MAX_PAIRS or n * row_work > _MAX_WORK or not sample.has_all_rows:
        return False
    if is_sparse(values) or has_missing(values) or seeding.fixes_order(sample) or seeding.fixed:
        return False
    is_plain_mixture = not has_noise(family) and capabilities.temperature(family) == 1
    return is_plain_mixture and type(seeding.rule) is Free
