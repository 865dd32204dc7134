"""Apply fitted preprocessing steps to a table, and score what they discard of each row.

The steps see only the columns that the family models. Those of any roles, such as covariates,
follow the transformed ones unchanged.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, islice
from typing import Any, Self

import numpy as np

from daskem.core.columns.schema import Schema
from daskem.core.invalid_values import InvalidMarks
from daskem.core.roles import ColumnRoles
from daskem.core.rows import Rows
from daskem.core.tree import even_spans
from daskem.engine.blocks import EncodedBlock, MarkedBlock, as_plain_array, inner_array, texts_of
from daskem.engine.devices.cpu import Device
from daskem.engine.maps.chunks import ChunkStart, chunk_starts, map_chunks, map_chunks_inline
from daskem.inputs.input_table import FittedSteps, InputTable
from daskem.kernels.arrays import (
    AnyArray,
    Array,
    concatenate,
    is_sparse,
    to_device_of,
    to_host,
    working_dtype,
)
from daskem.kernels.blas import single_threaded_blas
from daskem.passes.missing import excluded_mask
from daskem.passes.screening import RowScreen, ValueRules
from daskem.passes.validation import RowValidator
from daskem.preprocessing import Step, schema_after
from daskem.workflows.evaluation import screen_for


def apply_steps(table: InputTable, steps: Sequence[Step], rules: ValueRules) -> InputTable:
    """Return the table after fitted steps: lazily if it is lazy, and otherwise as a copy."""
    if not steps:
        return table
    values, after = table.values, with_columns_after(table, steps)
    preprocessor = BlockPreprocessor.of(table, steps, rules)
    if table.is_lazy:
        values = map_chunks(
            preprocessor,
            values,
            chunk_starts(values),
            label="prepare",
            meta=values._meta.astype(working_dtype(values.dtype)),
            row_shape=(len(after.schema.names),),
        )
    else:
        values = preprocessor.apply(values, first_row=0)
    return replace(after, values=values, preprocessing=FittedSteps(tuple(steps)))


def with_columns_after(table: InputTable, steps: Sequence[Step]) -> InputTable:
    """Return the table with the schema and the roles that steps give it, but its old values."""
    schema, roles = schema_after(steps, table.modelled_schema), table.column_roles
    if roles is None:
        return replace(table, schema=schema, raw=table)
    d, others = len(schema.names), table.schema.take(roles.all_columns[len(roles.values) :])
    joined = Schema(
        names=(*schema.names, *others.names),
        text=frozenset(d + j for j in others.text),
        labels=(*schema.headings, *others.headings) if others.labels else (),
    )
    positions = count(d)
    moved = {role: tuple(islice(positions, len(js))) for role, js in roles.roles.items()}
    roles = replace(roles, values=tuple(range(d)), roles=moved)
    return replace(table, schema=joined, column_roles=roles, raw=table)


@dataclass(frozen=True)
class BlockPreprocessor:
    """Checks the values of a block of rows before each fitted step, and applies the step."""

    steps: Sequence[Step]
    validators: Sequence[RowValidator]  # of each step's input
    screens: Sequence[RowScreen]  # likewise, or none if an invalid value is an error
    column_roles: ColumnRoles | None  # of the blocks before the steps

    @classmethod
    def of(cls, table: InputTable, steps: Sequence[Step], rules: ValueRules) -> Self:
        """Return the preprocessor for the blocks of this table."""
        validators, screens = [], []
        for i, step in enumerate(steps):
            before = with_columns_after(table, steps[:i])
            validators.append(step_validator(step, before, rules.missing))
            if screen := screen_for([step], before, rules):
                screens.append(replace(screen, is_float16=False))  # steps take float64
        return cls(steps, validators, screens, table.column_roles)

    def __call__(self, block: AnyArray, start: ChunkStart) -> AnyArray:
        """Return one chunk of a Dask array after the steps."""
        with start.locate() as first_row:
            return self.apply(block, first_row)

    def apply(self, block: AnyArray, first_row: int) -> AnyArray:
        """Return a block after the steps. Messages number its rows from `first_row`.

        It is a `MarkedBlock` if invalid values were taken out of it.
        """
        dtype = working_dtype(block.dtype)
        rows = to_host(as_plain_array(block))
        leaf_rows = Device().leaf_rows(1 if is_sparse(rows) else rows.shape[1])
        leaves, marks = [], []
        with single_threaded_blas():
            for start, stop in even_spans(len(rows), leaf_rows):
                leaf = Rows(rows[start:stop], first_row=first_row + start)
                leaf = leaf.split_columns(self.column_roles)
                if self.screens:
                    leaf = self._screen_and_apply(leaf)
                else:
                    leaf = leaf.with_values(self._apply_to_leaf(leaf.values, leaf.first_row))
                with np.errstate(over="ignore"):  # the family refuses what has become infinite
                    leaves.append(leaf.joined_columns().astype(dtype))
                marks.append(leaf.invalid)
        values = to_device_of(block, concatenate(leaves))
        all_marks = InvalidMarks.join(marks, [leaf.shape[0] for leaf in leaves])
        texts = texts_of(block) if self.column_roles else {}
        if all_marks is not None:
            return MarkedBlock(values, texts, all_marks)
        return EncodedBlock(values, texts) if texts else values

    def residual_scores(self, block: AnyArray) -> Array:
        """Return the log-density of what the steps discard of each row of a block, (n,)."""
        return _block_residual_scores(self.steps, _modelled_part(self.column_roles, block))

    def _screen_and_apply(self, rows: Rows) -> Rows:
        """Return a leaf after the steps, none of which has seen a value that it refuses."""
        rows = rows.map(lambda array: array.astype(np.float64))
        keys = rows.roles.get("groups")
        for step, screen, validator in zip(self.steps, self.screens, self.validators, strict=True):
            rows = screen(rows)
            validator(rows)
            rows = rows.with_values(step.apply(rows.values))
        if keys is None:
            return rows
        # A row that is left out still needs its key, to get its group's result.
        return rows.with_roles(groups=np.where(np.isfinite(keys), keys, np.nan))

    def _apply_to_leaf(self, rows: Array, first_row: int) -> Array:
        """Return a leaf after the steps. Rows that are all NaN skip them, and stay so.

        That spares the other rows the slow checks of data with missing values.
        """
        masked = excluded_mask(Rows(rows), "marginalize")
        if masked is None or masked.all():
            return self._check_and_apply(rows, range(first_row, first_row + rows.shape[0]))
        kept = np.flatnonzero(~masked)
        values = self._check_and_apply(rows.take(kept, axis=0), first_row + kept)
        result = np.full((len(rows), values.shape[1]), np.nan)
        result[kept] = values
        return result

    def _check_and_apply(self, rows: Array, row_numbers: Array | range) -> Array:
        """Return some rows after the steps, as float64. Messages call them by these numbers."""

        def name_row(row: int) -> str:
            """Return what messages call one of these rows."""
            return self.validators[0].name_row(int(row_numbers[row]))

        rows = rows.astype(np.float64)
        for step, validator in zip(self.steps, self.validators, strict=True):
            # The check comes first, since a product would turn ∞ into a missing value.
            replace(validator, name_row=name_row)(Rows(rows))
            rows = step.apply(rows)
        return rows


def step_validator(step: Any, table: InputTable, missing: str) -> RowValidator:
    """Return what checks a table's modelled columns as the input of a step."""
    return RowValidator(
        family=step,
        columns=tuple(map(repr, table.modelled_schema.names)),
        missing=missing,
        n_components=0,
        name_row=table.origin.name_row,
        has_empty_rows=table.origin.has_empty_rows,
    )


def modelled_values(table: InputTable) -> AnyArray:
    """Return the columns of a table that the family models, as a plain array or a lazy one."""
    take = partial(_modelled_part, table.column_roles)
    if not table.is_lazy:
        return take(table.values)
    if table.column_roles is None and not table.steps:  # after which blocks may carry marks
        return table.values
    meta, row_shape = table.values._meta, (table.n_columns,)
    return map_chunks_inline(take, table.values, label="rows", meta=meta, row_shape=row_shape)


def _modelled_part(roles: ColumnRoles | None, block: AnyArray) -> AnyArray:
    """Return the array of a block's modelled columns."""
    return inner_array(block) if roles is None else as_plain_array(block)[:, list(roles.values)]


def residual_scores(table: InputTable) -> AnyArray | None:
    """Return the log-density of what the steps discarded of each row, (n,), if they discard any."""
    if not any(step.discards for step in table.steps):
        return None
    values = modelled_values(table.given)
    if not table.is_lazy:
        return _block_residual_scores(table.steps, values)
    score_block = partial(_block_residual_scores, table.steps)
    return map_chunks(score_block, values, label="residual", meta=np.empty(0))


def _block_residual_scores(steps: Sequence[Step], block: AnyArray) -> Array:
    """Return the log-density of what some steps discard of each row of a block, (n,)."""
    rows = to_host(as_plain_array(block))
    scores = np.zeros(len(rows))
    with single_threaded_blas(), np.errstate(all="ignore"):  # `apply_steps` refuses bad values
        for start, stop in even_spans(len(rows), Device().leaf_rows(rows.shape[1])):
            values = rows[start:stop].astype(np.float64)
            for step in steps:
                scores[start:stop] += step.residual_scores(values)
                values = step.apply(values)
    return scores


def hides_missing_values(table: InputTable) -> bool:
    """Return whether a table's steps turn a row with any missing value into one without values."""
    return not table.given.schema.sparse and not all(step.takes_missing for step in table.steps)


def with_discarded_parts(table: InputTable) -> InputTable:
    """Return the table with what its steps lose of each row as roles.

    Those are the scores of any discarded directions, and the rows as they were before the steps.
    """
    roles = dict(table.roles)
    if (scores := residual_scores(table)) is not None:
        roles["residual_scores"] = scores
    if hides_missing_values(table):
        roles["input_values"] = modelled_values(table.given)
    return replace(table, roles=roles)
