"""Values that a family or a preprocessing step cannot take: where they lie, and how many."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from daskem.errors import format_count, format_list
from daskem.kernels.arrays import Array, SparseRows, concatenate, to_host

#: The remedy wherever missing values are refused.
OMIT_OR_FILL = "Use missing='omit' to leave such rows out, or fill them in."
#: The remedy that any invalid value has, beside its own.
TOLERATE_INVALID = (
    "To continue despite such values, set invalid='missing' or 'omit' (--invalid in a command)."
)


@dataclass(frozen=True)
class InvalidValues:
    """Where some rows break a rule. The row validator makes an error message of it."""

    bad: Array  # marks values, (n, d), or whole rows, (n,)
    demand: str  # the rule, as the first half of a sentence
    remedy: str  # what the user can do, as a whole sentence
    columns: Sequence[int] | None = None  # the positions of those d columns, unless they are all


@dataclass(frozen=True)
class InvalidMarks:
    """Where some rows held invalid values before those were taken out. It stays on the host."""

    cells: SparseRows  # (n, d), true for each such value, in the input's own columns
    whole: Array  # (n,), true for each row that is invalid although no one value is to blame
    omitted: Array  # (n,), true for each row that therefore counts nowhere

    @classmethod
    def blank(cls, n_rows: int, n_columns: int) -> Self:
        """Return the marks of rows in which nothing is invalid."""
        no_rows = np.zeros(n_rows, bool)
        return cls(SparseRows((n_rows, n_columns), dtype=bool), no_rows, no_rows)

    @classmethod
    def join(cls, parts: Sequence["InvalidMarks | None"], sizes: Sequence[int]) -> Self | None:
        """Return the marks of consecutive runs of rows of these sizes, or None if none has any."""
        marked = next(filter(None, parts), None)
        if marked is None:
            return None
        n_columns = marked.cells.shape[1]
        filled = [part or cls.blank(n, n_columns) for part, n in zip(parts, sizes, strict=True)]
        return cls(
            cells=SparseRows(concatenate([part.cells for part in filled])),
            whole=concatenate([part.whole for part in filled]),
            omitted=concatenate([part.omitted for part in filled]),
        )

    @property
    def has_cells(self) -> Array:
        """A mask, (n,), of the rows in which some single value is marked."""
        return np.diff(self.cells.indptr) > 0

    @property
    def is_marked(self) -> Array:
        """A mask, (n,), of the rows that are invalid in a single value or as a whole."""
        return self.has_cells | self.whole

    def __getitem__(self, index: slice | Array) -> "InvalidMarks":
        """Return the marks of the rows that a slice, a mask or an array of positions picks."""
        index = to_host(index)
        return InvalidMarks(self.cells[index], self.whole[index], self.omitted[index])

    def __or__(self, other: Self) -> "InvalidMarks":
        """Return what either has marked in the same rows."""
        cells = self.cells + other.cells  # sparse arrays spell "or" as +
        return InvalidMarks(cells, self.whole | other.whole, self.omitted | other.omitted)


@dataclass(frozen=True)
class InvalidCounts:
    """How many values and rows were invalid. The defaults are the counts of valid rows."""

    n_values: Array | int = 0  # (d,), in each of the input's columns; 0 until there are any
    n_whole_rows: int = 0  # that are invalid although no one value is to blame
    n_rows: int = 0  # that are invalid in either way
    n_omitted: int = 0  # of those rows, the ones that count nowhere

    def __add__(self, other: Self) -> "InvalidCounts":
        return InvalidCounts(
            n_values=self.n_values + other.n_values,
            n_whole_rows=self.n_whole_rows + other.n_whole_rows,
            n_rows=self.n_rows + other.n_rows,
            n_omitted=self.n_omitted + other.n_omitted,
        )

    def by_column(self, n_columns: int) -> Array:
        """Return each column's count, (d,). A row that is invalid as a whole counts in all."""
        return np.full(n_columns, self.n_whole_rows, np.int64) + self.n_values

    def to_report(self, columns: Sequence[Any]) -> dict[str, Any]:
        """Return the counts as reports hold them, given the labels of the input's columns."""
        return invalid_report(self.by_column(len(columns)), self.n_rows, columns)

    def describe(self, columns: Sequence[Any]) -> str:
        """Return the counts as the text of a warning, given the labels of the input's columns."""
        n_values = np.broadcast_to(self.n_values, len(columns))
        most_first = np.argsort(-n_values, kind="stable")[: np.count_nonzero(n_values)]
        findings = [f"{n_values[j]:,} in column {columns[j]!r}" for j in most_first]
        if self.n_whole_rows:
            findings.insert(0, f"{self.n_whole_rows:,} invalid as a whole")
        outcome = "Such rows are left out."
        if self.n_omitted < self.n_rows:
            outcome = "Such values are treated as missing."
            if self.n_omitted:
                outcome += f" That leaves {self.n_omitted:,} of the rows out."
        rows = format_count(self.n_rows, "row")
        return f"X has invalid values in {rows}: {format_list(findings, str)}. {outcome}"


def invalid_report(by_column: Array, n_rows: int, columns: Sequence[Any]) -> dict[str, Any]:
    """Return a report's entries: the count of each column that has invalid values, and the rows."""
    counts = {columns[j]: int(by_column[j]) for j in np.flatnonzero(by_column).tolist()}
    return {"n_invalid": counts, "n_invalid_rows": n_rows}
