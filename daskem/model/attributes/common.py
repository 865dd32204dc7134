"""The attributes that all estimators share: those of the inputs, the training and the baseline."""

from collections.abc import Mapping
from dataclasses import MISSING, fields
from typing import Any, TypeAlias

import numpy as np

from daskem.model.columns.unusable_values import UnusableShares
from daskem.model.fitted import Baseline, FittedModel, ModelInputs, OnlineState, TrainingRecord
from daskem.model.mixture import Model
from daskem.model.quantiles import Quantiles
from daskem.model.settings import Settings
from daskem.preprocessing import read_steps

Attributes: TypeAlias = Mapping[str, Any]

BASELINE_ATTRIBUTES = (
    *("mean_score_", "column_summary_"),
    *("missing_shares_", "invalid_shares_", "invalid_row_share_"),
    *("score_levels_", "score_quantiles_", "in_sample_quantiles_", "n_scored_"),
)
#: Only some models have these, so an estimator drops them before it takes a new model's.
OPTIONAL_ATTRIBUTES = (
    *("feature_names_in_", "column_labels_", "file_columns_", "feature_layout_"),
    *("weights_column_", "preprocess_", "component_names_", "noise_weight_", "noise_box_"),
    *("covariates_", "weight_intercepts_", "weight_coefficients_"),
    *("label_scores_", "labels_", "batch_ids_", "selection_"),
    *("statistics_", "total_weight_", "n_batches_"),
    "_last_errors",  # which `standard_errors` keeps for `summary`
    *BASELINE_ATTRIBUTES,
)


def common_attributes(fitted: FittedModel) -> dict[str, Any]:
    """Return all the attributes of a model but those of its parameters."""
    attributes = _input_attributes(fitted.inputs) | baseline_attributes(fitted.baseline)
    attributes["component_names_"] = list(fitted.component_names) or None
    if fitted.record is not None:
        attributes |= {f"{name}_": value for name, value in vars(fitted.record).items()}
    if fitted.online is not None:
        attributes["statistics_"] = fitted.online.stats
        attributes["total_weight_"] = fitted.online.weight
        attributes["n_batches_"] = fitted.online.n_batches
    return _without_none(attributes)


def baseline_attributes(baseline: Baseline) -> dict[str, Any]:
    """Return the attributes that hold how the training rows scored."""
    attributes: dict[str, Any] = {
        "mean_score_": baseline.mean_score,
        "column_summary_": baseline.columns,
    }
    if baseline.unusable is not None:
        attributes["missing_shares_"] = baseline.unusable.missing
        attributes["invalid_shares_"] = baseline.unusable.invalid
        attributes["invalid_row_share_"] = baseline.unusable.invalid_rows
    if baseline.quantiles is not None:
        attributes["score_levels_"] = baseline.quantiles.levels.copy()
        attributes["score_quantiles_"] = baseline.quantiles.values
        attributes["in_sample_quantiles_"] = baseline.quantiles.in_sample
        attributes["n_scored_"] = baseline.quantiles.size
    return _without_none(attributes)


def read_inputs(settings: Settings, attributes: Attributes, n_columns: int) -> ModelInputs:
    """Return a model's inputs. `n_columns` stands in for an `n_features_in_` that nobody set."""
    labels = attributes.get("feature_names_in_", attributes.get("column_labels_", ()))
    return ModelInputs(
        n_columns=attributes.get("n_features_in_", n_columns),
        labels=tuple(labels),
        file_columns=tuple(attributes.get("file_columns_", ())),
        layout=attributes.get("feature_layout_"),
        feature_dims=settings["feature_dims"],
        weights_column=attributes.get("weights_column_"),
        steps=tuple(read_steps(attributes.get("preprocess_"))),
    )


def read_fitted(
    attributes: Attributes, *, model: Model, density: Model | None, inputs: ModelInputs
) -> FittedModel:
    """Return a model together with whatever the attributes record of its training."""
    online = None
    if "statistics_" in attributes:
        online = OnlineState(
            attributes["statistics_"], attributes["total_weight_"], attributes["n_batches_"]
        )
    return FittedModel(
        model=model,
        density=density,
        inputs=inputs,
        component_names=tuple(attributes.get("component_names_", ())),
        record=_read_record(attributes),
        online=online,
        baseline=_read_baseline(attributes),
    )


def _input_attributes(inputs: ModelInputs) -> dict[str, Any]:
    """Return the attributes that describe a model's inputs, with None for those that it lacks."""
    attributes: dict[str, Any] = {
        "n_features_in_": inputs.n_columns,
        "file_columns_": list(inputs.file_columns) or None,
        "feature_layout_": inputs.layout,
        "weights_column_": inputs.weights_column,
        "preprocess_": list(inputs.steps) or None,
    }
    if inputs.has_names:
        attributes["feature_names_in_"] = np.array(inputs.labels, dtype=object)
    elif inputs.labels:
        attributes["column_labels_"] = list(inputs.labels)
    return attributes


def _read_record(attributes: Attributes) -> TrainingRecord | None:
    """Return the training record, or None if the attributes do not come from a fit by daskem."""
    values = {}
    for field in fields(TrainingRecord):
        if f"{field.name}_" in attributes:
            values[field.name] = attributes[f"{field.name}_"]
        elif field.default is MISSING:
            return None
    return TrainingRecord(**values)


def _read_baseline(attributes: Attributes) -> Baseline:
    """Return as much of the baseline as the attributes hold."""
    quantiles = None
    if "score_quantiles_" in attributes:
        quantiles = Quantiles(
            levels=attributes["score_levels_"],
            values=attributes["score_quantiles_"],
            size=attributes["n_scored_"],
            in_sample=attributes.get("in_sample_quantiles_"),
        )
    unusable = None
    if "invalid_shares_" in attributes:
        unusable = UnusableShares(
            missing=attributes["missing_shares_"],
            invalid=attributes["invalid_shares_"],
            invalid_rows=attributes["invalid_row_share_"],
        )
    return Baseline(
        mean_score=attributes.get("mean_score_"),
        unusable=unusable,
        quantiles=quantiles,
        columns=attributes.get("column_summary_"),
    )


def _without_none(attributes: Attributes) -> dict[str, Any]:
    """Return the attributes that have a value."""
    return {name: value for name, value in attributes.items() if value is not None}
