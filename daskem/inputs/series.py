"""How a Series of weights, labels or other values pairs with the rows of a DataFrame.

Values go by position. They are refused where their index says that this would be wrong.
"""

from typing import Any

import pandas as pd

from daskem.engine import compat
from daskem.errors import DataError
from daskem.inputs.frames import is_lazy


def check_pairing(X: Any, name: str, values: Any) -> None:
    """Raise if the values' index and their position would pair them with different rows of X."""
    if is_lazy(X) and is_lazy(values):
        are_related = compat.source_names(X) & compat.source_names(values)
        is_reordered = are_related and (compat.is_reordered(X) or compat.is_reordered(values))
        if is_reordered and not can_join(X, name, values):
            raise DataError(
                f"X and {name} come from one Dask DataFrame, but not through the same sort, merge "
                f"or set_index, so their rows are in different orders. Take {name} from the "
                "DataFrame that X is taken from."
            )
    elif is_lazy(X) and isinstance(values, pd.Series):
        if _is_sorted_unlike(X, values.index):
            raise DataError(
                f"The index of X is sorted, as from_pandas leaves it, and that of {name} is not. "
                "Sort it too, with sort_index(), or pair them by position, with to_numpy()."
            )
    elif isinstance(X, pd.DataFrame) and isinstance(values, pd.Series):
        if _is_misaligned(X.index, values.index):
            raise DataError(
                f"The index of {name} is in another order than that of X. Pair them by index, "
                "with .loc[X.index], or by position, with .to_numpy()."
            )
    elif hasattr(X, "indexes") and hasattr(values, "indexes") and values.ndim == 1:  # DataArrays
        dim = X.dims[0]
        have_indexes = dim in X.indexes and dim in values.indexes
        if have_indexes and _is_misaligned(X.indexes[dim], values.indexes[dim]):
            raise DataError(
                f"The index {dim!r} of {name} is in another order than that of X. Pair them by "
                "index, with .reindex_like(X), or by position, with .data."
            )


def can_join(frame: Any, name: str, values: Any) -> bool:
    """Return whether a Dask Series can be joined to a Dask DataFrame as one more column."""
    if not is_lazy(frame) or not is_lazy(values) or values.ndim != 1:
        return False
    if compat.are_co_aligned(frame, values):
        return True
    # Otherwise Dask joins by index, which must still be the source's own and name each row. That
    # may reorder the rows, whose known labels `fit_predict` returns.
    return (
        name != "labels"
        and compat.source_names(frame) == compat.source_names(values)
        and (compat.is_reordered(frame) or compat.is_reordered(values))
        and compat.has_source_index(frame)
        and compat.has_source_index(values)
    )


def _is_misaligned(rows: pd.Index, values: pd.Index) -> bool:
    """Return whether two indexes have some of the same labels at different positions."""
    if len(rows) != len(values) or rows.equals(values) or rows.nlevels != values.nlevels:
        return False
    rows = rows.to_flat_index()
    values = values.to_flat_index()
    shared = rows.isin(values)
    if not shared.all() and (_is_default_index(rows) or _is_default_index(values)):
        return False  # such as a new Series beside a filtered table: only positions can pair them
    pairs = zip(rows[shared], values[shared], strict=True)
    return not all(_is_same_label(row, value) for row, value in pairs)


def _is_same_label(label: Any, other: Any) -> bool:
    """Return whether two labels of an index are equal, or both missing."""
    if pd.isna(label) or pd.isna(other):
        return bool(pd.isna(label) and pd.isna(other))
    return bool(label == other)


def _is_default_index(index: pd.Index) -> bool:
    """Return whether an index is 0, 1, 2, ..., as pandas gives it by default."""
    return bool(index.equals(pd.RangeIndex(len(index))))


def _is_sorted_unlike(frame: Any, index: pd.Index) -> bool:
    """Return whether a Dask DataFrame is sorted by labels that `index` holds in another order."""
    if not frame.known_divisions or index.dtype != frame.index.dtype:
        return False
    return not index.is_monotonic_increasing and pd.Index(frame.divisions).isin(index).all()
