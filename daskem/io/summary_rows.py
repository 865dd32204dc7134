"""Rows that summarize other rows, such as the "Total" under a spreadsheet's columns.

A name alone proves nothing, since a company may be called Total. So a row is a summary if it is
named like one and its numbers are the sums or means of the rows above or below it. A last row that
holds the sums of a long table is one whatever its name.
"""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from daskem.errors import DataError, InputWarning
from daskem.kernels.arrays import Array

_SUM_WORDS = (
    r"(sub|grand)?-?tota(l|ls|le|les|al|lt|ux)|sums?|\pL*summe|somme|suma|soma|summa|razem|celkem"
    r"|(ins)?gesamt\pL*|\pL*ergebnis|zusammen|итого?|всего|合計|合计|总计|小計|小计|Σ"
)
_OTHER_WORDS = (
    r"all|overall|count|means?|averages?|avg|mittelwert|durchschnitt|moyenne|media|promedio"
)
_WORDS = f"{_SUM_WORDS}|{_OTHER_WORDS}"
# The word opens or closes the cell, as in "Total (net)" and "North subtotal".
_SUMMARY_NAME = rf"(?i)^\PL*({_WORDS})(\PL|$)|\PL({_WORDS})\PL*$"
_TOTAL_NAME = rf"(?i)^\PL*(grand )?({_SUM_WORDS})\PL*$"
# Below a summary, these name more of the same.
_STATISTIC_NAME = r"(?i)^\PL*(median|min|max|minimum|maximum|std|sd|stdev|var|count|n|\d+%)\PL*$"

_LONG_TABLE = 10  # so many values do not add up to the next one by chance
_ROUNDING = 0.002  # a sum of rounded values is off by less than this share
_MAX_NESTING = 100  # a subtotal may cover so many smaller groups
_TRIAL_CANDIDATES = 40
_MAX_CANDIDATES = 200_000  # in one column. Past them, only its end is searched, to bound memory
_MIN_CONFIRMED = 2 / 3  # of the rows named alike; below this share, the matches are chance
_MAX_FOOTER = 10  # rows of summaries that may end a table


@dataclass(frozen=True)
class _Candidate:
    row: int
    name: str  # "" for the last row, unless it is named like a summary
    values: Array  # (d,)
    above: Array  # (4, d), as `_moments` gives them for all rows above


def find_summary_rows(read: Callable[[], Iterable[pa.Table]], label: str) -> dict[int, str]:
    """Return the name of each summary row, by its number. `read` yields the table's blocks."""
    names: defaultdict[str, dict[int, str]] = defaultdict(dict)
    statistics: dict[int, str] = {}  # rows that belong to a summary above them
    n_rows = 0
    for table in read():
        for column, cells in _text_columns(table):
            if len(names[column]) <= _MAX_CANDIDATES:
                names[column] |= _matching(cells, _SUMMARY_NAME, n_rows)
            else:
                names[column] |= _matching_end(cells, _SUMMARY_NAME, n_rows)
            statistics |= _matching_end(cells, _STATISTIC_NAME, n_rows)
        statistics |= _notes_at_end(table, n_rows)
        n_rows += len(table)
    if n_rows < 3:
        return {}
    found: dict[int, str] = {}
    for named in [each for each in names.values() if each] or [{}]:
        # A trial on the first few shows whether the word is just a level, such as "Average".
        trial = dict(islice(named.items(), _TRIAL_CANDIDATES))
        trial |= {row: name for row, name in named.items() if row >= n_rows - _MAX_FOOTER}
        summaries = _search(read(), trial, n_rows, label)
        if len(trial) < len(named) and 2 * len(summaries) > len(trial):
            summaries = _search(read(), named, n_rows, label)
        found |= summaries
    footer = range(max(found, default=n_rows) + 1, n_rows)
    if all(row in statistics for row in footer):
        found |= {row: statistics[row] for row in footer}
    return dict(sorted(found.items()))


def without_summary_rows(X: Any) -> tuple[Any, bool]:
    """Return a pandas DataFrame with its summaries emptied, and whether it had any."""
    rows = _find_in_frame(X) if isinstance(X, pd.DataFrame) else {}
    if not rows:
        return X, False
    warn_of_summary_rows(rows, "X")
    is_summary = np.isin(np.arange(len(X)), list(rows))
    return X.mask(np.broadcast_to(is_summary[:, None], X.shape)), True


def _find_in_frame(frame: pd.DataFrame) -> dict[int, str]:
    """Search a DataFrame only if its index ends in a summary's name, as with `margins=True`."""
    last = frame.index[-_MAX_FOOTER:]
    levels = range(last.nlevels)
    ends = [label for i in levels for label in last.get_level_values(i) if isinstance(label, str)]
    if not ends or not _matching(pa.array(ends), _SUMMARY_NAME, first_row=0):
        return {}
    names = [pa.array(map(str, frame.index.get_level_values(i)), pa.string()) for i in levels]
    numbers = [
        pa.array(column.to_numpy(np.float64, na_value=np.nan))
        for _, column in frame.select_dtypes("number").items()
    ]
    table = pa.table({str(j): column for j, column in enumerate(names + numbers)})
    return find_summary_rows(lambda: [table], "X")


def warn_of_summary_rows(rows: dict[int, str], label: str) -> None:
    message = f"In {label}, {describe_summary_rows(rows)} count nowhere."
    warnings.warn(message, InputWarning, stacklevel=2)


def describe_summary_rows(rows: dict[int, str]) -> str:
    names = [repr(name) for name in dict.fromkeys(rows.values()) if name]
    called = f" ({', '.join(names[:3])})" if names else ""
    return f"{len(rows):,} rows of totals, means and their notes{called}"


def _search(
    tables: Iterable[pa.Table], names: dict[int, str], n_rows: int, label: str
) -> dict[int, str]:
    """Return the summaries among the rows in `names` and the last row."""
    candidates, total = _measure(tables, {n_rows - 1: ""} | names)
    found = _confirm(candidates, n_rows) | _confirm(_from_below(candidates, total), n_rows=None)
    _refuse_doubtful_total(candidates[-1], found, label)
    return found


def _text_columns(table: pa.Table) -> Iterator[tuple[str, Any]]:
    for name, cells in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type):
            yield name, cells


def _matching(cells: Any, pattern: str, first_row: int) -> dict[int, str]:
    matches = pc.match_substring_regex(cells, pattern).fill_null(False)
    rows = np.flatnonzero(np.asarray(matches))
    return dict(zip((rows + first_row).tolist(), cells.take(rows).to_pylist(), strict=True))


def _matching_end(cells: Any, pattern: str, first_row: int) -> dict[int, str]:
    start = max(len(cells) - _MAX_FOOTER, 0)
    return _matching(cells.slice(start), pattern, first_row + start)


def _notes_at_end(table: pa.Table, first_row: int) -> dict[int, str]:
    """Return the last rows that have no numbers, such as a note of the source."""
    start = max(len(table) - _MAX_FOOTER, 0)
    rows = np.flatnonzero(np.isnan(_numbers(table.slice(start))).all(axis=1))
    return dict.fromkeys((rows + first_row + start).tolist(), "")


def _numbers(table: pa.Table) -> Array:
    """Return a block as floats, with NaN for all that is no finite number."""
    numbers = np.full((table.num_rows, table.num_columns), np.nan, order="F")
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
    for j, cells in enumerate(table.columns):
        if any(test(cells.type) for test in tests):
            numbers[:, j] = cells.cast(pa.float64(), safe=False)
    numbers[~(abs(numbers) < 1e100)] = np.nan  # so that no square overflows
    return numbers


def _moments(numbers: Array) -> Array:
    """Return each column's count, sum, sum of squares and count of values other than 0."""
    present = ~np.isnan(numbers)
    values = np.where(present, numbers, 0)
    return np.array([each.sum(axis=0) for each in (present, values, values**2, values != 0)])


def _measure(tables: Iterable[pa.Table], names: dict[int, str]) -> tuple[list[_Candidate], Array]:
    """Return the rows in `names` with the moments above each, and the moments of all rows."""
    rows = np.array(sorted(names))
    candidates = []
    total: Array = 0
    first_row = 0
    for table in tables:
        numbers = _numbers(table)
        start = 0
        for row in rows[(first_row <= rows) & (rows < first_row + len(table))].tolist():
            total = total + _moments(numbers[start : row - first_row])
            start = row - first_row
            candidates.append(_Candidate(row, names[row], numbers[start].copy(), total))
        total = total + _moments(numbers[start:])
        first_row += len(table)
    return candidates, total


def _from_below(candidates: Sequence[_Candidate], total: Array) -> list[_Candidate]:
    """Return the named candidates as they stand in the table turned upside down."""
    return [
        _Candidate(c.row, c.name, c.values, total - c.above - _moments(c.values[None]))
        for c in reversed(candidates)
        if c.name
    ]


def _confirm(candidates: Sequence[_Candidate], n_rows: int | None) -> dict[int, str]:
    """Return the candidates that summarize the rows since the top, or since an earlier one.

    `n_rows` is None for a table that is turned upside down.
    """
    matched: dict[int, str] = {}
    certain: dict[int, str] = {}
    n_confirmed = n_refuted = n_cells = 0
    summaries: Array = 0  # the moments of the rows matched so far, which are no data
    starts: list[Array] = []  # the moments of the data up to each earlier candidate
    for candidate in candidates:
        data = candidate.above - summaries
        spans = np.array([data - start for start in starts[: -_MAX_NESTING - 1 : -1]] + [data])
        is_footer = n_rows is not None and candidate.row >= n_rows - _MAX_FOOTER
        if is_footer and _is_grand_total(candidate, spans[-1]):
            certain[candidate.row] = candidate.name
        if candidate.name:
            n_terms = _terms_summarized(candidate, spans)
            n_confirmed += n_terms > 1
            n_refuted += n_terms == 0
            n_cells += n_terms * int(np.isfinite(candidate.values).sum())
            if n_terms:
                matched[candidate.row] = candidate.name
        own = _moments(candidate.values[None])
        is_summary = candidate.row in matched or candidate.row in certain
        summaries = summaries + own * is_summary
        starts.append(data + own * (not is_summary))
    trusted = n_confirmed > 0 and n_confirmed >= _MIN_CONFIRMED * (n_confirmed + n_refuted)
    # A few cells add up by chance, as 1 and 2 do to 3, so that counts only at the table's end.
    last_row = 0 if n_rows is None else n_rows - 1
    is_evident = n_cells >= _LONG_TABLE or last_row in matched
    return certain | (matched if trusted and is_evident else {})


def _is_grand_total(candidate: _Candidate, moments: Array) -> bool:
    """Whether a row holds the sums of a long table, which are far larger than its values."""
    count, total, squares, n_nonzero = moments
    is_large = candidate.values**2 * count > 4 * squares
    sums = _equal_sums(candidate.values, moments) & is_large & (n_nonzero >= _LONG_TABLE)
    if candidate.name:
        return bool(sums.any())
    # In a column that doubles, each value is nearly the sum of those above it.
    is_exact = abs(candidate.values - total) <= _half_unit(candidate.values)
    is_evident = sums.sum() > 1 or (sums & is_exact).any()
    return bool(is_evident and 2 * sums.sum() >= np.isfinite(candidate.values).sum())


def _terms_summarized(candidate: _Candidate, spans: Array) -> int:
    """Return how many rows a candidate summarizes, or 0. `spans` is (m, 4, d), nearest first."""
    count, total, squares, n_nonzero = spans.transpose(1, 0, 2)
    values = candidate.values
    filled = np.isfinite(values)
    mean = total / np.maximum(count, 1)
    variance = squares / np.maximum(count, 1) - mean**2
    varies = variance > 1e-10 * mean**2  # or else any row equals the mean
    sums = _equal_sums(values, spans.transpose(1, 0, 2))
    deviation = np.sqrt(np.where(varies, variance, 0))
    # Many whole numbers lie near their column's mean, so they must lie nearer.
    tolerance = np.minimum(_half_unit(values), np.where(values % 1, 0.1, 0.01) * deviation)
    means = varies & (abs(values - mean) <= tolerance + 1e-9 * abs(mean))
    means[1:-1] = False  # among many spans, some mean would match by chance
    if candidate.name.lower() == "count":  # as pandas' `describe` begins
        sums = values == count
    informative = (sums & (n_nonzero > 1)) | means
    enough = 2 * (sums | means).sum(axis=1) > filled.sum()
    enough |= 2 * (sums & informative).sum(axis=1) >= filled.sum()
    enough |= (means | ~varies | ~filled).all(axis=1) & means.any(axis=1)
    if (enough & informative.any(axis=1)).any():
        return int(count[enough & informative.any(axis=1)].max())
    return int(filled.any() and count[0].max() == 1 and 2 * sums[0].sum() >= filled.sum())


def _equal_sums(values: Array, moments: Array) -> Array:
    total = moments[1]
    rounding = np.where(values % 1, _half_unit(values), 0)
    return abs(values - total) <= rounding + _ROUNDING * abs(total) + 1e-9


def _half_unit(values: Array) -> Array:
    """Return half the unit of each value's last decimal."""
    units = 10.0 ** -np.arange(10)[:, None]
    is_multiple = abs(values / units - np.round(values / units)) < 1e-4
    return 0.5 * np.where(is_multiple, units, units[-1]).max(axis=0)


def _refuse_doubtful_total(last: _Candidate, found: dict[int, str], label: str) -> None:
    """Raise for a last row that is named and sized like a total, but holds other sums."""
    is_named = pc.match_substring_regex(pa.scalar(last.name), _TOTAL_NAME).as_py()
    if last.row in found or not is_named:
        return
    count, total, squares, n_nonzero = last.above
    is_large = (last.values**2 * count > 9 * squares) & (abs(last.values) > 0.3 * abs(total))
    if 2 * (is_large & (n_nonzero >= _LONG_TABLE)).sum() >= max(np.isfinite(last.values).sum(), 1):
        raise DataError(
            f"The last row of {label} is named {last.name!r} and is as large as a total, but does "
            "not hold the sums of the rows above it. Remove it or, if it is data, rename it."
        )
