"""Fill values, such as −9999, that stand for missing data and that nobody turned into NaN.

One component can take all rows that hold such a value, and leave the others to the real clusters.
But where the value is scattered over the columns, each pattern of columns takes a component, and
the real clusters are merged. Since the value might be real, the fit then stops and names it.

`find_fill_values` looks for them in the sample before EM, and `check_fill_values` judges the fit.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from daskem.em.iteration.plain import EMState
from daskem.em.sharing import shared
from daskem.errors import FillValueError
from daskem.kernels.arrays import Array, is_sparse
from daskem.passes.samples.weighted import WeightedSample

# How far a fill value lies beyond a column's ordinary values, in multiples of their range. The less
# a number could be a real price or count, the less distance it needs.
_MIN_DISTANCE = 100.0
_MIN_DISTANCE_IF_SHARED = 10.0  # the same number ends several columns
_MIN_DISTANCE_IF_SHORT_CODE = 10.0  # 99, 255, 999
_MIN_DISTANCE_IF_LONG_CODE = 3.0  # 9999, 65535
_MIN_DISTANCE_IF_NEGATIVE_CODE = 0.25  # −99, −9999
_MAX_SHORT_CODE = 1000

# The numbers that are customary as codes for a missing value, apart from their sign.
_NINES = re.compile(r"99+[78]?(\.9+)?")  # 99, 997, 9999, 999.9 ...
_INTEGER_LIMITS = {2**bits - less for bits in (7, 8, 15, 16, 31, 32) for less in (0, 1)}
_MIN_HUGE_CODE = 1e15  # 1e20, 9.97e36 ...

_MAX_CODES_PER_END = 3  # surveys use a few, such as 997, 998 and 999
_MIN_REPEATS = 3  # of a number that is no customary code; with fewer it is an outlier
_MIN_ROWS = 30  # with fewer, the range of a column's ordinary values is not known
_MIN_DISTINCT_VALUES = 10  # that a column needs for its range to expose a shared number
_N_GROUPS = 16  # of rows, whose extremes are nearly the outermost values of a column
_MAX_KEPT_ROWS = 2000  # since every checkpoint holds them until the fit ends
_MAX_NAMED_COLUMNS = 5  # so that the error stays short


@dataclass(frozen=True)
class FilledRows:
    """Sampled rows that hold fill values, with the commonest such value and its columns."""

    sample: WeightedSample
    value: float
    columns: tuple[str, ...]
    #: Whether the value is one that preprocessing made, and so is not in the user's table.
    preprocessed: bool = False

    def scale_weights(self, factor: float) -> Self:
        """Return the same rows, with their weights multiplied by this factor."""
        return replace(self, sample=replace(self.sample, weights=factor * self.sample.weights))


def find_fill_values(
    sample: WeightedSample, columns: Sequence[str], searched: Iterable[int], *, preprocessed: bool
) -> FilledRows | None:
    """Return the sampled rows that hold a fill value in one of the `searched` columns, if any."""
    values = sample.rows.values
    if is_sparse(values) or len(values) < _MIN_ROWS:
        return None
    is_filled = _mark_far_cells(values, list(searched)).copy()
    if not is_filled.any():
        return None
    far_values, counts = np.unique(values[is_filled], return_counts=True)
    repeated = far_values[counts > 1]  # the others are just outliers
    is_filled[is_filled] = np.isin(values[is_filled], repeated)
    filled_rows = np.flatnonzero(is_filled.any(axis=1))
    if not len(filled_rows):
        return None

    commonest = float(far_values[counts.argmax()])
    its_columns = np.flatnonzero((is_filled & (values == commonest)).any(axis=0)).tolist()
    kept = np.random.default_rng(0).permutation(filled_rows)[:_MAX_KEPT_ROWS]
    return FilledRows(
        sample=sample.subsample(kept, len(kept) / len(filled_rows)).without_survey(),
        value=commonest,
        columns=tuple(columns[j] for j in its_columns),
        preprocessed=preprocessed,
    )


def check_fill_values(run: EMState, filled: FilledRows) -> None:
    """Raise `FillValueError` if rows with fill values make up most of several components."""
    k = run.model.n_regular
    with np.errstate(all="ignore"):
        filled_counts = filled.sample.e_step(run.model).counts[:k]
    # A component that a prior has emptied holds next to nothing of any row, and is not taken.
    counts = np.maximum(run.counts[:k], filled.sample.weights.min())
    n_taken = (filled_counts > counts / 2).sum()
    if n_taken > 1:
        raise FillValueError(_error_message(filled, n_taken, k))


def _error_message(filled: FilledRows, n_taken: int, n_components: int) -> str:
    """Name a fill value and its columns, say how many components it took, and give the remedy."""
    noun = "columns" if len(filled.columns) > 1 else "column"
    names = ", ".join(filled.columns[:_MAX_NAMED_COLUMNS])
    if len(filled.columns) > _MAX_NAMED_COLUMNS:
        names += ", ..."
    number = repr(filled.value).removesuffix(".0")
    subject = f"{number}, after preprocessing," if filled.preprocessed else number
    option = "" if filled.preprocessed else f" (on the command line, --na={number})"
    return (
        f"{subject} looks like a fill value: it lies far from the other values of {noun} {names}, "
        f"and the rows that hold it took {n_taken} of the {n_components} components. If it means "
        f"that a value is missing, turn it into NaN{option}. If it is real, fit the rows that "
        "hold it separately."
    )


@shared
def _mark_far_cells(values: Array, searched: Iterable[int]) -> Array:
    """Return a mask, (n, d), of the values that are far in one column or fairly far in several."""
    is_far = np.zeros(values.shape, bool)
    far_ends = []
    is_plain = _mark_plain_columns(values)
    for j in searched:
        column = values[:, j]
        if not is_plain[j] and _may_have_far_values(column):
            is_far[:, j] = np.isin(column, _far_values(column))
            far_ends += [(j, value) for value in _fairly_far_ends(column[~is_far[:, j]])]
    n_columns_ending_in = Counter(value for _, value in far_ends)
    for j, value in far_ends:
        if n_columns_ending_in[value] > 1:
            is_far[:, j] |= values[:, j] == value
    return is_far


def _mark_plain_columns(values: Array) -> Array:
    """Return a mask, (d,), of columns that `_may_have_far_values` would rule out, without a sort.

    It looks only at the extremes of some groups of rows, among which a value seems further out.
    """
    groups = np.array_split(values, _N_GROUPS)
    n_outer = _MAX_CODES_PER_END + 1
    lows = np.sort([np.fmin.reduce(group) for group in groups], axis=0)[:n_outer]
    highs = -np.sort([-np.fmax.reduce(group) for group in groups], axis=0)[:n_outer]
    are_distinct = (lows[1:] > lows[:-1]).all(axis=0) & (highs[1:] < highs[:-1]).all(axis=0)
    margins = _MIN_DISTANCE_IF_NEGATIVE_CODE * (highs[-1] - lows[-1])
    return are_distinct & (np.maximum(lows[-1] - lows[0], highs[0] - highs[-1]) <= margins)


def _may_have_far_values(column: Array) -> bool:
    """Return whether a column's extremes are far enough out to be worth a closer look.

    This takes one sort, and rules out most columns.
    """
    values = np.unique(column)
    values = values[~np.isnan(values)]
    inner = values[_MAX_CODES_PER_END:-_MAX_CODES_PER_END]
    if len(inner) < 2:
        return True
    margin = _MIN_DISTANCE_IF_NEGATIVE_CODE * (inner[-1] - inner[0])
    return bool(max(inner[0] - values[0], values[-1] - inner[-1]) > margin)


def _far_values(column: Array) -> Array:
    """Return those of a column's extreme values that lie far from all of its ordinary ones."""
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    ranks = np.arange(len(values))
    is_extreme = np.minimum(ranks, ranks[::-1]) < _MAX_CODES_PER_END
    is_code = np.zeros(len(values), bool)
    is_code[is_extreme] = [_is_customary_code(value) for value in values[is_extreme].tolist()]
    # Of very few values all are extreme, and then only the customary codes can be told.
    has_inner_values = (~is_extreme).sum() > 1
    is_repeated = is_extreme & (counts >= _MIN_REPEATS) & (values != 0) & has_inner_values
    ordinary = values[~is_code & ~is_repeated]
    if len(ordinary) < 2:
        return values[:0]

    # Repeated extremes that are near are ordinary too, as the ends of a rounded column are.
    ordinary = values[~is_code & ~_is_beyond(values, ordinary, _MIN_DISTANCE)]
    min_distances = np.select(
        [~is_code | (np.abs(values) >= _MIN_HUGE_CODE), values < 0, values > _MAX_SHORT_CODE],
        [_MIN_DISTANCE, _MIN_DISTANCE_IF_NEGATIVE_CODE, _MIN_DISTANCE_IF_LONG_CODE],
        default=_MIN_DISTANCE_IF_SHORT_CODE,
    )
    return values[_is_beyond(values, ordinary, min_distances)]


def _is_beyond(values: Array | float, ordinary: Array, min_distances: Array | float) -> Array:
    """Return a mask of the values over `min_distances` ranges outside the sorted `ordinary`."""
    low, high = ordinary[0], ordinary[-1]
    return np.maximum(low - values, values - high) > min_distances * (high - low)


def _fairly_far_ends(column: Array) -> list[float]:
    """Return a column's minimum and maximum, each only if it is repeated and fairly far out.

    Such a value is taken for a fill value only if other columns have it too.
    """
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    if len(values) < _MIN_DISTINCT_VALUES:
        return []
    far_ends = []
    for end, others in (0, values[1:]), (-1, values[:-1]):
        value = float(values[end])
        is_code = _is_customary_code(value)
        min_distance = _MIN_DISTANCE_IF_LONG_CODE if is_code else _MIN_DISTANCE_IF_SHARED
        if _is_beyond(value, others, min_distance) and value != 0 and counts[end] >= _MIN_REPEATS:
            far_ends.append(value)
    return far_ends


def _is_customary_code(value: float) -> bool:
    """Return whether a number is a usual fill value: all nines, an integer's limit, or huge."""
    size = abs(value)
    is_nines = bool(_NINES.fullmatch(f"{size:.7g}"))  # in the digits that float32 keeps
    return is_nines or size in _INTEGER_LIMITS or size >= _MIN_HUGE_CODE
