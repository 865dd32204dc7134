"""Join a response y to its predictors X as a last column, without reading a lazy input."""

import warnings
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
from sklearn.exceptions import DataConversionWarning

from daskem.core.columns.schema import TextError, are_positions
from daskem.engine.table import is_sized, with_chunk_sizes
from daskem.errors import DataError, format_count
from daskem.inputs.arrays import as_array
from daskem.inputs.frames import is_frame, is_lazy
from daskem.inputs.roles import as_column
from daskem.inputs.series import can_join, check_pairing
from daskem.inputs.tables import check_shape
from daskem.kernels.arrays import AnyArray, is_sparse


def join_response(X: Any, y: Any, label: Any) -> Any:
    """Return an array or a DataFrame with y as its last column. A DataFrame gives it the label."""
    check_pairing(X, "y", y)
    if can_join(X, "y", y):
        return _with_column(X, label, y.astype("float64"))
    y = _as_vector(y)
    if is_lazy(X):
        sizes = tuple(X.map_partitions(len).compute())
        return _with_column(X, label, _in_chunks(y, sizes))
    if is_frame(X):
        return _with_column(X, label, np.asarray(_in_chunks(y, (len(X),))))
    X = as_array(X, "X")
    check_shape(X.shape)
    if is_sparse(X._meta if isinstance(X, da.Array) else X):
        raise TextError("X is sparse, but a regression needs dense data. Use X.toarray().")
    if X.dtype.kind in "UT":  # y must not become text
        X = X.astype(object)
    if not isinstance(X, da.Array):
        return np.column_stack([X, np.asarray(_in_chunks(y, (len(X),)))])
    if is_sized(X) or is_sized(y) or X.numblocks[0] != y.numblocks[0]:
        X = with_chunk_sizes(X)
        y = _in_chunks(y, X.chunks[0])
    return da.concatenate([X, y[:, None]], axis=1, allow_unknown_chunksizes=True)


def response_label(X: Any, y: Any) -> Any:
    """Return a label for y that no column of X has, which for an array is the next position."""
    if not is_frame(X) or are_positions(list(X.columns)):
        return -1
    label = y.name if isinstance(getattr(y, "name", None), str) and hasattr(y, "iloc") else "y"
    while label in X.columns:
        label += "_"
    return label


def _with_column(frame: Any, label: Any, values: Any) -> Any:
    """Return a copy of a DataFrame with one more column."""
    frame = frame.copy()
    frame[len(frame.columns) if label == -1 else label] = values
    return frame


def _as_vector(y: Any) -> AnyArray:
    """Return a response as a vector of numbers. As in scikit-learn, it may be one column."""
    if not isinstance(y, pd.Series) and (y := as_array(y, "y")).shape[1:] == (1,):
        message = "A column-vector y was passed when a 1d array was expected. Use y.ravel()."
        warnings.warn(message, DataConversionWarning, stacklevel=2)
        y = y[:, 0]
    return as_column(y, "y")


def _in_chunks(y: AnyArray, sizes: tuple[int, ...]) -> da.Array:
    """Return a response as a Dask array with these chunks, or raise if it has another length."""
    y = with_chunk_sizes(y)
    if len(y) != sum(sizes):
        raise DataError(
            f"y has length {len(y)}, but X has {format_count(sum(sizes), 'row')}. Give one value "
            "per row."
        )
    return (
        y.rechunk((sizes,)) if isinstance(y, da.Array) else da.from_array(y, (sizes,), name=False)
    )
