"""What a model file holds: an estimator's name, settings and fitted attributes, as a record."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskem.families.fields import build_params, fields_of
from daskem.kernels.arrays import Array
from daskem.model.columns.summary import ColumnSummary
from daskem.storage.encoding import Codec
from daskem.storage.names import MODEL_CLASSES

_MOMENTS = ("means", "variances", "kurtoses")  # the fields of a `ColumnSummary` that are (K, m)


@dataclass(frozen=True)
class SavedModel:
    """A fitted estimator as plain values."""

    estimator: str  # the name of its class
    settings: Mapping[str, Any]  # the arguments of its constructor
    attributes: Mapping[str, Any]  # the fitted ones, whose names end in an underscore


def encode_model(model: SavedModel) -> dict[str, Any]:
    """Return the record of a model, without what belongs to one machine or to one set of rows."""
    # A checkpoint's URL may hold credentials, and the next machine may have no GPU.
    settings = {**model.settings, "device": "auto", "checkpoint": None}
    attributes = dict(model.attributes)
    attributes.pop("labels_", None)  # which is as long as the data
    if not _is_built_in(attributes.get("statistics_")):
        attributes.pop("statistics_", None)
    if "params_" in attributes:
        attributes["params_"] = _params_by_name(attributes["family_"], attributes["params_"])
    if "column_summary_" in attributes:
        attributes["column_summary_"] = _without_empty_cells(attributes["column_summary_"])
    codec = Codec(MODEL_CLASSES)
    return {
        "estimator": model.estimator,
        "settings": codec.encode(settings),
        "fitted": codec.encode(attributes),
    }


def decode_model(record: Mapping[str, Any], codec: Codec) -> SavedModel:
    """Return the model that a record of the current format stands for."""
    fitted = record["fitted"]
    attributes = {name: codec.decode(fitted[name]) for name in fitted if name.endswith("_")}
    # JSON has no class for the parameters, no array of text, and no tuple.
    if isinstance(attributes.get("params_"), dict):
        attributes["params_"] = build_params(attributes["family_"], attributes["params_"])
    if "feature_names_in_" in attributes:
        attributes["feature_names_in_"] = np.array(attributes["feature_names_in_"], dtype=object)
    if isinstance(attributes.get("weight_concentration_"), list):
        attributes["weight_concentration_"] = tuple(attributes["weight_concentration_"])
    if isinstance(attributes.get("column_summary_"), dict):
        attributes["column_summary_"] = _with_empty_cells(**attributes["column_summary_"])
    _check_findings("findings_", attributes.get("findings_", []))
    _check_findings("selection_", attributes.get("selection_", {}).get("findings", []))
    return SavedModel(record["estimator"], codec.decode(record["settings"]), attributes)


def _check_findings(name: str, findings: Any) -> None:
    """Raise unless the findings that an attribute holds are a list of texts."""
    if not (isinstance(findings, list) and all(isinstance(text, str) for text in findings)):
        raise ValueError(f"the findings in {name} are not a list of texts")


def _params_by_name(family: Any, params: Any) -> Any:
    """Return the fields of a family's parameters as a dict, or the parameters if they are bare."""
    fields = fields_of(family, params)
    if not fields:
        return params
    build_params(family, fields)  # or `load` would be the first to find that it cannot
    return fields


def _without_empty_cells(summary: ColumnSummary) -> ColumnSummary | dict[str, Any]:
    """Return a summary's fields with only the moments that are not 0, if those are under half.

    The summary of wide sparse rows would otherwise make up most of the file.
    """
    is_stored = (summary.means != 0) | (summary.variances != 0)
    if is_stored.mean() >= 0.5:
        return summary
    moments = {name: getattr(summary, name)[is_stored] for name in _MOMENTS}
    return {**vars(summary), **moments, "is_stored": is_stored}


def _with_empty_cells(is_stored: Array, **fields: Any) -> ColumnSummary:
    """Return the summary whose moments are 0 but in the cells that a mask, (K, m), marks."""
    moments = np.zeros((len(_MOMENTS), *is_stored.shape))
    moments[:, is_stored] = [fields[name] for name in _MOMENTS]
    return ColumnSummary(**fields | dict(zip(_MOMENTS, moments, strict=True)))


def _is_built_in(statistics: Any) -> bool:
    """Return whether statistics are wholly of daskem's classes, and not of a user's own."""
    parts = getattr(statistics, "parts", ())
    return type(statistics) in MODEL_CLASSES.values() and all(map(_is_built_in, parts))
