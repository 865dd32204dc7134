"""The attributes of `GaussianMixture`."""

from dataclasses import replace
from typing import Any

import numpy as np

from daskem.core.matrices import diagonals, gram
from daskem.errors import ArgumentError
from daskem.families.elliptical.base import GaussianParams
from daskem.families.elliptical.gaussian import Gaussian
from daskem.kernels.arrays import Array
from daskem.model.attributes.common import Attributes, read_inputs
from daskem.model.attributes.mixture import mixture_attributes, read_mixture
from daskem.model.fitted import FittedModel
from daskem.model.settings import Settings, gaussian_family


def to_attributes(fitted: FittedModel) -> dict[str, Any]:
    """Return the attributes of a `GaussianMixture` that holds this model."""
    family = fitted.model.regular_family
    components = gaussian_attributes(family, fitted.model.params)
    return mixture_attributes(fitted) | components | {"prior_": family.prior}


def from_attributes(settings: Settings, attributes: Attributes) -> FittedModel:
    """Return the model that the attributes of a `GaussianMixture` describe."""
    inputs = read_inputs(settings, attributes, np.shape(attributes["means_"])[-1])
    family = gaussian_family(settings)
    params = read_gaussians(attributes, family, inputs.n_preprocessed_columns)
    family = replace(
        family,
        prior=attributes.get("prior_"),
        spread=read_spread(attributes, family, params),
        grid=attributes.get("rounding_"),
    )
    return read_mixture(settings, attributes, family=family, params=params, inputs=inputs)


def gaussian_attributes(family: Gaussian, params: GaussianParams) -> dict[str, Any]:
    """Return the attributes that hold Gaussian components, and the floors of their variances."""
    factors = family.structure.stack(params.precisions_cholesky)
    return {
        "means_": params.means,
        "covariances_": params.covariances,
        "precisions_cholesky_": params.precisions_cholesky,
        "precisions_": family.structure.public(gram(factors)),
        "spread_": family.spread,
        "rounding_": family.grid,
    }


def read_gaussians(attributes: Attributes, family: Gaussian, n_columns: int) -> GaussianParams:
    """Return the components that the attributes hold. The kernels trust the shapes checked here."""
    k = len(attributes["weights_"])
    matrices = family.structure.shape(k, n_columns)
    shapes = {"means_": (k, n_columns), "covariances_": matrices, "precisions_cholesky_": matrices}
    for name, shape in shapes.items():
        if np.shape(attributes[name]) != shape:
            raise ArgumentError(
                f"{name} must have shape {shape}, not {np.shape(attributes[name])}. Match it to "
                f"weights_, the columns and covariance_type={family.covariance!r}, or fit again."
            )
    return GaussianParams(*(np.asarray(attributes[name]) for name in shapes))


def read_spread(attributes: Attributes, family: Gaussian, params: GaussianParams) -> Array:
    """Return the variances on which the floor of the covariances is based, (d,).

    A model that was set by hand or stored in format 1 has none. It gets its smallest variances.
    """
    if (spread := attributes.get("spread_")) is not None:
        return spread
    smallest = diagonals(family.structure.stack(params.covariances)).min(axis=0)
    return np.broadcast_to(smallest, params.means.shape[1]).astype(float)


def has_other_covariance_shape(settings: Settings, attributes: Attributes) -> bool:
    """Return whether `covariances_` is there, but not in the shape that `covariance_type` gives."""
    if np.ndim(attributes.get("means_", ())) != 2 or "covariances_" not in attributes:
        return False
    shape = gaussian_family(settings).structure.shape(*np.shape(attributes["means_"]))
    return np.shape(attributes["covariances_"]) != shape
