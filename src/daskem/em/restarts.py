"""Several runs that share each pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from daskem.em.driver import Strategy
from daskem.em.model import Model
from daskem.em.textbook import Run
from daskem.families.base import Summary


@dataclass(frozen=True)
class Restarts:
    each: Strategy[Run]

    def propose(self, runs: tuple[Run, ...]) -> Sequence[Model]:
        return [model for run in runs for model in self.each.propose(run)]

    def advance(self, runs: tuple[Run, ...], summaries: Sequence[Summary]) -> tuple[Run, ...]:
        remaining = iter(summaries)

        def advanced(run: Run) -> Run:
            own = list(islice(remaining, len(self.each.propose(run))))
            return self.each.advance(run, own) if own else run

        return tuple(map(advanced, runs))


def best(runs: Sequence[Run]) -> Run:
    """Return the run with the highest objective, and of equals the first."""
    return max(runs, key=lambda run: run.history[-1])
