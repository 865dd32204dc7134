"""The standard errors of each field, by the delta method, and the flags of those that have none."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtri

from daskem.core.statistics.base import per_component
from daskem.core.statistics.e_step_result import EStepResult
from daskem.families.factors.analyzer import Loadings
from daskem.kernels.arrays import Array
from daskem.model.inference.coordinates import Coordinates
from daskem.model.inference.fields import Field
from daskem.model.inference.information import Information, LouisSums
from daskem.model.inference.limits import mark_separated
from daskem.model.inference.uncertainty import Uncertainty

_MAX_INFLATION = 3.0  # of a deviation; chance or moderately heavy tails give less


@dataclass(frozen=True, eq=False)
class FieldErrors:
    """How precise one field is. The arrays are shaped like its `values`."""

    field: Field
    deviations: Array  # whatever the flags say
    is_on_boundary: Array
    is_unidentified: Array
    #: The entries in which the log-density is not smooth, unless they have another flag.
    is_rough: Array
    #: The field in each replicate of a bootstrap, (B, R, ...).
    replicates: Array | None = None

    @property
    def errors(self) -> Array:
        """The standard errors: 0 for a fixed entry, and NaN for a flagged one."""
        return self._where_estimated(self.deviations, if_fixed=0.0)

    @property
    def is_flagged(self) -> Array:
        """A mask of the entries that get no error."""
        return self.is_on_boundary | self.is_unidentified | self.is_rough

    def _where_estimated(self, array: Array, if_fixed: Array | float) -> Array:
        """Return an array with NaN for the flagged entries, and other values for the fixed ones."""
        array = np.where(per_component(self.field.is_fixed, array), if_fixed, array)
        return np.where(self.is_flagged, np.nan, array)

    def with_replicates(self, replicates: Array) -> Self:
        """Return the errors that a bootstrap gives, with the same flags."""
        with np.errstate(all="ignore"):  # a flagged entry may have run off to infinity
            return replace(self, deviations=replicates.std(axis=0, ddof=1), replicates=replicates)

    def mark_inflated(self, replicates: Array) -> Array:
        """Return a mask of the entries whose bootstrap error would come from a few far replicates.

        Their deviation far exceeds both these errors and what the middle half of them suggests.
        """
        with np.errstate(all="ignore"):
            low, high = np.quantile(replicates, [0.25, 0.75], axis=0)
            expected = np.maximum((high - low) / (2 * ndtri(0.75)), self.errors)
            return (self.errors > 0) & (replicates.std(axis=0, ddof=1) > _MAX_INFLATION * expected)

    def limits(self, level: float, *, percentile: bool) -> tuple[Array, Array]:
        """Return the lower and the upper end of each entry's confidence interval."""
        values, tail = self.field.values, (1 - level) / 2
        if percentile:
            assert self.replicates is not None
            low, high = np.quantile(self.replicates, [tail, 1 - tail], axis=0, method="weibull")
        else:
            low, high = self.field.bounds.wald_limits(values, -ndtri(tail) * self.errors)
        return self._where_estimated(low, values), self._where_estimated(high, values)


def field_errors(
    coordinates: Coordinates,
    uncertainty: Uncertainty,
    *,
    information: Information,
    sums: LouisSums,
    e_step: EStepResult,
    scale: float,
    unidentifiable: Mapping[str, Array],
    rough_coordinates: Array,
) -> list[FieldErrors]:
    """Return the errors of all fields. The E-step's weights are those of the sums times `scale`.

    `unidentifiable` marks any entries that are known not to be identified, by their field's name.
    Entries that depend on the `rough_coordinates`, a mask of shape (P,), are flagged as not smooth.
    """
    model = coordinates.model
    of_weights = coordinates.logits.jacobians(scale * sums.logit_curvature, e_step.counts)
    along_rough = np.eye(coordinates.size)[:, rough_coordinates]
    results = {}
    for jacobian in coordinates.jacobians(of_weights):
        field = jacobian.field
        variances, is_on_boundary, is_unidentified = uncertainty.of_field(jacobian)
        if field.name == "weights":
            variances = variances + information.covariate_variances[: model.n_regular]
        is_on_boundary |= ~np.isfinite(field.bounds.link(field.values))
        if isinstance(field.domain, Loadings) and field.values.shape[1] > 1:
            is_unidentified[:] = True  # also an entry that a small rotation happens to leave alone
        is_unidentified |= unidentifiable.get(field.name, False)
        is_free = ~per_component(field.is_fixed, variances)
        is_unidentified &= is_free & ~is_on_boundary
        is_rough = jacobian.variances(along_rough) > 0
        is_rough &= is_free & ~is_on_boundary & ~is_unidentified
        flags = is_on_boundary & is_free, is_unidentified, is_rough
        results[field.name] = FieldErrors(field, np.sqrt(variances), *flags)

    for name, is_unbounded in mark_separated(model, e_step.stats).items():
        of_intercepts = name.replace("coefficients", "intercepts")
        slopes, intercepts = results[name], results[of_intercepts]
        is_unbounded = is_unbounded & ~slopes.field.is_fixed[:, None]
        follows = intercepts.is_unidentified & is_unbounded.any(axis=1)
        results[name] = _with_boundary(slopes, is_unbounded)
        results[of_intercepts] = _with_boundary(intercepts, follows)
    return list(results.values())


def _with_boundary(errors: FieldErrors, mask: Array) -> FieldErrors:
    """Return a field's errors with some more entries flagged as lying on a boundary."""
    is_on_boundary, is_unidentified = errors.is_on_boundary | mask, errors.is_unidentified & ~mask
    return replace(errors, is_on_boundary=is_on_boundary, is_unidentified=is_unidentified)
