"""Cosine k-means, which is k-means for rows and centres of length 1: ‖x − μ‖² = 2 − 2 cos."""

from dataclasses import dataclass, replace

import numpy as np

from daskem.core.invalid_values import InvalidValues
from daskem.core.sample import ClusteredSample
from daskem.core.statistics.moments import Moments
from daskem.families.base import Fixed
from daskem.families.elliptical.kmeans import KMeansFamily, KMeansParams
from daskem.families.transformed import Transformed
from daskem.kernels.arrays import Array, is_sparse, working_dtype
from daskem.kernels.top_k import TopK
from daskem.preprocessing import rows_without_direction, unit_rows


@dataclass(frozen=True)
class CosineKMeansFamily(Transformed, KMeansFamily):
    """Soft k-means on the directions of the rows, which may have any length but 0."""

    devices = ("cpu",)
    marginalizes = False

    def _transform(self, rows: Array) -> Array:
        """Return the rows scaled to length 1."""
        dtype = np.float64 if is_sparse(rows) else working_dtype(rows.dtype)
        return unit_rows(rows.astype(dtype, copy=False))

    def initial(self, rows: Array, resp: Array) -> KMeansParams:
        """Return the mean direction of each starting cluster, given responsibilities."""
        return _project_to_sphere(super().initial(rows, resp))

    def initial_from_labels(self, sample: ClusteredSample) -> KMeansParams:
        """Return the mean direction of each of the sample's clusters."""
        directions = replace(sample, rows=self._transform(sample.rows))
        return _project_to_sphere(super().initial_from_labels(directions))

    def maximize(self, params: KMeansParams, stats: Moments, fixed: Fixed) -> KMeansParams:
        """Take the M-step of k-means, and scale the new centres to length 1."""
        return _project_to_sphere(super().maximize(params, stats, fixed))

    def top_log_densities(
        self, params: KMeansParams, log_weights: Array, rows: Array, m: int
    ) -> Array:
        """Return −‖x − μ‖² for the rows' directions, perhaps with −∞ where it cannot matter."""
        return super().top_log_densities(params, log_weights, self._transform(rows), m)

    def hard_assignments(
        self, params: KMeansParams, log_weights: Array, rows: Array
    ) -> TopK | None:
        """Return the nearest centre to each row's direction, if β is 0."""
        if self._temperature != 0:
            return None
        return super().hard_assignments(params, log_weights, self._transform(rows))

    def invalid_values(self, rows: Array, missing: Array | None) -> InvalidValues | None:
        """Describe any rows that have no direction: those that are incomplete or all zero."""
        return rows_without_direction("metric='cosine'", rows, missing)


def _project_to_sphere(params: KMeansParams) -> KMeansParams:
    """Scale the centres to length 1. Where a cluster's rows cancel, any direction will do."""
    centres = unit_rows(params.centres)
    centres[~centres.any(axis=1), 0] = 1.0
    return KMeansParams(centres)
