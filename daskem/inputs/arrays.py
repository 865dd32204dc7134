"""Turn anything that is like an array into one in memory, on a device, or of Dask."""

import mmap
from typing import Any

import dask.array as da
import numpy as np

from daskem.core.columns.schema import TextError
from daskem.engine.blocks import as_plain_array
from daskem.errors import DataError
from daskem.inputs.cubes.layout import is_data_array
from daskem.inputs.stores.dask_arrays import MappedFile, from_store
from daskem.kernels.arrays import AnyArray, Array, device_of, is_sparse


def as_array(data: Any, name: str) -> AnyArray:
    """Return an argument as an array of numbers or text. One that is on disk or lazy stays unread.

    `name` is what messages call the argument.
    """
    if is_data_array(data):
        data = data.data
    if hasattr(data, "to_dask_array"):
        data = data.to_dask_array()
    if isinstance(data, str) or hasattr(data, "__fspath__"):
        raise DataError(
            f"{name} is the text {str(data)!r}, but it can name a column only where X is a file or "
            f"a cube. Pass the column's values instead, such as frame[{str(data)!r}] for a "
            "DataFrame, and leave that column out of X."
        )
    if isinstance(data, np.memmap) and isinstance(data.base, mmap.mmap) and data.mode != "c":
        data = MappedFile.of(data)
    if is_sparse(data):
        data = as_plain_array(data)
    elif not isinstance(data, da.Array) and device_of(data) == "cpu":
        is_store = hasattr(data, "chunks") and hasattr(data, "dtype") and len(data.shape) > 0
        data = from_store(data) if is_store else _as_numpy(data, name)
    if data.dtype.kind == "c":
        raise DataError(f"Complex data not supported. Split {name} into real and imaginary parts.")
    if data.dtype.kind not in "biufOUT":
        raise TextError(f"{name} has type {data.dtype}. Convert it to numbers, with astype(float).")
    return data


def _as_numpy(data: Any, name: str) -> Array:
    """Return nested lists, a masked array or their like as a NumPy array."""
    try:
        array = np.asarray(as_plain_array(data))
    except (TypeError, ValueError) as error:
        raise TextError(
            f"{name} must be a rectangular table, but cannot be converted to one ({error}). Give "
            "every row the same length."
        ) from None
    # NumPy would make text of the numbers in a list that also has text.
    return np.array(data, object) if array.dtype.kind == "U" else array
