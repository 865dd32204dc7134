"""Soft k-means as a family: ln p = −‖x − μ‖² at temperature β, so a row's score is −F(x)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from scipy.sparse import csc_array
from scipy.spatial.distance import cdist

from daskem.core.moments import Moments
from daskem.core.sample import ClusteredSample, Ranges
from daskem.core.schema import Schema
from daskem.core.statistics import Sums, average
from daskem.families.base import EStepResult, Family, Fixed, hold
from daskem.families.elliptical.fused import fused_summary
from daskem.kernels import Quadratic, backend, missing_value_kernels
from daskem.kernels.arrays import Array, has_missing, tiles, to_device_of, to_host
from daskem.kernels.threads import cached

# Centres whose squared distance is under this share of β split their rows almost evenly.
_MERGED = 0.01
_ASIDE = 0.2  # standard deviations, from the centre whose cluster an empty one splits


@dataclass(frozen=True)
class KMeansParams:
    centres: Array  # (K, d)


@dataclass(frozen=True)
class KMeansFamily(Family[KMeansParams, Moments]):
    beta: float | None  # `bind` turns None into `variance`
    variance: float = 1.0  # of a column within a starting cluster, on average

    params_type = KMeansParams
    centre_field = "centres"
    devices: ClassVar[tuple[str, ...]] = ("cpu", "cuda")
    marginalizes = True
    takes_any_type = True

    @property
    def temperature(self) -> float:
        return self.variance if self.beta is None else self.beta

    @property
    def unit(self) -> float:
        return self.variance

    def initial(self, rows: Array, resp: Array) -> KMeansParams:
        sums = Sums.of(rows, resp)
        return KMeansParams(average(sums.total, sums.count))

    def _of_partition(self, sample: ClusteredSample) -> KMeansParams:
        shares = sample.weights / np.bincount(sample.labels, sample.weights)[sample.labels]
        members = csc_array((shares, sample.labels, np.arange(len(shares) + 1)))
        return KMeansParams(members @ sample.rows)

    def log_density(self, params: KMeansParams, rows: Array) -> Array:
        if not has_missing(rows):
            return backend(rows).evaluate(self._form(params), rows)
        normals = missing_value_kernels(params.centres, np.ones_like(params.centres))
        return to_device_of(rows, -normals.distances(to_host(rows))[0])

    def _contending(self, params: KMeansParams, log_weights: Array, rows: Array, m: int) -> Array:
        if has_missing(rows) or np.ptp(log_weights) > 0:
            return self.log_density(params, rows)
        return backend(rows).evaluate_near(self._form(params), rows, m, self.temperature)

    def statistics(self, params: KMeansParams, rows: Array, resp: Array) -> Moments:
        if not has_missing(rows):
            return Moments.of(rows, resp, diagonal=True)
        # A gap is filled with the centre's own value, and so adds nothing to the inertia.
        normals, resp = (
            missing_value_kernels(params.centres, np.ones_like(params.centres)),
            to_host(resp),
        )
        return Moments.from_raw(normals.moments(to_host(rows), resp, 0 * resp))

    def maximize(self, params: KMeansParams, stats: Moments, fixed: Fixed) -> KMeansParams:
        return KMeansParams(_seeded_again(hold("centres", stats.mean, params, fixed), stats))

    def sample(self, params: KMeansParams, labels: Array, rng: np.random.Generator) -> Array:
        return rng.normal(params.centres[labels], np.sqrt(self.variance))

    def summarize(
        self, params: KMeansParams, log_weights: Array, rows: Array, weights: Array | None
    ) -> EStepResult | None:
        return fused_summary(self._form(params), log_weights, rows, weights, self.temperature)

    def _form(self, params: KMeansParams) -> Quadratic:
        return cached(_form, params, min(self.temperature, self.variance))

    def inertia(self, params: KMeansParams, stats: Moments) -> float:
        """Σφ‖x − μ‖²."""
        return float(stats.scatter_about(params.centres).sum())

    def shapes(self, n_components: int, n_columns: int) -> dict[str, tuple[int, ...]]:
        return {"centres": (n_components, n_columns)}

    def for_columns(self, schema: Schema) -> Self:
        schema.check("SoftKMeans", takes_sparse=False)
        return self

    def survey(self, rows: Array, weights: Array | None) -> Ranges:
        return Ranges.of(rows)

    def bind(self, survey: Ranges, sample: ClusteredSample) -> Self:
        return replace(self, variance=float(sample.spread(survey).mean()) or 1.0)

    def diagnose(self, params: KMeansParams, stats: Moments, columns: Sequence[str]) -> list[str]:
        if self.temperature == 0:
            return []
        centres = params.centres
        near = [
            (cdist(centres[tile], centres, "sqeuclidean") < _MERGED * self.temperature).sum(axis=1)
            for tile in tiles(centres, len(centres))
        ]
        merged = np.flatnonzero(np.concatenate(near) > 1).tolist()
        if not merged:
            return []
        return [
            f"Centres {merged} merged with others: beta={self.temperature:.4g} is too large to "
            "tell their rows apart. Use a smaller beta or fewer clusters."
        ]


def _form(params: KMeansParams, resolution: float) -> Quadratic:
    centres = params.centres
    return Quadratic(centres, np.ones_like(centres), np.zeros(len(centres)), resolution)


def _seeded_again(centres: Array, stats: Moments) -> Array:
    """Move each empty centre to beside that of a cluster of high inertia, and so split it."""
    if not len(empty := np.flatnonzero(stats.count <= 0)):
        return centres
    inertias = stats.scatter.sum(axis=1)
    donors = np.argsort(-inertias, kind="stable")[: len(empty)]
    own = stats.take(donors)
    spread = inertias[donors] > 1e-24 * own.count * (own.mean**2).sum(axis=1)
    ways = np.random.default_rng(0).standard_normal(own.mean.shape)
    steps = _ASIDE * np.sqrt(np.abs(own.variances)) * ways / np.linalg.norm(ways, axis=1)[:, None]
    centres = centres.copy()
    centres[empty[spread]] = (own.mean + steps)[spread]
    return centres
