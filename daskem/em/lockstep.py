"""Several strategies that share each pass: restarts, or the candidates of a search."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from daskem.core.failure import Failure
from daskem.em.driver import Strategy
from daskem.errors import DaskemError


@dataclass(frozen=True)
class Lockstep:
    """Its state is a tuple of theirs."""

    strategies: Sequence[Strategy[Any]]

    def propose(self, states: tuple[Any, ...]) -> Sequence[Any]:
        pairs = zip(self.strategies, states, strict=True)
        return [proposal for strategy, state in pairs for proposal in strategy.propose(state)]

    def advance(self, states: tuple[Any, ...], results: Sequence[Any]) -> tuple[Any, ...]:
        remaining = iter(results)

        def advanced(strategy: Strategy[Any], state: Any) -> Any:
            own = list(islice(remaining, len(strategy.propose(state))))
            return strategy.advance(state, own) if own else state

        return tuple(map(advanced, self.strategies, states))


@dataclass(frozen=True)
class CatchErrors:
    """Turn a strategy's error into its last state, so that those beside it go on."""

    strategy: Strategy[Any]

    def propose(self, state: Any) -> Sequence[Any]:
        return [] if isinstance(state, Failure) else self.strategy.propose(state)

    def advance(self, state: Any, results: Sequence[Any]) -> Any:
        if failures := [result for result in results if isinstance(result, Failure)]:
            return failures[0]
        try:
            return self.strategy.advance(state, results)
        except DaskemError as error:
            return Failure(error.with_traceback(None))
