"""The observed information of a mixture, by Louis's (1982) identity.

With g_k as the gradient of a row's joint log-density ℓ_k, and φ_k as its responsibilities, the row
has the score s = Σ_k φ_k g_k. The information is −Σφ∇²ℓ − Σφ·g·gᵀ + Σ s·sᵀ.
"""

import operator
from dataclasses import dataclass, fields, replace
from functools import reduce
from typing import Any, Self

import numpy as np

from daskem.core.rows import Rows
from daskem.core.statistics.moments import Moments
from daskem.core.tree import add_optional
from daskem.kernels.arrays import Array, has_missing
from daskem.kernels.top_k import softmax
from daskem.model.e_step import apply_labels
from daskem.model.inference.coordinates import FIXED, Coordinates
from daskem.model.inference.derivatives import (
    Differences,
    curvatures_from_moments,
    hessian_of,
    prior_derivatives,
    uses_moments,
)
from daskem.model.inference.fields import is_builtin
from daskem.model.inference.smoothness import roughness_sums

_TILE_CELLS = 1 << 21  # of the gradients of a tile's rows, which bounds the memory
_MAX_TILE_ROWS = 4096  # so that one call of the family can take several moves


@dataclass(frozen=True)
class LouisSums:
    """The sums over some rows from which their information follows. A row's weight is w."""

    score: Array  # Σ w s, (P,)
    #: Σ w s·sᵀ and Σ w² s·sᵀ, (2, P, P). Frequencies need the first, and survey weights both.
    outer: Array
    complete_outer: Array  # Σ w φ g·gᵀ, (P, P)
    #: The family's second derivatives Σ w φ ∂²ℓ along each slot and each pair of slots, for the
    #: rows that are not in `moments`.
    curvatures: Array
    moments: Moments | None
    logit_curvature: Array  # (K, Q, K, Q)
    #: The squared deviations of the rows' own weights π from their means, by w and by w², (2, K).
    weight_scatter: Array
    #: The `roughness_sums` of a user's family. None for a built-in one, which is smooth.
    roughness: Array | None

    def __add__(self, other: Self) -> Self:
        names = [field.name for field in fields(self)]
        return type(self)(*(add_optional(getattr(self, x), getattr(other, x)) for x in names))


def louis_sums(coordinates: Coordinates, rows: Rows) -> LouisSums:
    """Return the sums over some rows of float64, all of which count."""
    if uses_moments(coordinates) and has_missing(rows.values):
        is_complete = ~np.isnan(rows.values).any(axis=1)
        if is_complete.any():
            complete, incomplete = rows[is_complete], rows[~is_complete]
            return louis_sums(coordinates, complete) + louis_sums(coordinates, incomplete)
    members: Any = rows.roles.get("members")
    group_size = 1 if members is None else len(members.rows) // len(members)
    width = coordinates.index.size + coordinates.size + 1
    step = max(min(_TILE_CELLS // width, _MAX_TILE_ROWS // group_size), 1)
    tiles = (rows[start : start + step] for start in range(0, len(rows), step))
    return reduce(operator.add, (_sums_of_tile(coordinates, tile) for tile in tiles))


def _sums_of_tile(coordinates: Coordinates, rows: Rows) -> LouisSums:
    """Return the sums over a few rows."""
    model, logits, size = coordinates.model, coordinates.logits, coordinates.size
    weights = rows.weights_or_ones()
    _, posterior = softmax(apply_labels(model.joint(rows), rows.labels), temperature=1)
    resp = posterior * weights[:, None]
    differences = Differences.of(coordinates, rows, resp)
    of_family, along_slots = differences.along_slots()
    moments = None
    if uses_moments(coordinates) and not has_missing(rows.values):
        moments = Moments.of(rows.values, differences.resp.T.copy(), diagonal=False)
        curvatures = np.zeros((model.n_regular, coordinates.n_slots + len(coordinates.pairs)))
    else:
        curvatures = np.hstack([along_slots, differences.along_pairs()])

    regressors, shares = logits.regressors(rows), logits.shares(rows)
    scores, complete_outer = np.zeros((size, len(rows))), np.zeros((size, size))
    for k in range(model.n_components):
        own, gradients = np.arange(logits.size), logits.gradients(k, regressors, shares).T
        if k < model.n_regular:
            is_free = coordinates.index[k] != FIXED
            own = np.append(own, coordinates.index[k, is_free])
            gradients = np.vstack([gradients, of_family[k, is_free]])
        scores[own] += gradients * posterior[:, k]
        complete_outer[np.ix_(own, own)] += _outer(gradients, resp[:, k])

    outer = _outer(scores, weights)
    deviations = (shares - logits.mean_weights) * model.has_covariates
    return LouisSums(
        score=scores @ weights,
        outer=np.stack([outer, outer if rows.weights is None else _outer(scores, weights**2)]),
        complete_outer=complete_outer,
        curvatures=curvatures,
        moments=moments,
        logit_curvature=logits.curvature(regressors, shares, resp),
        weight_scatter=np.stack([weights, weights**2]) @ deviations**2,
        roughness=None if is_builtin(model.regular_family) else roughness_sums(differences),
    )


def _outer(vectors: Array, weights: Array) -> Array:
    """Return Σ w v·vᵀ over vectors that are the columns of an array."""
    rooted = vectors * np.sqrt(weights)
    return np.dot(rooted, rooted.T)


@dataclass(frozen=True)
class Information:
    """What all rows say of the P coordinates, with their weights scaled to count observations."""

    n_observations: float
    gradient: Array  # of the log-likelihood plus any log prior, (P,)
    observed: Array  # their negated Hessian, (P, P)
    complete: Array  # the diagonal of that if each row's component were known, (P,)
    prior: Array  # the log prior's part of `observed`
    outer: Array  # Σ s·sᵀ
    missing: Array  # Σφ·g·gᵀ − Σ s·sᵀ, the information that not knowing the components costs
    meat: Array  # the covariance of the total score, which is the middle of the sandwich
    #: The variance, (K,), that the mean weights owe to which covariates happened to be drawn.
    covariate_variances: Array

    @classmethod
    def of(
        cls, coordinates: Coordinates, sums: LouisSums, *, n: float, scale: float, is_survey: bool
    ) -> Self:
        """Combine the sums of n observations, whose weights add up to that when times `scale`."""
        curvatures = sums.curvatures
        if sums.moments is not None:
            curvatures = curvatures + curvatures_from_moments(coordinates, sums.moments)
        complete = -hessian_of(coordinates, curvatures)
        logits = slice(coordinates.logits.size)
        complete[logits, logits] = coordinates.logits.information(sums.logit_curvature)
        prior_gradient, prior_hessian = prior_derivatives(coordinates)
        score, missing = scale * sums.score, scale * (sums.complete_outer - sums.outer[0])
        power = 2 if is_survey else 1
        return cls(
            n_observations=n,
            gradient=score + prior_gradient,
            observed=scale * complete - missing - prior_hessian,
            complete=scale * complete.diagonal(),
            prior=-prior_hessian,
            outer=scale * sums.outer[0],
            missing=missing,
            meat=scale**power * sums.outer[power - 1],
            covariate_variances=scale**power * sums.weight_scatter[power - 1] / n**2,
        )

    def with_expected(self, is_rough: Array) -> Self:
        """Replace the second derivatives by some coordinates, (P,), with their expected values.

        Those are products of the scores, which exist even at a corner of the log-density. The
        gradient need not vanish at a maximum that lies on a corner, so it is taken to be 0.
        """
        expected = self.outer + self.prior
        return replace(
            self,
            gradient=np.where(is_rough, 0.0, self.gradient),
            observed=np.where(is_rough[:, None] | is_rough, expected, self.observed),
            complete=np.where(is_rough, (self.outer + self.missing).diagonal(), self.complete),
        )
