"""The strategy of one run, put together from the others."""

from dataclasses import dataclass, field

from daskem.em.driver import Strategy
from daskem.em.iteration.anderson import Accelerated
from daskem.em.iteration.backtracking import Backtracking
from daskem.em.iteration.lookahead import Preview
from daskem.em.iteration.plain import Run, Textbook

#: Parameters. Acceleration holds some thirty copies of the statistics.
MOST_ACCELERATED = 1 << 21


@dataclass(frozen=True)
class Climb:
    plain: Textbook
    accelerate: bool
    preview: Preview = field(default_factory=Preview)

    def strategy(self) -> Strategy[Run]:
        exact = Accelerated(self.plain, self.preview) if self.accelerate else self.plain
        return Backtracking(self.plain, exact)
