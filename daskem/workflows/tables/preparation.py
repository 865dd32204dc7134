"""Turn a user's input into the table that a fitted model sees: its columns, after its steps."""

from collections.abc import Mapping
from typing import Any

from daskem.inputs.input_table import InputTable
from daskem.kernels.arrays import Array
from daskem.model.fitted import FittedModel
from daskem.passes.describe import DescribeComponents
from daskem.workflows.evaluation import Evaluator, RunOptions
from daskem.workflows.preprocess import prepared
from daskem.workflows.tables.inputs import opened, table_to_match
from daskem.workflows.tables.known_labels import numbered
from daskem.workflows.tables.weights_column import resolve_weights


def prediction_table(
    X: Any,
    fitted: FittedModel,
    options: RunOptions,
    *,
    extras: Mapping[str, Any] | None = None,
    width: int = 1,
) -> InputTable:
    """Return the preprocessed rows of X, with no weights but any among the `extras`.

    `width` is the number of results wanted for each row, by which a cube's chunks are sized.
    """
    table = table_to_match(X, fitted, options, extras=extras or {}, width=width)
    return prepared(table, fitted.inputs.steps, options.missing)


def scoring_table(
    X: Any,
    fitted: FittedModel,
    options: RunOptions,
    *,
    sample_weight: Any = None,
    labels: Any = None,
) -> InputTable:
    """Return the preprocessed rows of X, with their weights and known labels.

    Without `sample_weight`, the weights are the model's own column of them if X has that.
    """
    X = opened(X)
    weights, _ = resolve_weights(X, sample_weight, fitted.inputs.weights_column)
    table = labelled_table(X, fitted, options, weights=weights, labels=labels)
    return prepared(table, fitted.inputs.steps, options.missing)


def labelled_table(
    X: Any, fitted: FittedModel, options: RunOptions, *, weights: Any, labels: Any
) -> InputTable:
    """Return the model's columns of X, not yet preprocessed, with labels as components' numbers."""
    model = fitted.model

    def weight_by_component(marked: InputTable) -> Array:
        """Return how much of each set of marked rows each component takes, (sets, K)."""
        evaluator = Evaluator(
            model, prepared(marked, fitted.inputs.steps, options.missing), options
        )
        marks = {role: role for role in marked.roles if role != "sample_weight"}
        (moments,) = evaluator.reduce(DescribeComponents(model, evaluator.validator, marks))
        return (moments.count * moments.mean[:, 0]).reshape(-1, model.n_components)

    table = table_to_match(X, fitted, options, extras={"sample_weight": weights, "labels": labels})
    return numbered(table, fitted.n_components, fitted.component_names, weight_by_component)
