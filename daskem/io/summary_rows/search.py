"""Find a table's summary rows: first candidates by their names, and then by their numbers."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from daskem.errors import DataError, InputWarning
from daskem.io.arrow_arrays import is_text_type
from daskem.io.summary_rows.arithmetic import (
    MAX_FOOTER_ROWS,
    RowNames,
    confirm_candidates,
    is_sized_like_total,
    measure_candidates,
    to_floats,
    upside_down,
)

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

_MIN_ROWS = 3  # two rows of data, and their summary
_N_TRIAL_CANDIDATES = 40  # suffice to show whether a name is just a level, such as "Average"
_MAX_CANDIDATES = 200_000  # in one column. Past them, only its end is searched, to bound memory


def find_summary_rows(read: Callable[[], Iterable[pa.Table]], label: str) -> RowNames:
    """Return the summary rows of a table, in order. Each call of `read` yields all its blocks."""
    candidates_by_column = defaultdict[str, RowNames](dict)
    footnotes: RowNames = {}  # rows that belong to a summary, if there is one above them
    n_rows = 0
    for table in read():
        for column, cells in _text_columns(table):
            has_room = len(candidates_by_column[column]) <= _MAX_CANDIDATES
            search = _matching_rows if has_room else _matching_last_rows
            candidates_by_column[column] |= search(cells, _SUMMARY_NAME, n_rows)
            footnotes |= _matching_last_rows(cells, _STATISTIC_NAME, n_rows)
        footnotes |= _last_rows_without_numbers(table, n_rows)
        n_rows += len(table)
    if n_rows < _MIN_ROWS:
        return {}

    def verify(candidates: RowNames) -> RowNames:
        """Read the table, and return the summaries among these rows and the last one."""
        return _verify(read(), {n_rows - 1: ""} | candidates, label)

    summaries: RowNames = {}
    for candidates in list(filter(None, candidates_by_column.values())) or [{}]:
        trial = dict(islice(candidates.items(), _N_TRIAL_CANDIDATES))
        trial |= {row: name for row, name in candidates.items() if row >= n_rows - MAX_FOOTER_ROWS}
        verified = verify(trial)
        if len(trial) < len(candidates) and 2 * len(verified) > len(trial):
            verified = verify(candidates)
        summaries |= verified
    rows_below = range(max(summaries, default=n_rows) + 1, n_rows)
    if all(row in footnotes for row in rows_below):
        summaries |= {row: footnotes[row] for row in rows_below}
    return dict(sorted(summaries.items()))


def without_summary_rows(X: Any) -> tuple[Any, bool]:
    """Return X with NaN in its summary rows if it is a pandas DataFrame, and whether it had any."""
    rows = _find_in_frame(X) if isinstance(X, pd.DataFrame) else {}
    if not rows:
        return X, False
    warn_of_summary_rows(rows, "X")
    is_summary = np.isin(np.arange(len(X)), list(rows))
    return X.mask(np.broadcast_to(is_summary[:, None], X.shape)), True


def warn_of_summary_rows(rows: RowNames, label: str) -> None:
    """Warn that these rows of the table called `label` are ignored."""
    message = f"In {label}, {describe_summary_rows(rows)} count nowhere."
    warnings.warn(message, InputWarning, stacklevel=2)


def describe_summary_rows(rows: RowNames) -> str:
    """Return the phrase by which messages count summary rows and give their first names."""
    names = [repr(name) for name in dict.fromkeys(rows.values()) if name]
    examples = f" ({', '.join(names[:3])})" if names else ""
    return f"{len(rows):,} rows of totals, means and their notes{examples}"


def _find_in_frame(frame: pd.DataFrame) -> RowNames:
    """Return a DataFrame's summary rows, if its index ends in one as after `margins=True`."""
    end = frame.index[-MAX_FOOTER_ROWS:]
    levels = range(end.nlevels)
    last_names = [name for i in levels for name in end.get_level_values(i) if isinstance(name, str)]
    if not last_names or not _matching_rows(pa.array(last_names), _SUMMARY_NAME, first_row=0):
        return {}
    names = [pa.array(map(str, frame.index.get_level_values(i)), pa.string()) for i in levels]
    numbers = [
        pa.array(column.to_numpy(np.float64, na_value=np.nan))
        for _, column in frame.select_dtypes("number").items()
    ]
    table = pa.table({str(j): column for j, column in enumerate(names + numbers)})
    return find_summary_rows(lambda: [table], "X")


def _verify(tables: Iterable[pa.Table], names: RowNames, label: str) -> RowNames:
    """Return those of the named rows that summarize others. `names` must include the last row.

    Raise if the last row is named and sized like a total, but holds other sums.
    """
    candidates, total = measure_candidates(tables, names)
    last = candidates[-1]
    summaries = confirm_candidates(candidates, last_row=last.row)
    summaries |= confirm_candidates(upside_down(candidates, total), last_row=None)
    is_named_total = pc.match_substring_regex(pa.scalar(last.name), _TOTAL_NAME).as_py()
    if last.row not in summaries and is_named_total and is_sized_like_total(last):
        raise DataError(
            f"The last row of {label} is named {last.name!r} and is as large as a total, but does "
            "not hold the sums of the rows above it. Remove it or, if it is data, rename it."
        )
    return summaries


def _text_columns(table: pa.Table) -> Iterator[tuple[str, Any]]:
    """Yield the name and the cells of each column of text."""
    for name, cells in zip(table.column_names, table.columns, strict=True):
        if is_text_type(cells.type):
            yield name, cells


def _matching_rows(cells: Any, pattern: str, first_row: int) -> RowNames:
    """Return the cells that match a pattern, by their row numbers counted from `first_row`."""
    matches = pc.match_substring_regex(cells, pattern).fill_null(False)
    rows = np.flatnonzero(np.asarray(matches))
    return dict(zip((rows + first_row).tolist(), cells.take(rows).to_pylist(), strict=True))


def _matching_last_rows(cells: Any, pattern: str, first_row: int) -> RowNames:
    """Return those of a block's last few cells that match a pattern, by their row numbers."""
    start = max(len(cells) - MAX_FOOTER_ROWS, 0)
    return _matching_rows(cells.slice(start), pattern, first_row + start)


def _last_rows_without_numbers(table: pa.Table, first_row: int) -> RowNames:
    """Return those of a block's last few rows that have no numbers, such as a footnote."""
    start = max(len(table) - MAX_FOOTER_ROWS, 0)
    rows = np.flatnonzero(np.isnan(to_floats(table.slice(start))).all(axis=1))
    return dict.fromkeys((rows + first_row + start).tolist(), "")
