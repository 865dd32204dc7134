"""One field becomes a Zarr array, and several a group of arrays."""

import math
import warnings
from collections.abc import Mapping
from itertools import chain
from typing import Any
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import zarr
from zarr.codecs import BloscCodec

from daskem.errors import DataError
from daskem.io.output.batches import OutputBatches, as_text
from daskem.io.paths import FilePath
from daskem.kernels.arrays import Array

_CHUNK_BYTES, _MOST_CHUNK_ROWS = 1 << 25, 1 << 20


def write_zarr(place: FilePath, rows: OutputBatches, mark: Mapping[str, str]) -> None:
    gap_marks: dict[str, int] = {}

    def converted(name: str, values: Any) -> Array:
        has_gaps = not isinstance(values, np.ndarray) and values.null_count
        if rows.has_empty_rows and has_gaps and pa.types.is_integer(values.type):
            gap_marks[name] = _unlikely_number(values.type)
            values = values.fill_null(gap_marks[name])
        return _as_numpy(name, values)

    batches = ({name: converted(name, v) for name, v in batch.items()} for batch in rows.batches)
    first = next(batches)
    row_bytes = sum(math.prod(values.shape[1:]) * values.itemsize for values in first.values())
    step = max(min(_CHUNK_BYTES // row_bytes, _MOST_CHUNK_ROWS, rows.n_rows), 1)
    store, alone = place.zarr_store(read_only=False), len(first) == 1
    # A name may hold anything, and must not lead elsewhere.
    paths = {name: "" if alone else quote(name, "").replace(".", "%2E") for name in first}
    if not alone:
        zarr.create_group(store, attributes={**mark, "arrays": list(paths.values())})
    arrays = {}
    for name, values in first.items():
        headings = [name] if values.ndim == 1 else rows.headings.get(name)
        attributes = dict(mark) | ({"columns": list(headings)} if headings else {})
        arrays[name] = _create(store, paths[name], values, rows.n_rows, step, attributes)

    waiting: list[dict[str, Array]] = []
    start = n_waiting = 0
    for batch in chain([first], batches):
        waiting.append(batch)
        n_waiting += len(next(iter(batch.values())))
        # Writing part of a chunk would read it back, and write it again.
        if n := n_waiting if start + n_waiting == rows.n_rows else n_waiting // step * step:
            joined = {name: np.concatenate([each[name] for each in waiting]) for name in arrays}
            for name, array in arrays.items():
                array[start : start + n] = joined[name][:n]
            waiting = [{name: values[n:] for name, values in joined.items()}]
            start, n_waiting = start + n, n_waiting - n
    for name, gap_mark in gap_marks.items():
        arrays[name].attrs["missing_value"] = gap_mark  # which xarray and daskem read as a gap


def _unlikely_number(kind: pa.DataType) -> int:
    limits = np.iinfo(kind.to_pandas_dtype())
    return int(limits.min or limits.max)


def _create(store: Any, path: str, like: Array, n_rows: int, step: int, attributes: Any) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # of types that the specification lacks
        return zarr.create_array(
            store,
            name=path or None,
            shape=(n_rows, *like.shape[1:]),
            chunks=(step, *like.shape[1:]),
            dtype=like.dtype,
            # A chunk that goes missing must not pass for zeros, or for component 0.
            fill_value={"f": np.nan, "i": -1}.get(like.dtype.kind),
            compressors=BloscCodec(cname="lz4"),  # reads thrice as fast as zstd
            dimension_names=["row", f"{path}_column".lstrip("_")][: like.ndim],
            attributes=attributes,
            config={"write_empty_chunks": True},
        )


def _as_numpy(name: str, values: Any) -> Array:
    if isinstance(values, np.ndarray):
        return values
    kind = values.type
    if pa.types.is_primitive(kind) and not pa.types.is_time(kind):
        if values.null_count and (pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
            raise DataError(f"Column {name!r} has gaps, which Zarr's {kind} cannot. Write Parquet.")
        return np.asarray(values)
    return np.array(as_text(values).fill_null("").to_pylist(), np.dtypes.StringDType())
