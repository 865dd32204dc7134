"""What differs between arrays on the host and arrays on a device."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse

# A NumPy array or, where it holds rows, possibly a CuPy array or `SparseRows`.
Array: TypeAlias = Any

_TILE_CELLS = {"cpu": 1 << 16, "cuda": 1 << 23}


class SparseRows(scipy.sparse.csr_array):
    """A CSR array that answers what the engine asks of any block."""

    def __len__(self) -> int:
        return int(self.shape[0])

    def __array__(self, *_: Any, **__: Any) -> Array:
        # Given a length, NumPy would otherwise walk over every cell.
        raise TypeError("Sparse rows cannot be used as a dense array.")

    @property
    def nbytes(self) -> int:
        return int(self.data.nbytes + self.indices.nbytes + self.indptr.nbytes)


def is_sparse(array: Array) -> bool:
    return bool(scipy.sparse.issparse(array))


def map_stored(function: Callable[[Array], Array], rows: Array) -> SparseRows:
    """Apply a function to the stored values of CSR rows. The other cells stay 0."""
    return SparseRows((function(rows.data), rows.indices, rows.indptr), shape=rows.shape)


def concatenate(arrays: Sequence[Array]) -> Array:
    if is_sparse(arrays[0]):
        return SparseRows(scipy.sparse.vstack(list(map(scipy.sparse.csr_array, arrays))))
    return np.concatenate(arrays)


def product(a: Array, b: Array) -> Array:
    """a @ b. Unlike that, `np.dot` releases the GIL for small results too."""
    return a @ b if is_sparse(a) or is_sparse(b) else np.dot(a, b)


def has_missing(rows: Array) -> bool:
    """Whether dense rows hold a NaN."""
    dense = rows.dtype.kind == "f" and not is_sparse(rows) and rows.size > 0
    return dense and math.isnan(float(rows.min()))


def device_of(array: Array) -> str:
    """Return "cuda" for a CuPy array and "cpu" for anything else."""
    cupy = sys.modules.get("cupy")
    return "cuda" if isinstance(array, getattr(cupy, "ndarray", ())) else "cpu"


def namespace(array: Array) -> ModuleType:
    """Return the module whose functions make arrays beside `array`."""
    return sys.modules["cupy"] if device_of(array) == "cuda" else np


def to_host(array: Array) -> Array:
    return array.get() if device_of(array) == "cuda" else array


def to_device_of(other: Array, array: Array) -> Array:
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
    if is_sparse(rows):  # every tile also makes (K, d) statistics, which its rows must outweigh
        step = max((1 << 22) // n_components, 128)
    else:
        width = max(n_components, rows.shape[1])
        least = min(max((1 << 21) // width, 128), 1024)  # to outweigh laying out the parameters
        step = max(_TILE_CELLS[device_of(rows)] // width, least)
    return (slice(start, start + step) for start in range(0, len(rows), step))
