"""Cosine k-means: `KMeansFamily` for rows and centres of length 1, where ‖x − μ‖² = 2 − 2 cos."""

from dataclasses import dataclass, replace
from typing import Self

from daskem.core.invalid_values import InvalidValues
from daskem.core.moments import Moments
from daskem.core.sample import ClusteredSample, Ranges
from daskem.families.base import EStepResult, Fixed
from daskem.families.elliptical.kmeans import KMeansFamily, KMeansParams
from daskem.kernels.arrays import Array, working_dtype
from daskem.preprocessing import directionless, unit_rows


@dataclass(frozen=True)
class CosineKMeansFamily(KMeansFamily):
    """Rows may have any length but 0, and are scaled as they are used."""

    devices = ("cpu",)
    marginalizes = False

    def invalid_values(self, rows: Array, gaps: Array | None) -> InvalidValues | None:
        return directionless("metric='cosine'", rows, gaps)

    def initial(self, rows: Array, resp: Array) -> KMeansParams:
        return _on_sphere(super().initial(_unit(rows), resp))

    def _of_partition(self, sample: ClusteredSample) -> KMeansParams:
        return _on_sphere(super()._of_partition(replace(sample, rows=_unit(sample.rows))))

    def log_density(self, params: KMeansParams, rows: Array) -> Array:
        return super().log_density(params, _unit(rows))

    def _contending(self, params: KMeansParams, log_weights: Array, rows: Array, m: int) -> Array:
        return super()._contending(params, log_weights, _unit(rows), m)

    def statistics(self, params: KMeansParams, rows: Array, resp: Array) -> Moments:
        return super().statistics(params, _unit(rows), resp)

    def summarize(
        self, params: KMeansParams, log_weights: Array, rows: Array, weights: Array | None
    ) -> EStepResult | None:
        return super().summarize(params, log_weights, _unit(rows), weights)

    def maximize(self, params: KMeansParams, stats: Moments, fixed: Fixed) -> KMeansParams:
        return _on_sphere(super().maximize(params, stats, fixed))

    def survey(self, rows: Array, weights: Array | None) -> Ranges:
        return super().survey(_unit(rows), weights)

    def bind(self, survey: Ranges, sample: ClusteredSample) -> Self:
        return super().bind(survey, replace(sample, rows=_unit(sample.rows)))

    def coordinates(self, points: Array, sample: Array) -> Array:
        return _unit(points)


def _unit(rows: Array) -> Array:
    return unit_rows(rows.astype(working_dtype(rows.dtype), copy=False))


def _on_sphere(params: KMeansParams) -> KMeansParams:
    """Rows that cancel have no direction, and are served as well by any."""
    centres = unit_rows(params.centres)
    centres[~centres.any(axis=1), 0] = 1.0
    return KMeansParams(centres)
