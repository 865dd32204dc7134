"""A brief search for the starts of many Gaussian mixtures on one small table.

The mixtures of one covariance structure run as one stack, whatever their numbers of components.
There are two rounds of successive halving among the runs of each mixture. The first starts from
k-means. The second starts from the first's leaders: the mixture's own, the next larger mixture's
less one component, and the next smaller one's with a component split. Its leader then converges.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from daskem.em.initialization.partitions.labels import (
    canonical_labels,
    fill_empty_clusters,
    rank_within_cluster,
)
from daskem.em.initialization.partitions.points import SeedingPoints
from daskem.em.initialization.partitions.stacked import partition_each
from daskem.em.initialization.partitions.units import candidate_units
from daskem.em.initialization.partitions.whitening import whiten
from daskem.em.initialization.race import REMAINING_GAIN_FACTOR
from daskem.em.initialization.scoring import DEGENERACY_COST
from daskem.em.initialization.split_merge.refitting import MIN_RESP
from daskem.em.initialization.stacked.em import StackedEM, StackedRuns
from daskem.em.iteration.plain import EMState
from daskem.families.elliptical.gaussian import Gaussian
from daskem.kernels.arrays import Array
from daskem.model.size import ModelSize
from daskem.passes.samples.weighted import WeightedSample

# A stage is the steps that all runs take, and how many runs of each mixture then go on.
_FIRST_STAGES = ((2, 2), (4, 1))
_SECOND_STAGES = ((3, 2), (6, 1))
_STEPS_PER_CHECK = 6
_MAX_CHECKS = 10  # a run that is still moving then needs a better accelerator than momentum
_TOLERANCE = 1e-4  # nats on all rows, which a converged run may have yet to gain


def search_briefly(
    sizes: Mapping[Gaussian, Sequence[int]], sample: WeightedSample, seed: int
) -> dict[tuple[Gaussian, int], EMState]:
    """Return the best run that is found for each family and each of its numbers of components.

    A mixture is left out if its stack failed, or if a component of ample rows has collapsed. Its
    likelihood then depends on the covariance floor, which here all mixtures of a family share.
    """
    rng = np.random.default_rng(seed)
    all_sizes = sorted({k for each in sizes.values() for k in each})
    spaces = _spaces(sample, all_sizes[-1])
    starts = {k: _kmeans_starts(spaces, k, rng) for k in all_sizes}
    clusters = sample.clustered(starts[all_sizes[-1]][0].argmax(axis=1))
    best: dict[tuple[Gaussian, int], EMState] = {}
    for family, its_sizes in sizes.items():
        em = StackedEM.of(family.bind(sample.survey, clusters), 1, sample)
        assert em is not None
        halving = _Halving(em, ModelSize.of(family, 1, sample.rows.values.shape[1]))
        with suppress(ValueError):
            first = halving.run([each for k in its_sizes for each in starts[k]], _FIRST_STAGES)
            second = halving.run(list(_second_starts(first, spaces[0])), _SECOND_STAGES)
            best |= {(family, run.model.n_components): run for run in halving.converge(second)}
    return best


@dataclass(frozen=True)
class _Halving:
    """Successive halving among those runs of a stack that have the same number of components."""

    em: StackedEM
    size: ModelSize

    def run(self, starts: Sequence[Array], stages: Sequence[tuple[int, int]]) -> StackedRuns:
        """Take runs from these responsibilities, each (n, K), through the stages."""
        runs = self.em.start(starts)
        cost = DEGENERACY_COST * self.size.per_component / len(self.em.row_weights)
        for n_steps, n_kept in stages:
            runs = self.em.iterate(runs, n_steps)
            is_degenerate = runs.segments.max(self._is_thin(runs) | self._is_collapsed(runs))
            order = np.argsort(cost * is_degenerate - runs.objectives, kind="stable")
            ranks = rank_within_cluster(runs.segments.sizes[order])
            runs = self.em.take(runs, order[ranks < n_kept])
        return runs

    def converge(self, runs: StackedRuns) -> Iterator[EMState]:
        """Yield each run once it has converged, unless a component of ample rows has collapsed."""
        tolerance = _TOLERANCE / len(self.em.row_weights)
        for n_checks_left in reversed(range(_MAX_CHECKS)):
            runs = self.em.iterate(runs, _STEPS_PER_CHECK)
            is_moving = REMAINING_GAIN_FACTOR * runs.recent_changes > tolerance
            has_ended = ~is_moving | (n_checks_left == 0)
            is_left_out = runs.segments.max(self._is_collapsed(runs) & ~self._is_thin(runs))
            for position in np.flatnonzero(has_ended & ~is_left_out).tolist():
                yield self.em.unstack(runs, position)
            if has_ended.all():
                return
            runs = self.em.take(runs, np.flatnonzero(~has_ended))

    def _is_thin(self, runs: StackedRuns) -> Array:
        """Return which components, (C,), hold too few rows for their parameters."""
        return runs.weights * len(self.em.row_weights) < self.size.min_rows

    def _is_collapsed(self, runs: StackedRuns) -> Array:
        """Return which components, (C,), have shrunk nearly to the covariance floor."""
        return self.em.stack.family.is_near_collapse(runs.params)


def _spaces(sample: WeightedSample, k: int) -> list[SeedingPoints]:
    """Return the rows in each of the usual sets of units, standardised first, and then whitened."""
    points = SeedingPoints.of(sample.rows.values, sample.weights, k)
    white, _ = whiten(points.values, points.weights)
    white = np.pad(white, [(0, 0), (0, points.values.shape[1] - white.shape[1])])
    return [*map(points.rescale, candidate_units(points)), replace(points, values=white)]


def _kmeans_starts(spaces: list[SeedingPoints], k: int, rng: np.random.Generator) -> list[Array]:
    """Return the distinct partitions that k-means finds in the spaces, as responsibilities."""
    tries = [replace(space, n_clusters=k) for space in spaces]
    partitions = partition_each(tries, "kmeans", rng.integers(2**32, size=len(tries)).tolist())
    distinct = {canonical_labels(labels).tobytes(): labels for labels in partitions}
    return [np.eye(k)[fill_empty_clusters(labels, k)] for labels in distinct.values()]


def _second_starts(leaders: StackedRuns, points: SeedingPoints) -> Iterator[Array]:
    """Yield each leader's responsibilities, and those that it gives the mixtures next to it."""
    sizes = leaders.segments.sizes.tolist()
    for k, components in zip(sizes, leaders.segments.slices, strict=True):
        resp = (leaders.resp[components] / points.weights).T + MIN_RESP
        yield resp
        if k - 1 in sizes:
            yield _without_least_needed(resp, points.weights)
        if k + 1 in sizes:
            yield from _splits(resp, points)


def _without_least_needed(resp: Array, weights: Array) -> Array:
    """Return responsibilities, (n, K), less the component whose loss costs the least likelihood."""
    remainders = np.maximum(1 - resp, MIN_RESP)
    losses = weights.sum() * np.log(weights @ remainders) - weights @ np.log(remainders)
    kept = resp[:, np.arange(len(losses)) != losses.argmin()]
    return kept / kept.sum(axis=1, keepdims=True)


def _splits(resp: Array, points: SeedingPoints) -> Iterator[Array]:
    """Yield responsibilities with one more component, for two clusters side by side or nested."""
    members = resp.T * points.weights
    counts = members.sum(axis=1)
    residuals = points.values - (members @ points.values / counts[:, None])[:, None]
    distances = np.vecdot(residuals, residuals) + MIN_RESP
    inertias = np.vecdot(members, distances)

    # The component of the largest inertia is cut across its first principal axis.
    k = inertias.argmax()
    _, axes = np.linalg.eigh(residuals[k].T * members[k] @ residuals[k])
    yield _split(resp, k, residuals[k] @ axes[:, -1] > 0)

    # The one whose rows' distances vary most is cut at their geometric mean.
    mean_logs = np.vecdot(members, np.log(distances)) / counts
    k = (counts * (np.log(inertias / counts) - mean_logs)).argmax()
    yield _split(resp, k, distances[k] < np.exp(mean_logs[k]))


def _split(resp: Array, component: int, is_moved: Array) -> Array:
    """Return responsibilities in which some of a component's rows have moved to a new one."""
    moved = resp[:, component] * is_moved
    split = np.column_stack([resp, moved])
    split[:, component] -= moved
    return split + MIN_RESP
