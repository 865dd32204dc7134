"""A race between runs of EM on the sample, which stops those that cannot catch up with the leader.

A *step* is one model's E-step on the sample, and a *round* is one step of every active run.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from daskem.core.statistics.e_step_result import EStepResult
from daskem.em.driver import RunESteps, Strategy, drive_to_end
from daskem.em.initialization.scoring import ScoredRun, StartScorer
from daskem.em.iteration.plain import EMState
from daskem.kernels.arrays import Array
from daskem.model.mixture import Model

_MIN_STEPS = 3  # the first gains of a run say little of where it will end
# EM converges linearly: at a rate of 0.92, the gains still to come sum to 12 times the last.
REMAINING_GAIN_FACTOR = 12
_ROUNDS_PER_HALVING = 6  # which gives each run as many steps again as it takes to be judged
MIN_ACTIVE_RUNS = 2  # the leader, and one that may overtake it


@dataclass(frozen=True)
class Start:
    """A start for a race, which makes only the one of its two forms that it needs."""

    model: Callable[[], Model]
    #: Returns the share of each row of the sample in each component, (n, K).
    resp: Callable[[], Array]


@dataclass(frozen=True)
class RaceState:
    """The runs of a race, and what it has cost so far."""

    #: The first is the incumbent, which wins unless another is clearly better.
    runs: tuple[ScoredRun, ...]
    n_rounds: int = 0
    n_steps: int = 0


@dataclass(frozen=True)
class Race:
    """A strategy that iterates several runs side by side, and spends its steps on the best.

    A run rests while its optimistic bound is below the leader's score. The number of active runs is
    also halved every few rounds, as in successive halving.
    """

    #: Iterates each run.
    strategy: Strategy[EMState]
    scorer: StartScorer
    max_rounds: int
    #: After this many steps in all, only the leader goes on.
    max_steps: float
    #: By how much a run's adjusted objective must exceed the incumbent's to lead.
    margin: float

    #: How many attempts of split and merge enter their moves in one race.
    n_attempts: ClassVar[int] = 1

    def family_on_sample(self, model: Model, k: int) -> Any:
        """Return the fastest way to start and evaluate k of a model's components on the sample."""
        return model.family

    def run(
        self, incumbent: ScoredRun | None, starts: Sequence[Start], run_e_steps: RunESteps
    ) -> tuple[ScoredRun, RaceState]:
        """Race the starts against any incumbent, or else against the first of them.

        Return the winner, and the last state. A challenger whose model cannot be made is left out.
        """
        if incumbent is None:
            first, *starts = starts
            incumbent = self.scorer.score(EMState.start(first.model()))
        models = []
        for start in starts:
            with suppress(ValueError):
                models.append(start.model())
        return self.challenge(incumbent, models, run_e_steps)

    def challenge(
        self, incumbent: ScoredRun, challengers: Sequence[Model], run_e_steps: RunESteps
    ) -> tuple[ScoredRun, RaceState]:
        """Race new starts against the best run so far. Return the winner, and the last state."""
        new_runs = [self.scorer.score(EMState.start(model)) for model in challengers]
        state = drive_to_end(self, run_e_steps, RaceState((incumbent, *new_runs)))
        winner = state.runs[self.leader(state)]
        if winner is incumbent or not winner.has_score:
            return incumbent, state
        # Its components may have moved to other rows since those were measured.
        return self.scorer.score(winner.run), state

    def leader(self, state: RaceState) -> int:
        """Return the index of the best run that is no more degenerate than the one challenged.

        That condition is needed on small or rounded data, where a collapse outscores any sound fit.
        """
        incumbent, *challengers = state.runs
        scores = [incumbent.adjusted_objective]
        for challenger in challengers:
            is_eligible = challenger.n_problems <= incumbent.n_problems or not incumbent.has_score
            scores.append(challenger.adjusted_objective - self.margin if is_eligible else -np.inf)
        return int(np.argmax(scores))

    def propose(self, state: RaceState) -> Sequence[Model]:
        """Ask for the next E-step of each active run."""
        active = [state.runs[index].run for index in self._active(state)]
        return [model for run in active for model in self.strategy.propose(run)]

    def advance(self, state: RaceState, results: Sequence[EStepResult]) -> RaceState:
        """Take each active run one step on, and score it again."""
        runs = list(state.runs)
        for index, result in zip(self._active(state), results, strict=True):
            runs[index] = self._advance_run(runs[index], result)
        return RaceState(tuple(runs), state.n_rounds + 1, state.n_steps + len(results))

    def _advance_run(self, scored: ScoredRun, result: EStepResult) -> ScoredRun:
        """Take one run a step on. If that fails, end the run and take its score away."""
        try:
            run = self.strategy.advance(scored.run, [result])
            if np.isfinite(run.history[-1]):
                return self.scorer.rescore(scored, run)
        except ValueError:  # should all runs fail, the pass over all rows will say why
            pass
        return ScoredRun(replace(scored.run, candidate=None), scored.excess_weights)

    def _active(self, state: RaceState) -> list[int]:
        """Return the indices of the runs that take the next step: the leader, then its rivals."""
        if state.n_rounds >= self.max_rounds:
            return []
        leader = self.leader(state)
        rivals = self._rivals(state, leader) if state.n_steps < self.max_steps else []
        active = [index for index in (leader, *rivals) if not state.runs[index].run.has_ended]
        n_halvings = state.n_rounds // _ROUNDS_PER_HALVING
        return active[: max(len(state.runs) // 2**n_halvings, MIN_ACTIVE_RUNS)]

    def _rivals(self, state: RaceState, leader: int) -> list[int]:
        """Return the indices of the runs that may yet overtake the leader, the likeliest first."""
        to_beat = state.runs[leader].adjusted_objective + self.margin
        bounds = [_optimistic_bound(run) for run in state.runs]
        rivals = [i for i, bound in enumerate(bounds) if i != leader and bound > to_beat]
        return sorted(rivals, key=lambda index: -bounds[index])


def _optimistic_bound(scored: ScoredRun) -> float:
    """Return the adjusted objective that a run might reach, by the mean of its last two gains."""
    history = scored.run.history
    if len(history) <= _MIN_STEPS:
        return np.inf
    recent_gain = max(history[-1] - history[-3], 0) / 2
    return scored.adjusted_objective + REMAINING_GAIN_FACTOR * recent_gain
