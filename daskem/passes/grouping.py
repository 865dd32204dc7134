"""Turn rows into groups. In between, each row is a line of one matrix, which can be shuffled."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from daskem.core.groups import Members
from daskem.core.roles import ROLES
from daskem.core.rows import Rows
from daskem.errors import DataError
from daskem.kernels.arrays import Array
from daskem.passes.missing import is_counted
from daskem.passes.validation import RowValidator
from daskem.passes.variables import read_variable

#: The first columns of the matrix. Any weights and labels follow, then the values, and then the
#: columns of each other role.
KEY, NUMBER = range(2)


@dataclass(frozen=True)
class Grouping:
    """How one table's rows become lines of the matrix, and those become groups."""

    #: Of the table's rows. It has the names of their columns and of each role's.
    validator: RowValidator
    #: Which of "sample_weight" and "labels" the rows have, and the roles of any variables.
    roles: tuple[str, ...]
    #: The text that each hash among the values stands for.
    texts: Mapping[float, str] = field(default_factory=dict)
    #: Whether each row is to get its group's result, even if the row itself does not count.
    for_each_row: bool = False

    @property
    def role_widths(self) -> dict[str, int]:
        """The number of columns of each role, except for that of the groups."""
        columns = self.validator.role_columns
        return {role: len(names) for role, names in columns.items() if role != "groups"}

    @property
    def variables(self) -> list[str]:
        """The roles of the variables that are no part of the model."""
        return [role for role in self.roles if role not in ROLES]

    @property
    def keeps_uncounted(self) -> bool:
        """Whether a row that does not count gets a line too, for its variables or for a result."""
        return self.for_each_row or bool(self.variables)

    @property
    def widths(self) -> dict[str, int]:
        """The number of columns in each part of the matrix, in their order."""
        firsts = dict.fromkeys(("keys", "numbers", *self.roles), 1)
        last = {"counted": 1} if self.keeps_uncounted else {}
        return {**firsts, "values": len(self.validator.columns), **self.role_widths, **last}

    @property
    def width(self) -> int:
        """The number of columns of the matrix."""
        return sum(self.widths.values())

    def to_lines(self, rows: Rows) -> Array:
        """Return a line for each of some consecutive rows, except for those that are not needed."""
        counted = is_counted(rows, self.validator.missing)
        parts = {
            **rows.roles,
            **{role: read_variable(rows, role) for role in self.variables},
            "keys": rows.roles["groups"] + 0.0,  # since −0 would be hashed as another key than 0
            "numbers": rows.first_row + np.arange(len(rows)),
            "values": rows.values,
            "counted": counted,
        }
        lines = np.column_stack([parts[name] for name in self.widths])
        kept = counted
        if self.keeps_uncounted:
            kept = ~np.isnan(lines[:, KEY]) & (rows.weights_or_ones() > 0)
            if rows.invalid is not None and not self.for_each_row:
                kept &= ~rows.invalid.omitted
        return lines if kept.all() else lines[kept]

    def to_groups(self, lines: Array) -> Rows:
        """Return a row for each group in some lines, which must be all the lines of those groups.

        The result does not depend on the order of the lines. Its values are only placeholders.
        """
        order = all_order = np.lexsort([lines[:, NUMBER], lines[:, KEY]])
        if self.keeps_uncounted:
            order = order[lines[order, -1] > 0]
        blocks = np.hsplit(lines, np.cumsum(list(self.widths.values()))[:-1])
        parts = {name: x.take(order, 0) for name, x in zip(self.widths, blocks, strict=True)}
        starts = np.flatnonzero(np.diff(parts["keys"][:, 0], prepend=np.nan) != 0)
        of_rows = {role: parts[role] for role in self.role_widths if role != "covariates"}
        rows = Rows(
            parts["values"], {**of_rows, "numbers": parts["numbers"][:, 0]}, texts=self.texts
        )
        members = Members(rows, sizes=np.diff(starts, append=len(order)))

        roles: dict[str, Any] = {"members": members}
        if "sample_weight" in parts:
            weights = parts["sample_weight"][:, 0]
            roles["sample_weight"] = self._constant(weights, members, "sample_weight")
        if "labels" in parts:  # a row without a label takes that of its group
            labels = parts["labels"][:, 0]
            known = members.repeat(np.maximum.reduceat(labels, starts))
            roles["labels"] = self._constant(np.where(labels < 0, known, labels), members, "labels")
        if "covariates" in parts:
            pairs = zip(
                parts["covariates"].T, self.validator.role_columns["covariates"], strict=True
            )
            columns = [self._constant(x, members, f"The covariate {name}") for x, name in pairs]
            roles["covariates"] = np.column_stack(columns)
        if self.keeps_uncounted:
            in_groups = all_order[np.isin(lines[all_order, KEY], parts["keys"][starts])]
            roles["variables"] = self._variables_in(lines[in_groups])
        return Rows(np.zeros((len(members), rows.values.shape[1]), np.int8), roles)

    def _variables_in(self, lines: Array) -> Members:
        """Return the rows of some sorted lines, with no values but their numbers and variables."""
        firsts = zip(("numbers", *self.roles), lines.T[NUMBER:], strict=False)
        roles = {name: x.copy() for name, x in firsts if name not in ROLES}
        sizes = np.unique(lines[:, KEY], return_counts=True)[1]
        return Members(Rows(np.empty((len(lines), 0)), roles), sizes)

    def _constant(self, values: Array, members: Members, name: str) -> Array:
        """Return each group's one value among those of its rows, or raise if it has several."""
        firsts = values[members.starts]
        differs = values != members.repeat(firsts)
        if not differs.any():
            return firsts
        positions = members.repeat(members.starts)[differs.argmax()], differs.argmax()
        first, other = (
            self.validator.name_row(int(members.rows.roles["numbers"][i])) for i in positions
        )
        (groups,) = self.validator.role_columns["groups"]
        raise DataError(
            f"{name} varies within a group: {first} and {other} differ in it, but have the same "
            f"{groups}. A group belongs to one component, so give all its rows the same value."
        )
