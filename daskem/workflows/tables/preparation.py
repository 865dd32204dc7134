"""Turn a user's input into the table that a fitted model sees: its columns, after its steps."""

from collections.abc import Mapping
from typing import Any

from daskem.inputs.input_table import InputTable
from daskem.kernels.arrays import Array
from daskem.model.fitted import FittedModel
from daskem.passes.describe import DescribeComponents
from daskem.passes.variables import VariableReader
from daskem.workflows.evaluation import Evaluator, RunOptions
from daskem.workflows.preprocessing.apply import apply_steps
from daskem.workflows.tables.known_labels import number_labels
from daskem.workflows.tables.matching import table_to_match
from daskem.workflows.tables.opening import open_to_match
from daskem.workflows.tables.weights_column import resolve_weights


def prediction_table(
    X: Any,
    fitted: FittedModel,
    options: RunOptions,
    *,
    roles: Mapping[str, Any] | None = None,
    width: int = 1,
) -> InputTable:
    """Return the preprocessed rows of X, with no weights but any among the `roles`.

    `width` is the number of results wanted for each row, by which a cube's chunks are sized.
    """
    table = table_to_match(X, fitted, options, roles=roles or {}, width=width)
    return apply_steps(table, fitted.inputs.steps, options.rules)


def scoring_table(
    X: Any,
    fitted: FittedModel,
    options: RunOptions,
    *,
    sample_weight: Any,
    labels: Any = None,
) -> InputTable:
    """Return the preprocessed rows of X, with their weights and known labels.

    Without `sample_weight`, the weights are the model's own column of them if X has that.
    """
    X = open_to_match(X, fitted.inputs, [sample_weight, labels])
    weights, _ = resolve_weights(X, sample_weight, fitted.inputs.weights_column)
    table = labelled_table(X, fitted, options, weights=weights, labels=labels)
    return apply_steps(table, fitted.inputs.steps, options.rules)


def labelled_table(
    X: Any, fitted: FittedModel, options: RunOptions, *, weights: Any, labels: Any
) -> InputTable:
    """Return the model's columns of X, not yet preprocessed, with labels as components' numbers."""
    model = fitted.model.without_groups()  # since a mark may be on any one row of its group

    def weight_by_component(marked: InputTable) -> Array:
        """Return the weight that each component takes of each set of rows, (sets, K).

        Each role of `marked` but the weights marks one set, with 1 for its rows and 0 for others.
        """
        marked = apply_steps(marked, fitted.inputs.steps, options.rules)
        evaluator = Evaluator(model, marked, options.without_warnings())
        marks = {role: role for role in marked.roles if role != "sample_weight"}
        reader = VariableReader(marks, marked.origin.name_row)
        (described,) = evaluator.reduce(DescribeComponents(model, evaluator.validator, reader))
        moments = described.moments
        return (moments.count * moments.mean[:, 0]).reshape(-1, model.n_components)

    table = table_to_match(X, fitted, options, roles={"sample_weight": weights, "labels": labels})
    return number_labels(
        table, fitted.n_components, names=fitted.component_names, overlap=weight_by_component
    )
