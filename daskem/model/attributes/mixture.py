"""The attributes of `Mixture`, and the weights and noise that `GaussianMixture` shares with it."""

from typing import Any

import numpy as np

from daskem.core.checks import read_array
from daskem.families.base import Family
from daskem.families.composite.noise import WithNoise
from daskem.model.attributes.common import Attributes, common_attributes, read_fitted, read_inputs
from daskem.model.fitted import FittedModel, ModelInputs
from daskem.model.logit import Logit
from daskem.model.mixture import Model
from daskem.model.settings import Settings, noise_density, read_constraints, with_groups


def to_attributes(fitted: FittedModel) -> dict[str, Any]:
    """Return the attributes of a `Mixture` that holds this model."""
    family = fitted.model.regular_family
    return mixture_attributes(fitted) | {"family_": family, "params_": fitted.model.params}


def from_attributes(settings: Settings, attributes: Attributes) -> FittedModel:
    """Return the model that the attributes of a `Mixture` describe."""
    return read_mixture(
        settings,
        attributes,
        family=attributes["family_"],
        params=attributes["params_"],
        inputs=read_inputs(settings, attributes, attributes["n_features_in_"]),
    )


def mixture_attributes(fitted: FittedModel) -> dict[str, Any]:
    """Return the attributes of a mixture that EM fits, except those of its components."""
    attributes = common_attributes(fitted)
    attributes["weights_"] = fitted.weights[: fitted.n_components]
    if fitted.model.noise:
        attributes["noise_weight_"] = float(fitted.weights[-1])
        attributes["noise_box_"] = fitted.model.noise.box
    if isinstance(rule := fitted.model.rule, Logit):
        intercepts, slopes = rule.coefficients(fitted.model.weights)
        attributes |= {"weight_intercepts_": intercepts, "weight_coefficients_": slopes}
        attributes["covariates_"] = rule.design
    if fitted.record is not None:
        attributes["lower_bound_"] = float(fitted.record.history[-1])
        attributes["lower_bounds_"] = fitted.record.history[1:].tolist()
    return attributes


def read_mixture(
    settings: Settings,
    attributes: Attributes,
    *,
    family: Family[Any, Any],
    params: Any,
    inputs: ModelInputs,
) -> FittedModel:
    """Return the mixture of these components, with the weights and the noise of the attributes."""
    weights = np.asarray(attributes["weights_"])
    k = len(weights)
    d = inputs.n_preprocessed_columns
    if "noise_box_" in attributes:
        box = read_array("noise_box_", attributes["noise_box_"], (2, d))
        family = WithNoise(family, noise_density(settings["noise"]), box)
        weights = np.append(weights, attributes["noise_weight_"])
    family = with_groups(family, settings)
    fixed, rule = read_constraints(settings, family, k=k, d=d, weights=weights)
    if "covariates_" in attributes:
        rule = Logit(attributes["covariates_"])
        shape = k, len(rule.design.terms)
        intercepts = read_array("weight_intercepts_", attributes["weight_intercepts_"], (k,))
        slopes = read_array("weight_coefficients_", attributes["weight_coefficients_"], shape)
        weights = rule.weights_of(weights, intercepts, slopes)
    model = Model(family, params, rule, weights, fixed)
    return read_fitted(attributes, model=model, density=model, inputs=inputs)
