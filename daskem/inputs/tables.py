"""Whatever the user passes as X, weights or labels, as an array in memory or a Dask array."""

import math
import mmap
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import dask.array as da
import numpy as np
import pandas as pd

from daskem.core.schema import Schema, TextError, are_positions, as_label
from daskem.engine.blocks import Coded, encode, plain
from daskem.errors import DataError
from daskem.inputs.frames import FrameEncoder, is_frame, is_lazy
from daskem.inputs.input_table import InputTable, Origin
from daskem.inputs.series import check_pairing, joins
from daskem.inputs.stores import MappedFile, from_store
from daskem.kernels.arrays import Array, device_of, is_sparse

if TYPE_CHECKING:
    pass


def as_table(
    X: Any,
    sample_weight: Any = None,
    labels: Any = None,
    *,
    categorical: Callable[[Schema], Collection[int]] = lambda _: (),
    **others: Any,
) -> InputTable:
    """Check all that can be checked without reading a lazy input.

    `categorical` gives the positions of the columns that hold levels, which are kept exact.
    """
    given = {"sample_weight": sample_weight, "labels": labels, **others}
    extras = {name: values for name, values in given.items() if values is not None}
    for name, values in extras.items():
        check_pairing(X, name, values)
    rows = X if is_frame(X) else _as_array(X, "X")
    shape = (0, len(X.columns)) if is_frame(X) else rows.shape
    _check_shape(shape)
    if isinstance(rows, da.Array) and rows.numblocks[1] > 1:
        rows = rows.rechunk({1: -1})
    if isinstance(rows, np.ndarray) and rows.dtype.kind in "OUT":
        rows = pd.DataFrame(rows)
    schema = schema_of(own_labels := column_labels(X), shape[1])
    if is_frame(rows):
        table = _from_frame(rows, schema, extras, categorical(schema))
    elif rows.dtype.kind in "OUT":
        rows = rows.map_blocks(encode, frozenset(categorical(schema)), meta=np.empty((0, 0)))
        table = InputTable(
            rows, {}, replace(schema, text=frozenset(range(shape[1]))), origin=Origin(is_lazy=True)
        )
    else:
        sparse = is_sparse(rows._meta if isinstance(rows, da.Array) else rows)
        deferred = isinstance(rows, da.Array) and not isinstance(X, np.ndarray)
        table = InputTable(
            rows, {}, replace(schema, sparse=sparse), origin=Origin(is_lazy=deferred)
        )
    return with_extras(table.with_origin(column_labels=tuple(own_labels)), extras)


def with_extras(table: InputTable, extras: Mapping[str, Any]) -> InputTable:
    """Return the table with those of these weights, labels and other values that it lacks."""
    for name, values in extras.items():
        if values is None or name in table.roles:
            continue
        column, is_text = (
            _as_labels(values) if name == "labels" else (as_column(values, name), False)
        )
        found = {**table.roles, name: column}
        table = replace(table, roles=found, has_text_labels=table.has_text_labels or is_text)
    return table


def column_labels(X: Any) -> list[Any]:
    """Return the labels of a DataFrame's columns, or of a 2-D DataArray's if it has any."""
    if is_frame(X):
        return list(map(as_label, X.columns))
    if _is_data_array(X) and X.ndim == 2 and X.dims[1] in X.indexes:
        return list(map(as_label, X.indexes[X.dims[1]]))
    return []


def schema_of(labels: Sequence[Any], n_columns: int) -> Schema:
    """Return the header of columns with these labels, which are names only if all are text."""
    if len(labels) and all(isinstance(label, str) for label in labels):
        return Schema(tuple(labels))
    return Schema(tuple(range(n_columns)), labels=() if are_positions(labels) else tuple(labels))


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
        if isinstance(values, pd.Series | pd.api.extensions.ExtensionArray) or hasattr(
            values, "to_dask_array"
        ):
            values = values.astype("float32" if values.dtype == np.float32 else "float64")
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


def _as_labels(values: Any) -> tuple[Array, bool]:
    """Return known labels as a column, and whether they may be text."""
    if isinstance(values, pd.Index | pd.api.extensions.ExtensionArray):
        values = pd.Series(values)
    is_series = isinstance(values, pd.Series) or (is_lazy(values) and values.ndim == 1)
    values = values if is_series else _as_array(values, "labels")
    if _holds_numbers(values) or values.ndim != 1:
        return as_column(values, "labels"), False
    if is_lazy(values):
        return values.map_partitions(encode_labels, meta=np.empty(0), enforce_metadata=False), True
    if isinstance(values, da.Array):
        return values.map_blocks(encode_labels, meta=np.empty(0)), True
    return encode_labels(values), True


def encode_labels(block: Any) -> Coded:
    """Return a block of known labels, (n,), with a key in place of each text."""
    return encode(pd.DataFrame({"labels": block}), categorical=[0])[:, 0]


def _holds_numbers(values: Any) -> bool:
    categories = getattr(values.dtype, "categories", values)
    return categories.dtype.kind in "biuf"


def _from_frame(
    frame: Any, schema: Schema, extras: Mapping[str, Any], categorical: Collection[int]
) -> InputTable:
    """Return a DataFrame's table, with those extras that come from the same Dask DataFrame."""
    encoder = FrameEncoder.of(frame, categorical)
    text = encoder.text_columns(frame)
    if not is_lazy(frame):
        rows = encoder(frame)
        if isinstance(rows, Coded):
            text = frozenset(j for j in text if np.isin(rows.values[:, j], list(rows.texts)).any())
            rows = rows if rows.texts else rows.values
        return InputTable(rows, {}, replace(schema, text=text))
    # Different selections from one Parquet dataset can be partitioned differently, so its series
    # come along as more columns.
    along = {name: values for name, values in extras.items() if joins(frame, name, values)}
    text_labels = "labels" in along and not _holds_numbers(along["labels"])
    whole, d = frame, len(frame.columns)
    for name, values in along.items():
        is_text = name == "labels" and text_labels
        whole = whole.assign(**{f"_daskem_{name}": values if is_text else values.astype("float64")})
    exact = {d + list(along).index("labels")} if text_labels else set()
    dtype = np.dtype(np.float64) if along else encoder.dtype
    encode_whole = replace(encoder, dtype=dtype, categorical=encoder.categorical | exact)
    meta = np.empty((0, d + len(along)), dtype)
    rows = whole.map_partitions(encode_whole, meta=meta, enforce_metadata=False)
    return InputTable(
        values=rows[:, :d] if along else rows,
        roles={name: rows[:, d + i] for i, name in enumerate(along)},
        schema=replace(schema, text=text),
        origin=Origin(is_lazy=True, frame=frame, encoders=(encoder,)),
        has_text_labels=text_labels,
    )


def _is_data_array(data: Any) -> bool:
    return hasattr(data, "dims") and hasattr(data, "variable")


def _as_array(data: Any, name: str) -> Array:
    if _is_data_array(data):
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
