"""What runs on a worker in a reduction."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby, starmap
from operator import itemgetter
from typing import Any, Self

from dask.typing import Key
from distributed.protocol import pickle

import daskem
from daskem.core.rows import Rows
from daskem.core.tree import even_spans, fold
from daskem.engine.block_graphs import BlockGraph
from daskem.engine.blocks import plain, texts_of
from daskem.engine.devices.cpu import Device
from daskem.engine.reduction.cancellation import CancelToken
from daskem.engine.schedulers import check_version
from daskem.errors import DataError
from daskem.kernels.arrays import Array, concatenate


@dataclass(frozen=True)
class Part:
    """One block of the input, or a run of small blocks that together fill at most a leaf."""

    recipes: tuple[BlockGraph, ...]
    first_row: int
    shape: tuple[int, int]
    extras: tuple[str, ...]  # what the recipes make after the rows

    def read(self, shared: Mapping[Key, Any]) -> Rows:
        blocks = [recipe(shared) for recipe in self.recipes]
        rows, *others = (_join(arrays) for arrays in zip(*blocks, strict=True))
        if rows.shape != self.shape:
            raise DataError(
                f"The chunk of X at row {self.first_row} has shape {rows.shape}, but "
                f"{self.shape} was expected. Declare its true chunks, and keep it unchanged."
            )
        extras = dict(zip(self.extras, others, strict=True))
        for name, values in extras.items():
            if len(values) != len(rows):
                raise DataError(
                    f"The chunk at row {self.first_row} has {len(rows)} rows, but {name} has "
                    f"{len(values)}. Filter X and {name} alike, or call "
                    "compute_chunk_sizes() on both."
                )
        texts = {key: word for block in blocks for key, word in texts_of(block[0]).items()}
        weights, labels = extras.pop("sample_weight", None), extras.pop("labels", None)
        raw_hashes = extras.pop("raw_hashes", None)
        variables = tuple(extras[name] for name in sorted(extras))
        return Rows(rows, weights, self.first_row, labels, texts, variables, raw_hashes)


def _join(arrays: Sequence[Array]) -> Array:
    return plain(arrays[0]) if len(arrays) == 1 else concatenate(list(map(plain, arrays)))


@dataclass(frozen=True)
class Reading:
    """The parts of one task, which it reads one after the other."""

    parts: tuple[Part, ...]
    needs: tuple[Key, ...]

    def __call__(self, *values: Any) -> Iterator[Rows]:
        shared = dict(zip(self.needs, values, strict=True))
        return (part.read(shared) for part in self.parts)


@dataclass(frozen=True)
class Packed:
    """A `Reading`, pickled once. Otherwise each pass would walk every chunk on the client."""

    pickled: bytes

    @classmethod
    def of(cls, reading: Reading) -> Self:
        return cls(pickle.dumps(reading))

    def __call__(self, *values: Any) -> Iterator[Rows]:
        reading: Reading = pickle.loads(self.pickled)
        return reading(*values)


def keep(device: Device, token: CancelToken, chunks: Iterable[Rows]) -> list[Rows]:
    def put(chunk: Rows) -> Rows:
        token.report(len(chunk.rows))
        return device.put(chunk)

    with token.inside(), device.working():
        return list(map(put, chunks))


@dataclass(frozen=True)
class Job:
    """One pass's kernel. As an instance it looks small, so Dask does not move tasks to it."""

    kernel: Callable[[Rows], Any]
    device: Device
    leaf_rows: int
    token: CancelToken
    hashing: bool
    version: str = field(default_factory=lambda: daskem.__version__)  # the client's


@dataclass(frozen=True)
class Tally:
    value: Any
    digests: tuple[int, ...]  # of each part in turn, if the job asks for them

    def __add__(self, other: Self) -> "Tally":
        return Tally(self.value + other.value, self.digests + other.digests)


def run(job: Job, chunks: Iterable[Rows], leaves: slice) -> Tally:
    """Fold the kernel over some leaves of each chunk, and then over the chunks."""
    check_version("A worker that has just joined", daskem.__version__, job.version)
    digests = []

    def placed(chunk: Rows) -> Iterator[tuple[int, Rows]]:
        if job.hashing and not leaves.start:
            digests.append(chunk.digest())
        for span in even_spans(len(chunk.rows), job.leaf_rows)[leaves]:
            yield chunk.first_row, job.device.ready(chunk.leaf(*span))

    def apply(chunk_id: int, leaf: Rows) -> tuple[int, Any]:
        job.token.report(len(leaf.rows))
        return chunk_id, job.kernel(leaf)

    # `map` and its kin keep no reference to a chunk while the next is read, as a loop would.
    with job.token.inside(), job.device.working():
        values = starmap(apply, job.device.ahead(chain.from_iterable(map(placed, chunks))))
        value = fold(fold(v for _, v in same) for _, same in groupby(values, key=itemgetter(0)))
    return Tally(value, tuple(digests))


def merge(*values: Any) -> Any:
    return fold(values)


def count(chunk: Rows) -> int:
    return len(chunk.rows)
