"""What differs between arrays on the host and arrays on a device."""

import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

# A NumPy array or, where it holds rows, possibly a CuPy array.
Array: TypeAlias = Any

_TILE_CELLS = {"cpu": 1 << 16, "cuda": 1 << 23}


def device_of(array: Array) -> str:
    """Return "cuda" for a CuPy array and "cpu" for anything else."""
    cupy = sys.modules.get("cupy")
    return "cuda" if isinstance(array, getattr(cupy, "ndarray", ())) else "cpu"


def namespace(array: Array) -> ModuleType:
    """Return the module whose functions make arrays beside `array`."""
    return sys.modules["cupy"] if device_of(array) == "cuda" else np


def to_host(array: Array) -> Array:
    return array.get() if device_of(array) == "cuda" else array


def beside(other: Array, array: Array) -> Array:
    """Return `array` on the device that holds `other`."""
    return to_host(array) if device_of(other) == "cpu" else namespace(other).asarray(array)


def column_sums(array: Array) -> Array:
    """Sum a tall array's rows. As a product this is several times faster than `sum(axis=0)`."""
    return to_host(np.dot(namespace(array).ones(len(array)), array))


def working_dtype(dtype: np.dtype) -> np.dtype:
    """Return the precision in which rows of this type are computed."""
    return np.dtype(np.float32 if dtype.kind == "f" and dtype.itemsize <= 4 else np.float64)


def tiles(rows: Array, n_components: int) -> Iterator[slice]:
    """Cut rows into runs for which a (rows, K) array stays in the cache."""
    step = max(_TILE_CELLS[device_of(rows)] // max(n_components, rows.shape[1]), 128)
    return (slice(start, start + step) for start in range(0, len(rows), step))
