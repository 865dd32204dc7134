"""Soft k-means as a family: ln p = −‖x − μ‖² at temperature β, so a row's score is −F(x)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.spatial.distance import cdist

from daskem.core.columns.schema import Schema
from daskem.core.parameters import Shape
from daskem.core.sample import ClusteredSample
from daskem.core.statistics.base import Sums, average
from daskem.core.statistics.e_step_result import EStepResult
from daskem.core.statistics.moments import Moments
from daskem.core.statistics.ranges import Ranges
from daskem.errors import format_components
from daskem.families.base import Family, Fixed, keep_fixed
from daskem.families.capabilities import SearchBudget, SeedingHints
from daskem.families.elliptical.fused import fused_e_step
from daskem.families.elliptical.sparse_centres import SparseCentres
from daskem.kernels import Batch, Quadratic, backend, missing_value_kernels, pair_kernels
from daskem.kernels.arrays import Array, has_missing, is_sparse, tiles, to_device_of, to_host
from daskem.kernels.pairs import Pairs
from daskem.kernels.threads import cached
from daskem.kernels.top_k import TopK

# Centres whose squared distance is under this share of β split their rows almost evenly.
_MERGED_DISTANCE = 0.01
# An empty centre moves this many standard deviations beside another, and so splits its cluster.
_SPLIT_OFFSET = 0.2
# Passes of hard k-means are several times as fast as a mixture's, and its first start is a k-means
# already. Fewer than ten steps would not even finish that one. Its look-ahead takes many steps,
# since the statistics jump as rows move, and on one thread each costs several rows of a pass.
_HARD_BUDGET = SearchBudget(
    free_work=2e9, n_passes=1, min_steps=10, sample_row_cost=10, min_accelerated_rows=100
)


@dataclass(frozen=True)
class KMeansParams:
    """The parameters of `KMeansFamily`."""

    centres: Array  # (K, d)


@dataclass(frozen=True)
class KMeansFamily(Family[KMeansParams, Moments]):
    """The components of `SoftKMeans`, whose log-density is minus the squared distance."""

    beta: float | None  # the temperature; None stands for `variance`
    variance: float = 1.0  # of a column within a starting cluster, on average; `bind` fills it in

    params_type = KMeansParams
    devices: ClassVar[tuple[str, ...]] = ("cpu", "cuda")
    marginalizes = True
    takes_any_type = True
    takes_sparse = True

    @property
    def _temperature(self) -> float:
        """The β in use."""
        return self.variance if self.beta is None else self.beta

    def _form(self, params: KMeansParams) -> Quadratic:
        """Return the log-density as the kernels take it, exact to a small share of β."""
        return cached(Quadratic.euclidean, params.centres, min(self._temperature, self.variance))

    def _sparse_centres(self, params: KMeansParams) -> SparseCentres:
        """Return the centres as sparse rows need them."""
        return cached(SparseCentres.of, params.centres, self.variance)

    def initial(self, rows: Array, resp: Array) -> KMeansParams:
        """Return the mean of each starting cluster as its centre."""
        sums = Sums.of(rows, resp)
        return KMeansParams(average(sums.total, sums.count))

    def log_density(self, params: KMeansParams, rows: Array) -> Array:
        """Return −‖x − μ_k‖², (n, K), over each row's observed values."""
        if is_sparse(rows):
            return -self._sparse_centres(params).squared_distances(rows)
        if not has_missing(rows):
            return backend(rows).evaluate(self._form(params), rows)
        normals = missing_value_kernels(params.centres, np.ones_like(params.centres))
        distances, _ = normals.distances(to_host(rows))
        return to_device_of(rows, -distances)

    def statistics(self, params: KMeansParams, rows: Array, resp: Array) -> Moments:
        """Return each cluster's count, mean and diagonal scatter."""
        if is_sparse(rows):
            return self._sparse_centres(params).moments(rows, resp, is_hard=self._temperature == 0)
        if not has_missing(rows):
            return Moments.of(rows, resp, diagonal=True)
        # A missing value is filled with the centre's own, and so adds nothing to the inertia.
        normals = missing_value_kernels(params.centres, np.ones_like(params.centres))
        resp = to_host(resp)
        return Moments.from_raw(normals.moments(to_host(rows), resp, np.zeros_like(resp)))

    def maximize(self, params: KMeansParams, stats: Moments, fixed: Fixed) -> KMeansParams:
        """Move each centre to the mean of its rows, and any empty one into another cluster."""
        centres = keep_fixed("centres", stats.mean, params, fixed)
        return KMeansParams(_relocate_empty_centres(centres, stats))

    def shapes(self, n_components: int, n_columns: int) -> dict[str, Shape]:
        """Return the shape of the one field, `centres`."""
        return {"centres": (n_components, n_columns)}

    def sample(self, params: KMeansParams, labels: Array, rng: np.random.Generator) -> Array:
        """Draw a row about each centre in `labels`, from a normal with the clusters' variance."""
        return rng.normal(params.centres[labels], np.sqrt(self.variance))

    def inertia(self, params: KMeansParams, stats: Moments) -> float:
        """Return Σφ‖x − μ‖² over the rows that gave these statistics."""
        return float(stats.scatter_about(params.centres).sum())

    def tempering(self) -> tuple[float, float]:
        """Return β as the temperature, and the clusters' variance as the unit of a score."""
        return self._temperature, self.variance

    def summarize(
        self, params: KMeansParams, log_weights: Array, rows: Array, weights: Array | None
    ) -> EStepResult | None:
        """Run the whole E-step of complete rows in one kernel, unless they are sparse."""
        if is_sparse(rows):
            return None
        batch = Batch(rows, weights, self._temperature)
        return fused_e_step(self._form(params), log_weights, batch).e_step

    def log_density_at(self, params: KMeansParams, rows: Array, pairs: Pairs) -> Array:
        """Return −‖x − μ_k‖² for chosen pairs of a centre and a complete row, (m,)."""
        return pair_kernels().evaluate(self._form(params), rows, pairs)

    def statistics_at(
        self, params: KMeansParams, rows: Array, pairs: Pairs, resp: Array
    ) -> Moments:
        """Return each cluster's count, mean and diagonal scatter over its own pairs."""
        return Moments.from_raw(pair_kernels().moments_of(rows, pairs, resp, params.centres.shape))

    def top_log_densities(
        self, params: KMeansParams, log_weights: Array, rows: Array, m: int
    ) -> Array:
        """Return −‖x − μ_k‖², (n, K), perhaps with −∞ for centres too far from a row to matter."""
        if is_sparse(rows) or has_missing(rows) or np.ptp(log_weights) > 0:
            return KMeansFamily.log_density(self, params, rows)  # a subclass has transformed them
        return backend(rows).evaluate_near(self._form(params), rows, m, self._temperature)

    def hard_assignments(
        self, params: KMeansParams, log_weights: Array, rows: Array
    ) -> TopK | None:
        """Return each row's nearest centre if β is 0, and if the rows are dense and complete."""
        if self._temperature != 0 or log_weights.any() or is_sparse(rows) or has_missing(rows):
            return None
        best: TopK = backend(rows).best_forms(self._form(params), rows)
        return best

    def for_columns(self, schema: Schema) -> Self:
        """Return the family, or raise unless the rows hold only numbers."""
        schema.check("SoftKMeans", takes_sparse=True)
        return self

    def resumed(self, last: Any) -> Self:
        """Keep a β that was taken from the starting clusters, which a warm start lacks."""
        return replace(self, beta=last.beta) if self.beta is None else self

    def survey(self, rows: Array, weights: Array | None) -> Ranges:
        """Return the range of each column."""
        return Ranges.of(rows)

    def bind(self, survey: Ranges, sample: ClusteredSample) -> Self:
        """Return the family with the mean variance of a column within the starting clusters."""
        return replace(self, variance=float(sample.spread(survey).mean()) or 1.0)

    def seeding_hints(self) -> SeedingHints:
        """Tell the search that `centres` holds the centres, and that β = 0 needs little else."""
        if self._temperature == 0:
            return SeedingHints(centre_field="centres", only_centres=True, budget=_HARD_BUDGET)
        return SeedingHints(centre_field="centres")

    def initial_from_labels(self, sample: ClusteredSample) -> KMeansParams:
        """Return the mean of each of the sample's clusters as its centre."""
        return KMeansParams(sample.cluster_means())

    def diagnose(self, params: KMeansParams, stats: Moments, columns: Sequence[str]) -> list[str]:
        """Return a warning's text if soft centres have merged, because β is too large."""
        if self._temperature == 0:
            return []
        centres = params.centres
        limit = _MERGED_DISTANCE * self._temperature
        n_near = [
            (cdist(centres[tile], centres, "sqeuclidean") < limit).sum(axis=1)
            for tile in tiles(centres, len(centres))
        ]
        merged = np.flatnonzero(np.concatenate(n_near) > 1).tolist()
        if not merged:
            return []
        return [
            f"{format_components(merged, 'Centre')} merged with others: "
            f"beta={self._temperature:.4g} is too large to tell their rows apart. Use a smaller "
            "beta or fewer clusters."
        ]


def _relocate_empty_centres(centres: Array, stats: Moments) -> Array:
    """Move each empty centre to beside that of a cluster of high inertia, and so split it."""
    empty = np.flatnonzero(stats.count <= 0)
    if not len(empty):
        return centres
    inertias = stats.scatter.sum(axis=1)
    largest = np.argsort(-inertias, kind="stable")[: len(empty)]
    donors = stats.take(largest)
    # The inertia of a cluster of equal rows is only rounding, and it cannot be split.
    can_split = inertias[largest] > 1e-24 * donors.count * (donors.mean**2).sum(axis=1)
    directions = np.random.default_rng(0).standard_normal(donors.mean.shape)
    lengths = np.linalg.norm(directions, axis=1)[:, None]
    offsets = _SPLIT_OFFSET * np.sqrt(np.abs(donors.variances)) * directions / lengths
    centres = centres.copy()
    centres[empty[can_split]] = (donors.mean + offsets)[can_split]
    return centres
