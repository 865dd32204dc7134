"""Turn rows into groups. In between, each row is a line of one matrix, which can be shuffled."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from daskem.core.groups import Members
from daskem.core.rows import Rows
from daskem.errors import DataError
from daskem.kernels.arrays import Array
from daskem.passes.missing import is_counted
from daskem.passes.validation import RowValidator

#: The first columns of the matrix. The values follow, and then the columns of each other role.
KEY, NUMBER, WEIGHT, LABEL = range(4)


@dataclass(frozen=True)
class Grouping:
    """How one table's rows become lines of the matrix, and those become groups."""

    #: Of the table's rows. It has the names of their columns and of each role's.
    validator: RowValidator
    #: Which of "sample_weight" and "labels" the rows have.
    roles: tuple[str, ...]
    #: The text that each hash among the values stands for.
    texts: Mapping[float, str] = field(default_factory=dict)

    @property
    def role_widths(self) -> dict[str, int]:
        """The number of columns of each role, except for that of the groups."""
        columns = self.validator.role_columns
        return {role: len(names) for role, names in columns.items() if role != "groups"}

    @property
    def width(self) -> int:
        """The number of columns of the matrix."""
        return LABEL + 1 + len(self.validator.columns) + sum(self.role_widths.values())

    def to_lines(self, rows: Rows) -> Array:
        """Return the lines of consecutive rows, in which a row that does not count weighs 0."""
        return np.column_stack(
            [
                rows.roles["groups"] + 0.0,  # since −0 would be hashed as another key than 0
                rows.first_row + np.arange(len(rows)),
                np.where(is_counted(rows, self.validator.missing), rows.weights_or_ones(), 0.0),
                np.full(len(rows), -1) if rows.labels is None else rows.labels,
                rows.values,
                *(rows.roles[role] for role in self.role_widths),
            ]
        )

    def to_groups(self, lines: Array) -> Rows:
        """Return a row for each group in some lines, which must be all the lines of those groups.

        The result does not depend on the order of the lines. Its values are only placeholders.
        """
        order = np.flatnonzero(lines[:, WEIGHT] > 0)
        lines = lines[order[np.lexsort([lines[order, NUMBER], lines[order, KEY]])]]
        starts = np.flatnonzero(np.diff(lines[:, KEY], prepend=np.nan) != 0)
        d = len(self.validator.columns)
        ends = np.cumsum([LABEL + 1, d, *self.role_widths.values()])
        _, values, *arrays = map(np.ascontiguousarray, np.hsplit(lines, ends[:-1]))
        of_rows = dict(zip(self.role_widths, arrays, strict=True))
        covariates = of_rows.pop("covariates", None)
        rows = Rows(values, {**of_rows, "numbers": lines[:, NUMBER].copy()}, texts=self.texts)
        members = Members(rows, sizes=np.diff(starts, append=len(lines)))

        roles: dict[str, Any] = {"members": members}
        if "sample_weight" in self.roles:
            roles["sample_weight"] = self._constant(lines[:, WEIGHT], members, "sample_weight")
        if "labels" in self.roles:  # a row without a label takes that of its group
            labels = lines[:, LABEL]
            known = members.repeat(np.maximum.reduceat(labels, starts))
            roles["labels"] = self._constant(np.where(labels < 0, known, labels), members, "labels")
        if covariates is not None:
            pairs = zip(covariates.T, self.validator.role_columns["covariates"], strict=True)
            columns = [self._constant(x, members, f"The covariate {name}") for x, name in pairs]
            roles["covariates"] = np.column_stack(columns)
        return Rows(np.zeros((len(members), d), np.int8), roles)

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
