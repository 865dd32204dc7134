"""The strategy of one run, put together from the others."""

from dataclasses import dataclass, field

from daskem.em.driver import Strategy
from daskem.em.iteration.anderson import AndersonEM
from daskem.em.iteration.backtracking import Backtracking
from daskem.em.iteration.lookahead import SampleLookahead
from daskem.em.iteration.plain import EMState, PlainEM

#: Parameters. Acceleration holds some thirty copies of the statistics.
MOST_ACCELERATED = 1 << 21


@dataclass(frozen=True)
class EMConfig:
    plain: PlainEM
    accelerate: bool
    lookahead: SampleLookahead = field(default_factory=SampleLookahead)

    def strategy(self) -> Strategy[EMState]:
        exact = AndersonEM(self.plain, self.lookahead) if self.accelerate else self.plain
        return Backtracking(self.plain, exact)
