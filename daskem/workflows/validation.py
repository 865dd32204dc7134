"""Check a model that came from a file. The kernels trust shapes, so a file must not bend them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from daskem.core import arguments
from daskem.core.checks import check_setting, read_array
from daskem.core.columns.schema import Schema
from daskem.core.statistics.base import Statistics
from daskem.core.statistics.moments import Pooled
from daskem.em.criteria import CRITERIA
from daskem.families import capabilities
from daskem.families.columns import member_schemas
from daskem.families.elliptical.base import Elliptical
from daskem.families.elliptical.gaussian import Gaussian
from daskem.families.factors.analyzer import FactorAnalyzer
from daskem.families.fields import check_fields, fields_of, parameters, with_fields
from daskem.model.columns.sample import InputModel
from daskem.model.columns.summary import ColumnSummary
from daskem.model.columns.unusable_values import UnusableShares
from daskem.model.fitted import FittedModel, ModelInputs, OnlineState, TrainingRecord
from daskem.model.quantiles import Quantiles


def check_fitted_model(fitted: FittedModel) -> None:
    """Raise unless all the parts of a model fit together. Messages name its attributes."""
    schema = _check_inputs(fitted.inputs)
    roles = fitted.column_roles
    schema = schema.take(roles.values) if roles else schema
    for step in fitted.inputs.steps:
        step.check(len(schema.names))
        schema = step.schema(schema)
    capabilities.for_columns(fitted.model.family, schema)
    _check_parameters(fitted)
    _check_labels("component_names_", fitted.component_names, fitted.n_components)
    _check_quantiles(fitted.baseline.quantiles)
    if fitted.baseline.unusable is not None:
        _check_unusable_shares(fitted.baseline.unusable, fitted)
    if fitted.baseline.columns is not None:
        _check_column_summary(fitted.baseline.columns, fitted)
    if fitted.record is not None:
        _check_record(fitted.record, fitted.n_columns, fitted.inputs.n_columns)
    if fitted.online is not None:
        if fitted.record is None:
            raise ValueError("it has statistics_, but no whole record of its training")
        _check_online_state(fitted.online, fitted.n_components)


def _check_inputs(inputs: ModelInputs) -> Schema:
    """Check the input's columns, and return them."""
    d = arguments.integer("n_features_in_", inputs.n_columns, 1)
    _check_labels("the list of its columns", inputs.labels, d)
    if not isinstance(inputs.weights_column, str | None):
        raise ValueError("weights_column_ is not text")
    if inputs.layout:
        sizes = {dim: len(labels) for dim, labels in inputs.layout["coords"]}
        widths = [math.prod(sizes[dim] for dim in dims) for _, dims in inputs.layout["variables"]]
        if sum(widths) != d:
            raise ValueError(f"feature_layout_ does not have {d} columns")
    return Schema(inputs.labels if inputs.has_names else tuple(range(d)))


def _check_labels(name: str, labels: Sequence[Any], size: int) -> None:
    """Raise unless there are no labels, or `size` of them that are each text, a number or None."""
    are_plain = all(isinstance(label, str | int | float | None) for label in labels)
    if labels and not (len(labels) == size and are_plain):
        raise ValueError(f"{name} is not a list of {size} labels")


def _check_parameters(fitted: FittedModel) -> None:
    """Check the weights, and the shapes, types and ranges of the family's fields."""
    model = fitted.model
    family = model.family
    k, d = fitted.n_components, fitted.n_columns
    _check_scales(family, Schema(tuple(range(d))))
    arguments.proportions("weights", model.rule.proportions(model.weights), model.n_components)
    check_setting("beta_", model.temperature, 0)
    stored = fields_of(family, model.params)
    free = {
        name: field.read(name, stored[name]) for name, field in parameters(family, k, d).items()
    }
    check_fields(family, free)
    for name, derived in fields_of(family, with_fields(family, model.params, free)).items():
        _check_like(name, stored[name], derived)


def _check_scales(family: Any, schema: Schema) -> None:
    """Check the arrays that a family, and each family inside it, took from the data's scale."""
    n_columns = len(schema.names)
    if isinstance(family, Elliptical | FactorAnalyzer) and family.spread is not None:
        _check_like("spread", family.spread, np.zeros(n_columns))
    if isinstance(family, Gaussian) and family.grid is not None:
        _check_like("grid", family.grid, np.zeros((3, n_columns)))
    for member, columns in member_schemas(family, schema).values():
        _check_scales(member, columns)


def _check_unusable_shares(unusable: UnusableShares, fitted: FittedModel) -> None:
    """Check that there is a share of missing and of invalid values for each column in use."""
    features = InputModel(fitted.model, fitted.inputs.steps).features(fitted.inputs.n_columns)
    read_array("missing_shares_", unusable.missing, (features.n_columns,))
    read_array("invalid_shares_", unusable.invalid, (features.n_columns,))
    check_setting("invalid_row_share_", unusable.invalid_rows, 0)


def _check_quantiles(quantiles: Quantiles | None) -> None:
    """Check that any quantiles and their levels are in order."""
    if quantiles is None:
        return
    check_setting("n_scored_", quantiles.size, 0, above=True)
    arrays = {"score_levels_": quantiles.levels, "score_quantiles_": quantiles.values}
    if quantiles.in_sample is not None:
        arrays["in_sample_quantiles_"] = quantiles.in_sample
    for name, array in arrays.items():
        values = read_array(name, array, (max(len(quantiles.levels), 1),))
        if (np.diff(values) < 0).any():
            raise ValueError(f"{name} is not in order")


def _check_column_summary(summary: ColumnSummary, fitted: FittedModel) -> None:
    """Check that the summary has finite moments of each of the model's features and components."""
    features = InputModel(fitted.model, fitted.inputs.steps).features(fitted.inputs.n_columns)
    k, m = fitted.model.n_components, len(features.columns)
    shapes = {
        "shares": (k,),
        "sizes": (k,),
        "observed": (k, m if summary.observed.shape[1] > 1 else 1),
    }
    shapes |= dict.fromkeys(("means", "variances", "kurtoses"), (k, m))
    for name, shape in shapes.items():
        _check_like(f"column_summary_.{name}", getattr(summary, name), np.zeros(shape))


def _check_record(record: TrainingRecord, n_columns: int, n_input_columns: int) -> None:
    """Check the parts of the training record that later calls compute with."""
    check_setting("effective_size_", record.effective_size, 0, above=True)
    for name in ("n_rows", "n_incomplete", "n_omitted", "n_invalid_rows"):
        arguments.integer(f"{name}_", getattr(record, name), 0)
    if record.n_groups is not None:
        arguments.integer("n_groups_", record.n_groups, 1)
    read_array("n_missing_", record.n_missing, (n_columns,))
    if not np.array_equal(record.n_invalid, 0):
        read_array("n_invalid_", record.n_invalid, (n_input_columns,))
    if not all(isinstance(batch_id, str) for batch_id in record.batch_ids or ()):
        raise ValueError("batch_ids_ are not text")
    if scores := record.label_scores:
        check_setting("label_scores_", scores["weight"], 0)
        read_array("label_scores_", [scores["mixed"], scores["classified"]], (2, 2))
    if record.selection is not None:
        _check_selection(record.selection)


def _check_selection(selection: Mapping[str, Any]) -> None:
    """Raise unless the record of a search has its criterion, and a score for each candidate."""
    arguments.choice("criterion", selection["criterion"], CRITERIA)
    shapes = {selection[name].shape for name in ("n_components", "scores", "ranks")}
    if shapes != {(len(selection["settings"]),)}:
        raise ValueError("selection_ does not have a score for each candidate")


def _check_online_state(online: OnlineState, k: int) -> None:
    """Check what `partial_fit` goes on from. The statistics' widths are checked against a batch."""
    arguments.integer("n_batches_", online.n_batches, 0)
    check_setting("total_weight_", online.weight, 0, above=True)
    _check_statistics(online.stats, k)


def _check_statistics(stats: Any, k: int) -> None:
    """Raise unless statistics count some rows, in float64 arrays that cover all K components."""
    if not isinstance(stats, Statistics) or not stats.count.min() >= 0 < stats.count.sum():
        raise ValueError("statistics_ holds no rows")
    for part in getattr(stats, "parts", ()):
        _check_statistics(part, k)
    for name, array in vars(stats).items():
        least = 1 if isinstance(stats, Pooled) and name == "scatter" else k
        if name != "parts" and (array.dtype != np.float64 or len(array) < least):
            raise ValueError(f"statistics_.{name} is {array.dtype} of shape {array.shape}")


def _check_like(name: str, stored: Any, expected: Any) -> None:
    """Raise unless a stored array, or each of a list, has an expected one's shape and type."""
    if isinstance(expected, list):
        for pair in zip(stored, expected, strict=True):
            _check_like(name, *pair)
    elif isinstance(expected, np.ndarray):
        is_usable = stored.dtype.isnative and stored.dtype != np.float16
        if (
            not (is_usable and np.can_cast(stored, expected.dtype))
            or stored.shape != expected.shape
        ):
            raise ValueError(f"{name} is {stored.dtype} of shape {stored.shape}")
        if (np.isfinite(expected) & ~np.isfinite(stored)).any():
            raise ValueError(f"{name} is not finite")
