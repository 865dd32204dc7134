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

from daskem.core.rows import Rows
from daskem.engine.maps.chunks import ChunkItems, map_chunks_inline
from daskem.engine.schedulers import active_scheduler
from daskem.kernels.arrays import Array


class _TemporaryFolder:
    """A private folder, which is deleted once nothing refers to this object."""

    def __init__(self) -> None:
        parent = dask.config.get("temporary-directory", None)
        self.path = tempfile.mkdtemp(prefix="daskem-", dir=parent)
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


@dataclass(frozen=True)
class _Kept:
    """Some rows that are kept for later passes: in memory, or else in a file of this process."""

    shape: tuple[int]
    rows: Rows | None = None
    file: tuple[_TemporaryFolder, str] | None = None

    def __sizeof__(self) -> int:
        """Tell a Dask worker what holding these rows costs, so that it can spill them."""
        return 0 if self.rows is None else self.rows.__sizeof__()


def gather_by_key(
    lines: da.Array, *, key: int, n_chunks: int, combine: Callable[[Array], Rows]
) -> da.Array:
    """Return an array whose chunks are the `Rows` that `combine` makes of all lines of some keys.

    The chunks are computed at once, and kept for as long as the array is. Workers spill them to
    disk as they need to, and threads if they would not fit in memory.
    """
    import dask.dataframe as dd  # which is slow to import

    scheduler = active_scheduler()
    fits = scheduler.is_remote or lines.nbytes <= scheduler.cache_bytes()
    keep = partial(_keep, combine, None if fits else _TemporaryFolder())
    frame = dd.from_dask_array(lines, list(map(str, range(lines.shape[1]))))
    shuffled = frame.shuffle(str(key), npartitions=n_chunks, ignore_index=True)
    kept = shuffled.map_partitions(keep, meta=np.empty(0), enforce_metadata=False).persist()
    return map_chunks_inline(_load, kept.compute_chunk_sizes(), label="groups", meta=np.empty(0))


def _keep(
    combine: Callable[[Array], Rows], folder: _TemporaryFolder | None, partition: pd.DataFrame
) -> _Kept:
    """Combine the lines of a partition, and write the result to any folder."""
    rows = combine(partition.to_numpy())
    if folder is None:
        return _Kept((len(rows),), rows=rows)
    with tempfile.NamedTemporaryFile(dir=folder.path, delete=False) as file:
        pickle.dump(rows, file, pickle.HIGHEST_PROTOCOL)
    return _Kept((len(rows),), file=(folder, file.name))


def _load(kept: _Kept) -> Any:
    """Return kept rows, from their file if they are in one."""
    return kept.rows if kept.file is None else pickle.loads(Path(kept.file[1]).read_bytes())


def put_in_order(lines: da.Array, sizes: Sequence[int], blank: float) -> da.Array:
    """Return the array, in chunks of these sizes, of lines that each begin with their row's number.

    The numbers are left out of it. A row that has no line is filled with `blank`.
    """
    import dask.dataframe as dd  # which is slow to import

    ends = np.cumsum(sizes)
    spans = [(end - size, end) for size, end in zip(sizes, ends.tolist(), strict=True) if size]
    frame = dd.from_dask_array(lines, list(map(str, range(lines.shape[1]))))
    ordered = frame.set_index("0", divisions=[*(start for start, _ in spans), int(ends[-1])])
    parts = ordered.map_partitions(
        _with_numbers, meta=np.empty((0, lines.shape[1])), enforce_metadata=False
    )
    items = ChunkItems(spans, [stop - start for start, stop in spans])
    shape, chunks = (lines.shape[1] - 1,), items.chunks[0]
    placed = map_chunks_inline(
        partial(place, blank=blank), parts, items, label="order", meta=lines._meta, row_shape=shape
    )
    placed = da.Array(placed.dask, placed.name, (chunks, shape), meta=lines._meta)
    return placed.rechunk({0: tuple(sizes)})


def _with_numbers(partition: pd.DataFrame) -> Array:
    """Return the lines of a partition, whose index holds their first column."""
    return np.column_stack([partition.index, partition.to_numpy()])


def place(lines: Array, span: tuple[int, int], blank: float) -> Array:
    """Return the rows of a span of numbers, given lines that each begin with their row's number."""
    start, stop = span
    rows = np.full((stop - start, lines.shape[1] - 1), blank, np.float64)
    rows[lines[:, 0].astype(np.intp) - start] = lines[:, 1:]
    return rows
