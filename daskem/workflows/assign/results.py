"""The keys and results of all rows of an input, lazy or in memory, and how they are saved."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any

import dask.array as da
import numpy as np

from daskem.core import arguments
from daskem.core.tree import even_spans
from daskem.engine.maps.chunks import ChunkItems, compute_chunks, map_chunks, map_chunks_inline
from daskem.engine.maps.rows import split_chunks
from daskem.errors import ArgumentError, InvalidValuesWarning
from daskem.inputs.input_table import InputTable, Origin
from daskem.io.arrow_arrays import concatenate_arrow, is_arrow, to_exact_numpy
from daskem.io.columns import Fields
from daskem.io.output.destination import Destination
from daskem.io.output.rows import Batch, OutputRows, count_rows
from daskem.io.paths import FilePath, Location
from daskem.kernels.arrays import AnyArray, namespace
from daskem.model.fitted import FittedModel
from daskem.model.size import work_per_row
from daskem.workflows.assign.blocks import (
    AssignCounts,
    BlockAssigner,
    counted_batch,
    has_dominant_block,
    on_host,
    spread_blocks,
)
from daskem.workflows.assign.keys import DaskFrameKeys, Keys, KeySource, split_input
from daskem.workflows.assign.request import RowRequest
from daskem.workflows.evaluation import Evaluator, RunOptions
from daskem.workflows.group_lines import group_lines
from daskem.workflows.preprocessing.apply import BlockPreprocessor, residual_scores
from daskem.workflows.tables.containers import sources_of
from daskem.workflows.tables.preparation import prediction_table


@dataclass(frozen=True)
class SaveReport:
    """What `save` has written.

    Attributes
    ----------
    out : str
        The path or URL, without any credentials.
    n_rows : int
    n_anomalies : int or None
        How many of the rows have the flag `anomaly`. None without an `anomaly_rate`.
    n_invalid : dict
        The number of invalid values in each column that has any.
    n_invalid_rows : int
        How many of the rows hold an invalid value, or are invalid as a whole.
    """

    out: str
    n_rows: int
    n_anomalies: int | None
    n_invalid: dict[Any, int]
    n_invalid_rows: int


@dataclass(frozen=True, kw_only=True)
class Results(ABC):
    """The keys of all rows of an input, followed by the results of a request."""

    request: RowRequest
    key_source: KeySource
    keys: Keys
    sources: Sequence[FilePath]  # the input's files, which no output may replace
    origin: Origin
    columns: Sequence[Any]  # what reports call the features

    @property
    @abstractmethod
    def n_rows(self) -> int:
        """The number of rows. It is NaN if only reading them would tell."""

    @abstractmethod
    def arrays(self) -> dict[str, AnyArray]:
        """Return each key and each result by its name, as an array with an entry for each row."""

    @abstractmethod
    def compute(self) -> "ComputedResults":
        """Return the same keys and results in memory."""

    @abstractmethod
    def _output_rows(self, keys: Keys, *, is_one_file: bool) -> OutputRows:
        """Return these keys and the results as a writer takes them."""

    def _warn_of_invalid(self, counts: AssignCounts) -> None:
        """Warn of the invalid values that computing the results has just met, if there are any."""
        if counts.invalid.n_rows:
            warnings.warn(counts.invalid.describe(self.columns), InvalidValuesWarning, stacklevel=2)

    def save(self, path: Location, *, partition_by: Any, overwrite: bool) -> SaveReport:
        """Check that a path may take the keys and the results, and write them there."""
        destination = Destination.of(
            path,
            "predictions",
            overwrite=arguments.flag("overwrite", overwrite),
            partition_by=partition_by,
            inputs=self.sources,
            copied=self.sources if self.keys or partition_by else [],
        )
        return self.write(destination)

    def write(
        self, destination: Destination, on_progress: Callable[[int], None] = lambda n_rows: None
    ) -> SaveReport:
        """Write the keys and the results, and tell `on_progress` of each further number of rows.

        Columns of the input by which the destination is partitioned are written as more keys.
        """
        carried = self.key_source.find(self.request.other_names(destination.target.partition_by))
        keys = tuple(dict.fromkeys([*self.keys, *carried]))
        check_key_names(keys, self.request)
        rows = self._output_rows(keys, is_one_file=destination.is_one_file)
        destination = destination.with_spelling_of([*self.request.names, *carried])
        written = destination.write(rows, on_progress)
        counts: AssignCounts = written.summary
        if not rows.is_in_memory:  # whose counts were warned of when they were computed
            self._warn_of_invalid(counts)
        return SaveReport(
            out=destination.path.label,
            n_rows=written.n_rows,
            n_anomalies=None if self.request.anomaly_rate is None else counts.n_anomalies,
            **counts.invalid.to_report(self.columns),
        )

    def _describe_output(
        self, chunks: da.Array, make_batches: Callable[..., Any], example_keys: Fields
    ) -> OutputRows:
        """Return the rows that a function makes of an array's chunks, as a writer takes them."""
        results = self.request.example
        return OutputRows(
            arrays=[chunks],
            make_batches=make_batches,
            example={**example_keys, **results},
            headings=self.request.headings,
            has_empty_rows=self.origin.has_empty_rows,
            results=tuple(results),
        )


@dataclass(frozen=True, kw_only=True)
class LazyResults(Results):
    """Keys and results that the workers compute."""

    table: InputTable  # before any preprocessing
    assigner: BlockAssigner

    @abstractmethod
    def _batches(self) -> da.Array:
        """Return a Dask array whose chunks are each a `Batch` of keys and results."""

    @property
    def n_rows(self) -> int:
        return self.table.values.shape[0]

    def arrays(self) -> dict[str, AnyArray]:
        """Return Dask arrays, which share their read when they are computed together."""
        batches = self._batches()
        keys = self.key_source.example(self.keys)
        xp = namespace(self.table.values._meta)
        examples = {name: to_exact_numpy(values) for name, values in keys.items()}
        examples |= {name: xp.asarray(values) for name, values in self.request.example.items()}
        return {
            name: map_chunks_inline(
                partial(_field_as_array, name),
                batches,
                label="result",
                meta=example,
                row_shape=example.shape[1:],
            )
            for name, example in examples.items()
        }

    def compute(self) -> "ComputedResults":
        batches: list[Batch] = compute_chunks(self._batches())
        counts = reduce(add, (batch.summary for batch in batches))
        self._warn_of_invalid(counts)
        fields = {
            name: _concatenate([batch.fields[name] for batch in batches])
            for name in batches[0].fields
        }
        return ComputedResults(
            request=self.request,
            key_source=self.key_source,
            keys=self.keys,
            sources=self.sources,
            origin=self.origin,
            columns=self.columns,
            batch=Batch(fields, counts),
        )


@dataclass(frozen=True, kw_only=True)
class GroupedResults(LazyResults):
    """The results of a model with groups, which come from a shuffle, beside keys read anew."""

    lines: da.Array  # the `group_lines` of the packed results, in the table's chunks

    def _batches(self) -> da.Array:
        return self._with_keys(self.keys)

    def _warn_of_invalid(self, counts: AssignCounts) -> None:
        """Do nothing, since the grouping has met the same values, and has warned of them."""

    def sizes_of(self, frame: Any) -> tuple[int, ...]:
        """Return the partitions' sizes, for the table's Dask DataFrame with any further columns."""
        if frame is self.table.origin.frame:
            return tuple(self.lines.chunks[0])
        # With more columns, Dask may partition a Parquet dataset in another way.
        return tuple(frame.map_partitions(len).compute())

    def _with_keys(self, keys: Keys) -> da.Array:
        """Return a Dask array whose chunks are each a `Batch` of these keys and the results."""
        blocks, lines = self.key_source.read_blocks(self.table, keys), self.lines
        if isinstance(self.key_source, DaskFrameKeys):
            frame = self.key_source.features_and_keys(self.table, keys)
            lines = lines.rechunk({0: self.sizes_of(frame)})
        assign, shape = self.assigner.assign_in_groups, blocks.shape[1:]
        return map_chunks(assign, blocks, lines, label="assign", meta=blocks._meta, row_shape=shape)

    def _output_rows(self, keys: Keys, *, is_one_file: bool) -> OutputRows:
        return self._describe_output(
            self._with_keys(keys), _only_batch, self.key_source.example(keys)
        )


@dataclass(frozen=True, kw_only=True)
class BlockResults(LazyResults):
    """Keys and results from one read of each block."""

    def _batches(self) -> da.Array:
        blocks = self.key_source.read_blocks(self.table, self.keys)
        if self.origin.cube is None:  # whose chunks must stay whole pieces of its grid
            blocks = split_chunks(blocks, self.request.max_batch_rows)
        assign = self.assigner.assign_block
        row_shape = blocks.shape[1:]
        return map_chunks(assign, blocks, label="assign", meta=blocks._meta, row_shape=row_shape)

    def _output_rows(self, keys: Keys, *, is_one_file: bool) -> OutputRows:
        blocks = self.key_source.read_blocks(self.table, keys)
        if has_dominant_block(blocks) and self.origin.cube is None:
            blocks = spread_blocks(blocks, self.request.max_batch_rows)
        elif is_one_file:  # the client gets the results of a whole chunk at once
            blocks = split_chunks(blocks, self.request.max_batch_rows)
        example_keys = self.key_source.example(keys)
        rows = self._describe_output(blocks, self.assigner.make_batches, example_keys)
        model = self.assigner.mapper.model
        row_work = work_per_row(model.family, model.n_components, self.table.n_columns)
        return replace(rows, row_work=row_work)


@dataclass(frozen=True, kw_only=True)
class ComputedResults(Results):
    """Keys and results in this process's memory, which therefore writes them itself."""

    #: Of all rows. Any keys that it lacks are taken from the input when they are needed.
    batch: Batch

    @property
    def n_rows(self) -> int:
        return count_rows(self.batch.fields)

    def arrays(self) -> dict[str, AnyArray]:
        """Return arrays in memory."""
        batch = self._with_keys(self.keys)
        return {name: _field_as_array(name, batch) for name in batch.fields}

    def compute(self) -> "ComputedResults":
        return self

    def _with_keys(self, keys: Keys) -> Batch:
        """Return the batch with these keys before its results."""
        fields = self.batch.fields
        absent = tuple(key for key in keys if key not in fields)
        fields = {**fields, **self.key_source.read(absent)}
        names = [*map(str, keys), *self.request.example]
        return replace(self.batch, fields={name: fields[name] for name in names})

    def _output_rows(self, keys: Keys, *, is_one_file: bool) -> OutputRows:
        batch = on_host(self._with_keys(keys))
        spans = even_spans(self.n_rows, self.request.max_batch_rows)
        items = ChunkItems(spans, sizes=[stop - start for start, stop in spans])
        chunks = map_chunks_inline(tuple, items, label="span", meta=np.empty(0, object))
        example_keys = {str(key): batch.fields[str(key)][:0] for key in keys}
        rows = self._describe_output(chunks, partial(_slice_batch, batch), example_keys)
        return replace(rows, is_in_memory=True)


def assign_input(
    fitted: FittedModel, X: Any, options: RunOptions, *, request: RowRequest, keys: Any
) -> Results:
    """Return the keys and the results of an input that is open. They are lazy if it is.

    `keys` is None, one name or several.
    """
    names = arguments.names("keys", keys)
    features, key_source = split_input(X, fitted, names, invalid=options.invalid)
    keys = key_source.find(names)
    check_key_names(keys, request)
    table = prediction_table(features, fitted, options, width=request.width)
    common: dict[str, Any] = {
        "request": request,
        "key_source": key_source,
        "keys": keys,
        "sources": sources_of(X),
        "origin": table.origin,
        "columns": table.given.schema.headings,
    }
    if not table.is_lazy:
        evaluator = Evaluator(fitted.model, table, options, for_each_row=True)
        residuals = None if request.quantiles is None else residual_scores(table)
        packed = evaluator.map_and_count(request.output)
        evaluator.warn_of_invalid(packed.invalid)
        invalid = evaluator.invalid_in_grouping + packed.invalid
        batch = counted_batch(request.unpack(packed.values, residuals), invalid)
        return ComputedResults(**common, batch=batch)
    assigner = BlockAssigner(
        request=request,
        preprocessor=BlockPreprocessor.of(table.given, table.steps, options.rules),
        mapper=Evaluator(fitted.model.without_groups(), table, options).mapper(request.output),
    )
    common |= {"table": table.given, "assigner": assigner}
    lines = group_lines(request.output, fitted.model, table, options)
    results: LazyResults = (
        BlockResults(**common)
        if lines is None
        else GroupedResults(**common, lines=da.asarray(lines))
    )
    return results if table.origin.is_lazy else results.compute()


def check_key_names(keys: Iterable[Any], request: RowRequest) -> None:
    """Raise if a key has the name of a result, or of one of its columns in a table."""
    if clashes := request.names.intersection(keys):
        raise ArgumentError(
            f"The key {min(clashes)!r} has the name of a result. Rename that column."
        )


def _concatenate(parts: Sequence[Any]) -> Any:
    """Join the values that a key or a result has in consecutive batches."""
    return concatenate_arrow(parts) if is_arrow(parts[0]) else np.concatenate(parts)


def _field_as_array(name: str, batch: Batch) -> AnyArray:
    """Return one of a batch's results as it is, or one of its keys as a NumPy array."""
    values = batch.fields[name]
    return to_exact_numpy(values) if is_arrow(values) else values


def _only_batch(batch: Batch) -> Iterator[Batch]:
    """Yield a chunk that is a batch already."""
    yield batch


def _slice_batch(batch: Batch, span: tuple[int, int]) -> Iterator[Batch]:
    """Yield a run of a batch's rows. The first run has the summary of all."""
    start, stop = span
    fields = {name: values[start:stop] for name, values in batch.fields.items()}
    yield Batch(fields, batch.summary if start == 0 else None)
