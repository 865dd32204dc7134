"""Estimates that a family holds at a limit of its own, where the likelihood is still rising."""

from typing import Any

import numpy as np

from daskem.core.matrices import diagonals, eigenvalues, in_units
from daskem.core.statistics.e_step_result import EStepResult
from daskem.families.capabilities import Collapsible
from daskem.families.discrete.negative_binomial import _MIN_DISPERSION, NegativeBinomial
from daskem.families.elliptical.base import Elliptical
from daskem.families.elliptical.student_t import _DOF_RANGE, StudentT
from daskem.families.factors.analyzer import FactorAnalyzer
from daskem.families.factors.components import Components
from daskem.families.factors.diagnosis import _MAX_HEYWOOD_SHARE
from daskem.families.methods import find_method
from daskem.families.regression.family import Regression
from daskem.kernels.arrays import Array
from daskem.model.inference.fields import Member, is_builtin
from daskem.model.logit import Logit
from daskem.model.mixture import Model

_NEAR = 1.05  # a value within this factor of its limit counts as being on it


def mark_at_limits(member: Member) -> dict[str, Array]:
    """Return a mask, (K, 1) or (K, d), for each of a member's fields that may lie on a limit.

    The location of a collapsed component is marked too, since its error would reflect the floor.
    """
    family, params = member.family, member.params
    masks = dict.fromkeys(member.fields, _mark_collapsed(member))
    if isinstance(family, StudentT):
        low, high = _DOF_RANGE
        is_extreme = (params.dofs < low * _NEAR) | (params.dofs > high / _NEAR)
        masks["dofs"] = masks["dofs"] | is_extreme[:, None]
    if isinstance(family, NegativeBinomial):
        masks["dispersions"] = params.dispersions < _MIN_DISPERSION * _NEAR
    if isinstance(family, FactorAnalyzer):
        masks["noise_variances"] = masks["noise_variances"] | _mark_heywood_cases(params)
    return {member.prefix + name: mask for name, mask in masks.items()}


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


def _mark_collapsed(member: Member) -> Array:
    """Return a mask of the components, (K, 1), or of their columns, (K, d), that have no spread."""
    family, params = member.family, member.params
    if isinstance(family, Elliptical):
        return _mark_on_floor(family, params)
    if isinstance(family, FactorAnalyzer):
        is_flat = params.noise_variances <= _NEAR * family._floored(np.zeros(1), params.loadings)
        return (is_flat & ~_mark_heywood_cases(params)).any(axis=1, keepdims=True)
    if isinstance(family, Regression) and "variances" in member.fields:
        return params.variances[:, None] <= _NEAR * family.variance_floor
    collapse_gains = find_method(family, Collapsible.collapse_gains)
    if collapse_gains is None or not is_builtin(family):
        return np.zeros((1, 1), bool)
    # The remaining families tell a collapse from their concentrations, without any statistics.
    k, d = next(iter(member.fields.values())).values.shape
    return np.reshape(collapse_gains(params, None, np.zeros(k, bool), d) != 0, (k, 1))


def _mark_on_floor(family: Elliptical[Any], params: Any) -> Array:
    """Return a mask of the covariances, or of the variances of diagonal ones, on their floor."""
    structure = family.structure
    stack = structure.stack(params.covariances)
    if family.reg_covar == 0:
        return np.zeros((1, 1), bool)
    floor = diagonals(family._regularize(np.zeros(stack[:1].shape)))
    is_flat: Any = eigenvalues(in_units(stack, floor)) <= _NEAR
    if not structure.diagonal:
        is_flat = is_flat.any(axis=1, keepdims=True)
    return is_flat.any(axis=0, keepdims=True) if structure.shared else is_flat


def _mark_heywood_cases(params: Any) -> Array:
    """Return a mask, (K, d), of the columns that a factor analyser's factors explain entirely."""
    explained = params.noise_variances * (Components.of(params).projections ** 2).sum(axis=2)
    return 1 - explained < _MAX_HEYWOOD_SHARE
