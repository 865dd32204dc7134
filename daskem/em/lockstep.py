"""Strategies that let others share each pass, as restarts and the candidates of a search do."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from daskem.em.driver import Strategy
from daskem.errors import DaskemError
from daskem.passes.reduction import Failure


@dataclass(frozen=True)
class Lockstep:
    """Runs several strategies side by side, so that one pass serves all that have not ended.

    The state is a tuple that holds the state of each strategy.
    """

    strategies: Sequence[Strategy[Any]]

    def propose(self, states: tuple[Any, ...]) -> Sequence[Any]:
        """Return the proposals of all strategies, in their order."""
        pairs = zip(self.strategies, states, strict=True)
        return [proposal for strategy, state in pairs for proposal in strategy.propose(state)]

    def advance(self, states: tuple[Any, ...], results: Sequence[Any]) -> tuple[Any, ...]:
        """Give each strategy the results of its proposals. One that has ended keeps its state."""
        remaining = iter(results)
        next_states = []
        for strategy, state in zip(self.strategies, states, strict=True):
            n_proposals = len(strategy.propose(state))
            its_results = list(islice(remaining, n_proposals))
            next_states.append(strategy.advance(state, its_results) if its_results else state)
        return tuple(next_states)


@dataclass(frozen=True)
class CatchErrors:
    """Turns a strategy's error into its last state, so that the strategies beside it can go on."""

    strategy: Strategy[Any]

    def propose(self, state: Any) -> Sequence[Any]:
        """Return the strategy's proposals, or none once it has failed."""
        return [] if isinstance(state, Failure) else self.strategy.propose(state)

    def advance(self, state: Any, results: Sequence[Any]) -> Any:
        """Return the next state, or a `Failure` if the pass or the strategy met a `DaskemError`."""
        for result in results:
            if isinstance(result, Failure):
                return result
        try:
            return self.strategy.advance(state, results)
        except DaskemError as error:
            return Failure(error.with_traceback(None))  # whose frames would keep the sample alive
