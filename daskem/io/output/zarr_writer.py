"""Write rows to Zarr. One field becomes an array, and several become a group of arrays."""

import math
import warnings
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import zarr
from zarr.codecs import BloscCodec

from daskem.errors import DataError
from daskem.io.output.batches import OutputBatches, cast_to_text, count_rows
from daskem.io.paths import FilePath
from daskem.io.zarr_stores import open_store
from daskem.kernels.arrays import Array

# A chunk is a block when the store is read, so it is large, but leaves work for several threads.
_MAX_CHUNK_BYTES = 1 << 25
_MAX_CHUNK_ROWS = 1 << 20


def write_zarr(path: FilePath, rows: OutputBatches, mark: Mapping[str, str]) -> None:
    """Write a Zarr store that has every chunk, with the mark among its attributes."""
    missing_values: dict[str, int] = {}

    def to_numpy(name: str, values: Any) -> Array:
        """Convert a field. In empty rows, integers get a number that stands for a missing value."""
        if isinstance(values, np.ndarray):
            return values
        if rows.has_empty_rows and values.null_count and pa.types.is_integer(values.type):
            limits = np.iinfo(values.type.to_pandas_dtype())
            missing_values[name] = int(limits.min or limits.max)
            values = values.fill_null(missing_values[name])
        return _arrow_to_numpy(name, values)

    batches = ({name: to_numpy(name, batch[name]) for name in batch} for batch in rows.batches)
    first = next(batches)
    arrays = _create_arrays(open_store(path, read_only=False), first, rows, mark=mark)
    _write_whole_chunks(arrays, chain([first], batches))
    for name, missing_value in missing_values.items():
        arrays[name].attrs["missing_value"] = missing_value  # which xarray and daskem read as NaN


def _create_arrays(
    store: Any, first: Mapping[str, Array], rows: OutputBatches, *, mark: Mapping[str, str]
) -> dict[str, Any]:
    """Create an empty array for each field of the first batch. All get the same rows in a chunk."""
    row_bytes = sum(math.prod(values.shape[1:]) * values.itemsize for values in first.values())
    chunk_rows = max(min(_MAX_CHUNK_BYTES // row_bytes, _MAX_CHUNK_ROWS, rows.n_rows), 1)
    if len(first) == 1:
        paths = dict.fromkeys(first, "")
    else:  # a name may hold anything, and must not lead elsewhere
        paths = {name: quote(name, safe="").replace(".", "%2E") for name in first}
        zarr.create_group(store, attributes={**mark, "arrays": list(paths.values())})
    arrays = {}
    for name, values in first.items():
        attributes: dict[str, Any] = dict(mark)
        if headings := [name] if values.ndim == 1 else rows.headings.get(name):
            attributes["columns"] = list(headings)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # of types that the specification lacks
            arrays[name] = zarr.create_array(
                store,
                name=paths[name] or None,
                shape=(rows.n_rows, *values.shape[1:]),
                chunks=(chunk_rows, *values.shape[1:]),
                dtype=values.dtype,
                # A chunk that goes missing must not pass for zeros, or for component 0.
                fill_value={"f": np.nan, "i": -1}.get(values.dtype.kind),
                compressors=BloscCodec(cname="lz4"),  # reads thrice as fast as zstd
                dimension_names=["row", f"{paths[name]}_column".lstrip("_")][: values.ndim],
                attributes=attributes,
                config={"write_empty_chunks": True},
            )
    return arrays


def _write_whole_chunks(arrays: Mapping[str, Any], batches: Iterable[Mapping[str, Array]]) -> None:
    """Fill the arrays by whole chunks, since Zarr would read a part back and write it again."""
    example = next(iter(arrays.values()))
    n_rows = example.shape[0]
    chunk_rows = example.chunks[0]
    pending: list[Mapping[str, Array]] = []
    n_pending = 0
    start = 0
    for batch in batches:
        pending.append(batch)
        n_pending += count_rows(batch)
        is_last = start + n_pending == n_rows
        n_ready = n_pending if is_last else n_pending - n_pending % chunk_rows
        if n_ready:
            joined = {name: np.concatenate([part[name] for part in pending]) for name in arrays}
            for name, array in arrays.items():
                array[start : start + n_ready] = joined[name][:n_ready]
            pending = [{name: values[n_ready:] for name, values in joined.items()}]
            n_pending -= n_ready
            start += n_ready


def _arrow_to_numpy(name: str, values: Any) -> Array:
    """Return an Arrow array in a type that Zarr can store, which is text if there is no other."""
    arrow_type = values.type
    if not pa.types.is_primitive(arrow_type) or pa.types.is_time(arrow_type):
        return np.array(cast_to_text(values).fill_null("").to_pylist(), np.dtypes.StringDType())
    if values.null_count and (pa.types.is_integer(arrow_type) or pa.types.is_boolean(arrow_type)):
        raise DataError(
            f"Column {name!r} has missing values, which Zarr's {arrow_type} cannot hold. "
            "Write Parquet."
        )
    return np.asarray(values)
