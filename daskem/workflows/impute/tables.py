"""Complete any input: choose the model to impute with, and the way back to the input's kind."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd

from daskem.core import arguments
from daskem.core.columns.levels import is_hashed, level_code
from daskem.engine.blocks import as_plain_array, texts_of
from daskem.engine.maps.chunks import ChunkStart, chunk_starts, map_chunks
from daskem.engine.maps.rows import map_rows
from daskem.engine.table import with_chunk_sizes
from daskem.errors import ArgumentError, DataError
from daskem.families import capabilities
from daskem.inputs.frames import as_frame, is_frame, is_lazy
from daskem.inputs.input_table import InputTable
from daskem.io.polars.reader import is_lazy_frame
from daskem.kernels.arrays import AnyArray, Array, to_host
from daskem.model.fitted import FittedModel
from daskem.model.mixture import Model
from daskem.workflows.condition import regular_components
from daskem.workflows.evaluation import Evaluator, RunOptions
from daskem.workflows.impute import arrow
from daskem.workflows.impute.frames import FrameColumns, fill_partitions
from daskem.workflows.impute.groups import responsibility_lines
from daskem.workflows.impute.rows import CompletingMapper, completing_mapper
from daskem.workflows.impute.uniforms import stream_keys
from daskem.workflows.tables.column_labels import find_model_columns
from daskem.workflows.tables.matching import input_levels
from daskem.workflows.tables.preparation import prediction_table


def impute(
    fitted: FittedModel, X: Any, options: RunOptions, *, n_imputations: Any, random_state: Any
) -> Any:
    """Return X with the expectations of its missing values, or a list of tables with draws."""
    model = imputing_model(fitted, draws=n_imputations is not None)
    if n_imputations is None:
        return _Imputer(fitted, model, options, keys=[None]).complete(X)[0]
    n_tables = arguments.integer("n_imputations", n_imputations, 1)
    keys = stream_keys(arguments.seed(random_state), n_tables)
    return _Imputer(fitted, model, options, keys).complete(X)


def imputing_model(fitted: FittedModel, *, draws: bool) -> Model:
    """Return the mixture without any noise component or groups, or raise if it cannot impute."""
    model = regular_components(fitted).without_groups()
    if lacking := capabilities.lacking_imputation(model.family, draws=draws):
        method = "sample_missing" if draws else "impute"
        reason = f"it has no method {method}. Give it one, or use a built-in family"
        if not lacking.marginalizes:
            reason = "it does not accept missing values. Use a family that marginalizes them"
        raise ArgumentError(f"{type(lacking).__name__} cannot impute, since {reason}.")
    return model


@dataclass(frozen=True)
class _Imputer:
    """Makes a completed table for each key: of draws, or for the key None, of expectations."""

    fitted: FittedModel
    model: Model
    options: RunOptions
    keys: Sequence[int | None]

    @property
    def _draws(self) -> bool:
        """Whether the missing values are drawn."""
        return self.keys[0] is not None

    def complete(self, X: Any) -> list[Any]:
        """Return the completed tables, each of the kind that X is."""
        if is_lazy_frame(X) and not self._reads_lists(X):
            return self._complete_query(X)
        frame = X if is_lazy_frame(X) else as_frame(X)
        if not is_frame(frame):
            return self._complete_array(X)
        evaluator, columns = self._evaluator(frame), self._columns_of(frame)
        table = evaluator.table
        if is_lazy(frame):
            encoders, mappers = table.origin.encoders, self._mappers(evaluator)
            lines = self._group_lines(table)
            return fill_partitions(
                frame, columns, encoders, mappers, draws=self._draws, group_lines=lines
            )
        block = as_plain_array(table.values)
        tables = []
        for completed in self._map(evaluator):
            if table.origin.has_empty_rows:  # a row of totals was emptied, but is not to be filled
                has_cells = frame.iloc[:, list(columns.positions)].notna().any(axis=1).to_numpy()
                completed[has_cells & np.isnan(block).all(axis=1)] = np.nan
            fill = partial(columns.filled, block=block, completed=completed)
            tables.append(
                fill(frame) if frame is X else arrow.edit_columns(X, frame, columns, fill)
            )
        return tables

    def _evaluator(self, X: Any) -> Evaluator:
        """Match X to the model. Its missing values are marginalized, whatever the settings say."""
        table = prediction_table(X, self.fitted, self.options, width=self.fitted.inputs.n_columns)
        if table.schema.sparse:
            raise DataError("X is sparse, and so has no missing values to impute. Use X as it is.")
        # A row's draws follow from its number, by which its group's responsibilities return too.
        is_numbered = self._draws or self.fitted.model.groups is not None
        if is_numbered and table.origin.frame is None:
            table = replace(table, values=with_chunk_sizes(table.values))
        return Evaluator(self.model, table, replace(self.options, missing="marginalize"))

    def _group_lines(self, table: InputTable) -> AnyArray | None:
        """Return the `group_lines` of a table, which serve all keys, or None without groups."""
        return responsibility_lines(self.fitted.model, table, self.options)

    def _columns_of(self, frame: Any) -> FrameColumns:
        """Find the model's columns in a DataFrame."""
        may_be_invalid = self.options.tolerates_invalid
        return FrameColumns.of(frame, self.fitted, draws=self._draws, may_be_invalid=may_be_invalid)

    def _mappers(self, evaluator: Evaluator) -> list[CompletingMapper]:
        """Return the function that completes a block, for each key."""
        return [
            completing_mapper(evaluator, key, missing=self.options.missing) for key in self.keys
        ]

    def _map(self, evaluator: Evaluator) -> list[AnyArray]:
        """Return the completed rows for each key, as lazy as the input. Warn of invalid values."""
        table, mappers = evaluator.table, self._mappers(evaluator)
        lines = self._group_lines(table)
        if isinstance(lines, da.Array):
            return [_map_with_lines(mapper, table.values, lines) for mapper in mappers]
        results = [
            map_rows(
                mapper.in_groups(lines), table, stays_lazy=table.origin.is_lazy, keeps_chunks=True
            )
            for mapper in mappers
        ]
        evaluator.warn_of_invalid(results[0].invalid)
        return [result.values for result in results]

    def _complete_array(self, X: Any) -> list[AnyArray]:
        """Return arrays of the model's columns in X's order, or for a cube, DataArrays."""
        evaluator = self._evaluator(X)
        table = evaluator.table
        arrays = [self._with_levels(rows, table, X) for rows in self._map(evaluator)]
        if table.origin.cube:
            return [table.origin.cube.to_data_array(x, "impute", ("feature",)) for x in arrays]
        positions = find_model_columns(X, self.fitted.inputs)
        if positions is None or positions == sorted(positions):
            return arrays
        return [array[:, np.argsort(positions)] for array in arrays]

    def _with_levels(self, completed: AnyArray, table: InputTable, X: Any) -> AnyArray:
        """Return completed rows as they are or, if some level is text, as objects."""
        levels = input_levels(self.fitted)
        texts = {level_code(x): x for column in levels.values() for x in column if is_hashed(x)}
        if not texts and not (table.column_roles and table.schema.text):
            return completed
        decode = partial(_decode, list(levels), texts)
        if isinstance(completed, da.Array):
            meta, shape = np.empty(0, object), completed.shape[1:]
            return map_chunks(
                decode, completed, table.values, label="levels", meta=meta, row_shape=shape
            )
        cells = decode(completed, table.values)
        if isinstance(X, np.ndarray) and X.dtype == object:
            return np.where(completed == as_plain_array(table.values), X, cells)
        return cells

    def _reads_lists(self, query: Any) -> bool:
        """Return whether some of the model's columns lie within a LazyFrame's column of lists."""
        return any(f"{name}[0]" in self.fitted.inputs.labels for name in query.collect_schema())

    def _complete_query(self, query: Any) -> list[Any]:
        """Return Polars LazyFrames, which complete their rows a batch at a time when they run."""
        empty = query.clear().collect()
        frame = as_frame(empty)
        self._evaluator(frame)  # refuses other columns now, and not when the query runs
        columns = self._columns_of(frame)
        example = arrow.edit_columns(empty, frame, columns, columns.widened)
        lines = None
        if self.fitted.model.groups is not None:
            lines = self._group_lines(self._evaluator(query).table)
        fills = (
            partial(replace(self, keys=[key])._complete_batch, columns, lines) for key in self.keys
        )
        return [arrow.map_batches(query, fill, example) for fill in fills]

    def _complete_batch(
        self, columns: FrameColumns, lines: da.Array | None, batch: Any, first_row: int
    ) -> Any:
        """Return one batch of a LazyFrame, completed for the only key."""
        frame = as_frame(batch)
        evaluator = self._evaluator(frame)
        (mapper,), block = self._mappers(evaluator), evaluator.table.values
        if lines is not None:
            mapper = mapper.in_groups(np.asarray(lines[first_row : first_row + len(frame)]))
        completed = mapper(block, ChunkStart(0, first_row))
        return arrow.edit_columns(
            batch,
            frame,
            columns,
            lambda part: columns.filled(columns.widened(part), block, completed),
        )


def _map_with_lines(mapper: CompletingMapper, values: da.Array, lines: da.Array) -> da.Array:
    """Return the completed rows of a Dask array lazily, given their `group_lines`."""
    inputs = values, chunk_starts(values), lines
    complete, shape = partial(_complete_chunk, mapper), mapper.result_shape
    return map_chunks(complete, *inputs, label="impute", meta=np.empty(0), row_shape=shape)


def _complete_chunk(
    mapper: CompletingMapper, block: AnyArray, start: ChunkStart, lines: Array
) -> Array:
    """Return one chunk's completed rows, given their `group_lines`."""
    return mapper.in_groups(lines)(block, start)


def _decode(
    columns: Sequence[int], level_texts: Mapping[float, Any], completed: Array, block: AnyArray
) -> Array:
    """Return completed rows as objects, with its text in place of each code in these columns."""
    completed, texts = to_host(completed), {**texts_of(block), **level_texts}
    cells = completed.astype(object)
    for j in columns:
        positions, codes = pd.factorize(completed[:, j])
        cells[:, j] = np.array([*(texts.get(x, x) for x in codes.tolist()), np.nan], object)[
            positions
        ]
    return cells
