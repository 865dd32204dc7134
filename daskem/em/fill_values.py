"""Fill values, such as −9999, that stand for missing data and that nobody turned into NaN.

One component can take all rows that hold such a value, and leave the others to the real clusters.
Where the value is scattered over the columns, each pattern of columns wants a component, and the
real clusters are merged. Since the value might be real, the fit then stops and names it.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from daskem.em.iteration.plain import EMState
from daskem.errors import FillValueError
from daskem.kernels.arrays import Array, is_sparse
from daskem.passes.weighted_sample import WeightedSample

_MOST_EACH_SIDE = 3  # of a column's lowest and highest values that may be fill values
# How far beyond the column's other values a fill value lies, in multiples of their range. A number
# that is customary for the purpose needs less, and least if it could hardly be a price or a count.
_FAR, _FAR_IF_SHORT, _FAR_IF_LONG, _FAR_IF_IMPLAUSIBLE = 100.0, 10.0, 3.0, 0.25
# A far number that several columns share needs less too, if they have enough values for a range.
_FAR_IF_SHARED, _FEWEST_VALUES = 10.0, 10
_FEWEST_REPEATS = 3  # of a number that is not customary; with fewer it is an outlier
_HUGE = 1e15  # from here on a number need not repeat within its column: 1e20, 9.97e36 ...
_INTEGER_LIMITS = {2**bits - less for bits in (7, 8, 15, 16, 31, 32) for less in (0, 1)}
_NINES = re.compile(r"99+[78]?(\.9+)?")  # 99, 997, 9999, 999.9 ...
_FEWEST_ROWS = 30  # with fewer, the range of a column's ordinary values is not known
_MOST_ROWS = 2000  # that are kept until the fit ends


@dataclass(frozen=True)
class FilledRows:
    """Sampled rows that hold fill values, with the commonest such value and its columns."""

    drawn: WeightedSample
    value: float
    columns: tuple[str, ...]
    preprocessed: bool = False  # whether the value is one that preprocessing steps made

    def scaled(self, factor: float) -> Self:
        return replace(self, drawn=replace(self.drawn, weights=factor * self.drawn.weights))


def find_fill_values(
    drawn: WeightedSample, columns: Sequence[str], searched: Iterable[int], *, preprocessed: bool
) -> FilledRows | None:
    """Return the sampled rows that hold a fill value in one of the `searched` columns, if any."""
    if is_sparse(drawn.rows.values) or len(drawn.rows) < _FEWEST_ROWS:
        return None
    cells = _filled_cells(drawn.rows.values, searched)
    values, counts = np.unique(drawn.rows.values[cells], return_counts=True)
    cells[cells] = np.isin(
        drawn.rows.values[cells], values[counts > 1]
    )  # the others are just outliers
    found = np.flatnonzero(cells.any(axis=1))
    if not len(found):
        return None
    value = float(values[counts.argmax()])
    holding = np.flatnonzero((cells & (drawn.rows.values == value)).any(axis=0)).tolist()
    kept = np.random.default_rng(0).permutation(found)[:_MOST_ROWS]
    some = drawn.subsample(kept, len(kept) / len(found)).without_survey()
    return FilledRows(some, value, tuple(columns[j] for j in holding), preprocessed)


def check_fill_values(run: EMState, filled: FilledRows) -> None:
    """Raise `FillValueError` if these rows are most of the rows of several components."""
    assert run.summary is not None
    k = run.model.n_regular
    with np.errstate(all="ignore"):
        held = filled.drawn.e_step(run.model).counts[:k]
    # A component that a prior has emptied holds next to nothing of any row.
    least = np.maximum(run.summary.counts[:k], filled.drawn.weights.min()) / 2
    if (n_taken := (held > least).sum()) < 2:
        return
    n_columns = len(filled.columns)
    names = ", ".join(filled.columns[:5]) + ", ..." * (n_columns > 5)
    spelling = repr(filled.value).removesuffix(".0")
    subject = f"{spelling}, after preprocessing," if filled.preprocessed else spelling
    option = "" if filled.preprocessed else f" (on the command line, --na={spelling})"
    raise FillValueError(
        f"{subject} looks like a fill value: it lies far from the other values of "
        f"column{'s' * (n_columns > 1)} {names}, and the rows that hold it took {n_taken} of "
        f"the {k} components. If it means that a value is missing, turn it into NaN{option}. If "
        "it is real, fit the rows that hold it separately."
    )


def _filled_cells(rows: Array, searched: Iterable[int]) -> Array:
    """Mark the values that are far in their own column, or fairly far in several, (n, d)."""
    cells = np.zeros(rows.shape, bool)
    candidates = []
    for j in searched:
        if not _has_far_values(rows[:, j]):
            continue
        cells[:, j] = np.isin(rows[:, j], _fill_values(rows[:, j]))
        candidates += [(j, value) for value in _far_ends(rows[~cells[:, j], j])]
    n_columns = Counter(value for _, value in candidates)
    for j, value in candidates:
        if n_columns[value] > 1:
            cells[:, j] |= rows[:, j] == value
    return cells


def _has_far_values(column: Array) -> bool:
    """Rule most columns out quickly: their extremes are within the least margin of the rest."""
    values = np.unique(column)
    values = values[~np.isnan(values)]
    inner = values[_MOST_EACH_SIDE:-_MOST_EACH_SIDE]
    if len(inner) < 2:
        return True
    margin = _FAR_IF_IMPLAUSIBLE * (inner[-1] - inner[0])
    return bool(max(inner[0] - values[0], values[-1] - inner[-1]) > margin)


def _fill_values(column: Array) -> Array:
    """Return those of a column's extreme values that lie far from all of its ordinary ones."""
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    ranks = np.arange(len(values))
    extreme = np.minimum(ranks, ranks[::-1]) < _MOST_EACH_SIDE
    customary = np.zeros(len(values), bool)
    customary[extreme] = [_is_customary(abs(value)) for value in values[extreme].tolist()]
    # Of very few values, none is inside the extremes, and only the customary ones can be told.
    repeated = extreme & (counts >= _FEWEST_REPEATS) & (values != 0) & ((~extreme).sum() > 1)
    ordinary = values[~customary & ~repeated]
    if len(ordinary) < 2:
        return values[:0]
    low, high = ordinary[0], ordinary[-1]
    # Repeated extremes that are near are ordinary too, as the ends of a rounded column are.
    far = np.maximum(low - values, values - high) > _FAR * (high - low)
    low, high = values[~customary & ~far][[0, -1]]
    factors = np.select(
        condlist=[~customary | (np.abs(values) >= _HUGE), values < 0, values > 1000],
        choicelist=[_FAR, _FAR_IF_IMPLAUSIBLE, _FAR_IF_LONG],
        default=_FAR_IF_SHORT,
    )
    margins = factors * (high - low)
    return values[np.maximum(low - values, values - high) > margins]


def _far_ends(column: Array) -> list[float]:
    """Return a column's lowest or highest value, if it is a fill value once others have it too."""
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    if len(values) < _FEWEST_VALUES:
        return []
    found = []
    for end, nearest, farthest in (0, 1, -1), (-1, -2, 0):
        value = float(values[end])
        factor = _FAR_IF_LONG if _is_customary(abs(value)) else _FAR_IF_SHARED
        far = abs(value - values[nearest]) > factor * abs(values[nearest] - values[farthest])
        if far and value != 0 and counts[end] >= _FEWEST_REPEATS:
            found.append(value)
    return found


def _is_customary(size: float) -> bool:
    return size >= _HUGE or size in _INTEGER_LIMITS or bool(_NINES.fullmatch(f"{size:.7g}"))
