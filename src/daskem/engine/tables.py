"""Whatever the user passes as X or `sample_weight`, as an array in memory or a Dask array."""

import math
import mmap
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
import scipy.sparse

from daskem.errors import DataError
from daskem.kernels.arrays import Array, device_of

_READ_CELLS = 1 << 18  # a store's chunks are read several at a time up to this size
_SLAB_CELLS = 1 << 22  # what is read at a time from a file that has no chunks
_SHARD_CELLS = 1 << 25  # a larger shard is read by its inner chunks


@dataclass(frozen=True)
class Table:
    rows: Array  # (n, d); a Dask array has whole rows in each chunk, and perhaps unknown sizes
    weights: Array | None  # (n,)
    names: tuple[str, ...] | None
    deferred: bool  # whether results stay lazy; a memory map is read lazily, but is a NumPy array

    @property
    def lazy(self) -> bool:
        return isinstance(self.rows, da.Array)

    @property
    def device(self) -> str:
        return device_of(self.rows._meta if self.lazy else self.rows)

    @property
    def n_columns(self) -> int:
        return int(self.rows.shape[1])

    @property
    def columns(self) -> tuple[str, ...]:
        """What messages call the columns."""
        return tuple(map(repr, self.names or range(self.n_columns)))


class _TextError(DataError, TypeError):
    """NumPy raises either kind for values that are not numbers, and callers expect either."""


def as_table(X: Any, sample_weight: Any = None) -> Table:
    """Check all that can be checked without reading a lazy input."""
    names = None
    if _is_frame(X):
        if len(X.columns) and all(isinstance(name, str) for name in X.columns):
            names = tuple(X.columns)
        X, sample_weight = _from_frame(X, sample_weight)
    rows = _as_array(X, "X")
    if rows.ndim != 2:
        remedy = "X.reshape(-1, 1) for one column" if rows.ndim < 2 else "X.reshape(len(X), -1)"
        raise DataError(
            f"X must be 2-D, (rows, columns), but has shape {rows.shape}. "
            f"Reshape your data, with {remedy}."
        )
    if math.isnan(rows.shape[1]):
        raise DataError("X has an unknown number of columns. Call X.compute_chunk_sizes() first.")
    if rows.shape[1] == 0:
        raise DataError(
            f"X has 0 feature(s) (shape={rows.shape}) while a minimum of 1 is required. "
            "Select at least one column."
        )
    if isinstance(rows, da.Array) and rows.numblocks[1] > 1:
        rows = rows.rechunk({1: -1})
    weights = None if sample_weight is None else _as_weights(sample_weight)
    return Table(rows, weights, names, isinstance(rows, da.Array) and not isinstance(X, np.ndarray))


def _as_weights(sample_weight: Any) -> Array:
    weights = _as_array(sample_weight, "sample_weight")
    if weights.ndim != 1:
        raise DataError(
            f"sample_weight must be 1-D, but has shape {weights.shape}. Give one weight per row."
        )
    return weights


def _is_frame(X: Any) -> bool:
    return hasattr(X, "columns") and hasattr(X, "iloc")


def _from_frame(frame: Any, weights: Any) -> tuple[Any, Any]:
    for name, dtype in frame.dtypes.items():
        if dtype.kind not in "biuf" and (dtype != "object" or hasattr(frame, "to_dask_array")):
            raise _TextError(
                f"Column {name!r} has type {dtype}, but only numbers can be fitted. "
                "Drop it, or convert it to numbers."
            )
    if not hasattr(frame, "to_dask_array"):
        plain = all(isinstance(dtype, np.dtype) for dtype in frame.dtypes)
        return (frame if plain else frame.astype("float64")).to_numpy(), weights
    # Different selections from one Parquet dataset can be partitioned differently, so the weights
    # come along as one more column.
    joined = hasattr(weights, "to_dask_array") and weights.ndim == 1
    if joined:
        frame = frame.assign(_daskem_weight=weights)
    dtypes = [dtype if isinstance(dtype, np.dtype) else np.float64 for dtype in frame.dtypes]
    rows = frame.astype(np.result_type(np.bool_, *dtypes)).to_dask_array()
    return (rows[:, :-1], rows[:, -1]) if joined else (rows, weights)


def _as_array(data: Any, name: str) -> Array:
    if hasattr(data, "dims") and hasattr(data, "variable"):  # an xarray DataArray
        data = data.data
    if hasattr(data, "to_dask_array"):
        data = data.astype("float64").to_dask_array()
    if scipy.sparse.issparse(getattr(data, "_meta", data) if isinstance(data, da.Array) else data):
        raise _TextError(f"{name} is sparse, but dense data is required. Use {name}.toarray().")
    if isinstance(data, str) or hasattr(data, "__fspath__"):
        raise DataError(
            f"{name} is the path {str(data)!r}. Open it first, as with zarr.open_array."
        )
    if isinstance(data, np.memmap) and isinstance(data.base, mmap.mmap) and data.mode != "c":
        data = _MappedFile.of(data)
    if not isinstance(data, da.Array) and device_of(data) == "cpu":
        is_store = hasattr(data, "chunks") and hasattr(data, "dtype") and len(data.shape) > 0
        data = _from_store(data) if is_store else _in_memory(data, name)
    if data.dtype.kind == "c":
        raise DataError(f"Complex data not supported. Split {name} into real and imaginary parts.")
    if data.dtype.kind not in "biuf":
        raise _TextError(
            f"{name} has type {data.dtype}. Convert it to numbers, with astype(float)."
        )
    return data


def _in_memory(data: Any, name: str) -> Array:
    try:
        array = np.asarray(unmasked(data))
        return array.astype(np.float64) if array.dtype == object else array
    except (TypeError, ValueError) as error:
        raise _TextError(
            f"{name} must be a rectangular table of numbers, but: {error}. Correct or drop that."
        ) from None


def unmasked(block: Array) -> Array:
    """Turn masked cells into NaN, rather than use whatever lies under the mask."""
    if isinstance(block, np.ma.MaskedArray):
        return np.ma.filled(block.astype(np.float64), np.nan) if block.mask.any() else block.data
    return block


def _from_store(store: Any) -> da.Array:
    """Open a Zarr array, an HDF5 dataset or a mapped file in slabs of whole rows."""
    width = max(math.prod(store.shape[1:]), 1)
    shards = getattr(store, "shards", None)
    chunks = shards if shards and shards[0] * width <= _SHARD_CELLS else store.chunks
    step = chunks[0] if chunks else max(_SLAB_CELLS // width, 1)
    step *= max(_READ_CELLS // (step * width), 1)
    meta = np.empty((0,) * len(store.shape), store.dtype)
    return da.from_array(store, (step, *store.shape[1:]), name=False, meta=meta)


@dataclass(frozen=True)
class _MappedFile:
    """A memory-mapped array that each task opens for itself. Dask would copy the whole of it."""

    filename: str
    dtype: np.dtype
    offset: int
    shape: tuple[int, ...]
    order: Any
    chunks = None

    @classmethod
    def of(cls, array: Any) -> Any:
        if array.filename is None:
            return array
        order = "C" if array.flags.c_contiguous else "F"
        return cls(str(array.filename), array.dtype, array.offset, array.shape, order)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, index: Any) -> Array:
        mapped = np.memmap(self.filename, self.dtype, "r", self.offset, self.shape, self.order)
        return np.array(mapped[index])
