"""The response that a mixture of regressions predicts for rows that need not have one."""

from dataclasses import replace
from typing import Any

import numpy as np

from daskem.core.rows import Rows
from daskem.engine.maps.rows import RowOutput
from daskem.errors import ArgumentError
from daskem.families.regression.family import Regression
from daskem.kernels.arrays import AnyArray, Array
from daskem.model.fitted import FittedModel, ModelInputs
from daskem.model.mixture import Model
from daskem.workflows.evaluation import RunOptions
from daskem.workflows.predict import predict_rows
from daskem.workflows.tables.preparation import prediction_table


def expected_responses(model: Model, rows: Rows) -> tuple[Array, Array]:
    """Return the mean response under each row's weights, (n,), and each component's, (n, K)."""
    assert isinstance(model.family, Regression)
    responses = model.family.expected_responses(model.params, rows)
    return (responses * np.exp(model.log_priors(rows))).sum(axis=1), responses


def _component_responses(model: Model, rows: Rows) -> tuple[Array, Array]:
    """Return zeros, since every row is possible, and each component's mean response, (n, K)."""
    return np.zeros(len(rows)), expected_responses(model, rows)[1]


def _mean_responses(model: Model, rows: Rows) -> tuple[Array, Array]:
    """Return zeros, and the mean of the components' responses under each row's weights, (n,)."""
    return np.zeros(len(rows)), expected_responses(model, rows)[0]


_MEAN = RowOutput("response", _mean_responses, dtype=np.float64, shape=())
_BY_COMPONENT = RowOutput("response", _component_responses, dtype=np.float64, dims=("component",))


def predict_response(
    fitted: FittedModel,
    X: Any,
    options: RunOptions,
    *,
    by_component: bool,
    is_response_last: bool = False,
) -> AnyArray:
    """Return each row's expected response, (n,), or that under each component, (n, K).

    If the model's columns have no labels, X must have all of them, so that their positions hold.
    With `is_response_last`, it must have all but the last.
    """
    fitted = without_response(fitted, is_response_last=is_response_last)
    output = _BY_COMPONENT if by_component else _MEAN
    table = prediction_table(X, fitted, options, width=output.size(fitted.model))
    return predict_rows(output, fitted.model, table, options)


def without_response(fitted: FittedModel, *, is_response_last: bool = False) -> FittedModel:
    """Return a mixture of regressions that reads neither a response, nor trials, nor groups.

    It needs no columns for those either, if its columns have labels or with `is_response_last`.
    """
    family, roles, inputs = fitted.model.regular_family, fitted.column_roles, fitted.inputs
    if not isinstance(family, Regression) or roles is None:
        raise ArgumentError(
            f"Only a Regression predicts a response, but the family is {type(family).__name__}. "
            "Use the method impute instead, or the method condition of a Gaussian mixture."
        )
    # It names its columns by their labels, since their positions may change.
    design, headings = roles.designs["predictors"], inputs.schema.headings
    offset = headings[roles.roles["offset"][0]] if "offset" in roles.roles else None
    stand_in = Regression(None, design.names, family.distribution, offset=offset, design=design)
    needed = {
        j for role in ("predictors", "offset", "covariates") for j in roles.roles.get(role, ())
    }
    if (is_response_last or inputs.labels) and needed:
        inputs = _only_columns(inputs, sorted(needed))
    return replace(fitted, model=replace(fitted.model, family=stand_in), inputs=inputs)


def _only_columns(inputs: ModelInputs, positions: list[int]) -> ModelInputs:
    """Return the inputs at these positions, or all if a cube's variable holds several of them."""
    layout = inputs.layout
    if not layout:
        return inputs.take(positions)
    if layout["coords"]:
        return inputs
    variables = [layout["variables"][j] for j in positions]
    return replace(inputs.take(positions), layout={**layout, "variables": variables})
