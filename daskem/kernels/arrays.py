"""What differs between arrays on the host and arrays on a device."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse

#: A NumPy array. Rows may also be a CuPy array or `SparseRows`, which are used in the same way.
Array: TypeAlias = np.ndarray
#: An array of any kind, for the code that tells the kinds apart: NumPy's, CuPy's, SciPy's sparse
#: ones, Dask's, or a block with text. Their libraries share no type.
AnyArray: TypeAlias = Any
#: A field that is None until a fit fills it in, and that is read only after that.
Learned: TypeAlias = Array | Any

# The cells of a tile's (rows, K) array: it stays in a core's cache, or fills a card with work.
_TILE_CELLS = {"cpu": 1 << 16, "cuda": 1 << 23}
# A tile of sparse rows also makes dense (K, d) statistics, which its rows must outweigh.
_SPARSE_TILE_CELLS = 1 << 22
# Wide tiles still get the rows that outweigh laying out the parameters, if this many cells allow.
_WIDE_TILE_ROWS = 1024
_MAX_WIDE_TILE_CELLS = 1 << 21
_MIN_TILE_ROWS = 128  # whatever the width, so that Python's share of the time stays small


class SparseRows(scipy.sparse.csr_array):
    """A CSR array with the `len` and `nbytes` that any block of rows must have."""

    def __len__(self) -> int:
        return int(self.shape[0])

    def __array__(self, *_: Any, **__: Any) -> Array:
        # Given a length, NumPy would otherwise walk over every cell.
        raise TypeError("Sparse rows cannot be used as a dense array.")

    @property
    def nbytes(self) -> int:
        """The memory that the stored values and their indices take."""
        return int(self.data.nbytes + self.indices.nbytes + self.indptr.nbytes)


def is_sparse(array: AnyArray) -> bool:
    """Return whether this is any of SciPy's sparse arrays or matrices."""
    return type(array) is not np.ndarray and bool(scipy.sparse.issparse(array))


def map_stored(function: Callable[[Array], Array], rows: AnyArray) -> SparseRows:
    """Apply a function to the stored values of CSR rows. The other cells stay 0."""
    return SparseRows((function(rows.data), rows.indices, rows.indptr), shape=rows.shape)


def concatenate(arrays: Sequence[Array]) -> Array:
    """Join blocks of rows, which are all dense or all sparse."""
    if is_sparse(arrays[0]):
        return SparseRows(scipy.sparse.vstack(list(map(scipy.sparse.csr_array, arrays))))
    return np.concatenate(arrays)


def join_columns(blocks: Sequence[Array]) -> Array:
    """Put blocks of columns side by side. The result is sparse if any of them is."""
    if any(map(is_sparse, blocks)):
        return SparseRows(scipy.sparse.hstack(list(map(scipy.sparse.csr_array, blocks))))
    return np.hstack(blocks)


def take_columns(rows: Array, positions: Sequence[int]) -> Array:
    """Return a copy of some columns of dense or sparse rows."""
    return rows[:, positions] if is_sparse(rows) else rows.take(positions, axis=1)


def column_variances(rows: Array) -> Array:
    """Return the variance of each column of dense or sparse rows, (d,)."""
    if is_sparse(rows):
        return np.maximum((rows * rows).mean(axis=0) - rows.mean(axis=0) ** 2, 0.0)
    return rows.var(axis=0)


def product(a: Array, b: Array) -> Array:
    """Return a @ b. For dense arrays this releases the GIL even if the result is small."""
    return a @ b if is_sparse(a) or is_sparse(b) else np.dot(a, b)


def has_missing(rows: Array) -> bool:
    """Return whether dense rows hold a NaN."""
    can_hold_nan = rows.dtype.kind == "f" and not is_sparse(rows) and rows.size > 0
    return can_hold_nan and math.isnan(float(rows.min()))


def device_of(array: AnyArray) -> str:
    """Return "cuda" for a CuPy array and "cpu" for anything else."""
    cupy = None if type(array) is np.ndarray else sys.modules.get("cupy")
    return "cuda" if cupy and isinstance(array, getattr(cupy, "ndarray", ())) else "cpu"


def namespace(array: AnyArray) -> ModuleType:
    """Return CuPy for an array on a GPU, and NumPy for any other."""
    return sys.modules["cupy"] if device_of(array) == "cuda" else np


def to_host(array: AnyArray) -> Array:
    """Return an array in the host's memory, which is a copy only if it was on a GPU."""
    return array.get() if device_of(array) == "cuda" else array


def to_dense(array: AnyArray) -> Array:
    """Return a dense array in the host's memory, whether this one is sparse or on a GPU."""
    return array.toarray() if is_sparse(array) else to_host(array)


def to_device_of(other: AnyArray, array: AnyArray) -> Array:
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
    if is_sparse(rows):
        step = max(_SPARSE_TILE_CELLS // n_components, _MIN_TILE_ROWS)
    else:
        width = max(n_components, rows.shape[1])
        wide_step = min(_MAX_WIDE_TILE_CELLS // width, _WIDE_TILE_ROWS)
        step = max(_TILE_CELLS[device_of(rows)] // width, wide_step, _MIN_TILE_ROWS)
    return (slice(start, start + step) for start in range(0, len(rows), step))
