"""Whatever the user passes as X, weights or labels, as an array in memory or a Dask array."""

import math
import mmap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import dask.array as da
import numpy as np
import pandas as pd

from daskem.engine.blocks import encode, plain
from daskem.engine.stores import MappedFile, from_store
from daskem.errors import DataError
from daskem.families.header import Header, TextError
from daskem.families.steps import Step
from daskem.kernels.arrays import Array, device_of, is_sparse

if TYPE_CHECKING:
    from daskem.engine.cubes import Cube

_SPARSE_WIDTH = 32


@dataclass(frozen=True)
class Table:
    rows: Array  # (n, d); a Dask array has whole rows in each chunk, and perhaps unknown sizes
    extras: Mapping[
        str, Array
    ]  # `sample_weight` and `labels` where given, and any others, each (n,)
    header: Header
    deferred: bool  # whether results stay lazy; a memory map is read lazily, but is a NumPy array
    positions: tuple[str, ...] = ()  # of the columns in a file without names, unless they are all
    cube: "Cube | None" = None  # whose cells the rows are
    steps: tuple[Step, ...] = ()  # that made the rows, of columns with the header `raw`
    raw: Header | None = None
    n_passes: int = 0  # that fitting the steps took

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
    def width(self) -> int:
        """How many values a row is taken to hold, in sizing leaves and samples."""
        return min(self.n_columns, _SPARSE_WIDTH) if self.header.sparse else self.n_columns

    @property
    def names(self) -> tuple[Any, ...] | None:
        return self.header.names if isinstance(self.header.names[0], str) else None

    @property
    def given(self) -> "Table":
        """The table with the header of the user's own columns."""
        return replace(self, header=self.raw or self.header)

    @property
    def where(self) -> Callable[[int], str]:
        """What messages call a row."""
        return self.cube.grid.where if self.cube else "row {}".format

    @property
    def columns(self) -> tuple[str, ...]:
        """What messages call the columns."""
        return tuple(map(repr, self.header.names))


def as_table(X: Any, sample_weight: Any = None, labels: Any = None, **others: Any) -> Table:
    """Check all that can be checked without reading a lazy input."""
    given = {"sample_weight": sample_weight, "labels": labels, **others}
    extras = {name: values for name, values in given.items() if values is not None}
    rows = X if is_frame(X) else _as_array(X, "X")
    _check_shape((0, len(X.columns)) if is_frame(X) else rows.shape)
    if isinstance(rows, da.Array) and rows.numblocks[1] > 1:
        rows = rows.rechunk({1: -1})
    if isinstance(rows, np.ndarray) and rows.dtype.kind in "OUT":
        rows = pd.DataFrame(rows)
    names = tuple(getattr(rows, "columns", ()))
    if not names or not all(isinstance(name, str) for name in names):
        names = tuple(range(len(names) or rows.shape[1]))
    if is_frame(rows):
        rows, text = _from_frame(rows, extras)
    elif rows.dtype.kind in "OUT":
        rows, text = rows.map_blocks(encode, meta=np.empty((0, 0))), frozenset(names)
    else:
        text = frozenset()
    header = Header(names, text, is_sparse(rows._meta if isinstance(rows, da.Array) else rows))
    deferred = isinstance(rows, da.Array) and not isinstance(X, np.ndarray)
    return Table(rows, {name: as_column(v, name) for name, v in extras.items()}, header, deferred)


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        remedy = "X.reshape(-1, 1) for one column" if len(shape) < 2 else "X.reshape(len(X), -1)"
        raise DataError(
            f"X must be 2-D, (rows, columns), but has shape {shape}. "
            f"Reshape your data, with {remedy}."
        )
    if math.isnan(shape[1]):
        raise DataError("X has an unknown number of columns. Call X.compute_chunk_sizes() first.")
    if shape[1] == 0:
        raise DataError(
            f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required. "
            "Select at least one column."
        )


def as_column(values: Any, name: str) -> Array:
    try:
        if isinstance(values, pd.Series) or hasattr(values, "to_dask_array"):
            values = values.astype("float64")
        values = _as_array(values, name)
        values = values.astype(np.float64) if values.dtype.kind in "OUT" else values
    except DataError:
        raise
    except (TypeError, ValueError) as error:
        raise TextError(f"{name} must be numbers, but: {error}. Convert it.") from None
    if values.ndim != 1 or is_sparse(values):
        raise DataError(
            f"{name} must be 1-D, but has shape {values.shape}. Give one value per row."
        )
    return values


def is_frame(X: Any) -> bool:
    return hasattr(X, "columns") and hasattr(X, "iloc")


def _from_frame(frame: Any, extras: dict[str, Any]) -> tuple[Array, frozenset[Any]]:
    """Return the rows and the columns of text. Extras from the same dataset are replaced."""
    lazy, d = hasattr(frame, "to_dask_array"), len(frame.columns)
    for name, dtype in frame.dtypes.items():
        if dtype.kind not in "biufOU":
            raise TextError(
                f"Column {name!r} has type {dtype}, but only numbers and categories can be fitted. "
                "Drop it, or convert it."
            )
    others = [j for j, dtype in enumerate(frame.dtypes) if dtype.kind in "OU"]
    text = frozenset(others)
    # Different selections from one Parquet dataset can be partitioned differently, so its series
    # come along as more columns. That joins by index, and so is right for no other series.
    along = [
        name
        for name, v in extras.items()
        if lazy and _origins(v) == _origins(frame) and v.ndim == 1
    ]
    if along:
        frame = frame.assign(
            **{f"_daskem_{name}": extras[name].astype("float64") for name in along}
        )
    if others and lazy:
        meta = np.empty((0, len(frame.columns)))
        rows = frame.map_partitions(encode, meta=meta, enforce_metadata=False)
    elif others:
        coded = encode(frame)
        text = frozenset(j for j in others if np.isin(coded.values[:, j], list(coded.words)).any())
        rows = coded if text else coded.values
    else:
        dtypes = [dtype if isinstance(dtype, np.dtype) else np.float64 for dtype in frame.dtypes]
        frame = frame.astype(np.result_type(np.bool_, *dtypes))
        rows = frame.to_dask_array() if lazy else frame.to_numpy()
    extras |= {name: rows[:, d + i] for i, name in enumerate(along)}
    return rows[:, :d] if along else rows, text


def _origins(data: Any) -> set[str]:
    """Name the reads that a Dask DataFrame or Series comes from."""
    nodes = data.expr.walk() if hasattr(data, "to_dask_array") else ()
    return {node._name for node in nodes if not node.dependencies()}


def _as_array(data: Any, name: str) -> Array:
    if hasattr(data, "dims") and hasattr(data, "variable"):  # an xarray DataArray
        data = data.data
    if hasattr(data, "to_dask_array"):
        data = data.to_dask_array()
    if isinstance(data, str) or hasattr(data, "__fspath__"):
        raise DataError(
            f"{name} is the text {str(data)!r}, which names a column only where X is a file. "
            "Give the values."
        )
    if isinstance(data, np.memmap) and isinstance(data.base, mmap.mmap) and data.mode != "c":
        data = MappedFile.of(data)
    if is_sparse(data):
        data = plain(data)
    elif not isinstance(data, da.Array) and device_of(data) == "cpu":
        is_store = hasattr(data, "chunks") and hasattr(data, "dtype") and len(data.shape) > 0
        data = from_store(data) if is_store else _in_memory(data, name)
    if data.dtype.kind == "c":
        raise DataError(f"Complex data not supported. Split {name} into real and imaginary parts.")
    if data.dtype.kind not in "biufOUT":
        raise TextError(f"{name} has type {data.dtype}. Convert it to numbers, with astype(float).")
    return data


def _in_memory(data: Any, name: str) -> Array:
    try:
        array = np.asarray(plain(data))
    except (TypeError, ValueError) as error:
        raise TextError(
            f"{name} must be a rectangular table, but: {error}. Correct that."
        ) from None
    # NumPy would make text of the numbers in a list that also has text.
    return np.array(data, object) if array.dtype.kind == "U" else array
