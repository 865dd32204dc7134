"""Turn a user's input into the table to train on: for a new model, or to go on with one."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from daskem.core.columns.schema import Schema
from daskem.errors import ArgumentError
from daskem.families.capabilities import column_roles
from daskem.inputs.input_table import InputTable
from daskem.model.column_use import ColumnUse
from daskem.model.fitted import FittedModel
from daskem.preprocessing import read_steps
from daskem.workflows.fitting.plan import FitContext, FitPlan
from daskem.workflows.preprocessing.apply import apply_steps, with_columns_after
from daskem.workflows.preprocessing.fit import StepFitter, sample_with_residuals
from daskem.workflows.tables.containers import to_pandas
from daskem.workflows.tables.features import table_to_fit
from daskem.workflows.tables.known_labels import number_labels
from daskem.workflows.tables.matching import warn_of_new_columns
from daskem.workflows.tables.opening import open_to_match
from daskem.workflows.tables.preparation import labelled_table
from daskem.workflows.tables.weights_column import resolve_weights


def new_model_table(
    X: Any,
    context: FitContext,
    *,
    sample_weight: Any,
    labels: Any,
    use: ColumnUse,
    n_components: int,
) -> InputTable:
    """Return the rows that a new model is fitted to, before any preprocessing."""
    weights, column = resolve_weights(X, sample_weight, remembered=None)
    roles = {"sample_weight": weights, "labels": labels}
    table = table_to_fit(X, roles=roles, use=use, options=context.options)
    table = number_labels(table, n_components)
    return context.checkpoint.fix_row_order(table.with_origin(weights_column=column))


def fit_preprocessing(
    table: InputTable,
    context: FitContext,
    *,
    preprocess: Any,
    plan_for: Callable[[Schema], FitPlan] | None = None,
) -> InputTable:
    """Fit the steps of the `preprocess` argument to a table, and return the table after them.

    `plan_for` is tried first if it can be, so that bad settings are refused before those passes.
    """
    steps = read_steps(preprocess)
    if not steps:
        return table
    if table.role_columns.keys() - {"covariates", "groups"}:
        raise ArgumentError(
            "preprocess transforms the modelled columns, but this family models one column "
            "conditionally on the others. Transform the columns beforehand, and leave preprocess "
            "out."
        )
    after = with_columns_after(table, steps)
    needs_whole_rows = not all(step.takes_missing for step in steps)
    if plan_for is not None and all(step.has_known_width for step in steps):
        no_rows = replace(after, values=np.empty((0, len(after.schema.names))))
        fit = plan_for(after.modelled_schema).make_fit(no_rows, context.options)
        needs_whole_rows |= not fit.seeding.family.marginalizes
    rules = learning_rules = context.options.rules
    if needs_whole_rows and context.options.tolerates_invalid and rules.missing == "marginalize":
        # An incomplete row will be left out later on, so no step may learn from it.
        learning_rules = replace(rules, missing="omit")
    fitted = context.checkpoint.fitted_steps(StepFitter(table, steps, learning_rules))
    return replace(apply_steps(table, fitted.steps, rules), preprocessing=fitted)


def batch_table(
    X: Any, fitted: FittedModel, context: FitContext, *, sample_weight: Any, labels: Any
) -> InputTable:
    """Return more rows to train a model on, after the steps that it has.

    If the model has a column of weights, X must have it too, unless `sample_weight` is given.
    """
    X = open_to_match(X, fitted.inputs, [sample_weight, labels])
    weights, column = resolve_weights(X, sample_weight, fitted.inputs.weights_column, required=True)
    X, roles = to_pandas(X, {"weights": weights, "labels": labels})
    table = labelled_table(X, fitted, context.options, **roles)
    if (
        column_roles(fitted.model.regular_family) is None
    ):  # any other ignores further columns anyway
        warn_of_new_columns(X, fitted.inputs, roles=[weights, labels])
    table = context.checkpoint.fix_row_order(table.with_origin(weights_column=column))
    return apply_steps(table, fitted.inputs.steps, context.options.rules)


def warm_start_table(
    X: Any, fitted: FittedModel, context: FitContext, *, sample_weight: Any, labels: Any
) -> InputTable:
    """Return the rows of a warm start, with the sample of what the model's steps discard of them.

    The anomaly score needs that sample, which a new fit draws while it fits the steps.
    """
    table = batch_table(X, fitted, context, sample_weight=sample_weight, labels=labels)
    if not any(step.discards for step in table.steps):
        return table
    draw = partial(sample_with_residuals, table, context.options.missing)
    return replace(table, preprocessing=context.checkpoint.restore_or_compute("steps", draw))
