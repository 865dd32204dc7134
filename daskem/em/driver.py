"""The loop that runs a strategy. It leaves the passes to its caller, and knows nothing of Dask."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

from daskem.core.statistics.e_step_result import EStepResult
from daskem.model.mixture import Model

State = TypeVar("State")

#: Makes one pass over some rows, and returns a result for each proposal.
RunPass: TypeAlias = Callable[[Sequence[Any]], Sequence[Any]]
#: Makes one pass over some rows, and returns the E-step of each model.
RunESteps: TypeAlias = Callable[[Sequence[Model]], Sequence[EStepResult]]


class Strategy(Protocol[State]):
    """An iterative algorithm, cut in two where it needs a pass over the rows.

    A strategy has no side effects. All that changes is in its state, so a fit can resume from a
    stored state. Most strategies propose models and get their E-steps. A whole fit is a strategy
    too, which proposes reductions and gets their totals.
    """

    def propose(self, state: State) -> Sequence[Any]:
        """Return what the next pass should evaluate, or nothing if the algorithm has ended."""

    def advance(self, state: State, results: Sequence[Any], /) -> State:
        """Return the next state, given a result for each proposal, in their order."""


def drive(strategy: Strategy[State], run_pass: RunPass, state: State) -> Iterator[State]:
    """Run a strategy from this state until it ends, and yield its state after each pass."""
    while proposals := strategy.propose(state):
        state = strategy.advance(state, run_pass(proposals))
        yield state


def drive_to_end(strategy: Strategy[State], run_pass: RunPass, state: State) -> State:
    """Run a strategy from this state until it ends, and return its last state."""
    for later_state in drive(strategy, run_pass, state):
        state = later_state
    return state
