"""Find a table's summary rows: first candidates by their names, and then by their numbers."""

import warnings
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from daskem.errors import DataError, InputWarning, format_count
from daskem.io.arrow_arrays import is_text_type
from daskem.io.summary_rows.arithmetic import (
    MAX_FOOTER_ROWS,
    PossibleSummary,
    RowNames,
    confirm_candidates,
    is_sized_like_total,
    measure_candidates,
    moments_of,
    to_floats,
    upside_down,
)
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

_MIN_ROWS = 3  # two rows of data, and their summary
_N_TRIAL_CANDIDATES = 40  # suffice to show whether a name is just a level, such as "Average"
_MAX_CANDIDATES = 200_000  # in one column. Past them, only its end is searched, to bound memory
#: One name more than a trial takes shows whether a column has others.
MAX_FIRST_NAMES = _N_TRIAL_CANDIDATES + 1


@dataclass(frozen=True, kw_only=True)
class Section:
    """Consecutive rows of a table, with what saves the search from reading most of them."""

    first_row: int
    end_row: int
    moments: Array  # (4, d)
    #: By the position of a column: its `first_summary_names`, with the table's numbers of rows.
    first_names: Mapping[int, RowNames]
    read: Callable[[], Iterable[pa.Table]]  # yields its rows


def find_summary_rows(table: pa.Table, label: str) -> RowNames:
    """Return the summary rows of a table in memory, in order."""
    section = Section(
        first_row=0,
        end_row=len(table),
        moments=moments_of(to_floats(table)),
        first_names={j: first_summary_names(cells) for j, cells in _text_columns(table)},
        read=lambda: [table],
    )
    return search_sections([section], table.slice(max(len(table) - MAX_FOOTER_ROWS, 0)), label)


def first_summary_names(cells: Any) -> RowNames:
    """Return the first cells that are named like summaries: enough for a trial, and one more."""
    return _matching_rows(cells, _SUMMARY_NAME, first_row=0, limit=MAX_FIRST_NAMES)


def search_sections(sections: Sequence[Section], footer: pa.Table, label: str) -> RowNames:
    """Return the summary rows of the table that these sections make up, in order.

    `footer` has the table's last `MAX_FOOTER_ROWS` rows. A section is read only if a row in it is
    named like a summary.
    """
    n_rows = sections[-1].end_row
    if n_rows < _MIN_ROWS:
        return {}
    table = _SearchedTable(sections, footer, label)
    columns = sorted({j for each in sections for j, names in each.first_names.items() if names})
    trials = [table.trial_names(column) for column in columns]
    table.measure({row for trial in trials for row in trial})  # in one read for all columns

    summaries = {} if columns else table.verify({})
    for column, trial in zip(columns, trials, strict=True):
        verified = table.verify(trial)
        has_more_names = any(row not in trial for row in table.first_names(column))
        if has_more_names and 2 * len(verified) > len(trial):
            verified = table.verify(table.all_names(column))
        summaries |= verified
    for trial in trials:
        if n_rows - 1 in trial.keys() - summaries.keys():
            table.check_last_row(trial[n_rows - 1])
    if not summaries:
        return {}
    footnotes = table.footnotes()
    rows_below = range(max(summaries) + 1, n_rows)
    if all(row in footnotes for row in rows_below):
        summaries |= {row: footnotes[row] for row in rows_below}
    return dict(sorted(summaries.items()))


class _SearchedTable:
    """A table in sections, which measures each of its candidates once."""

    def __init__(self, sections: Sequence[Section], footer: pa.Table, label: str) -> None:
        self._sections = sections
        self._footer = footer
        self._label = label
        self._n_rows = sections[-1].end_row
        self._footer_row = self._n_rows - len(footer)
        self._total = np.sum([section.moments for section in sections], axis=0)
        self._measured: dict[int, PossibleSummary] = {}

    def first_names(self, column: int) -> RowNames:
        """Return the `first_summary_names` of a whole column."""
        items = (section.first_names.get(column, {}).items() for section in self._sections)
        return dict(islice(chain.from_iterable(items), MAX_FIRST_NAMES))

    def trial_names(self, column: int) -> RowNames:
        """Return the cells of a column that are named like summaries, at its top and its end."""
        first = dict(islice(self.first_names(column).items(), _N_TRIAL_CANDIDATES))
        return first | self._footer_names(column)

    def all_names(self, column: int) -> RowNames:
        """Read a column, and return the cells that are named like summaries."""
        names: RowNames = {}
        for section in self._sections:
            if not section.first_names.get(column):
                continue
            first_row = section.first_row
            for table in section.read():
                room = _MAX_CANDIDATES - len(names)
                names |= _matching_rows(table[column], _SUMMARY_NAME, first_row, limit=room)
                first_row += len(table)
        return names | self._footer_names(column)

    def footnotes(self) -> RowNames:
        """Return the last rows that belong to a summary, if there is one above them."""
        footnotes: RowNames = {}
        for _, cells in _text_columns(self._footer):
            footnotes |= _matching_rows(cells, _STATISTIC_NAME, self._footer_row)
        without_numbers = np.flatnonzero(np.isnan(to_floats(self._footer)).all(axis=1))
        return footnotes | dict.fromkeys((without_numbers + self._footer_row).tolist(), "")

    def verify(self, names: RowNames) -> RowNames:
        """Return those of the named rows and the last one that summarize others."""
        names = {self._n_rows - 1: ""} | names
        self.measure(names)
        candidates = [replace(self._measured[row], name=names[row]) for row in sorted(names)]
        summaries = confirm_candidates(candidates, last_row=self._n_rows - 1)
        return summaries | confirm_candidates(upside_down(candidates, self._total), last_row=None)

    def check_last_row(self, name: str) -> None:
        """Raise if the last row, a measured one that is no summary, looks like a total."""
        if is_sized_like_total(self._measured[self._n_rows - 1]) and _is_total_name(name):
            raise DataError(
                f"The last row of {self._label} is named {name!r} and is as large as a total, but "
                "does not hold the sums of the rows above it. Remove it or, if it is data, rename "
                "it."
            )

    def measure(self, rows: Iterable[int]) -> None:
        """Find the values of these rows and the moments above them, unless they are known."""
        new_rows = sorted(set(rows) - self._measured.keys())
        n_above_footer = bisect_left(new_rows, self._footer_row)
        candidates: list[PossibleSummary] = []
        above = np.zeros_like(self._total)
        for section in self._sections:
            start = bisect_left(new_rows, section.first_row, hi=n_above_footer)
            stop = bisect_left(new_rows, section.end_row, hi=n_above_footer)
            if start < stop:
                candidates += measure_candidates(
                    section.read(), new_rows[start:stop], first_row=section.first_row, above=above
                )
            above = above + section.moments
        if footer_rows := new_rows[n_above_footer:]:
            above = self._total - moments_of(to_floats(self._footer))
            candidates += measure_candidates(
                [self._footer], footer_rows, first_row=self._footer_row, above=above
            )
        self._measured |= {candidate.row: candidate for candidate in candidates}

    def _footer_names(self, column: int) -> RowNames:
        """Return those of a column's last cells that are named like summaries."""
        return _matching_rows(self._footer[column], _SUMMARY_NAME, self._footer_row)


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
    message = f"In {label}, ignoring {describe_summary_rows(rows)}."
    warnings.warn(message, InputWarning, stacklevel=2)


def describe_summary_rows(rows: RowNames) -> str:
    """Return the phrase by which messages count summary rows and give their first names."""
    names = [repr(name) for name in dict.fromkeys(rows.values()) if name]
    examples = f" ({', '.join(names[:3])})" if names else ""
    return f"{format_count(len(rows), 'row')} of totals, means or notes{examples}"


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
    return find_summary_rows(table, "X")


def _is_total_name(name: str) -> bool:
    """Return whether a name is just a word for a total."""
    return bool(pc.match_substring_regex(pa.scalar(name), _TOTAL_NAME).as_py())


def _text_columns(table: pa.Table) -> Iterator[tuple[int, Any]]:
    """Yield the position and the cells of each column of text."""
    return ((j, cells) for j, cells in enumerate(table.columns) if is_text_type(cells.type))


def _matching_rows(cells: Any, pattern: str, first_row: int, limit: int | None = None) -> RowNames:
    """Return up to `limit` cells that match a pattern, by their rows counted from `first_row`."""
    matches = pc.match_substring_regex(cells, pattern).fill_null(False)
    rows = np.flatnonzero(np.asarray(matches))[:limit]
    return dict(zip((rows + first_row).tolist(), cells.take(rows).to_pylist(), strict=True))
