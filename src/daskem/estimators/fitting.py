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
from daskem.engine.draw import Lottery
from daskem.engine.passes import EStep, Survey
from daskem.engine.reduction import Dataset, open_dataset
from daskem.engine.tables import Table
from daskem.errors import DataError
from daskem.families.base import Summary

NO_WEIGHT = "sample_weight is zero for all rows. Give at least one row a positive weight."


@dataclass(frozen=True)
class Progress:
    best: Run
    n_rows: int
    n_passes: int


@dataclass(frozen=True)
class Fit:
    seeding: Seeding
    strategy: Strategy[Run]
    seed: int
    row_work: int
    cache: bool | Literal["auto"]
    device: Device

    def passes(self, table: Table) -> Generator[Progress, None, None]:
        """Yield where the fit stands after each E-step."""
        inspect = Inspector(self.seeding.family, table.columns)
        with (
            single_threaded_blas(),
            open_dataset(table, self.row_work, self.cache, self.device) as data,
        ):

            def e_step(models: Sequence[Model]) -> Sequence[Summary]:
                return data.reduce(EStep(models, inspect, surveyed=True), "estep").values

            starts = tuple(map(Run.start, self._starts(data, inspect)))
            for runs in drive(Restarts(self.strategy), e_step, starts):
                yield Progress(best(runs), data.n_rows, data.n_passes)

    def _starts(self, data: Dataset, inspect: Inspector) -> list[Model]:
        k = self.seeding.n_components
        # A fit from a given start owes nothing to chance, so its sample must not either.
        seed = self.seed if self.seeding.centres is None else 0
        lottery = Lottery(sample_size(k, len(inspect.columns)), data.n_rows, seed)
        n_counted, facts, draw = data.reduce(Survey(inspect, lottery), "survey").values
        if n_counted == 0:
            raise DataError(NO_WEIGHT)
        if n_counted < k:
            kind = "rows" if n_counted == data.n_rows else "rows of positive weight"
            raise DataError(
                f"X has fewer {kind} (n_samples={n_counted}) than the {k} components asked for. "
                "Use fewer components or more rows."
            )
        rows, weights = draw.sample()
        return self.seeding.models(rows, weights, facts, seed)
