"""From the finished sample to the starting model of each restart."""

from dataclasses import dataclass
from functools import cached_property

from daskem.em.initialization.search import StartSearch
from daskem.em.initialization.seeding import Seeding
from daskem.em.initialization.starts import Starts, restart_seeds
from daskem.em.initialization.stepwise import OpenSample
from daskem.model.mixture import Model
from daskem.passes.samples.weighted import WeightedSample


@dataclass(frozen=True)
class Restarts:
    """Finds the start of each restart. It does no work before that, so a worker can do it all."""

    seeding: Seeding
    sample: WeightedSample
    seed: int
    #: Compares many starts on the sample. None takes the first.
    search: StartSearch | None
    open_sample: OpenSample
    #: How many rows the sample stands for.
    n_rows: int

    def __len__(self) -> int:
        return len(restart_seeds(self.seeding, self.sample, self.seed))

    def start(self, restart: int) -> Model:
        """Return the best model that the search finds for a restart, or else the first one."""
        starts = self._starts
        if self.search is None:
            return starts.first(restart)
        return self.search.best_start(starts, restart, self.open_sample, self.n_rows)

    @cached_property
    def _starts(self) -> Starts:
        """The first clusters and the bound family, which all restarts have in common."""
        return Starts.of(self.seeding, self.sample, self.seed)
