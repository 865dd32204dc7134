"""The kernels that draw the sample, and passes over it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from daskem.em.drawn import Drawn
from daskem.em.driver import Sweep
from daskem.em.model import Model
from daskem.engine.checks import Inspector, void_rows
from daskem.engine.chunks import Chunk
from daskem.engine.devices import Device
from daskem.engine.draw import Draw, Lottery
from daskem.engine.passes import EStep
from daskem.engine.reduction import open_dataset
from daskem.engine.schedulers import Threads
from daskem.engine.tables import as_table
from daskem.families.base import Summary
from daskem.families.statistics import Several
from daskem.kernels.arrays import Array, has_gaps, to_host

_WORTH_SENDING = 1 << 30  # multiplications in one model's pass over the sample


@dataclass(frozen=True)
class Drawing:
    """Return a draw from all rows, and one from the labelled ones. Equal kernels run only once."""

    label: ClassVar[str] = "survey"
    lottery: Lottery
    missing: str

    def __call__(self, chunk: Chunk) -> Several:
        counts, known = to_host(chunk.counts(void_rows(chunk.rows, self.missing))), None
        if chunk.labels is not None:
            labelled = counts & to_host(chunk.labels >= 0)
            known = Draw.of(chunk, self.lottery, labelled, 1.0 * labelled)
        return Several((Draw.of(chunk, self.lottery, counts), known))


@dataclass(frozen=True, eq=False)
class Glimpse:
    """Check the rows, and return a draw from them to look at."""

    label: ClassVar[str] = "sample"
    lottery: Lottery
    inspect: Inspector

    def __call__(self, chunk: Chunk) -> Several:
        self.inspect(chunk)
        return Drawing(self.lottery, self.inspect.missing)(chunk)


@dataclass(frozen=True, eq=False)
class Scouting:
    """Return a draw from the rows that a rough model explains worst, the very worst above all."""

    label: ClassVar[str] = "scout"
    lottery: Lottery
    missing: str
    pilot: Model
    threshold: float  # of the log-density
    scale: float  # of its tail

    @classmethod
    def of(cls, pilot: Model, drawn: Drawn, lottery: Lottery, missing: str) -> Self:
        tops = _tops(pilot, drawn.rows)
        rare, unusual = np.quantile(tops, [0.02, 0.2], weights=drawn.weights, method="inverted_cdf")
        scale = max(unusual - rare, 0.1 * pilot.family.unit)
        return cls(replace(lottery, size=lottery.size // 10 + 1), missing, pilot, rare, scale)

    def __call__(self, chunk: Chunk) -> Draw:
        counts = to_host(chunk.counts(void_rows(chunk.rows, self.missing)))
        excess = (self.threshold - _tops(self.pilot, chunk.rows)) / self.scale
        # The cap keeps one very distant cluster from crowding out the others.
        claims = np.clip(excess, 0, 20) ** 3
        claims *= 1.0 if chunk.weights is None else to_host(chunk.weights)
        return Draw.of(chunk, self.lottery, counts & (claims > 1e-200), claims)


def _tops(model: Model, rows: Array) -> Array:
    rows = to_host(rows) if has_gaps(rows) else rows
    with np.errstate(all="ignore"):
        tops = model.likeliest(rows)[1]
    return np.nan_to_num(tops, nan=-1e100, neginf=-1e100)


@contextmanager
def open_sample(
    drawn: Drawn, inspect: Inspector, row_work: int, device: Device | None = None
) -> Iterator[Sweep]:
    """Plan passes over the sample: on the workers' `device` if it is large, and otherwise here."""
    weights = None if (drawn.weights == 1).all() else drawn.weights
    labels = drawn.labels if (drawn.labels >= 0).any() else None
    table = as_table(drawn.rows, weights, labels)
    complete, local = not has_gaps(drawn.rows), Device()
    with ExitStack() as stack:
        if device is not None and len(drawn.rows) * row_work >= _WORTH_SENDING:
            data = stack.enter_context(open_dataset(table, row_work, True, device))
        elif len(drawn.rows) > local.leaf_rows(table.width):
            data = stack.enter_context(open_dataset(table, row_work, False, local, Threads()))
        else:  # a graph for one leaf would take as long as its E-step
            data = None
        leaf = Chunk(drawn.rows, weights, 0, labels).leaf(0, len(drawn.rows))

        def sweep(models: Sequence[Model]) -> Sequence[Summary]:
            e_step = EStep(
                [replace(model, tentative=True) for model in models], inspect, True, complete
            )
            return (data.reduce(e_step, "search") if data else e_step(leaf)).parts

        yield sweep
