"""Move the lines of a Dask array between chunks, by the shuffles of Dask's DataFrames.

On a cluster those run from worker to worker, and on threads through temporary files.
"""

import pickle
import shutil
import tempfile
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
from dask.sizeof import sizeof

from daskem.core.rows import Rows
from daskem.engine.maps.chunks import ChunkItems, map_chunks_inline
from daskem.engine.schedulers import active_scheduler
from daskem.engine.work_meter import WorkCounter, counted_step
from daskem.kernels.arrays import Array


class _TemporaryFolder:
    """A private folder, which is deleted once nothing refers to this object."""

    def __init__(self) -> None:
        parent = dask.config.get("temporary-directory", None)
        self.path = tempfile.mkdtemp(prefix="daskem-", dir=parent)
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


@dataclass(frozen=True)
class _Kept:
    """A chunk that is kept for later use: in memory, or else in a file of this process."""

    shape: tuple[int]
    chunk: Any = None
    file: tuple[_TemporaryFolder, str] | None = None

    def __sizeof__(self) -> int:
        """Tell a Dask worker what holding the chunk costs, so that it can spill it."""
        return int(sizeof(self.chunk))


def gather_by_key(
    lines: da.Array, *, key: int, n_chunks: int, combine: Callable[[Array], Rows]
) -> da.Array:
    """Return an array whose chunks are the `Rows` that `combine` makes of all lines of some keys.

    The chunks are computed at once, and kept for as long as the array is.
    """
    with counted_step("groups", lines.numblocks[0] + n_chunks) as counter:
        counted = lines.map_blocks(partial(_call_and_count, np.asarray, counter), meta=lines._meta)
        shuffled = _as_frame(counted).shuffle(str(key), npartitions=n_chunks, ignore_index=True)
        combine = partial(_call_and_count, combine, counter)
        kept = _keep_partitions(shuffled, combine, n_bytes=lines.nbytes, has_index=False)
    return map_chunks_inline(_load, kept, label="groups", meta=np.empty(0))


def put_in_order(lines: da.Array, sizes: Sequence[int], blank: float) -> da.Array:
    """Return the array, in chunks of these sizes, of lines that each begin with their row's number.

    The numbers are left out of it, and a row that has no line is filled with `blank`. The lines are
    computed at once, and kept for as long as the array is.
    """
    ends, width = np.cumsum(sizes).tolist(), lines.shape[1]
    spans = [(end - size, end) for size, end in zip(sizes, ends, strict=True) if size]
    divisions = [*(start for start, _ in spans), ends[-1]]
    ordered = _as_frame(lines).set_index("0", divisions=divisions)
    kept = _keep_partitions(ordered, np.asarray, n_bytes=8 * ends[-1] * width, has_index=True)
    chunks = tuple(stop - start for start, stop in spans)
    kept = da.Array(kept.dask, kept.name, (chunks,), meta=kept._meta)
    placed = map_chunks_inline(
        partial(_load_and_place, blank=blank),
        kept,
        ChunkItems(spans, chunks),
        label="order",
        meta=lines._meta,
        row_shape=(width - 1,),
    )
    return placed.rechunk({0: tuple(sizes)})


def _call_and_count(function: Callable[[Array], Any], counter: WorkCounter, lines: Array) -> Any:
    """Return what a function makes of a chunk of lines, and count that chunk as done."""
    result = function(lines)
    counter.add(1)
    return result


def _as_frame(lines: da.Array) -> Any:
    """Return lines as a Dask DataFrame, whatever numbers of them the array declares."""
    import dask.dataframe as dd  # which is slow to import

    chunks = (np.nan,) * lines.numblocks[0], lines.chunks[1]
    unsized = da.Array(lines.dask, lines.name, chunks, meta=lines._meta)
    return dd.from_dask_array(unsized, list(map(str, range(lines.shape[1]))))


def _keep_partitions(
    frame: Any, combine: Callable[[Array], Any], *, n_bytes: float, has_index: bool
) -> da.Array:
    """Compute what a function makes of each partition's lines, and return an array of `_Kept`.

    Workers spill those to disk as they need to, and threads if `n_bytes` would not fit in memory.
    """
    scheduler = active_scheduler()
    fits = scheduler.is_remote or n_bytes <= scheduler.cache_bytes()
    keep = partial(_keep, combine, None if fits else _TemporaryFolder(), has_index)
    kept = frame.map_partitions(keep, meta=np.empty(0), enforce_metadata=False).persist()
    return kept.compute_chunk_sizes()


def _keep(
    combine: Callable[[Array], Any],
    folder: _TemporaryFolder | None,
    has_index: bool,
    partition: pd.DataFrame,
) -> _Kept:
    """Combine the lines of a partition, with any index first, and write them to any folder."""
    chunk = combine((partition.reset_index() if has_index else partition).to_numpy())
    if folder is None:
        return _Kept((len(chunk),), chunk)
    with tempfile.NamedTemporaryFile(dir=folder.path, delete=False) as file:
        pickle.dump(chunk, file, pickle.HIGHEST_PROTOCOL)
    return _Kept((len(chunk),), file=(folder, file.name))


def _load(kept: _Kept) -> Any:
    """Return a kept chunk, from its file if it is in one."""
    return kept.chunk if kept.file is None else pickle.loads(Path(kept.file[1]).read_bytes())


def _load_and_place(kept: _Kept, span: tuple[int, int], blank: float) -> Array:
    """Return the rows of a span of numbers, given its kept lines."""
    return place(_load(kept), span, blank)


def place(lines: Array, span: tuple[int, int], blank: float) -> Array:
    """Return the rows of a span of numbers, given lines that each begin with their row's number."""
    start, stop = span
    rows = np.full((stop - start, lines.shape[1] - 1), blank, np.float64)
    rows[lines[:, 0].astype(np.intp) - start] = lines[:, 1:]
    return rows
