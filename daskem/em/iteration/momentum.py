"""EM with momentum (Nesterov, 1983), which restarts after a loss (O'Donoghue and Candès, 2015).

With hundreds of sharp components, EM's steps are too far from linear for Anderson's method, and any
long extrapolation makes some component invalid. But each component keeps drifting in one direction
for many steps, and momentum follows that.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from daskem.core.statistics.base import Statistics
from daskem.core.statistics.e_step_result import EStepResult
from daskem.em.iteration.plain import EMState, PlainEM
from daskem.model.mixture import Model

_MAX_MOMENTUM = 0.9  # more would overshoot too often, and each loss costs a pass
_MIN_USEFUL_STEPS = 3  # after a loss in fewer, ever more plain steps come before the next try


@dataclass(frozen=True)
class MomentumState:
    """What momentum remembers between passes."""

    last_stats: Statistics  # the E-step of the accepted model
    n_steps: int = 0  # with momentum since the last restart; if negative, plain steps still to take
    pause: int = 0  # the plain steps that followed the last restart


@dataclass(frozen=True)
class MomentumEM:
    """EM that takes each M-step from statistics that have gone on in the direction of their change.

    A candidate that lowers the objective is rejected, which costs a pass but is no iteration.
    """

    plain: PlainEM

    def propose(self, run: EMState) -> Sequence[Model]:
        """Ask for the E-step of the candidate."""
        return self.plain.propose(run)

    def advance(self, run: EMState, results: Sequence[EStepResult]) -> EMState:
        """Accept or reject the candidate, and unless the run ends there, choose the next."""
        accepted = run.accept(results[0])
        was_tentative = bool(run.history) and accepted.model.tentative
        state = run.wrapper_state
        if was_tentative and not run.history[-1] <= accepted.history[-1] < np.inf:
            pause = 0 if state.n_steps >= _MIN_USEFUL_STEPS else 2 * state.pause + 1
            return self._plain_step(run, MomentumState(run.stats, -pause, pause))
        run = self.plain.end_if_due(accepted)
        if run.has_ended:
            return run
        if state is None or run.model.fixed:
            return self._plain_step(run, MomentumState(run.stats))
        last_stats = state.last_stats
        state = MomentumState(run.stats, state.n_steps + 1, state.pause)
        if state.n_steps <= 0:
            return self._plain_step(run, state)
        momentum = min(state.n_steps / (state.n_steps + 3), _MAX_MOMENTUM)
        with np.errstate(all="ignore"):
            candidate = run.model.tentative_m_step(run.stats.advanced(last_stats, momentum))
        if candidate is None:
            return self._plain_step(run, state)
        return replace(run, candidate=candidate, wrapper_state=state)

    def _plain_step(self, run: EMState, state: MomentumState) -> EMState:
        """Make the plain M-step the candidate. It cannot lower the objective."""
        return self.plain.m_step(replace(run, wrapper_state=state))
