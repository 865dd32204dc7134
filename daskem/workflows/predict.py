"""Results for each row, such as labels and log-densities. They are lazy if the input is."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskem.core.rows import Rows
from daskem.engine.devices.cpu import Device
from daskem.engine.maps.rows import LABELS, RowMapper, RowOutput
from daskem.inputs.input_table import InputTable
from daskem.kernels.arrays import AnyArray, Array
from daskem.kernels.threads import Memo
from daskem.model.fitted import FittedModel
from daskem.model.mixture import Model
from daskem.workflows.evaluation import Evaluator, RunOptions
from daskem.workflows.preprocessing.apply import modelled_values
from daskem.workflows.tables.known_labels import prefer_known_labels
from daskem.workflows.tables.preparation import prediction_table


@dataclass(frozen=True)
class _LeafCall:
    """All that a prediction needs for rows in the host's memory that make one leaf."""

    evaluator: Evaluator
    mapper: RowMapper

    def __call__(self, values: AnyArray) -> AnyArray:
        """Return the results of these rows, and warn of any invalid values."""
        results = self.mapper.empty_results(values)
        self.evaluator.warn_of_invalid(self.mapper.fill(values, 0, results))
        return results


class Predictor:
    """Gives one model's results for the rows of any input. The model must not change.

    For a few rows, matching the input and laying out the parameters take longer than the
    arithmetic. So it keeps the layout, and the match for the next array of that shape and type.
    """

    def __init__(self, fitted: FittedModel, options: RunOptions) -> None:
        self._fitted = fitted
        self._options = options
        self._memo = Memo()
        #: By the name of the output: the shape and type of the last small array, and its call.
        self._last: dict[str, tuple[Hashable, _LeafCall]] = {}

    def predict(self, output: RowOutput, X: Any) -> AnyArray:
        """Return one kind of result for each row of X, (n, ...), or for each cell of a cube."""
        signature = (X.shape, X.dtype) if type(X) is np.ndarray else None
        last = self._last.get(output.name)
        if last is not None and last[0] == signature:
            return last[1](X)
        model, inputs = self._fitted.model, self._fitted.inputs
        table = prediction_table(X, self._fitted, self._options, width=output.size(model))
        if not _is_one_leaf(table) or self._options.device == "cuda" or model.groups is not None:
            return predict_rows(output, model, table, self._options)
        evaluator = Evaluator(model, table, self._options)
        call = _LeafCall(evaluator, replace(evaluator.mapper(output), memo=self._memo))
        is_converted = table.values is not X or table.steps or table.origin.encoders
        if not (is_converted or inputs.has_names):  # an array lacks names, which draws a warning
            evaluator.table = replace(table, values=X[:0].copy())  # so as not to keep X alive
            self._last[output.name] = signature, call
        return call(table.values)


def _is_one_leaf(table: InputTable) -> bool:
    """Return whether a table is a dense array in the host's memory, too short to share out."""
    is_plain = type(table.values) is np.ndarray and table.origin.cube is None
    return is_plain and len(table.values) <= Device().leaf_rows(table.width)


def predict_rows(
    output: RowOutput, model: Model, table: InputTable, options: RunOptions
) -> AnyArray:
    """Return one kind of result for each row, (n, ...), or for each cell of a cube."""
    values = Evaluator(model, table, options, for_each_row=True).map(output)
    return _on_grid(values, table, name=output.name, dims=output.dims)


def predict_unless_known(fitted: FittedModel, table: InputTable, options: RunOptions) -> AnyArray:
    """Return each row's known label or, where it has none, its likeliest component."""
    output = LABELS if fitted.model.groups is None else replace(LABELS, compute=_labels_of_groups)
    predicted = Evaluator(fitted.model, table, options, for_each_row=True).map(output)
    labels = prefer_known_labels(predicted, table.roles.get("labels"))
    return _on_grid(labels, table, name=LABELS.name, dims=())


def _labels_of_groups(model: Model, groups: Rows) -> tuple[Array, Array]:
    """Return each group's best joint, and the label of any of its rows or else the likeliest."""
    scores, predicted = LABELS.compute(model, groups)
    known = groups.labels
    return scores, predicted if known is None else np.where(known >= 0, known, predicted)


def preprocessed_rows(table: InputTable) -> AnyArray:
    """Return a table's modelled columns, (n, d), as lazy as the user's input was."""
    values = modelled_values(table)
    if table.is_lazy and not (table.origin.is_lazy or table.origin.cube):
        return values.compute()
    return _on_grid(values, table, name="preprocessed", dims=["feature"])


def _on_grid(values: AnyArray, table: InputTable, *, name: str, dims: Sequence[str]) -> AnyArray:
    """Return the results of a cube's cells as a DataArray, and those of other rows as they are."""
    return table.origin.cube.to_data_array(values, name, dims) if table.origin.cube else values
