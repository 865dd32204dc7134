"""Checks of the values, made leaf by leaf inside a pass that runs anyway."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NoReturn

import numpy as np

from daskem.core.columns.design import Design
from daskem.core.groups import Members
from daskem.core.invalid_values import OMIT_OR_FILL, TOLERATE_INVALID, InvalidValues
from daskem.core.roles import MAX_MAGNITUDE, ROLES, invalid_in_role, role_named
from daskem.core.rows import Rows
from daskem.errors import DataError
from daskem.families import capabilities
from daskem.families.base import Family
from daskem.kernels.arrays import AnyArray, Array, is_sparse, map_stored, to_dense, to_host
from daskem.model.mixture import Model
from daskem.passes.missing import excluded_mask, is_counted, omitted_mask
from daskem.preprocessing import Step

_MAX_BLAMED_COLUMNS = 2000  # that are tried one by one, each at the cost of a whole row's density


@dataclass(frozen=True, eq=False)
class RowValidator:
    """Raises `DataError`, with the row and the column, for what a family or a step cannot take.

    It is also a reduction, which checks the rows and has no result.
    """

    label: ClassVar[str] = "check"
    family: Family[Any, Any] | Step
    #: What messages call each column.
    columns: Sequence[str]
    #: The rule for missing values: "marginalize", "omit" or "raise".
    missing: str
    n_components: int
    #: Returns what messages call the row with a given number.
    name_row: Callable[[int], str]
    #: Whether some rows are all NaN and no data. They pass even if `missing` is "raise".
    has_empty_rows: bool
    #: Whether the input is float16, though a leaf of it may have been widened.
    is_float16: bool = False
    #: What messages call the columns of each role that the input's own columns fill.
    role_columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    #: The levels that those columns may hold, for each role that has any.
    designs: Mapping[str, Design] = field(default_factory=dict)
    #: Where the rows are groups, returns what messages call the user's row with a given number.
    name_member: Callable[[int], str] = str

    def __call__(self, rows: Rows) -> None:
        """Raise `DataError` if a value of these rows, or of their roles' columns, is refused."""
        for name, columns in self.role_columns.items():
            replace(self, columns=columns)._check_role_columns(name, rows)
        if rows.invalid is None and is_within_range(rows.values):
            self._check_support(rows, rows, is_missing=None, positions=None)
        else:
            self._check_finite(rows)
            on_host = rows.map(to_host)
            excluded: AnyArray = excluded_mask(on_host, self.missing)
            positions = np.flatnonzero(~excluded)
            kept = on_host[positions]
            is_missing = None if is_sparse(kept.values) else np.isnan(kept.values)
            self._check_support(rows, kept, is_missing, positions)

        def name_position(position: int) -> str:
            """Return what messages call the row at this position among these rows."""
            return self.name_row(rows.first_row + position)

        for name, role in ROLES.items():
            if role.check is not None and name in rows.roles:
                role.check(rows.roles[name], name_position, self.n_components)

    def check_possible(self, model: Model, scores: Array, rows: Rows) -> None:
        """Raise for the first row whose score is not finite, with the value to blame if one is."""
        is_impossible = ~np.isfinite(scores)
        if not is_impossible.any():
            return
        position = int(is_impossible.argmax())
        row = rows[position : position + 1].map(to_host)
        where = self.name_row(row.first_row)
        if "members" in row.roles:
            where = (
                f"the group of {self.name_member(int(Members.of(row).rows.roles['numbers'][0]))}"
            )
        demand = (
            f"{where[0].upper()}{where[1:]} is impossible under every component that it may "
            "belong to"
        )
        remedy = (
            "Drop it, fit with a prior, or use starting values and training data that make such a "
            "row possible. A fitted model leaves such rows out if you set invalid='omit' "
            "(--invalid in a command)."
        )
        blamed = _find_impossible_value(model, row)
        if blamed is None:
            raise DataError(f"{demand}: its density is 0. {remedy}")
        self._refuse(InvalidValues(blamed, f"{demand}. Its density must be > 0", remedy), row)

    def _check_finite(self, rows: Rows) -> None:
        """Raise for a value that is infinite or huge, or that is NaN where that is not allowed."""
        values = rows.values
        demand = f"X must be finite and within ±{MAX_MAGNITUDE:g}"
        is_bad = mark_out_of_range(values)
        if values.shape[1] and is_bad.max():  # rows whose response is predicted have no values
            remedy = "Drop such rows, make the value NaN, or rescale it."
            if is_sparse(values):
                remedy = "Drop such rows. Only dense data can have missing values."
            self._refuse(InvalidValues(is_bad, demand, f"{remedy} {TOLERATE_INVALID}"), rows)
        if self.missing != "raise" or is_sparse(values):
            return
        is_missing = np.isnan(values)
        if (omitted := omitted_mask(rows)) is not None:
            is_missing &= ~omitted[:, None]
        if self.has_empty_rows:
            is_missing &= ~is_missing.all(axis=1, keepdims=True)
        if is_missing.any():
            remedy = "Fill it in, or use missing='marginalize' or 'omit'."
            self._refuse(InvalidValues(is_missing, "missing='raise' allows no NaN", remedy), rows)

    def _check_role_columns(self, role: str, rows: Rows) -> None:
        """Raise for a value in a role's columns that is invalid, unless its row is omitted."""
        columns = Rows(rows.roles[role], {}, rows.first_row, rows.texts, invalid=rows.invalid)
        if invalid := invalid_in_role(role, columns.values, self.designs.get(role)):
            is_bad = invalid.bad & is_counted(rows, self.missing)[:, None]
            if is_bad.any():
                remedy = f"{invalid.remedy} {TOLERATE_INVALID}"
                self._refuse(InvalidValues(is_bad, invalid.demand, remedy), columns)
        if is_within_range(columns.values):
            return
        self._check_finite(columns)
        if self.missing != "marginalize":
            return
        has_values = ~np.isnan(rows.values).all(axis=1, keepdims=True)
        is_missing = np.isnan(columns.values) & has_values
        if is_missing.any():
            demand = f"The model does not allow missing {role_named(role).noun or role}"
            self._refuse(InvalidValues(is_missing, demand, OMIT_OR_FILL), columns)

    def _check_support(
        self, rows: Rows, kept: Rows, is_missing: Array | None, positions: Array | None
    ) -> None:
        """Raise if the family refuses one of the `kept` rows, which lie at these positions."""
        if not len(kept):
            return
        roles = roles_read_by(self.family)
        invalid = capabilities.invalid_values(self.family, kept.view(roles), is_missing)
        if invalid and self.is_float16:  # a support may allow for the type's rounding
            halves = kept.with_values(kept.values.astype(np.float16)).view(roles)
            invalid = capabilities.invalid_values(self.family, halves, is_missing)
        if invalid:
            remedy = f"{invalid.remedy} {TOLERATE_INVALID}"
            self._refuse(replace(invalid, remedy=remedy), rows, positions)

    def _refuse(
        self, invalid: InvalidValues, rows: Rows, positions: Array | None = None
    ) -> NoReturn:
        """Raise `DataError` for the first marked value or row.

        `positions` says which of the rows the marks are for, unless they are for all.
        """
        position, *marked_column = (int(index[0]) for index in invalid.bad.nonzero())
        if positions is not None:
            position = positions[position]
        cells = to_dense(rows.values[position : position + 1])[0]
        where = self.name_row(rows.first_row + position)
        if marked_column:
            j = marked_column[0] if invalid.columns is None else invalid.columns[marked_column[0]]
            text = rows.texts.get(float(cells[j]))
            value = str(cells[j]).replace("nan", "NaN") if text is None else repr(text)
            finding = f"column {self.columns[j]} holds {value} at {where}"
        else:
            shown = cells if invalid.columns is None else cells[invalid.columns]
            finding = f"{where} holds {np.array2string(shown, threshold=8)}"
        raise DataError(f"{invalid.demand}, but {finding}. {invalid.remedy}")


def roles_read_by(family: Family[Any, Any] | Step) -> tuple[str, ...]:
    """Return the roles that a family reads beside the values. A preprocessing step reads none."""
    return family.row_roles if isinstance(family, Family) else ()


def mark_out_of_range(values: AnyArray) -> AnyArray:
    """Return a mask, (n, d), of the values that are infinite or huge, or NaN in sparse rows."""
    if is_sparse(values):
        return map_stored(lambda x: ~(abs(x.astype(np.float64)) <= MAX_MAGNITUDE), values)
    return abs(values.astype(np.float64)) > MAX_MAGNITUDE


def is_within_range(values: AnyArray) -> bool:
    """Return whether all values are finite and not huge, which also means that none is NaN."""
    stored = values.data if is_sparse(values) else values
    if stored.dtype.kind != "f" or stored.size == 0:
        return True
    return -MAX_MAGNITUDE <= float(stored.min()) <= float(stored.max()) <= MAX_MAGNITUDE


def _find_impossible_value(model: Model, row: Rows) -> Array | None:
    """Return a mask, (1, d), of one row's first value that no component allows even by itself."""
    if model.groups is not None:  # a group's values are only placeholders
        return None
    cells = to_dense(row.values)
    n_columns = cells.shape[1]
    for column in range(min(n_columns, _MAX_BLAMED_COLUMNS)):
        alone = np.where(np.arange(n_columns) == column, cells, np.nan)
        seen = row.with_values(alone).view(model.family.row_roles)
        if capabilities.invalid_values(model.family, seen, np.isnan(alone)):
            return None  # the family cannot judge a value without the others
        if np.isneginf(model.joint(row.with_values(alone))).all():
            return ~np.isnan(alone)
    return None
