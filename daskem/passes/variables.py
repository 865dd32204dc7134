"""Read the variables that are no part of a model, from rows or from groups of rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from daskem.core.groups import Members
from daskem.core.roles import MAX_MAGNITUDE
from daskem.core.rows import Rows
from daskem.errors import DataError
from daskem.kernels.arrays import Array, to_host

_COPY = "copy of column "


def copy_role(position: int) -> str:
    """Return the role of a variable that repeats the model's input column at this position."""
    return f"{_COPY}{position}"


def read_variable(rows: Rows, role: str) -> Array:
    """Return a variable, (n,). A copy of a column has NaN wherever that column was invalid."""
    values = to_host(rows.roles[role])
    if rows.invalid is None or not role.startswith(_COPY):
        return values
    is_invalid = rows.invalid.cells[:, [int(role.removeprefix(_COPY))]].toarray()[:, 0]
    return np.where(is_invalid, np.nan, values)


@dataclass(frozen=True)
class VariableReader:
    """Reads some variables, and refuses a huge value."""

    #: The role that holds each variable, with what messages call the variable.
    names: Mapping[str, str]
    #: Returns what messages call the user's row with a given number.
    name_row: Callable[[int], str]
    #: By their roles, the levels of those variables that hold the positions of levels.
    levels: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    #: Whether an infinite or huge value is a missing one, and not an error.
    skips_huge: bool = False

    @property
    def n_levels(self) -> list[int]:
        """The number of each variable's levels, which is 0 for one of numbers."""
        return [len(self.levels.get(role, ())) for role in self.names]

    def read(self, rows: Rows, kept: Array) -> Array:
        """Return the variables of the marked rows, (n, m). A group must have one value of each."""
        groups = self._read_groups(rows, kept)
        if groups is not None:
            return self._constant(groups)
        return self._without_huge(self._stack(rows)[kept], rows.first_row + np.flatnonzero(kept))

    def weighted(self, rows: Rows, kept: Array, resp: Array) -> Iterator[tuple[Array, Array]]:
        """Yield the variables of the marked rows, a few at a time, each with its rows' `resp`.

        A group shares its responsibilities evenly among those of its rows that have the variable.
        """
        groups = self._read_groups(rows, kept)
        if groups is None:
            yield self.read(rows, kept), resp
            return
        for column in groups.rows.values.T[:, :, None]:
            n_known = groups.sum((~np.isnan(column)).astype(np.intp))
            yield column, groups.repeat(resp / np.maximum(n_known, 1))

    def _read_groups(self, rows: Rows, kept: Array) -> Members | None:
        """Return the variables in the rows of the marked groups, or None if there are no groups."""
        if "variables" not in rows.roles:
            return None
        groups = cast(Members, rows.roles["variables"])[kept]
        values = self._without_huge(self._stack(groups.rows), groups.rows.roles["numbers"])
        return replace(groups, rows=groups.rows.with_values(values))

    def _stack(self, rows: Rows) -> Array:
        """Return the variables of the user's own rows side by side, (n, m)."""
        return np.column_stack([read_variable(rows, role) for role in self.names])

    def _without_huge(self, values: Array, numbers: Array) -> Array:
        """Return the variables of the rows with these numbers, or raise if one value is huge."""
        is_huge = np.abs(values) > MAX_MAGNITUDE
        if self.skips_huge:
            return np.where(is_huge, np.nan, values)
        if is_huge.any():
            row, column = np.argwhere(is_huge)[0]
            name, where = list(self.names.values())[column], self.name_row(int(numbers[row]))
            raise DataError(
                f"{name} holds {values[row, column]} at {where}. Replace that value with NaN."
            )
        return values

    def _constant(self, groups: Members) -> Array:
        """Return each group's one known value of each variable, or raise if it has several."""
        values = groups.rows.values
        highest = np.fmax.reduceat(values, groups.starts)
        is_lower = values < groups.repeat(highest)
        if not is_lower.any():
            return highest
        row, column = np.argwhere(is_lower)[0]
        role, name = list(self.names.items())[column]
        first = groups.repeat(groups.starts)[row]
        other = first + np.argmax(values[first:, column] == groups.repeat(highest)[row, column])

        def describe(position: int) -> str:
            """Return a value as the user gave it, with its row."""
            value = float(values[position, column])
            shown = self.levels[role][int(value)] if role in self.levels else value
            return f"{shown!r} at {self.name_row(int(groups.rows.roles['numbers'][position]))}"

        raise DataError(
            f"{name} varies within a group: it is {describe(min(row, other))}, and "
            f"{describe(max(row, other))}. An outcome belongs to a whole group, so give its rows "
            "one value, such as their mean or the last, or NaN. Alternatively, use describe."
        )
