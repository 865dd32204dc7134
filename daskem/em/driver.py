"""The one loop. It batches a strategy's proposals into passes, and knows nothing of Dask."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

from daskem.core.e_step_result import EStepResult
from daskem.model.mixture import Model

State = TypeVar("State")

#: One pass over some rows.
Sweep: TypeAlias = Callable[[Sequence[Model]], Sequence[EStepResult]]


class Strategy(Protocol[State]):
    """A way to search. It is pure: all that changes is in the state.

    In this package it proposes models and gets their summaries. A whole fit is a strategy too,
    which proposes kernels of the reduction.
    """

    def propose(self, state: State) -> Sequence[Any]:
        """Return what the next pass should evaluate; nothing when finished."""

    def advance(self, state: State, results: Sequence[Any], /) -> State:
        """Return the state that follows from those proposals' results."""


def drive(
    strategy: Strategy[State], sweep: Callable[[Sequence[Any]], Sequence[Any]], state: State
) -> Iterator[State]:
    """Yield the state after each pass."""
    while proposals := strategy.propose(state):
        state = strategy.advance(state, sweep(proposals))
        yield state


def finish(
    strategy: Strategy[State], sweep: Callable[[Sequence[Any]], Sequence[Any]], state: State
) -> State:
    """Return the last state."""
    for state in drive(strategy, sweep, state):  # noqa: B007, B020
        pass
    return state
