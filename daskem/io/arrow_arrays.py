"""Operations on Arrow's arrays and tables that several readers and writers need."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskem.kernels.arrays import Array


def to_arrow(values: Any) -> Any:
    """Return a NumPy vector as an Arrow array, and an Arrow array as it is."""
    if not isinstance(values, np.ndarray):
        return values
    if values.dtype.kind in "OSTU":  # an array file can spell missing text only as ""
        return pa.array([text or None for text in values.tolist()], pa.string())
    return pa.array(values.astype(values.dtype.newbyteorder("="), copy=False))


def arrow_type_of(dtype: np.dtype) -> pa.DataType | None:
    """Return the type that `to_arrow` gives to a NumPy vector, or None if Arrow has none for it."""
    try:
        return to_arrow(np.empty(0, dtype)).type
    except pa.ArrowException:
        return None


def to_numbers(values: Any, dtype: np.dtype) -> Array:
    """Return an Arrow array as NumPy's, with NaN for null. The type `object` gives Python ints."""
    if dtype.kind == "O":
        return np.array([np.nan if v is None else int(v) for v in values.to_pylist()], object)
    if pa.types.is_decimal(values.type):  # the direct cast is not correctly rounded
        values = values.cast(pa.string())
    return np.asarray(values.cast(pa.from_numpy_dtype(dtype), safe=False))


def to_exact_numpy(values: Any) -> Array:
    """Return an Arrow array as a NumPy vector that rounds nothing, whose type ignores any nulls.

    So integers and booleans are masked where they are null. Times with a zone become times in UTC,
    and whatever NumPy has no type for becomes Python's objects.
    """
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    if values.null_count and (pa.types.is_integer(values.type) or pa.types.is_boolean(values.type)):
        filled = values.fill_null(pa.scalar(0).cast(values.type))
        return np.ma.masked_array(np.asarray(filled), mask=np.asarray(values.is_null()))
    return np.asarray(values)


def concatenate_arrow(arrays: Sequence[Any]) -> pa.ChunkedArray:
    """Return Arrow arrays of one type, chunked or not, as one array that shares their memory."""
    chunks = [chunk for array in arrays for chunk in getattr(array, "chunks", [array])]
    return pa.chunked_array(chunks, arrays[0].type)


def is_arrow(values: Any) -> bool:
    """Return whether some values are an Arrow array, chunked or not."""
    return isinstance(values, pa.Array | pa.ChunkedArray)


def is_text_type(arrow_type: pa.DataType) -> bool:
    """Return whether an Arrow type is one of strings."""
    return bool(pa.types.is_string(arrow_type) or pa.types.is_large_string(arrow_type))


def set_null(cells: Any, mask: Any) -> Any:
    """Return an Arrow array with null wherever the mask is true."""
    # Given a single null for all cells, older releases of Arrow garble sliced text.
    return pc.if_else(mask, pa.nulls(len(cells), cells.type), cells)
