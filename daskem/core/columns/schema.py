"""What is known of a table's columns before any row is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from daskem.core.columns.design import Design
from daskem.core.columns.levels import as_level
from daskem.core.columns.spellings import Lookup
from daskem.errors import ArgumentError, DataError

_MAX_LISTED = 30  # columns, in an error message


class TextError(DataError, TypeError):
    """The error for values that are not numbers. As with NumPy, callers may catch either base."""


def as_label(label: Any) -> str | int | float:
    """Return a column's label as a number or as text, which a model file can hold."""
    if isinstance(label, tuple):  # as Parquet spells a MultiIndex
        return str(tuple(map(str, label)))
    label = as_level(label)
    if isinstance(label, np.generic):
        label = label.item()
    is_nan = label != label
    return "nan" if is_nan else label


def as_column_list(columns: Any) -> list[Any]:
    """Return as a list what a user gave as either one column or several."""
    is_one = isinstance(columns, str) or not np.iterable(columns)
    return [columns] if is_one else list(columns)


def read_column(argument: str, column: Any) -> Any:
    """Return a column's name or position as plain text or a plain number, or refuse it."""
    if not isinstance(column, str | Real):
        raise ArgumentError(
            f"{argument} takes the name or the position of a column of X, but got a "
            f"{type(column).__name__}. Put those values into X, and name their column."
        )
    return column.item() if isinstance(column, np.generic) else column


def read_columns(argument: str, columns: Any) -> tuple[Any, ...]:
    """Return the names or positions of no column, one or several."""
    is_data = hasattr(columns, "iloc")  # whose values or labels would pass for names
    given = [] if columns is None else [columns] if is_data else as_column_list(columns)
    return tuple(read_column(argument, column) for column in given)


def are_positions(labels: Sequence[Any]) -> bool:
    """Return whether labels are 0, 1, 2, ..., which is what columns without labels are given."""
    return list(labels) == list(range(len(labels)))


@dataclass(frozen=True)
class Schema:
    """The names of a table's columns, which of them hold text, and whether its rows are sparse."""

    names: tuple[str | int, ...]  # positions, where the columns have no names
    text: frozenset[int] = frozenset()  # the columns whose values may be hashes of text
    sparse: bool = False
    labels: tuple[Any, ...] = ()  # from `as_label`, where they are not all text, as years are not
    #: The designs of the table's other columns, such as a regression's predictors, by their role.
    designs: Mapping[str, Design] = field(default_factory=dict, compare=False)
    #: By heading, the first bad cell of each column in `text` that mostly spells numbers, with its
    #: row.
    bad_cells: Mapping[Any, tuple[str, int]] = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, labels: Sequence[Any], n_columns: int) -> "Schema":
        """Return the schema of columns with these labels, which are names only if all are text."""
        if len(labels) and all(isinstance(label, str) for label in labels):
            return cls(tuple(labels))
        return cls(tuple(range(n_columns)), labels=() if are_positions(labels) else tuple(labels))

    @property
    def headings(self) -> tuple[Any, ...]:
        """What the user calls the columns: their labels if they have any, and else their names."""
        return self.labels or self.names

    def find(self, column: Any) -> int:
        """Return the position of a column that is given by label or position."""
        return self.find_all([column])[0]

    def find_all(self, columns: Sequence[Any]) -> list[int]:
        """Return the positions of columns. Integers are positions unless all of them are labels."""
        lookup = Lookup(self.labels or (name for name in self.names if isinstance(name, str)))
        matches = [lookup.find(as_label(column)) for column in columns]
        integers = [i for i, column in enumerate(columns) if isinstance(column, Integral)]
        # An integer does not match a name such as "3" while it can be a position.
        if not self.labels or not all(matches[i] for i in integers):
            for i in integers:
                if 0 <= columns[i] < len(self.headings):
                    matches[i] = [int(columns[i])]
        for column, positions in zip(columns, matches, strict=True):
            if not positions:
                listed = ", ".join(map(repr, self.headings[:_MAX_LISTED]))
                more = ", ..." if len(self.headings) > _MAX_LISTED else ""
                raise ArgumentError(f"X has no column {column!r}. Choose among {listed}{more}.")
        return [positions[0] for positions in matches]

    def find_groups(self, groups: Sequence[Sequence[Any]]) -> list[list[int]]:
        """Return the positions of several groups of columns, all by label or all by position."""
        # A tuple is several columns, unless it is the label of one, as in a MultiIndex.
        groups = [[group] if as_label(group) in self.headings else group for group in groups]
        positions = iter(self.find_all([column for group in groups for column in group]))
        return [[next(positions) for _ in group] for group in groups]

    def take(self, positions: Sequence[int]) -> "Schema":
        """Return the schema of the columns at these positions."""
        text = frozenset(i for i, position in enumerate(positions) if position in self.text)
        names = tuple(self.names[i] for i in positions)
        labels = tuple(self.labels[i] for i in positions) if self.labels else ()
        return replace(self, names=names, text=text, labels=labels)

    def refuse_bad_cell(self, position: int) -> None:
        """Raise if a column holds text only because some cells among its numbers are bad."""
        column = self.headings[position]
        if column in self.bad_cells:
            cell, row = self.bad_cells[column]
            raise TextError(
                f"Column {column!r} holds {cell!r} at row {row}, among its numbers. Correct that "
                "cell, or pass invalid='missing' to treat such cells as missing values."
            )

    def check(self, family: str, takes_sparse: bool, *, can_share: bool = True) -> None:
        """Raise unless the named family, which needs numbers, can take these columns.

        One that `can_share` a row with other families could leave a column of text to those.
        """
        if self.text:
            self.refuse_bad_cell(min(self.text))
            column = self.headings[min(self.text)]
            others = ", drop it, or give it the Categorical family in a Product"
            raise TextError(
                f"Column {column!r} holds text, but {family} needs numbers. "
                f"Convert it to numbers{others if can_share else ''}."
            )
        if self.sparse and not takes_sparse:
            raise TextError(f"X is sparse, but {family} needs dense data. Use X.toarray().")
