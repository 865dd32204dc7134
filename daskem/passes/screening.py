"""Take invalid values out of each leaf before it is used, if the setting `invalid` says so.

An invalid value becomes NaN, and a row that must be left out becomes a masked one, which is all
NaN. Sparse rows hold no NaN, so there such a row is emptied. The rows keep `InvalidMarks` of what
was done, from which any pass can count it.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from daskem.core.groups import Members
from daskem.core.invalid_values import InvalidCounts, InvalidMarks, InvalidValues
from daskem.core.roles import ColumnRoles, invalid_in_role
from daskem.core.rows import Rows
from daskem.errors import DataError
from daskem.families import capabilities
from daskem.families.base import Family
from daskem.kernels.arrays import (
    AnyArray,
    Array,
    SparseRows,
    has_missing,
    is_sparse,
    map_stored,
    take_columns,
    tiles,
    to_device_of,
    to_host,
)
from daskem.kernels.threads import pass_cache
from daskem.model.e_step import apply_labels
from daskem.model.mixture import Model
from daskem.passes.missing import excluded_mask
from daskem.passes.reduction import Reduction, apply_reductions, refuses_impossible_rows
from daskem.passes.validation import is_within_range, mark_out_of_range, roles_read_by
from daskem.preprocessing import Step

#: The values of the setting `invalid`.
INVALID = ("raise", "missing", "omit")


@dataclass(frozen=True)
class ValueRules:
    """The settings `missing` and `invalid`, which say what such values mean for their rows."""

    missing: str
    invalid: str


@dataclass(frozen=True, eq=False)
class RowScreen:
    """Takes what some families or steps refuse out of rows, and marks where it was.

    Under invalid="missing", a row is still left out if it cannot have a missing value: it is
    sparse, `missing` is "raise", or a family cannot marginalize that value.
    """

    families: Sequence[Family[Any, Any] | Step]
    rules: ValueRules
    #: How many columns the input has, before any preprocessing.
    n_input_columns: int
    #: The input's positions of the values and of each role's columns, unless all are values.
    column_roles: ColumnRoles | None = None
    #: Whether the values still have the input's columns, as they do not after a PCA.
    has_input_columns: bool = True
    #: Whether the input is float16, though a leaf of it may have been widened.
    is_float16: bool = False
    #: If it is given, `reduce` also leaves out the rows that are impossible under this model.
    model: Model | None = None

    def __call__(self, rows: Rows) -> Rows:
        """Return the rows without invalid values, on the same device. They are never modified."""
        with np.errstate(all="ignore"):  # since the families also meet infinite values
            if self._is_valid(rows):
                return rows
            move_back = partial(to_device_of, rows.values)
            return self._without_invalid(rows.map(to_host)).map(move_back)

    def reduce(
        self, reductions: Sequence[Reduction], rows: Rows, catch_errors: bool
    ) -> tuple[Any, ...]:
        """Return each reduction's result for the rows without invalid values or impossible rows.

        To look for impossible rows costs as much as to score them. So if a reduction would refuse
        one, they are looked for only once it has.
        """
        rows = self(rows)
        if self.model is not None:
            if any(map(refuses_impossible_rows, reductions)):
                with suppress(DataError):
                    return apply_reductions(reductions, rows)
            with np.errstate(all="ignore"):
                rows = self._without_impossible(rows, self.model)
        return apply_reductions(reductions, rows, catch_errors)

    def omit_whole_rows(self, rows: Rows, is_invalid: Array) -> Rows:
        """Return the rows with those that a mask, (n,), selects marked as invalid and left out."""
        blank = InvalidMarks.blank(len(rows), self.n_input_columns)
        marks = replace(blank, whole=is_invalid, omitted=is_invalid)
        return _with_marks(rows.map(to_host), marks).map(partial(to_device_of, rows.values))

    def _is_valid(self, rows: Rows) -> bool:
        """Return whether all values are there and valid, which is quick to tell on any device."""
        if not all(map(is_within_range, [rows.values, *rows.column_arrays.values()])):
            return False
        if any(self._invalid_in_role(role, rows) for role in rows.column_arrays):
            return False
        given = self._in_input_type(rows)
        return not any(
            capabilities.invalid_values(family, given.view(roles_read_by(family)), None)
            for family in self.families
        )

    def _invalid_in_role(self, role: str, rows: Rows) -> InvalidValues | None:
        """Describe any finite values that a role's columns cannot hold, such as unseen levels."""
        design = self.column_roles.designs.get(role) if self.column_roles else None
        return invalid_in_role(role, rows.roles[role], design)

    def _in_input_type(self, rows: Rows) -> Rows:
        """Return rows as float16 if the input is, since a support may allow for its rounding."""
        return rows.with_values(rows.values.astype(np.float16)) if self.is_float16 else rows

    def _without_invalid(self, rows: Rows) -> Rows:
        """Return rows on the host with their invalid values made NaN, or their rows left out."""
        found = self._find_refused(rows, among=np.ones(len(rows), bool))
        if not is_within_range(rows.values):
            huge = _as_cells(*_true_cells(mark_out_of_range(rows.values)), rows.values.shape)
            found = replace(found, cells=found.cells + huge)
        role_cells = self._find_in_role_columns(rows)
        if not (found.is_marked.any() or role_cells.nnz):
            return rows

        omitted = (found.whole & ~found.has_cells) | (np.diff(role_cells.indptr) > 0)
        allows_nan = self.rules.missing != "raise" and not is_sparse(rows.values)
        if self.rules.invalid == "missing" and allows_nan:
            values = _float_copy(rows.values)
            values[found.cells.nonzero()] = np.nan
            rows = rows.with_values(values)
            still_refused = self._find_refused(rows, among=found.has_cells)
            omitted |= still_refused.is_marked
        else:
            omitted |= found.has_cells
        marks = self._in_input_columns(found)
        return _with_marks(rows, InvalidMarks(marks.cells + role_cells, marks.whole, omitted))

    def _find_refused(self, rows: Rows, among: Array) -> InvalidMarks:
        """Mark all that the families refuse, by the values' columns, in the rows of a mask.

        Rows that count nowhere anyway are not judged.
        """
        excluded = excluded_mask(rows, self.rules.missing)
        positions = np.flatnonzero(among if excluded is None else among & ~excluded)
        rows = Rows(self._in_input_type(rows).values, rows.column_arrays)
        marks = InvalidMarks.blank(*rows.values.shape)
        for family in self.families:
            for member, columns in _members_with_columns(family, None):
                for refused in _refusals(member, columns, rows=rows, positions=positions):
                    marks |= refused
        return marks

    def _find_in_role_columns(self, rows: Rows) -> SparseRows:
        """Mark the invalid values of roles such as predictors, by the input's columns.

        They cannot be marginalized, so under that rule a missing one is invalid too.
        """
        shape = len(rows), self.n_input_columns
        cells = SparseRows(shape, dtype=bool)
        for role, columns in self.column_roles.roles.items() if self.column_roles else ():
            is_bad = mark_out_of_range(rows.roles[role])
            if invalid := self._invalid_in_role(role, rows):
                is_bad |= invalid.bad
            if self.rules.missing == "marginalize":
                has_values = ~np.isnan(rows.values).all(axis=1, keepdims=True)
                is_bad |= np.isnan(rows.roles[role]) & has_values
            bad_rows, bad_columns = is_bad.nonzero()
            cells += _as_cells(bad_rows, np.array(columns, int)[bad_columns], shape)
        return cells

    def _in_input_columns(self, found: InvalidMarks) -> InvalidMarks:
        """Turn marks by the values' columns into marks by the input's."""
        marks = InvalidMarks.blank(len(found.whole), self.n_input_columns)
        if not self.has_input_columns:
            return replace(marks, whole=found.is_marked)
        if self.column_roles is None:
            return found
        bad_rows, bad_columns = found.cells.nonzero()
        in_input = np.array(self.column_roles.values)[bad_columns]
        cells = _as_cells(bad_rows, in_input, marks.cells.shape)
        return replace(marks, cells=cells, whole=found.whole)

    def _without_impossible(self, rows: Rows, model: Model) -> Rows:
        """Return the rows with those left out to which a model gives a density of 0."""
        is_impossible = _mark_impossible(model, rows, self.rules.missing)
        if not is_impossible.any():
            return rows
        if rows.values.dtype == np.float32:  # a square may only have overflowed
            return self._without_impossible(rows.with_values(rows.values.astype(np.float64)), model)
        return self.omit_whole_rows(rows, is_impossible)


@dataclass(frozen=True)
class CountInvalid:
    """The reduction that gives the `InvalidCounts` of the screened rows of positive weight."""

    label: ClassVar[str] = "count"
    missing: str

    def __call__(self, rows: Rows) -> InvalidCounts:
        """Return the counts of what the marks of these rows record."""
        if rows.invalid is None:
            return InvalidCounts()
        is_invalid = rows.invalid.is_marked
        if rows.weights is not None:
            is_invalid &= to_host(rows.weights > 0)
        if "members" in rows.roles:  # a group is only ever invalid as a whole, with all its rows
            n_rows = int(Members.of(rows).sizes[is_invalid].sum())
            return InvalidCounts(n_whole_rows=n_rows, n_rows=n_rows, n_omitted=n_rows)
        marks = rows.invalid[is_invalid]
        excluded = excluded_mask(rows, self.missing)
        return InvalidCounts(
            n_values=np.bincount(marks.cells.indices, minlength=marks.cells.shape[1]),
            n_whole_rows=int((~marks.has_cells).sum()),
            n_rows=int(is_invalid.sum()),
            n_omitted=0 if excluded is None else int(to_host(excluded)[is_invalid].sum()),
        )


def _members_with_columns(family: Any, columns: Array | None) -> Iterator[tuple[Any, Array | None]]:
    """Yield each member that has columns of its own with their positions, and then the family.

    A `Product` names only what its first member to refuse anything refuses, so a row's other
    invalid values are found by asking each member. `columns` are the family's, or None for all.
    """
    composition = capabilities.composition(family)
    if composition is not None and composition.columns is not None:
        for member, own in zip(composition.members.values(), composition.columns, strict=True):
            positions = np.array(own) if columns is None else columns[list(own)]
            yield from _members_with_columns(member, positions)
    yield family, columns


def _refusals(
    family: Any, columns: Array | None, *, rows: Rows, positions: Array
) -> Iterator[InvalidMarks]:
    """Yield the marks of each fault that a family finds in its columns of the rows at `positions`.

    A family names one kind of fault at a time, so it is asked again without the rows that have it.
    """
    shape = rows.values.shape
    if columns is not None:
        rows = rows.with_values(take_columns(rows.values, columns.tolist()))
    while len(positions):
        judged = rows if len(positions) == len(rows) else rows.map(partial(_take, positions))
        is_missing = np.isnan(judged.values) if has_missing(judged.values) else None
        invalid = capabilities.invalid_values(
            family, judged.view(roles_read_by(family)), is_missing
        )
        if invalid is None or not invalid.bad.max():
            return
        marks = _marks_of(invalid, positions, columns, shape=shape)
        yield marks
        positions = positions[~marks.is_marked[positions]]


def _marks_of(
    invalid: InvalidValues, positions: Array, columns: Array | None, *, shape: tuple[int, int]
) -> InvalidMarks:
    """Return what a family refused in some rows and `columns` as marks of values of this shape.

    Where it refuses a row as a whole, but has only some of the columns, those cells are marked.
    """
    marks = InvalidMarks.blank(*shape)
    if invalid.columns is not None:
        columns = np.array(invalid.columns) if columns is None else columns[list(invalid.columns)]
    if invalid.bad.ndim == 2:
        bad_rows, bad_columns = _true_cells(invalid.bad)
        bad_columns = bad_columns if columns is None else columns[bad_columns]
        return replace(marks, cells=_as_cells(positions[bad_rows], bad_columns, shape))
    bad_rows = positions[np.flatnonzero(invalid.bad)]
    if columns is None:
        return replace(marks, whole=np.isin(np.arange(shape[0]), bad_rows))
    cells = _as_cells(bad_rows.repeat(len(columns)), np.tile(columns, len(bad_rows)), shape)
    return replace(marks, cells=cells)


def _mark_impossible(model: Model, rows: Rows, missing: str) -> Array:
    """Return a mask, (n,), of the rows that no component allows, or none that their label does."""
    excluded = excluded_mask(rows, missing)
    is_judged = np.ones(len(rows), bool) if excluded is None else ~to_host(excluded)
    judged = rows.select(to_device_of(rows.values, is_judged))
    best_joints = np.empty(len(judged))
    with pass_cache({}):
        for tile in tiles(judged.values, model.n_components):
            some = judged[tile]
            best_joints[tile] = to_host(apply_labels(model.joint(some), some.labels).max(axis=1))
    is_impossible = np.zeros(len(rows), bool)
    is_impossible[is_judged] = ~np.isfinite(best_joints)
    return is_impossible


def _with_marks(rows: Rows, marks: InvalidMarks) -> Rows:
    """Return rows on the host with more marks, and with no values in those that the marks omit."""
    if marks.omitted.any():
        emptied = {name: _emptied(a, marks.omitted) for name, a in rows.column_arrays.items()}
        rows = rows.with_values(_emptied(rows.values, marks.omitted)).with_roles(**emptied)
    return replace(rows, invalid=marks if rows.invalid is None else rows.invalid | marks)


def _emptied(values: AnyArray, is_omitted: Array) -> Array:
    """Return a copy of some values with NaN in the marked rows, or with 0 if they are sparse."""
    if is_sparse(values):
        is_in_omitted_row = is_omitted.repeat(np.diff(values.indptr))
        return map_stored(lambda stored: np.where(is_in_omitted_row, 0, stored), values)
    values = _float_copy(values)
    values[is_omitted] = np.nan
    return values


def _float_copy(values: Array) -> Array:
    """Return a copy of dense values that can hold NaN. Floats keep their precision."""
    return values.astype(values.dtype if values.dtype.kind == "f" else np.float64)


def _as_cells(rows: Array, columns: Array, shape: tuple[int, ...]) -> SparseRows:
    """Return a sparse mask of this shape that is true at these pairs of a row and a column."""
    return SparseRows((np.ones(len(rows), bool), (rows, columns)), shape=shape)


def _true_cells(mask: AnyArray) -> tuple[Array, Array]:
    """Return the rows and the columns at which a mask is true, faster than a dense `nonzero`."""
    return mask.nonzero() if is_sparse(mask) else np.divmod(np.flatnonzero(mask), mask.shape[1])


def _take(positions: Array, array: AnyArray) -> AnyArray:
    """Return some rows of a dense or a sparse array. `take` is the faster way for a dense one."""
    return array[positions] if is_sparse(array) else array.take(positions, axis=0)
