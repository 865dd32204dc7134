"""The settings of a run of EM, and the strategy that they put together."""

from dataclasses import dataclass

from daskem.em.driver import Strategy
from daskem.em.iteration.anderson import AndersonEM
from daskem.em.iteration.backtracking import Backtracking
from daskem.em.iteration.lookahead import SampleLookahead
from daskem.em.iteration.plain import EMState, PlainEM

#: Acceleration holds some thirty copies of the statistics, which at this size take half a gigabyte.
MAX_ACCELERATED_PARAMETERS = 1 << 21


@dataclass(frozen=True)
class EMConfig:
    """How to iterate: when to stop, and whether to accelerate."""

    plain: PlainEM
    accelerate: bool

    def strategy(self, lookahead: SampleLookahead | None = None) -> Strategy[EMState]:
        """Return the strategy of one run: `Backtracking`, around `AndersonEM` or `PlainEM`."""
        lookahead = lookahead or SampleLookahead()
        if_sufficient = AndersonEM(self.plain, lookahead) if self.accelerate else self.plain
        return Backtracking(self.plain, if_sufficient)
