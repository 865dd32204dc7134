"""The arguments with which `GaussianMixture` and `Mixture` start and constrain a fit."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from daskem.core import arguments
from daskem.core.checks import read_array
from daskem.core.columns.design import Design
from daskem.core.columns.schema import Schema
from daskem.em.initialization.partitions.kmeans import METHODS
from daskem.em.initialization.seeding import INITIAL_NOISE_WEIGHT, Seeding
from daskem.errors import ArgumentError
from daskem.families.base import Family
from daskem.families.composite.noise import WithNoise
from daskem.kernels.arrays import Array
from daskem.model.logit import MAX_COEFFICIENTS, Logit
from daskem.model.settings import Settings, noise_density, read_constraints, with_groups
from daskem.model.weight_rules import Free


def mixture_seeding(
    settings: Settings, schema: Schema, *, family: Family[Any, Any], fields: Mapping[str, Any]
) -> Seeding:
    """Return how a mixture of a family starts, with any noise, fixed fields and prior on weights.

    `fields` are the starting values that the user gave for the family's parameters.
    """
    k = arguments.integer("n_components", settings["n_components"], 1)
    has_noise = not np.array_equal(settings["noise"], False)
    if has_noise:
        family = WithNoise(family, noise_density(settings["noise"])).for_columns(schema)
    weights = _starting_weights(settings["weights_init"], k, has_noise)
    fixed, rule = read_constraints(settings, family, k=k, d=len(schema.names), weights=weights)
    if covariates := schema.designs.get("covariates"):
        if has_noise or not isinstance(rule, Free):
            raise ArgumentError(
                "With covariates, the weights cannot also be fixed, have a prior, or include a "
                "noise component. Leave one or the other out."
            )
        rule = _logit_rule(covariates, k)
        weights = None if weights is None else rule.start(weights)
    if absent := sorted(fixed.keys() - fields.keys()):
        raise ArgumentError(
            f"fixed holds {absent[0]!r}, which has no starting value to stay at. Give it one."
        )
    return Seeding(
        family=with_groups(family, settings),
        rule=rule,
        n_components=k,
        method=arguments.choice("init_params", settings["init_params"], METHODS),
        n_init=arguments.integer("n_init", settings["n_init"], 1),
        fields=fields,
        weights=weights,
        fixed=fixed,
    )


def _logit_rule(covariates: Design, k: int) -> Logit:
    """Return the rule for weights that depend on covariates, unless it would be too large."""
    n_coefficients = k * (1 + len(covariates.terms))
    if n_coefficients > MAX_COEFFICIENTS:
        raise ArgumentError(
            f"The weights of {k:,} components would need {n_coefficients:,} coefficients, and the "
            f"limit is {MAX_COEFFICIENTS:,}. Use fewer components, covariates or levels."
        )
    return Logit(covariates)


def _starting_weights(weights_init: Any, k: int, has_noise: bool) -> Array | None:
    """Return the given weights, if any. A noise component gets what they leave of 1, or a share."""
    if weights_init is None:
        return None
    weights = read_array("weights_init", weights_init, (k,))
    if has_noise:
        if abs(weights.sum() - 1) < 1e-6:
            weights *= 1 - INITIAL_NOISE_WEIGHT
        weights = np.append(weights, max(1 - weights.sum(), 0))
    return arguments.proportions("weights_init", weights, len(weights))
