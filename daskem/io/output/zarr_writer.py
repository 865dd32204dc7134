"""Write rows to Zarr on the workers. One field becomes an array, and several become a group.

A task encodes each chunk that lies wholly within its rows. It stages its other rows as pieces, and
once all tasks are done, further ones join the pieces into the chunks that are left. So no row is
made twice, and each chunk has one writer, whatever the sizes of the blocks.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, repeat
from typing import Any, Self
from urllib.parse import quote

import numpy as np
import pyarrow as pa

from daskem.engine.maps.items import map_items
from daskem.engine.schedulers import Threads
from daskem.errors import DataError
from daskem.io.columns import Fields
from daskem.io.output.commit import Target
from daskem.io.output.marks import OutputKind, mark_of
from daskem.io.output.rows import OutputRows, RowLayout, cast_to_text, count_rows, cut_batches
from daskem.io.output.staging import Staging
from daskem.io.output.zarr_commit import commit_store
from daskem.kernels.arrays import Array

# A chunk is a block when the store is read, so it is large, but leaves work for several threads.
_MAX_CHUNK_BYTES = 1 << 25
_MAX_CHUNK_ROWS = 1 << 20
# Chunks are made smaller if each task then writes whole ones, but not so small that reads suffer.
_MIN_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class StoreLayout:
    """The arrays of a store, one for each field, and the encoding of their chunks."""

    rows: RowLayout  # whose example has NumPy's arrays
    chunk_rows: int
    has_empty_rows: bool

    @classmethod
    def of(cls, rows: OutputRows, task_sizes: Sequence[int] | None) -> Self:
        """Return the layout of rows that tasks of these sizes write. Raise if Zarr lacks a type."""
        example = {name: _to_numpy(name, values) for name, values in rows.example.items()}
        layout = RowLayout(example, rows.headings)
        return cls(layout, _chunk_rows(layout.row_bytes, task_sizes), rows.has_empty_rows)

    @property
    def paths(self) -> dict[str, str]:
        """The path of each field's array. A name may hold anything, and must not lead elsewhere."""
        names = self.rows.example
        if len(names) == 1:
            return dict.fromkeys(names, "")
        return {name: quote(name, safe="").replace(".", "%2E") for name in names}

    def chunk_key(self, name: str, index: int) -> str:
        """Return the key in the store of a field's chunk."""
        further_axes = ["0"] * (self.rows.example[name].ndim - 1)
        return "/".join([self.paths[name], "c", str(index), *further_axes]).lstrip("/")

    def encode(self, name: str, values: Array, chunk_rows: int) -> bytes:
        """Return a field's values as one chunk of so many rows."""
        store: dict[str, Any] = {}
        self._create_array(store, name, n_rows=len(values), chunk_rows=chunk_rows)[:] = values
        return bytes(store[_first_key(values.ndim)].to_bytes())

    def decode(self, name: str, chunk: bytes, n_rows: int) -> Array:
        """Return a field's values out of a chunk of so many rows."""
        from zarr.buffer import default_buffer_prototype

        key = _first_key(self.rows.example[name].ndim)
        store: dict[str, Any] = {}
        array = self._create_array(store, name, n_rows=n_rows, chunk_rows=n_rows)
        store[key] = default_buffer_prototype().buffer.from_bytes(chunk)
        return np.asarray(array[:])

    def metadata(
        self, n_rows: int, kind: OutputKind, missing_values: Mapping[str, int]
    ) -> dict[str, bytes]:
        """Return the files of the store's metadata by their keys."""
        import zarr

        store: dict[str, Any] = {}
        paths = self.paths
        if len(paths) > 1:
            zarr.create_group(store, attributes={**mark_of(kind), "arrays": list(paths.values())})
        for name, values in self.rows.example.items():
            attributes: dict[str, Any] = mark_of(kind)
            if headings := [name] if values.ndim == 1 else self.rows.headings.get(name):
                attributes["columns"] = list(headings)
            if name in missing_values:  # which xarray and daskem read as NaN
                attributes["missing_value"] = missing_values[name]
            self._create_array(
                store,
                name,
                n_rows=n_rows,
                chunk_rows=self.chunk_rows,
                path=paths[name] or None,
                dimension_names=["row", f"{paths[name]}_column".lstrip("_")][: values.ndim],
                attributes=attributes,
            )
        return {key: content.to_bytes() for key, content in store.items()}

    def _create_array(
        self,
        store: dict[str, Any],
        name: str,
        *,
        n_rows: int,
        chunk_rows: int,
        path: str | None = None,
        **metadata: Any,
    ) -> Any:
        """Create an empty array for a field in a store in memory."""
        import zarr
        from zarr.codecs import BloscCodec

        example = self.rows.example[name]
        return zarr.create_array(
            store,
            name=path,
            shape=(n_rows, *example.shape[1:]),
            chunks=(chunk_rows, *example.shape[1:]),
            dtype=example.dtype,
            # A chunk that goes missing must not pass for zeros, or for component 0.
            fill_value={"f": np.nan, "i": -1}.get(example.dtype.kind),
            compressors=BloscCodec(cname="lz4"),  # reads thrice as fast as zstd
            config={"write_empty_chunks": True},
            **metadata,
        )


@dataclass(frozen=True)
class StagedRows:
    """Consecutive rows in the staging folder: a finished chunk, or else a piece of one or two."""

    n_rows: int
    files: Mapping[str, str]  # the staged name for each field
    is_chunk: bool


@dataclass
class StagedRun:
    """What one task has staged, and the number that stands for a missing value in some fields."""

    rows: list[StagedRows] = field(default_factory=list)
    missing_values: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class ZarrWriter:
    """Writes a Zarr store that has every chunk, with daskem's mark among its attributes."""

    target: Target
    layout: StoreLayout
    staging: Staging
    n_rows: int | None  # None if it is unknown
    on_workers: bool  # whether a cluster's workers may help with the commit

    def write(self, batches: Iterable[Fields], first_row: int | None) -> StagedRun:
        """On a worker, stage consecutive rows as chunks and pieces."""
        self.staging.check_visible()
        run = StagedRun()
        chunk_rows = self.layout.chunk_rows
        start = first_row or 0
        arrays = (self._to_arrays(batch, run.missing_values) for batch in batches)
        sizes = chain([chunk_rows - start % chunk_rows], repeat(chunk_rows))
        for rows in cut_batches(arrays, sizes):
            n_rows = count_rows(rows)
            is_complete = n_rows == chunk_rows or start + n_rows == self.n_rows
            is_chunk = first_row is not None and start % chunk_rows == 0 and is_complete
            files = {
                name: self._stage(name, values, chunk_rows if is_chunk else n_rows)
                for name, values in rows.items()
            }
            run.rows.append(StagedRows(n_rows, files, is_chunk))
            start += n_rows
        return run

    def commit(self, results: Iterable[StagedRun]) -> None:
        """Join the pieces, add the metadata, and replace the store."""
        runs = list(results)
        staged = [rows for run in runs for rows in run.rows]
        n_rows = sum(rows.n_rows for rows in staged)
        layout = self.layout
        if not any(rows.is_chunk for rows in staged):  # then all rows may be fewer than expected
            layout = replace(layout, chunk_rows=max(min(layout.chunk_rows, n_rows), 1))
        chunks = replace(self, layout=layout)._complete_chunks(staged)
        files = {
            layout.chunk_key(name, index): staged_name
            for index, names in chunks.items()
            for name, staged_name in names.items()
        }
        missing_values = {name: n for run in runs for name, n in run.missing_values.items()}
        for key, content in layout.metadata(n_rows, self.target.kind, missing_values).items():
            files[key] = self.staging.put(content)
        commit_store(self.target, self.staging, files, on_workers=self.on_workers)

    def _to_arrays(self, batch: Fields, missing_values: dict[str, int]) -> dict[str, Array]:
        """Return a batch as NumPy's arrays.

        In empty rows, integers get a number that stands for a missing value, and is recorded.
        """
        arrays = {}
        for name, values in batch.items():
            is_arrow = not isinstance(values, np.ndarray)
            may_be_empty = self.layout.has_empty_rows and is_arrow and values.null_count
            if may_be_empty and pa.types.is_integer(values.type):
                limits = np.iinfo(values.type.to_pandas_dtype())
                missing_values[name] = int(limits.min or limits.max)
                values = values.fill_null(missing_values[name])
            arrays[name] = _to_numpy(name, values)
        return arrays

    def _stage(self, name: str, values: Array, chunk_rows: int) -> str:
        """Stage a field's values as a chunk of so many rows, and return its staged name."""
        return self.staging.put(self.layout.encode(name, values, chunk_rows))

    def _complete_chunks(self, staged: Sequence[StagedRows]) -> dict[int, Mapping[str, str]]:
        """Return the staged files of every chunk by its index, after joining the pieces."""
        chunk_rows = self.layout.chunk_rows
        chunks = {}
        pieces = defaultdict[int, list[tuple[StagedRows, slice]]](list)
        start = 0
        for rows in staged:
            if rows.is_chunk:
                chunks[start // chunk_rows] = rows.files
            else:
                stop = start + rows.n_rows
                for index in range(start // chunk_rows, math.ceil(stop / chunk_rows)):
                    offset = index * chunk_rows - start
                    pieces[index].append((rows, slice(max(offset, 0), offset + chunk_rows)))
            start += rows.n_rows
        joined = map_items(
            self._join_pieces,
            list(pieces.values()),
            label="join",
            is_tiny=not self.on_workers,
            concurrency=1 if self.on_workers else Threads().n_threads(),
        )
        return chunks | dict(zip(pieces, joined, strict=True))

    def _join_pieces(self, pieces: Sequence[tuple[StagedRows, slice]]) -> dict[str, str]:
        """Stage the chunk that a slice of each of some pieces makes, and return its files."""
        self.staging.check_visible()
        files = {}
        for name in self.layout.rows.example:
            parts = [
                self.layout.decode(name, self.staging.get(piece.files[name]), piece.n_rows)[span]
                for piece, span in pieces
            ]
            files[name] = self._stage(name, np.concatenate(parts), self.layout.chunk_rows)
        return files


def _chunk_rows(row_bytes: int, task_sizes: Sequence[int] | None) -> int:
    """Return the rows in a chunk. If they can, they divide the rows of every task but the last."""
    max_rows = max(min(_MAX_CHUNK_BYTES // row_bytes, _MAX_CHUNK_ROWS), 1)
    if task_sizes is None:
        return max_rows
    max_rows = max(min(max_rows, sum(task_sizes)), 1)
    common = math.gcd(*task_sizes[:-1])
    divisors = (common // n for n in range(1, common + 1) if common % n == 0)
    aligned = next((size for size in divisors if size <= max_rows), 0)
    return aligned if aligned * row_bytes >= _MIN_CHUNK_BYTES else max_rows


def _first_key(n_dimensions: int) -> str:
    """Return the key of the first chunk of an array at the top of a store."""
    return "c" + "/0" * n_dimensions


def _to_numpy(name: str, values: Any) -> Array:
    """Return a field in a type that Zarr can store, which is text if there is no other."""
    if isinstance(values, np.ndarray):
        return values
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    arrow_type = values.type
    if not pa.types.is_primitive(arrow_type) or pa.types.is_time(arrow_type):
        return np.array(cast_to_text(values).fill_null("").to_pylist(), np.dtypes.StringDType())
    if values.null_count and (pa.types.is_integer(arrow_type) or pa.types.is_boolean(arrow_type)):
        raise DataError(
            f"Column {name!r} has missing values, which Zarr's {arrow_type} cannot hold. "
            "Write Parquet."
        )
    return np.asarray(values)
