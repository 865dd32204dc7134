"""The safeguard for families whose M-step is only a step uphill, which may overshoot."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from daskem.core.e_step_result import EStepResult
from daskem.em.driver import Strategy
from daskem.em.iteration.plain import EMState, PlainEM
from daskem.errors import DataError
from daskem.families.base import has_exact_m_step
from daskem.model.mixture import Model

_MOST_RETREATS = 50


@dataclass(frozen=True)
class BacktrackState:
    depth: int = 0  # how often the candidate's step was shortened
    loss: float = np.inf  # of the try before it


@dataclass(frozen=True)
class Backtracking:
    """Shorten a step until the objective no longer falls, and start the next one nearly as short.

    A family with an exact M-step is left to `exact`.
    """

    plain: PlainEM
    exact: Strategy[EMState]

    def propose(self, run: EMState) -> Sequence[Model]:
        return self.plain.propose(run)

    def advance(self, run: EMState, summaries: Sequence[EStepResult]) -> EMState:
        if has_exact_m_step(run.model.family, summaries[0].stats):
            return self.exact.advance(run, summaries)
        last, history = run.memory or BacktrackState(), run.accept(summaries[0]).history[-2:]
        loss = history[0] - history[-1] if np.isfinite(history[-1]) else np.inf
        rounding = 1e-13 * (1 + abs(history[0]))
        # A slight loss that a shorter step does not lessen is rounding too, as in float32.
        if loss <= rounding or 0.9 * last.loss < loss < 1e-5:
            depth = max(last.depth - 1, 0) if loss <= rounding else 0
            return _shortened(self.plain.advance(run, summaries), depth, BacktrackState(depth))
        if last.depth >= _MOST_RETREATS:
            raise DataError(
                f"However short its step, {type(run.model.family).__name__}.maximize lowers the "
                f"objective, by {loss:.3g} a row. Check it with daskem.testing.check_family."
            )
        return _shortened(run, 1, BacktrackState(last.depth + 1, loss))


def _shortened(run: EMState, times: int, memory: BacktrackState) -> EMState:
    if run.candidate is None:
        return run
    params = run.candidate.params
    for _ in range(times):
        params = run.model.family.backtrack(run.model.params, params)
    candidate = replace(run.candidate, params=params, tentative=True)
    return replace(run, candidate=candidate, memory=memory)
