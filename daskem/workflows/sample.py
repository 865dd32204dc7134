"""Random rows: new ones from a model, or a bounded number of a table's own."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from daskem.core.columns.schema import are_positions
from daskem.core.groups import Members
from daskem.engine.generation import generate
from daskem.errors import ArgumentError, DataError
from daskem.inputs.input_table import InputTable
from daskem.io.columns import Fields
from daskem.io.output.rows import Batch, OutputRows
from daskem.kernels import host_backend
from daskem.kernels.arrays import AnyArray, Array, to_dense
from daskem.model.fitted import FittedModel
from daskem.passes.missing import NO_ROWS
from daskem.passes.samples.draws import DrawSample
from daskem.passes.samples.priority import SampleSpec, merge_samples
from daskem.workflows.evaluation import Evaluator, RunOptions
from daskem.workflows.groups.table import GroupTable
from daskem.workflows.tables.matching import input_levels

_CHUNK_CELLS = 1 << 21  # that are drawn at once for an output: 16 MB of float64


@dataclass(frozen=True)
class LabelledSample:
    """Some rows of a table, in memory, each with its likeliest component."""

    rows: Array  # (n, d), as the model sees them
    weights: Array  # (n,), under which they stand for all rows
    labels: Array  # (n,)
    n_rows: int  # of the whole table

    def column(self, j: int) -> Array:
        """Return one column as a dense array, (n,)."""
        return to_dense(self.rows[:, [j]])[:, 0]


def sample_model(
    fitted: FittedModel, n_rows: int, *, seed: int, chunk_rows: int | None
) -> tuple[AnyArray, AnyArray]:
    """Draw rows in the input's units, (n, d), and their components: lazily with `chunk_rows`."""
    fitted = fitted.of_lone_rows()
    assert fitted.density is not None
    return generate(
        model=fitted.density,
        steps=fitted.inputs.steps,
        n_rows=n_rows,
        n_columns=fitted.inputs.n_columns,
        seed=seed,
        chunk_rows=chunk_rows,
    )


def sample_output(fitted: FittedModel, n_rows: int, *, seed: int, with_labels: bool) -> OutputRows:
    """Return the rows of `sample_model`, and if asked their components, as a writer takes them.

    They are one field of numbers or, if they hold text, a field for each column.
    """
    fitted = fitted.of_lone_rows()
    inputs = fitted.inputs
    names = [] if are_positions(inputs.labels) else list(map(str, inputs.labels))
    if with_labels and "label" in names:
        raise ArgumentError("The model has a column 'label' of its own. Leave --labels out.")
    chunk_rows = max(_CHUNK_CELLS // inputs.n_columns, 1)
    rows, labels = sample_model(fitted, n_rows, seed=seed, chunk_rows=chunk_rows)
    columns = {}
    if rows.dtype.kind not in "biuf":
        examples = _example_columns(fitted)
        columns = dict(zip(names or map(str, range(len(examples))), examples, strict=True))
    make_batches = partial(_sample_batches, columns)
    arrays = [rows, labels] if with_labels else [rows]
    (example,) = make_batches(*(np.empty((0, *x.shape[1:]), x.dtype) for x in arrays))
    return OutputRows(
        arrays=arrays,
        make_batches=make_batches,
        example=example.fields,
        headings={} if columns else {"rows": names},
        results=tuple(example.fields),
    )


def _example_columns(fitted: FittedModel) -> list[Array]:
    """Return each column of a model's rows, empty and in the type that holds all that it may draw.

    That is `object` for a column that needs text.
    """
    (row,), _ = sample_model(fitted, 1, seed=0, chunk_rows=None)
    levels = input_levels(fitted)
    cells = (pd.Series(list(levels.get(j, [cell])), dtype=object) for j, cell in enumerate(row))
    return [column.infer_objects().to_numpy()[:0] for column in cells]


def _sample_batches(columns: Fields, rows: Array, labels: Array | None = None) -> Iterator[Batch]:
    """Yield the one batch of some drawn rows: whole, or with the names and types of `columns`."""
    fields = {"rows": rows}
    if columns:
        fields = {
            name: pa.array(cells.astype(str))
            if example.dtype == object
            else cells.astype(example.dtype)
            for (name, example), cells in zip(columns.items(), rows.T, strict=True)
        }
    yield Batch(fields if labels is None else fields | {"label": labels})


def sample_table(
    fitted: FittedModel, table: InputTable, options: RunOptions, *, max_rows: int
) -> LabelledSample:
    """Draw up to `max_rows` of a table's rows, in one pass, and label them.

    Groups are drawn whole, with about that many rows, and each shares its weight among its rows.
    """
    evaluator = Evaluator(fitted.model, table, options)
    table = evaluator.table
    n_drawn = math.ceil(max_rows / table.rows_per_unit)
    spec = SampleSpec(n_drawn, n_rows=1, seed=0)  # any row may win, since most may be masked
    with evaluator.open_runner() as runner:
        draws, _ = evaluator.run(runner, DrawSample(spec, options.missing), evaluator.validator)
    draw = draws.all_rows
    if not len(draw.keys):
        raise DataError(NO_ROWS)
    rows, weights = merge_samples([draw])
    with host_backend(runner.device.host_backend):
        labels, _ = fitted.model.likeliest(rows)
    if not isinstance(table, GroupTable):
        return LabelledSample(rows.values, weights, labels=labels, n_rows=runner.n_rows)
    members = Members.of(rows)
    weights, labels = members.repeat(weights / members.sizes), members.repeat(labels)
    return LabelledSample(members.rows.values, weights, labels, n_rows=len(table.rows.values))
