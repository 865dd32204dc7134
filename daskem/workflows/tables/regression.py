"""Turn scikit-learn's X and y into one table, with the names of its response and predictors."""

from dataclasses import dataclass
from typing import Any

from daskem.core.columns.design import Design
from daskem.errors import ArgumentError
from daskem.inputs.frames import as_frame, is_frame
from daskem.inputs.response import join_response, response_label
from daskem.inputs.tables import column_labels
from daskem.io.file_table import FileTable
from daskem.io.polars.columns import ColumnsInUse
from daskem.model.column_use import ColumnUse
from daskem.workflows.tables.features import without_identifiers
from daskem.workflows.tables.opening import open_input


@dataclass(frozen=True)
class RegressionTable:
    """A table that holds a response beside its predictors."""

    table: Any
    response: Any
    predictors: list[Any]


def with_response(X: Any, y: Any, label: Any = None) -> tuple[Any, Any]:
    """Return one table that holds X and y, and the name or the position of y in it.

    A text `y` names a column that X has already. Any other y gets the `label`, if X has labels.
    """
    if y is None:
        raise ArgumentError("A regression requires y to be passed, but the target y is None.")
    X = as_frame(open_input(X, ColumnsInUse()))
    if isinstance(y, str):
        return X, y
    if isinstance(X, FileTable):
        raise ArgumentError("X is a file, so y must be the name of one of its columns.")
    label = label if isinstance(label, str) and column_labels(X) else response_label(X, y)
    table = join_response(X, y, label)
    return table, table.shape[1] - 1 if label == -1 else label


def regression_table(X: Any, y: Any, *, named: list[Any], weights: Any) -> RegressionTable:
    """Return X with y, in which all other columns but identifiers and any weights are predictors.

    The `named` columns are predictors whatever they hold.
    """
    table, response = with_response(X, y)
    others = [response, *([weights] if isinstance(weights, str) else [])]
    if isinstance(table, FileTable):
        (column,) = table[[response]].columns
        features = table.without_identifiers(lambda _: True, others, named)
        others = [found.name for name in others for found in table.find(name)]
        features = features.select_features(lambda _: True, others)
        predictors = [name for name in features.columns if name not in others]
        return RegressionTable(table, column, predictors)
    if is_frame(table) and isinstance(response, str):
        table = without_identifiers(table, ColumnUse(None, Design.of([response, *named])))
    labels = column_labels(table) or range(table.shape[1])
    return RegressionTable(table, response, [label for label in labels if label not in others])
