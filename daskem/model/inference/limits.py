"""Estimates that lie on a limit of their family, or that have no finite value at all."""

from typing import Any

import numpy as np

from daskem.families import capabilities
from daskem.families.regression.family import Regression
from daskem.kernels.arrays import Array
from daskem.model.inference.fields import Member
from daskem.model.logit import Logit
from daskem.model.mixture import Model


def mark_at_limits(member: Member) -> dict[str, Array]:
    """Return a mask, (K, 1) or (K, d), of the estimates on a limit, for each field of a member."""
    masks = capabilities.mark_at_limits(member.family, member.params)
    return {member.prefix + name: masks.get(name, np.zeros((1, 1), bool)) for name in member.fields}


def mark_separated(model: Model, stats: Any) -> dict[str, Array]:
    """Return a mask, (K, p), of the slopes that head for infinity, for each field of slopes."""
    masks = {}
    if isinstance(model.rule, Logit):
        masks["weight_coefficients"] = model.rule.mark_unbounded(model.weights, stats)
    if isinstance(family := model.regular_family, Regression):
        masks["coefficients"] = family.mark_unbounded(model.params, _of_rows(model, stats))
    return masks


def mark_inestimable(model: Model, stats: Any) -> dict[str, Array]:
    """Add to `mark_separated` the slopes of predictors that are collinear in these statistics.

    A fit refuses such predictors, but a resample has them if it lacks a level.
    """
    masks = mark_separated(model, stats)
    if isinstance(family := model.regular_family, Regression):
        masks["coefficients"] |= family.mark_collinear(_of_rows(model, stats))
    return masks


def _of_rows(model: Model, stats: Any) -> Any:
    """Return the family's statistics of the rows, without those of any covariates or groups."""
    stats = model.rule.family_statistics(stats)
    return stats if model.groups is None else stats.parts[1]
