"""Check whether a row's numbers are the sums or the means of other rows.

A run of rows is described by its moments, (4, d): each column's count of values, their sum, the sum
of their squares, and the count of those other than 0. The moments of runs add and subtract.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from daskem.kernels.arrays import Array

#: The names of some rows of a table, by their numbers. A name may be "".
RowNames: TypeAlias = dict[int, str]

#: This many rows of summaries and notes may end a table.
MAX_FOOTER_ROWS = 10

_MAX_MAGNITUDE = 1e100  # larger values are skipped, so that no square overflows
_MIN_EVIDENCE = 10  # this many values do not add up to the next one by chance
_SUM_TOLERANCE = 0.002  # a sum of rounded values is off by less than this share
_MAX_SUBGROUPS = 100  # a subtotal may cover this many smaller groups
_MIN_CONFIRMED_SHARE = 2 / 3  # of the rows named alike; below this, the matches are chance


@dataclass(frozen=True)
class PossibleSummary:
    """A row that may be a summary."""

    row: int
    name: str  # "" for the last row, unless it is named like a summary
    values: Array  # (d,), with NaN for all that is no number
    above: Array  # (4, d): the moments of all rows above it

    @property
    def moments(self) -> Array:
        """The moments of this row alone, (4, d)."""
        return moments_of(self.values[None])

    @property
    def n_values(self) -> int:
        """How many of the row's cells hold a number."""
        return int(np.isfinite(self.values).sum())


def to_floats(table: pa.Table) -> Array:
    """Return a block as floats, (n, d), with NaN for all that is no finite number."""
    numbers = np.full((table.num_rows, table.num_columns), np.nan, order="F")
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
    for j, cells in enumerate(table.columns):
        if any(test(cells.type) for test in tests):
            numbers[:, j] = cells.cast(pa.float64(), safe=False)
    numbers[~(abs(numbers) < _MAX_MAGNITUDE)] = np.nan
    return numbers


def moments_of_column(cells: Any) -> Array:
    """Return the moments, (4,), of an Arrow array of numbers without nulls."""
    values = np.asarray(cells, np.float64)
    values = values[abs(values) < _MAX_MAGNITUDE]
    return np.array([len(values), values.sum(), (values**2).sum(), np.count_nonzero(values)])


def measure_candidates(
    tables: Iterable[pa.Table], rows: Sequence[int], *, first_row: int, above: Array
) -> Iterator[PossibleSummary]:
    """Yield a candidate without a name for each of these ascending rows, and read no further.

    The tables start at `first_row`, and `above` has the moments of all rows before that.
    """
    for table in tables:
        numbers = to_floats(table)
        end_row = first_row + len(table)
        start = 0
        for row in rows[bisect_left(rows, first_row) : bisect_left(rows, end_row)]:
            stop = row - first_row
            above = above + moments_of(numbers[start:stop])
            yield PossibleSummary(row, "", values=numbers[stop].copy(), above=above)
            start = stop
        if end_row > rows[-1]:
            return
        above = above + moments_of(numbers[start:])
        first_row = end_row


def upside_down(candidates: Sequence[PossibleSummary], total: Array) -> list[PossibleSummary]:
    """Return the named candidates as if the table, whose moments are `total`, ran bottom to top."""
    named = (candidate for candidate in reversed(candidates) if candidate.name)
    return [replace(c, above=total - c.above - c.moments) for c in named]


def confirm_candidates(candidates: Sequence[PossibleSummary], last_row: int | None) -> RowNames:
    """Return the candidates that summarize the rows since the top, or since an earlier candidate.

    `last_row` is None for a table that is upside down, which ends at row 0 and has no footer.
    """
    grand_totals: RowNames = {}
    n_summarized: dict[int, int] = {}  # by each named candidate
    summary_moments: Any = 0  # of the summaries so far, which are no data
    boundaries: list[Array] = []  # the moments of the data up to and with each earlier candidate
    for candidate in candidates:
        data_above = candidate.above - summary_moments
        is_in_footer = last_row is not None and candidate.row > last_row - MAX_FOOTER_ROWS
        if is_in_footer and _is_grand_total(candidate, data_above):
            grand_totals[candidate.row] = candidate.name
        if candidate.name:
            runs = [data_above - boundary for boundary in reversed(boundaries[-_MAX_SUBGROUPS:])]
            run_moments = np.stack([*runs, data_above], axis=1)
            n_summarized[candidate.row] = _count_rows_summarized(candidate, run_moments)
        if candidate.row in grand_totals or n_summarized.get(candidate.row):
            summary_moments = summary_moments + candidate.moments
            boundaries.append(data_above)
        else:
            boundaries.append(data_above + candidate.moments)

    matches = [candidate for candidate in candidates if n_summarized.get(candidate.row)]
    n_confirmed = sum(1 for n in n_summarized.values() if n > 1)
    n_refuted = len(n_summarized) - len(matches)
    is_trusted = n_confirmed > 0 and n_confirmed >= _MIN_CONFIRMED_SHARE * (n_confirmed + n_refuted)
    # A few cells add up by chance, as 1 and 2 do to 3, so that counts only at the table's end.
    n_cells = sum(n_summarized[match.row] * match.n_values for match in matches)
    is_evident = n_cells >= _MIN_EVIDENCE or n_summarized.get(last_row or 0)
    if is_trusted and is_evident:
        return grand_totals | {match.row: match.name for match in matches}
    return grand_totals


def is_sized_like_total(candidate: PossibleSummary) -> bool:
    """Return whether half of a row's numbers are about as large as sums of the long table above."""
    count, total, squares, n_nonzero = candidate.above
    is_outlier = candidate.values**2 * count > 9 * squares  # over 3 times the root mean square
    is_large = is_outlier & (abs(candidate.values) > 0.3 * abs(total))
    n_large = (is_large & (n_nonzero >= _MIN_EVIDENCE)).sum()
    return bool(2 * n_large >= max(candidate.n_values, 1))


def moments_of(numbers: Array) -> Array:
    """Return the moments, (4, d), of some rows, (n, d), in which NaN is skipped."""
    is_present = ~np.isnan(numbers)
    values = np.where(is_present, numbers, 0)
    return np.array([terms.sum(axis=0) for terms in (is_present, values, values**2, values != 0)])


def _is_grand_total(candidate: PossibleSummary, moments: Array) -> bool:
    """Return whether a row holds the sums of a long table, which are far larger than its values."""
    count, total, squares, n_nonzero = moments
    values = candidate.values
    is_outlier = values**2 * count > 4 * squares  # over twice the root mean square
    is_sum = _is_rounded_sum(values, total) & is_outlier & (n_nonzero >= _MIN_EVIDENCE)
    if candidate.name:
        return bool(is_sum.any())
    # In a column that doubles, each value is nearly the sum of those above it.
    is_exact = abs(values - total) <= _rounding_error(values)
    is_evident = is_sum.sum() > 1 or (is_sum & is_exact).any()
    return bool(is_evident and 2 * is_sum.sum() >= candidate.n_values)


def _count_rows_summarized(candidate: PossibleSummary, run_moments: Array) -> int:
    """Return the length of the longest run whose sums or means a candidate holds, or 0 if none.

    `run_moments`, (4, m, d), are those of m runs that end just above it, the shortest first.
    """
    count, total, squares, n_nonzero = run_moments
    values = candidate.values
    mean = total / np.maximum(count, 1)
    variance = squares / np.maximum(count, 1) - mean**2
    varies = variance > 1e-10 * mean**2  # or else any row equals the mean
    deviation = np.sqrt(np.where(varies, variance, 0))
    # Many integers lie near their column's mean, so they must lie nearer than fractions must.
    tolerance = np.minimum(_rounding_error(values), np.where(values % 1, 0.1, 0.01) * deviation)
    is_mean = varies & (abs(values - mean) <= tolerance + 1e-9 * abs(mean))
    is_mean[1:-1] = False  # among many runs, some mean would match by chance
    is_count_row = candidate.name.lower() == "count"  # as pandas' `describe` begins
    is_sum = values == count if is_count_row else _is_rounded_sum(values, total)
    is_informative = (is_sum & (n_nonzero > 1)) | is_mean

    most_cells_match = 2 * (is_sum | is_mean).sum(axis=1) > candidate.n_values
    half_are_sums = 2 * (is_sum & is_informative).sum(axis=1) >= candidate.n_values
    all_are_means = (is_mean | ~varies | ~np.isfinite(values)).all(axis=1) & is_mean.any(axis=1)
    is_summarized = (most_cells_match | half_are_sums | all_are_means) & is_informative.any(axis=1)
    if is_summarized.any():
        return int(count[is_summarized].max())
    # The subtotal of a group of one row repeats that row.
    repeats_one_row = count[0].max() == 1 and 2 * is_sum[0].sum() >= candidate.n_values > 0
    return 1 if repeats_one_row else 0


def _is_rounded_sum(values: Array, total: Array) -> Array:
    """Return a mask, (d,), of the values that equal their column's total up to rounding."""
    rounding = np.where(values % 1, _rounding_error(values), 0)
    return abs(values - total) <= rounding + _SUM_TOLERANCE * abs(total) + 1e-9


def _rounding_error(values: Array) -> Array:
    """Return half the unit of each value's last decimal, such as 0.005 for 1.25."""
    units = 10.0 ** -np.arange(10)[:, None]
    is_multiple = abs(values / units - np.round(values / units)) < 1e-4
    return 0.5 * np.where(is_multiple, units, units[-1]).max(axis=0)
