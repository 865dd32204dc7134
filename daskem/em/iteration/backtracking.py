"""Generalised EM with a backtracking line search, for families whose M-step is not exact.

Such an M-step only goes uphill, as one Newton step does, and so it may overshoot.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from daskem.core.statistics.e_step_result import EStepResult
from daskem.em.driver import Strategy
from daskem.em.iteration.anderson import is_accelerating
from daskem.em.iteration.plain import EMState, PlainEM
from daskem.errors import DataError
from daskem.families.base import has_exact_m_step
from daskem.model.mixture import Model

_MAX_SHORTENINGS = 50  # by then, halving has left nothing of a step in float64
_RELATIVE_ROUNDING = 1e-13  # of an objective that was summed in float64
# In float32, rounding loses more. It shows as a loss of under 1e-5 a row, of which a shorter step
# leaves over 90%. A real overshoot would shrink with the step.
_MAX_ROUNDING_LOSS = 1e-5
_MIN_LASTING_SHARE = 0.9


@dataclass(frozen=True)
class BacktrackState:
    """What backtracking remembers of the candidate's step."""

    n_shortenings: int = 0
    #: What the objective per row lost by the longer step that was rejected before it, if any.
    last_loss: float = np.inf


@dataclass(frozen=True)
class Backtracking:
    """The strategy that shortens a step until the objective no longer falls.

    A rejected step costs a pass, but does not count as an iteration. The step after an accepted one
    starts nearly as short. Every fit runs through this strategy, which hands a family with an exact
    M-step, such as a Gaussian, straight to `if_sufficient`. A model whose statistics can be
    extrapolated, but whose plain step may overshoot, goes there once that step has been accepted.
    """

    plain: PlainEM
    #: The strategy for statistics that can be extrapolated. It trusts every plain step.
    if_sufficient: Strategy[EMState]

    def propose(self, run: EMState) -> Sequence[Model]:
        """Ask for the E-step of the candidate."""
        return self.plain.propose(run)

    def advance(self, run: EMState, results: Sequence[EStepResult]) -> EMState:
        """Accept the candidate unless it lowers the objective, and otherwise shorten its step."""
        is_sufficient = has_exact_m_step(run.model.family, results[0].stats)
        if is_sufficient and (not run.model.may_overshoot or is_accelerating(run)):
            return self.if_sufficient.advance(run, results)
        state = run.wrapper_state
        if not isinstance(state, BacktrackState):
            state = BacktrackState()
        objective = run.accept(results[0]).history[-1]
        last_objective = run.history[-1] if run.history else objective
        loss = last_objective - objective if np.isfinite(objective) else np.inf

        if loss <= _RELATIVE_ROUNDING * (1 + abs(last_objective)):
            return self._accept(run, results, n_shortenings=max(state.n_shortenings - 1, 0))
        if _MIN_LASTING_SHARE * state.last_loss < loss < _MAX_ROUNDING_LOSS:
            return self._accept(run, results, n_shortenings=0)
        if state.n_shortenings >= _MAX_SHORTENINGS:
            raise DataError(
                f"However short its step, {type(run.model.family).__name__}.maximize lowers the "
                f"objective, by {loss:.3g} a row. Check it with daskem.testing.check_family."
            )
        run = _shorten_step(run, times=1)
        return replace(run, wrapper_state=BacktrackState(state.n_shortenings + 1, loss))

    def _accept(self, run: EMState, results: Sequence[EStepResult], n_shortenings: int) -> EMState:
        """Accept the candidate, and make the M-step, shortened `n_shortenings` times, the next."""
        assert run.candidate is not None
        if has_exact_m_step(run.model.family, results[0].stats):
            state = None if isinstance(run.wrapper_state, BacktrackState) else run.wrapper_state
            trusted = replace(run.candidate, tentative=False)
            run = replace(run, candidate=trusted, wrapper_state=state)
            return self.if_sufficient.advance(run, results)
        run = self.plain.advance(run, results)
        if run.has_ended:
            return run
        run = _shorten_step(run, times=n_shortenings)
        return replace(run, wrapper_state=BacktrackState(n_shortenings))


def _shorten_step(run: EMState, times: int) -> EMState:
    """Move the candidate towards the accepted model `times` times, by default half way each."""
    assert run.candidate is not None
    candidate = replace(run.candidate, tentative=True)
    for _ in range(times):
        candidate = candidate.backtrack(run.model)
    return replace(run, candidate=candidate)
