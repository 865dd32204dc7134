"""Results for each row, such as labels and log-densities. They are lazy if the input is."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskem.engine.blocks import inner_array
from daskem.engine.maps.chunks import map_chunks_inline
from daskem.engine.maps.rows import LABELS, RowMapper, RowOutput
from daskem.inputs.input_table import InputTable
from daskem.kernels.arrays import AnyArray
from daskem.model.fitted import FittedModel
from daskem.model.mixture import Model
from daskem.workflows.evaluation import Evaluator, RunOptions
from daskem.workflows.tables.known_labels import prefer_known_labels
from daskem.workflows.tables.preparation import prediction_table


@dataclass(frozen=True)
class _PreparedCall:
    """All that a prediction set up for a small array, which suits any of that shape and type."""

    signature: Hashable
    evaluator: Evaluator  # whose table has no rows
    mapper: RowMapper


class Predictor:
    """Gives one model's results for the rows of any input. The model must not change.

    For a few rows, matching the input and laying out the parameters take longer than the
    arithmetic. So that work is kept for the next array of the same shape and type.
    """

    def __init__(self, fitted: FittedModel, options: RunOptions) -> None:
        self._fitted = fitted
        self._options = options
        self._prepared: dict[str, _PreparedCall] = {}  # by the name of the output

    def predict(self, output: RowOutput, X: Any) -> AnyArray:
        """Return one kind of result for each row of X, (n, ...), or for each cell of a cube."""
        signature = (X.shape, X.dtype) if type(X) is np.ndarray else None
        call = self._prepared.get(output.name)
        if call is None or call.signature != signature:
            model = self._fitted.model
            table = prediction_table(X, self._fitted, self._options, width=output.size(model))
            if signature is None or not self._is_taken_as_it_is(X, table):
                return predict_rows(output, model, table, self._options)
            evaluator = Evaluator(model, table, self._options)
            mapper = evaluator.mapper(output)
            if len(X) > mapper.leaf_rows or not mapper.device.is_everywhere:
                return evaluator.map(output)
            evaluator.table = replace(table, values=X[:0].copy())
            call = self._prepared[output.name] = _PreparedCall(signature, evaluator, mapper)
        results = call.mapper.empty_results(X)
        call.evaluator.warn_of_invalid(call.mapper.fill(X, 0, results))
        return results

    def _is_taken_as_it_is(self, X: Any, table: InputTable) -> bool:
        """Return whether such an array is always the table's values, with nothing to warn of."""
        is_converted = table.values is not X or table.steps or table.origin.encoders
        return not (is_converted or self._fitted.inputs.has_names)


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
