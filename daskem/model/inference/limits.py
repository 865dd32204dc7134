"""Estimates that lie on a limit of their family, or that have no finite value at all."""

import numpy as np

from daskem.core.statistics.e_step_result import EStepResult
from daskem.families import capabilities
from daskem.families.regression.family import Regression
from daskem.kernels.arrays import Array
from daskem.model.inference.fields import Member
from daskem.model.logit import Logit
from daskem.model.mixture import Model


def mark_at_limits(member: Member) -> dict[str, Array]:
    """Return a mask, (K, 1) or (K, d), of the estimates on a limit, for each field of a member."""
    family, params = member.family, member.params
    masks = capabilities.mark_at_limits(family, params)
    if isinstance(family, Regression) and "variances" in member.fields:
        is_exact = params.variances <= capabilities.NEAR_LIMIT * family.variance_floor
        masks = dict.fromkeys(member.fields, is_exact[:, None])
    return {member.prefix + name: masks.get(name, np.zeros((1, 1), bool)) for name in member.fields}


def mark_separated(model: Model, e_step: EStepResult) -> dict[str, tuple[str, Array]]:
    """Return, for each field of coefficients, its intercepts' name and a mask of the unbounded."""
    marks = {}
    if isinstance(model.rule, Logit):
        is_unbounded = model.rule.mark_unbounded(model.weights, e_step.stats)
        marks["weight_coefficients"] = "weight_intercepts", is_unbounded
    if isinstance(family := model.regular_family, Regression):
        stats = model.rule.family_statistics(e_step.stats)
        of_rows = stats if model.groups is None else stats.parts[1]
        marks["coefficients"] = "intercepts", family.mark_unbounded(model.params, of_rows)
    return marks
