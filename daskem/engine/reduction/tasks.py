"""What runs on a worker during a pass: reading parts, and adding up the results of their leaves."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby, starmap
from operator import itemgetter
from typing import Any, Self

from dask.typing import Key

from daskem.core.roles import ColumnRoles
from daskem.core.rows import Rows
from daskem.core.tree import even_spans, tree_sum
from daskem.engine.block_graphs import BlockGraph
from daskem.engine.blocks import as_plain_array, as_rows
from daskem.engine.cancellation import CancelToken
from daskem.engine.devices.cpu import Device
from daskem.engine.schedulers import check_version
from daskem.errors import DataError, format_count
from daskem.passes.reduction import Reduction, add_results, apply_reductions
from daskem.passes.screening import RowScreen
from daskem.version import __version__


@dataclass(frozen=True)
class Part:
    """One block of the input, or a run of small blocks that together fill at most a leaf."""

    blocks: tuple[BlockGraph, ...]
    first_row: int
    shape: tuple[int, int]  # that its values are expected to have
    roles: tuple[str, ...]  # of the arrays that each block makes after its values
    column_roles: ColumnRoles | None

    @property
    def end_row(self) -> int:
        """The number of the row after its last."""
        return self.first_row + self.shape[0]

    def read(self, dependencies: Mapping[Key, Any]) -> Rows:
        """Make its blocks, and return them as one run of rows of the expected size."""
        rows = Rows.join([self._read_block(block, dependencies) for block in self.blocks])
        if rows.values.shape != self.shape:
            raise DataError(
                f"The chunk of X at row {self.first_row} has shape {rows.values.shape}, but "
                f"{self.shape} was expected. Declare its true chunks, and keep it unchanged."
            )
        for name, array in rows.roles.items():
            if len(array) != len(rows):
                raise DataError(
                    f"The chunk at row {self.first_row} has {format_count(len(rows), 'row')}, but "
                    f"{name} has {len(array)}. Filter X and {name} alike, or call "
                    "compute_chunk_sizes() on both."
                )
        return rows.split_columns(self.column_roles)

    def _read_block(self, block: BlockGraph, dependencies: Mapping[Key, Any]) -> Rows:
        """Make one block, and return its arrays as rows."""
        values, *arrays = block.compute(dependencies)
        roles = dict(zip(self.roles, map(as_plain_array, arrays), strict=True))
        return replace(as_rows(values, self.first_row), roles=roles)


@dataclass(frozen=True)
class PartReader:
    """Reads the parts of one task, one after the other, given the values of its dependencies."""

    parts: tuple[Part, ...]
    dependencies: tuple[Key, ...]

    def __call__(self, *values: Any) -> Iterator[Rows]:
        """Return an iterator that reads each part as `Rows` when it is asked for."""
        dependencies = dict(zip(self.dependencies, values, strict=True))
        return (part.read(dependencies) for part in self.parts)


@dataclass(frozen=True)
class PickledReader:
    """A `PartReader` that is pickled once, and passes through the scheduler as plain bytes.

    Otherwise the client and the scheduler would pickle every block anew in each pass.
    """

    pickled: bytes

    @classmethod
    def of(cls, reader: PartReader) -> Self:
        """Pickle a reader."""
        from distributed.protocol import pickle

        return cls(pickle.dumps(reader))

    def __call__(self, *values: Any) -> Iterator[Rows]:
        """Unpickle the reader, and return its iterator over the parts' rows."""
        from distributed.protocol import pickle

        reader: PartReader = pickle.loads(self.pickled)
        return reader(*values)


def load_parts(device: Device, token: CancelToken, parts: Iterable[Rows]) -> list[Rows]:
    """Read parts onto a device, where they stay cached for all passes."""

    def load(rows: Rows) -> Rows:
        """Move one part to the device, unless the work was cancelled."""
        token.check()
        token.counter.add(len(rows))
        return rows.map(device.move)

    with token.running(), device.task_context():
        return list(map(load, parts))


@dataclass(frozen=True)
class PassRequest:
    """What one pass asks of each task: the reductions, and how to run them.

    Dask takes an instance of a class to be small, so it moves no task to the worker that holds it.
    """

    reductions: Sequence[Reduction]
    catch_errors: bool  # whether a reduction's error becomes a `Failure`, and lets the others go on
    device: Device
    leaf_rows: int
    token: CancelToken
    hashes_parts: bool
    screen: RowScreen | None = None  # takes invalid values out of each leaf
    version: str = __version__  # the client's


@dataclass(frozen=True)
class Subtotal:
    """The sum of each reduction over some consecutive rows, with any hashes of their parts."""

    results: tuple[Any, ...]  # of each reduction
    digests: tuple[int, ...] = ()  # of each part in turn, if the request asks for them

    def __add__(self, other: Self) -> "Subtotal":
        results = tuple(map(add_results, self.results, other.results))
        return Subtotal(results, self.digests + other.digests)


def reduce_parts(request: PassRequest, parts: Iterable[Rows], leaves: slice) -> Subtotal:
    """Run one task of a pass: apply the reductions to each leaf, and add up the results.

    `parts` reads each part as it is iterated. The task takes the slice `leaves` of each.
    """
    check_version("A worker that has just joined", __version__, request.version)
    digests = []

    def cut_into_leaves(part: Rows) -> Iterator[tuple[int, Rows]]:
        """Yield each leaf with its part's first row. The task with the first leaf hashes too."""
        if request.hashes_parts and not leaves.start:
            digests.append(part.digest())
        for start, stop in even_spans(len(part), request.leaf_rows)[leaves]:
            yield part.first_row, request.device.prepare_leaf(part.leaf(start, stop))

    def reduce_leaf(part_id: int, leaf: Rows) -> tuple[int, Subtotal]:
        """Return a leaf's results, with the part that it belongs to."""
        request.token.check()
        reduce = apply_reductions if request.screen is None else request.screen.reduce
        results = reduce(request.reductions, leaf, request.catch_errors)
        request.token.counter.add(len(leaf))
        return part_id, Subtotal(results)

    # `map` and its kin keep no reference to a part while the next is read, as a loop would.
    with request.token.running(), request.device.task_context():
        all_leaves = request.device.prefetch(chain.from_iterable(map(cut_into_leaves, parts)))
        by_part = groupby(starmap(reduce_leaf, all_leaves), key=itemgetter(0))
        total = tree_sum(tree_sum(subtotal for _, subtotal in group) for _, group in by_part)
    return Subtotal(total.results, tuple(digests))


def add_subtotals(*subtotals: Subtotal) -> Any:
    """Add the results of neighbouring tasks, in the fixed tree."""
    return tree_sum(subtotals)
