"""Positive amounts whose logarithms are normal."""

from dataclasses import dataclass, replace

import numpy as np

from daskem.core.matrices import diagonals
from daskem.families.capabilities import SeedingHints
from daskem.families.elliptical.base import GaussianParams
from daskem.families.elliptical.gaussian import Gaussian
from daskem.families.transformed import Transformed
from daskem.kernels.arrays import Array


@dataclass(frozen=True)
class LogNormal(Transformed, Gaussian):
    """Components under which ln x is normal. By default the columns are independent.

    The arguments, and the fields `means` and `covariances`, are those of a `Gaussian` for ln x.
    """

    covariance: str = "diag"

    support = "values > 0 (Hurdle adds a mass at 0)"
    devices = ("cpu",)

    def _transform(self, rows: Array) -> Array:
        """Return ln x, in float64."""
        return np.log(rows.astype(np.float64, order="C"))

    def _log_jacobians(self, transformed: Array) -> Array:
        """Return −Σ ln x over each row's observed values, (n,), given those logarithms."""
        totals = transformed.sum(axis=1)
        if np.isnan(totals).any():  # `nansum` copies the rows, so it is kept for when it is needed
            totals = np.nansum(transformed, axis=1)
        return -totals

    def outside_support(self, rows: Array) -> Array:
        """Return a mask of the values that are not positive."""
        return rows <= 0

    def sample(self, params: GaussianParams, labels: Array, rng: np.random.Generator) -> Array:
        """Draw a row from each component in `labels`, as the exponential of a normal one."""
        return np.exp(super().sample(params, labels, rng))

    def seeding_hints(self) -> SeedingHints:
        """Return the Gaussian's hints, except that `means` are not centres in the input's units."""
        return replace(super().seeding_hints(), centre_field=None)  # the means are logarithms

    def typical(self, params: GaussianParams) -> Array:
        """Return each component's mean exp(μ + σ² / 2), (K, d)."""
        return np.exp(params.means + diagonals(self.structure.stack(params.covariances)) / 2)
