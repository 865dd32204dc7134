"""The one loop. It batches a strategy's proposals into passes, and knows nothing of Dask."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol, TypeVar

from daskem.em.model import Model
from daskem.families.base import Summary

State = TypeVar("State")


class Strategy(Protocol[State]):
    """A way to search. It is pure: all that changes is in the state."""

    def propose(self, state: State) -> Sequence[Model]:
        """Return the models that the next pass should summarise; none when finished."""

    def advance(self, state: State, summaries: Sequence[Summary]) -> State:
        """Return the state that follows from those models' summaries."""


def drive(
    strategy: Strategy[State], e_step: Callable[[Sequence[Model]], Sequence[Summary]], state: State
) -> Iterator[State]:
    """Yield the state after each pass."""
    while models := strategy.propose(state):
        state = strategy.advance(state, e_step(models))
        yield state
