"""The strategy of one run, put together from the others."""

from dataclasses import dataclass

from daskem.em.acceleration import Accelerated
from daskem.em.backtracking import Backtracking
from daskem.em.driver import Strategy
from daskem.em.textbook import Run, Textbook


@dataclass(frozen=True)
class Climb:
    plain: Textbook
    accelerate: bool

    def strategy(self) -> Strategy[Run]:
        return Backtracking(self.plain, Accelerated(self.plain) if self.accelerate else self.plain)
