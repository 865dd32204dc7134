"""The attributes of `SoftKMeans`."""

from typing import Any

import numpy as np

from daskem.errors import ArgumentError
from daskem.model.attributes.common import Attributes, common_attributes, read_fitted, read_inputs
from daskem.model.estimates import kmeans_model
from daskem.model.fitted import FittedModel
from daskem.model.settings import Settings, kmeans_family


def to_attributes(fitted: FittedModel) -> dict[str, Any]:
    """Return the attributes of a `SoftKMeans` that holds this model."""
    return common_attributes(fitted) | {
        "cluster_centers_": fitted.model.params.centres,
        "beta_": fitted.model.temperature,
    }


def from_attributes(settings: Settings, attributes: Attributes) -> FittedModel:
    """Return the model that the attributes of a `SoftKMeans` describe."""
    given = np.asarray(attributes["cluster_centers_"])
    centres = given.astype(np.float64, order="C", casting="same_kind", copy=False)
    inputs = read_inputs(settings, attributes, centres.shape[-1])
    shape = (len(centres), inputs.n_preprocessed_columns)
    if centres.shape != shape:
        raise ArgumentError(
            f"cluster_centers_ must have shape {shape}, not {centres.shape}. Match it to the "
            "columns, or fit again."
        )
    model = kmeans_model(
        family=kmeans_family(settings, attributes["beta_"]),
        centres=centres,
        inertia=attributes.get("inertia_"),
        counts=attributes.get("counts_"),
    )
    return read_fitted(attributes, model=model, density=None, inputs=inputs)
