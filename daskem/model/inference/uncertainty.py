"""Which directions of the coordinates the rows determine, and the covariance along those.

A model that is not identified has a direction along which every row's score is 0. That holds at any
parameters, whereas the Hessian is singular only at an exact maximum, which EM never reaches. So the
outer products of the scores decide. All limits here are in the charts' natural units.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from daskem.core.columns.design import MIN_SIGNIFICANT_Z
from daskem.errors import DataError
from daskem.kernels.arrays import Array
from daskem.model.inference.coordinates import Coordinates, Jacobian
from daskem.model.inference.information import Information

# Less leaves a standard error of over 10 standard deviations, or of 10 in a logarithm or a logit.
_MIN_INFORMATION = 0.01
_ROUNDING = 1e-11  # of the information, for each observation
# An undetermined direction counts as having this information for each observation. An estimate then
# depends on it if their cosine is over about 5e-4, which is far above the error of the differences.
_NULL_INFORMATION = 1e-8
# An estimate that such directions hardly move keeps an error, which they may raise about fivefold.
_MAX_INFLATION = 25.0
# The complete information of the logarithm of a rare outcome's chance is its expected count.
_MIN_EXPECTED_COUNT = 0.05
_FEW_EXPECTED = 3.0
# If Newton's step in a logarithm is this long, that in the value itself passes the boundary.
_BOUNDARY_STEP = 0.5
# With fewer observations than parameters, some scores vanish although the Hessian is sound. That
# is taken to be so where the Hessian keeps this share of the complete information, and is this many
# times what the unknown components cost.
_MIN_KEPT_SHARE = 0.1
_MIN_KEPT_TO_MISSING = 10.0
_MIN_CURVATURE = -1.0  # an inexact maximum, in a nearly flat direction, is no lower than this
#: In standard errors. Further from the maximum, the estimates are not those of the rows.
MAX_DISTANCE = 2.0

NOT_AT_MAXIMUM = (
    "Pass the rows, weights and labels that the model was fitted to. If you did pass those, fit "
    "again with warm_start=True, a smaller tol or a larger max_iter, and without a numeric "
    "reg_covar."
)


@dataclass(frozen=True)
class Uncertainty:
    """The covariance of the P coordinates in three parts, each as a root R of R·Rᵀ, (P, rank)."""

    #: Along the directions that the rows determine.
    determined: Array
    #: Along the directions that the rows hardly determine, or do not at all.
    undetermined: Array
    #: A step of 1 in each coordinate that is on a boundary, which is as far as it has left to go.
    boundary: Array
    #: How many standard errors the maximum lies from the estimate, in the furthest coordinate.
    distance: float

    @classmethod
    def of(cls, coordinates: Coordinates, information: Information, *, is_robust: bool) -> Self:
        """Invert the information, or if `is_robust` make the sandwich. Raise if not at a maximum.

        The coordinates that lie on a boundary are held there.
        """
        is_bounded = coordinates.is_bounded
        scores = information.outer if is_robust else information.outer + information.prior
        counts = scores.diagonal() + information.missing.diagonal()
        is_steep = np.abs(information.gradient) >= _BOUNDARY_STEP * information.observed.diagonal()
        # A small count that is still falling, and that the scores hardly show, is on its way to 0.
        is_unclear = (counts < np.sqrt(information.n_observations)) & (scores.diagonal() < 1)
        is_vanishing = (counts < _MIN_EXPECTED_COUNT) | (is_steep & is_unclear)
        is_held = coordinates.is_at_limit | (is_bounded & is_vanishing)
        while True:
            root, undetermined = _invert(
                information, scores, ~is_held, slopes=coordinates.slopes, is_robust=is_robust
            )
            step = root @ (root.T @ np.where(is_held, 0.0, information.gradient))
            errors = np.linalg.norm(root, axis=1)
            # EM nears a boundary ever more slowly, and stops where the rest gains next to nothing.
            is_heading_out = is_bounded & (np.abs(step) >= _BOUNDARY_STEP) & (np.abs(step) < errors)
            if not is_heading_out.any():
                break
            is_held = is_held | is_heading_out

        distance = float((np.abs(step[errors > 0]) / errors[errors > 0]).max(initial=0.0))
        if distance > MAX_DISTANCE:
            raise DataError(
                "The model is not at a maximum of the likelihood of these rows. The maximum lies "
                f"about {distance:.1f} standard errors away. {NOT_AT_MAXIMUM}"
            )
        if is_robust:
            meat = np.where(is_held[:, None] | is_held, 0.0, information.meat)
            values, vectors = np.linalg.eigh(root.T @ meat @ root)
            root = root @ vectors * np.sqrt(values.clip(0))
        shares = (undetermined**2 / (undetermined**2).sum(axis=0)).sum(axis=1)
        is_rare = is_bounded & (counts < _FEW_EXPECTED) & (shares > 0.5)
        return cls(root, undetermined, np.eye(len(root))[:, is_held | is_rare], distance)

    def of_field(self, jacobian: Jacobian) -> tuple[Array, Array, Array]:
        """Return a field's variances, and masks of its entries on a boundary and not identified.

        An entry is marked if such directions would make up most of its variance.
        """
        variances = jacobian.variances(self.determined)
        added = jacobian.variances(self.undetermined)
        is_undetermined = added > _MAX_INFLATION * variances
        to_boundary = jacobian.variances(self.boundary)
        is_on_boundary = (to_boundary >= variances) & ((to_boundary > 0) | ~is_undetermined)
        return variances + added, is_on_boundary, is_undetermined & ~is_on_boundary


def _invert(
    information: Information, scores: Array, is_free: Array, *, slopes: Array, is_robust: bool
) -> tuple[Array, Array]:
    """Return the roots of the determined and of the undetermined covariance of some coordinates."""
    free = np.ix_(is_free, is_free)
    scores, observed, n = scores[free], information.observed[free], information.n_observations
    if not np.isfinite(observed).all():
        raise DataError(
            "The log-density is not finite near the estimates, so it has no derivatives there. "
            "Give each of the family's parameters the domain in which it is valid."
        )
    least = max(_MIN_INFORMATION, _ROUNDING * n)

    def mark_flat(values: Array, axes: Array) -> Array:
        """Return a mask of the axes with too little information, unless they show a real slope.

        A very skewed predictor has a huge standard deviation, and so a huge error for one of those.
        """
        is_significant = (slopes[is_free] @ axes) ** 2 * values > MIN_SIGNIFICANT_Z**2
        return values < np.where(is_significant, _ROUNDING * n, least)

    values, vectors = np.linalg.eigh(scores)
    weak = vectors[:, mark_flat(values, vectors)]
    if not is_robust:  # the sandwich would be 0 along a direction without scores
        kept = observed - _MIN_KEPT_TO_MISSING * information.missing[free]
        kept = kept - _MIN_KEPT_SHARE * np.diag(np.abs(information.complete[is_free]) + 1)
        values, vectors = np.linalg.eigh(weak.T @ kept @ weak)
        weak = weak @ vectors[:, values <= 0]
    known = np.linalg.qr(weak, mode="complete")[0][:, weak.shape[1] :]
    values, vectors = np.linalg.eigh(weak.T @ scores @ weak)
    weak = weak @ vectors / np.sqrt(np.maximum(values, _NULL_INFORMATION * n))

    values, vectors = np.linalg.eigh(known.T @ observed @ known)
    if (values < _MIN_CURVATURE).any():
        raise DataError(
            "The model is not at a maximum of the likelihood of these rows. The likelihood curves "
            f"upwards at the estimates. {NOT_AT_MAXIMUM}"
        )
    axes = known @ vectors
    is_flat = mark_flat(values, axes)
    embedding = np.eye(len(is_free))[:, is_free]
    undetermined = np.hstack([weak, axes[:, is_flat] / np.sqrt(least)])
    return embedding @ (axes[:, ~is_flat] / np.sqrt(values[~is_flat])), embedding @ undetermined
