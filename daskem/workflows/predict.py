"""Results for each row, such as labels and log-densities. They are lazy if the input is."""

from collections.abc import Sequence

from daskem.engine.blocks import inner_array
from daskem.engine.maps.chunks import map_chunks_inline
from daskem.engine.maps.rows import LABELS, RowOutput
from daskem.inputs.input_table import InputTable
from daskem.kernels.arrays import AnyArray
from daskem.model.fitted import FittedModel
from daskem.model.mixture import Model
from daskem.workflows.evaluation import Evaluator, RunOptions
from daskem.workflows.tables.known_labels import prefer_known_labels


def predict_rows(
    output: RowOutput, model: Model, table: InputTable, options: RunOptions
) -> AnyArray:
    """Return one kind of result for each row, (n, ...), or for each cell of a cube."""
    values = Evaluator(model, table, options).map(output)
    return _on_grid(values, table, name=output.name, dims=output.dims)


def predict_unless_known(fitted: FittedModel, table: InputTable, options: RunOptions) -> AnyArray:
    """Return each row's known label or, where it has none, its likeliest component."""
    predicted = Evaluator(fitted.model, table, options).map(LABELS)
    labels = prefer_known_labels(predicted, table.roles.get("labels"))
    return _on_grid(labels, table, name=LABELS.name, dims=())


def preprocessed_rows(table: InputTable) -> AnyArray:
    """Return a table's own rows, (n, d), as lazy as the user's input was."""
    values = inner_array(table.values)
    if table.is_lazy and table.steps:  # whose blocks may carry marks of invalid values
        row_shape = values.shape[1:]
        values = map_chunks_inline(
            inner_array, values, label="rows", meta=values._meta, row_shape=row_shape
        )
    if table.is_lazy and not (table.origin.is_lazy or table.origin.cube):
        return values.compute()
    return _on_grid(values, table, name="preprocessed", dims=["feature"])


def _on_grid(values: AnyArray, table: InputTable, *, name: str, dims: Sequence[str]) -> AnyArray:
    """Return the results of a cube's cells as a DataArray, and those of other rows as they are."""
    return table.origin.cube.to_data_array(values, name, dims) if table.origin.cube else values
