"""A fit from end to end: survey, seed, and drive EM over the reduction."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Literal

from daskem.em.driver import Strategy, drive
from daskem.em.model import Model
from daskem.em.restarts import Restarts, best
from daskem.em.seeding import Seeding, sample_size
from daskem.em.textbook import Run
from daskem.engine.blas import single_threaded_blas
from daskem.engine.checks import Inspector
from daskem.engine.devices import Device
from daskem.engine.passes import EStep
from daskem.engine.reduction import open_dataset
from daskem.engine.survey import Census, survey
from daskem.engine.tables import Table
from daskem.families.base import Summary


@dataclass(frozen=True)
class Progress:
    best: Run
    n_rows: int
    n_passes: int
    census: Census


@dataclass(frozen=True)
class Fit:
    seeding: Seeding
    strategy: Strategy[Run]
    seed: int
    row_work: int
    cache: bool | Literal["auto"]
    device: Device
    inspect: Inspector

    def passes(self, table: Table) -> Generator[Progress, None, None]:
        """Yield where the fit stands after each E-step."""
        # A fit from a given start owes nothing to chance, so its sample must not either.
        seed = 0 if self.seeding.given(table.n_columns) else self.seed
        size = sample_size(self.seeding.n_components, table.width)
        with (
            single_threaded_blas(),
            open_dataset(table, self.row_work, self.cache, self.device) as data,
        ):
            census, drawn = survey(data, self.inspect, size, seed)
            complete = not (census.n_incomplete or census.n_omitted)

            def e_step(models: Sequence[Model]) -> Sequence[Summary]:
                return data.reduce(EStep(models, self.inspect, True, complete), "estep").parts

            starts = tuple(map(Run.start, self.seeding.models(drawn, seed)))
            del drawn
            for runs in drive(Restarts(self.strategy), e_step, starts):
                yield Progress(best(runs), data.n_rows, data.n_passes, census)
