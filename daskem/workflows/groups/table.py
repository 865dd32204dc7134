"""The table that has one row for each group of another table."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np

from daskem.core.columns.levels import level_code
from daskem.core.columns.spellings import normalize_text, warn_of_similar_levels
from daskem.core.roles import ROLES, ColumnRoles
from daskem.core.rows import Rows
from daskem.engine.blocks import as_plain_array, as_rows, translate_values
from daskem.engine.devices.cpu import Device
from daskem.engine.maps.chunks import ChunkStart, chunk_starts, map_chunks, map_chunks_inline
from daskem.engine.reduction.runner import open_runner
from daskem.engine.reduction.sources import align_role
from daskem.engine.shuffle import gather_by_key
from daskem.engine.table import with_chunk_sizes
from daskem.errors import DataError
from daskem.inputs.input_table import FittedSteps, InputTable
from daskem.kernels.arrays import AnyArray, Array
from daskem.passes.group_names import SampleGroupNames
from daskem.passes.grouping import KEY, Grouping
from daskem.passes.missing import NO_ROWS
from daskem.passes.screening import RowScreen
from daskem.passes.survey import RowCounts, Survey
from daskem.passes.validation import RowValidator

# Of the lines that are shuffled, in one chunk of groups: 16 MB. A smaller table is grouped in
# memory. This alone sets the groups' order, so the input's chunks change no bit of a fit.
_CHUNK_CELLS = 1 << 21


class NoGroupsError(DataError):
    """No row of a table counts, so it has no groups."""


@dataclass(frozen=True, kw_only=True)
class GroupTable(InputTable):
    """A table of groups. Its values are placeholders, and its role "members" holds their rows."""

    #: The table that was grouped, with chunks of known sizes.
    rows: InputTable
    row_counts: RowCounts
    #: The groups as `Rows`: one value, or one for each chunk of a Dask array.
    groups: Any

    @property
    def given(self) -> InputTable:
        """The table of the user's own rows, before any preprocessing."""
        return self.rows.given

    @property
    def is_kept(self) -> bool:
        """Whether the groups came from a shuffle, which keeps them in memory or on disk."""
        return self.is_lazy

    @property
    def rows_per_unit(self) -> float:
        """The mean number of rows in a group."""
        return self.row_counts.n_counted / len(self.values)

    @property
    def width(self) -> int:
        """How many values a group holds on average, for sizing leaves and samples."""
        return math.ceil(self.rows_per_unit * self.rows.width)


def group_rows(
    table: InputTable,
    validator: RowValidator,
    screen: RowScreen | None,
    *,
    checks_names: bool,
    for_each_row: bool,
) -> GroupTable:
    """Check the rows of a table in one pass, and bring those of each group together in another.

    If it `checks_names`, it warns of groups whose names differ only in letter case. With
    `for_each_row`, a group also lists those of its rows that do not count.
    """
    of_names = [SampleGroupNames(validator.missing)] if checks_names else []
    with open_runner(table, table.width, cache=False, device=Device(), screen=screen) as runner:
        survey, *samples = runner.run([Survey(validator), *of_names])
    for sample in filter(None, samples):
        assert table.column_roles is not None
        (column,) = table.column_roles.roles["groups"]
        warn_of_similar_levels(table.schema.headings[column], sample.names, "groups")
    if not survey.row_counts.n_counted:
        raise NoGroupsError(NO_ROWS)
    table = replace(table, values=with_chunk_sizes(table.values))
    names = tuple(x for x in table.roles if x in ("sample_weight", "labels") or x not in ROLES)
    grouping = Grouping(validator, names, survey.row_counts.texts, for_each_row)
    lines = _lines_of(table, _BlockLines(grouping, table.column_roles, screen))
    n_lines = survey.row_counts.n_counted + (
        survey.row_counts.n_omitted if grouping.keeps_uncounted else 0
    )
    n_chunks = math.ceil(n_lines * grouping.width / _CHUNK_CELLS)
    groups: Any
    if n_chunks > 1 and table.is_lazy:
        groups = gather_by_key(lines, key=KEY, n_chunks=n_chunks, combine=grouping.to_groups)
        values, roles = _lazy_arrays(groups, grouping.to_groups(np.empty((0, grouping.width))))
    else:
        groups = grouping.to_groups(*dask.compute(lines))
        values, roles = groups.values, groups.roles
    return GroupTable(
        values=values,
        roles=roles,
        schema=table.modelled_schema,
        origin=replace(table.origin, is_grouped=True, frame=None, has_empty_rows=False),
        preprocessing=FittedSteps(table.steps),
        component_names=table.component_names,
        n_level_passes=table.n_passes + runner.n_passes + 1,
        rows=table,
        row_counts=survey.row_counts,
        groups=groups,
    )


@dataclass(frozen=True)
class _BlockLines:
    """Turns a block of a table that has been checked, with its roles, into lines to be grouped."""

    grouping: Grouping
    column_roles: ColumnRoles | None
    screen: RowScreen | None

    def __call__(self, block: AnyArray, start: ChunkStart, *arrays: AnyArray) -> Array:
        """Return a line for each row of the block that is needed."""
        if not block.shape[0]:
            return np.empty((0, self.grouping.width))
        roles = dict(zip(self.grouping.roles, map(as_plain_array, arrays), strict=True))
        rows = replace(as_rows(block, int(start.first_row)), roles=roles)
        rows = rows.split_columns(self.column_roles).leaf(0, len(rows))
        keys = in_one_spelling(rows.roles["groups"], rows.texts)
        rows = rows.with_roles(groups=keys)
        if self.screen is not None:
            rows = self.screen(rows)
        if self.grouping.for_each_row:  # the screen empties a row that it leaves out
            rows = rows.with_roles(groups=keys)
        return self.grouping.to_lines(rows)


def in_one_spelling(keys: Array, texts: Mapping[float, Any]) -> Array:
    """Return keys, (n, 1), in which texts that differ only in spaces or Unicode form are equal."""
    codes = {
        code: level_code(plain)
        for code, text in texts.items()
        if isinstance(text, str) and (plain := normalize_text(text)) != text
    }
    return translate_values(keys[:, 0], codes)[:, None] if codes else keys


def _lines_of(table: InputTable, to_lines: _BlockLines) -> AnyArray:
    """Return the lines of all rows of a table, lazily if it is lazy."""
    values, roles = table.values, {name: table.roles[name] for name in to_lines.grouping.roles}
    if not table.is_lazy:
        return to_lines(values, ChunkStart(0, 0), *dask.compute(*roles.values()))
    arrays = [align_role(name, da.asarray(x), values.chunks[0]) for name, x in roles.items()]
    inputs = values, chunk_starts(values), *arrays
    row_shape = (to_lines.grouping.width,)
    return map_chunks(to_lines, *inputs, label="lines", meta=np.empty((0, 0)), row_shape=row_shape)


def _lazy_arrays(groups: da.Array, example: Rows) -> tuple[da.Array, dict[str, da.Array]]:
    """Return the values and each role of an array whose chunks are `Rows` like the example."""

    def array_of(role: str | None) -> da.Array:
        """Return the array of one role, or of the values."""
        like = _part_of(role, example)
        meta = np.empty(like.shape, getattr(like, "dtype", np.float64))
        part_of = partial(_part_of, role)
        return map_chunks_inline(
            part_of, groups, label="groups", meta=meta, row_shape=like.shape[1:]
        )

    return array_of(None), {role: array_of(role) for role in example.roles}


def _part_of(role: str | None, rows: Rows) -> AnyArray:
    """Return the array of one role of some rows, or their values."""
    return rows.values if role is None else rows.roles[role]
