"""Turn the settings that shape a model into families and weight rules.

A fit needs these objects to start, and a fitted estimator needs them to read its attributes.
`settings` holds an estimator's arguments by name.
"""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from daskem.core import arguments
from daskem.core.columns.schema import read_column
from daskem.errors import ArgumentError
from daskem.families.base import Family, Fixed
from daskem.families.composite.grouped import Grouped
from daskem.families.elliptical.cosine_kmeans import CosineKMeansFamily
from daskem.families.elliptical.decomposed import STRUCTURES
from daskem.families.elliptical.gaussian import Gaussian
from daskem.families.elliptical.kmeans import KMeansFamily
from daskem.families.fields import check_fixed
from daskem.kernels.arrays import Array
from daskem.model.mixture import has_noise
from daskem.model.weight_rules import (
    Dirichlet,
    DirichletPosterior,
    Free,
    PartlyFixed,
    StickBreaking,
    Variational,
    WeightRule,
)

Settings: TypeAlias = Mapping[str, Any]

_METRICS = {"euclidean": KMeansFamily, "cosine": CosineKMeansFamily}
_POSTERIORS = {"dirichlet_process": StickBreaking, "dirichlet_distribution": DirichletPosterior}


def gaussian_family(settings: Settings) -> Gaussian:
    """Return the family that `covariance_type` and `reg_covar` ask for, with no prior."""
    covariance = arguments.choice("covariance_type", settings["covariance_type"], STRUCTURES)
    return Gaussian(covariance, settings["reg_covar"])


def kmeans_family(settings: Settings, beta: float | None) -> KMeansFamily:
    """Return the family that `metric` asks for. A `beta` of None is taken from the data."""
    return _METRICS[arguments.choice("metric", settings["metric"], _METRICS)](beta)


def noise_density(noise: Any) -> float | None:
    """Return the density that the `noise` argument gives, or None if it is True."""
    if isinstance(noise, int | np.bool_) and noise == 1:
        return None
    return arguments.number("noise", noise, positive=True, other="True or False")


def with_groups(family: Family[Any, Any], settings: Settings) -> Family[Any, Any]:
    """Return the family for whole groups if `groups` names a column, and otherwise itself."""
    if settings.get("groups") is None:
        return family
    if has_noise(family):
        raise ArgumentError("A model with groups cannot have a noise component. Leave one out.")
    return Grouped(family, read_column("groups", settings["groups"]))


def variational_rule(settings: Settings, concentration: Any) -> Variational:
    """Return the posterior over the weights that `weight_concentration_prior_type` asks for."""
    name = "weight_concentration_prior"
    kind = arguments.choice(f"{name}_type", settings[f"{name}_type"], _POSTERIORS)
    return _POSTERIORS[kind](arguments.number(name, concentration, positive=True, other="None"))


def read_constraints(
    settings: Settings, family: Family[Any, Any], *, k: int, d: int, weights: Array | None
) -> tuple[Fixed, WeightRule]:
    """Return the fixed fields and the weight rule of `fixed` and `weight_concentration_prior`.

    `k` leaves out any noise component, and `weights`, at which fixed ones are held, include it.
    """
    names = [*family.shapes(k, d), "weights"]
    masks = arguments.masks("fixed", settings["fixed"], names, k)
    check_fixed(family, masks)
    fixed = {
        name: np.append(mask, False) if has_noise(family) else mask for name, mask in masks.items()
    }
    rule: WeightRule = Free()
    name = "weight_concentration_prior"
    if settings[name] is not None:
        rule = Dirichlet(arguments.number(name, settings[name], positive=True, other="None"))
    if "weights" in fixed:
        if weights is None:
            raise ArgumentError(
                "fixed holds 'weights', but they have no starting values. Give weights_init."
            )
        rule = PartlyFixed(rule, fixed.pop("weights"), weights)
    return fixed, rule
