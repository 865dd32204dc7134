"""The starting models that one sample gives: the first one, and others for a search to try."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from daskem.core.sample import ClusteredSample
from daskem.em.initialization.partitions.labels import (
    canonical_labels,
    fill_empty_clusters,
    is_similar_partition,
)
from daskem.em.initialization.partitions.points import SeedingPoints, Space
from daskem.em.initialization.partitions.stacked import best_kmeans_each, partition_each
from daskem.em.initialization.partitions.units import rank_units
from daskem.em.initialization.partitions.whitening import is_clearly_tighter, whitened_partitions
from daskem.em.initialization.race import Start
from daskem.em.initialization.seeding import Seeding
from daskem.em.initialization.short_runs import best_short_runs
from daskem.em.initialization.trials import best_partition
from daskem.families import capabilities
from daskem.kernels.arrays import Array
from daskem.model.mixture import Model
from daskem.model.weight_rules import Free
from daskem.passes.samples.weighted import WeightedSample

# Each of a family's other coordinates, or groups of correlated columns, costs runs of k-means. A
# `Product` may have hundreds.
_MAX_SPACES = 8
# The methods that further starts take in turn. Converged k-means gives the best starts, and the
# others give the most varied ones.
_VARIED_METHODS = ("kmeans", "k-means++", "kmeans", "random_from_data", "k-means++")
# A pilot model scores every row once, and needs only to show where most rows lie.
_MAX_PILOT_COMPONENTS = 64
_PILOT_ROWS = 5000


@dataclass(frozen=True)
class Starts:
    """Makes starting models from one sample. They share a bound family, so their scores compare."""

    seeding: Seeding
    sample: WeightedSample
    #: The sample in several coordinates or units, the most promising first.
    spaces: list[Space]
    #: The first partition of the sample, (n,), from which the family took its scale.
    first_labels: Array
    #: One seed for each restart.
    seeds: list[int]

    @classmethod
    def of(cls, seeding: Seeding, sample: WeightedSample, seed: int) -> Self:
        """Split the sample into its first clusters, and bind the family to their scale."""
        seeds = restart_seeds(seeding, sample, seed)
        if seeding.centres is None:
            spaces, labels = _partition_by_kmeans(seeding, sample, seeds[0])
        else:
            spaces, labels = _partition_by_centres(seeding, sample, seeding.centres)
        labels = fill_empty_clusters(labels, seeding.n_components)
        clusters = _clusters_for_scale(seeding, sample, labels, seed=seeds[0])
        bound = seeding.bind(sample.survey, clusters)
        return cls(bound, sample, spaces=spaces, first_labels=labels, seeds=seeds)

    @property
    def has_fixed_order(self) -> bool:
        """Whether given values or known labels decide which component is which."""
        return self.seeding.fixes_order(self.sample)

    def first(self, restart: int) -> Model:
        """Return the starting model that `init_params` and any given values yield for a restart."""
        return _model_of(self.seeding, self.sample, self._requested_partition(restart))

    def varied(self, restart: int, n_tries: int) -> Iterator[Start]:
        """Yield the first start, and then starts by other methods and in other spaces.

        A try that repeats an earlier partition yields nothing. Varied starts are needed wherever
        clusters overlap, as they do in most real data.
        """
        seen = set()
        for labels in self._varied_partitions(restart, n_tries):
            key = canonical_labels(labels).tobytes()
            if key not in seen:
                seen.add(key)
                yield self._from_partition(np.arange(len(labels)), self.sample, labels)

    def whitened(self, restart: int, max_starts: int) -> Iterator[Start]:
        """Yield up to `max_starts` starts for each group of correlated columns, by whitening it."""
        hints = capabilities.seeding_hints(self.seeding.family)
        for block in hints.correlated_blocks(self.sample.rows.values)[:_MAX_SPACES]:
            used, partitions = whitened_partitions(
                block, self.sample.weights, k=self.seeding.n_components, seed=self.seeds[restart]
            )
            subsample = self.sample.subsample(used, 1.0)
            seen = [self.first_labels[used]]
            for labels in partitions:
                if len(seen) > max_starts:
                    break
                if not any(is_similar_partition(labels, other) for other in seen):
                    seen.append(labels)
                    yield self._from_partition(used, subsample, labels)

    def from_short_runs(self, restart: int, max_starts: int) -> Iterator[Start]:
        """Yield up to `max_starts` starts for discrete columns: the best of many short runs."""
        family = self.seeding.family
        rule = self.seeding.rule
        subsample, runs = best_short_runs(
            family, self.sample, k=self.seeding.n_components, seed=self.seeds[restart]
        )
        weights = subsample.weights / self.sample.weights.mean()
        for resp in runs[:max_starts]:
            weighted_resp = resp * weights[:, None]
            rows = subsample.clustered(resp.argmax(axis=1)).view(family.row_roles)
            params = family.initial(rows, weighted_resp)
            yield self.from_model(
                Model(family, params, rule, rule.start(weighted_resp.sum(axis=0)))
            )

    def from_model(self, model: Model) -> Start:
        """Return the start that has this model."""
        return Start(lambda: model, lambda: model.posterior(self.sample.rows)[1])

    def with_n_components(self, restart: int, k: int) -> Model:
        """Return a start from k-means that has k components, whatever the settings ask for."""
        points = replace(self.spaces[0].points(), n_clusters=k)
        labels = points.partition("kmeans", self.seeds[restart])
        return _model_of(replace(self.seeding, n_components=k), self.sample, labels)

    def _from_partition(self, used: Array, subsample: WeightedSample, labels: Array) -> Start:
        """Return the start from the labels of a subsample, which holds the `used` rows."""
        k = self.seeding.n_components

        def resp() -> Array:
            """Return a 1 for each used row in its cluster, (n, K)."""
            members = np.zeros((len(self.sample.rows), k))
            members[used, fill_empty_clusters(labels, k)] = 1.0
            return members

        return Start(partial(_model_of, self.seeding, subsample, labels), resp)

    def _requested_partition(self, restart: int) -> Array:
        """Return the labels, (n,), that the method in the settings gives for this restart."""
        method = self.seeding.method
        if self.seeding.centres is not None or (restart == 0 and method == "kmeans"):
            return self.first_labels
        return self._partition(self.spaces[0].points(), method, self.seeds[restart])

    def _varied_partitions(self, restart: int, n_tries: int) -> Iterator[Array]:
        """Yield the requested partition and then others, `n_tries` in all."""
        yield self._requested_partition(restart)
        rng = np.random.default_rng(self.seeds[restart])
        seeds = [int(rng.integers(2**32)) for _ in range(1, n_tries)]
        distinct = [space.points() for space in self.spaces[:n_tries]]
        spaces = [distinct[(i + 1) % len(distinct)] for i in range(len(seeds))]
        methods = np.resize(_VARIED_METHODS, len(seeds))
        partitions: dict[int, Array] = {}
        for method in dict.fromkeys(methods.tolist()):
            tries = np.flatnonzero(methods == method).tolist()
            found = partition_each([spaces[i] for i in tries], method, [seeds[i] for i in tries])
            partitions.update(zip(tries, found, strict=True))
        for i, points in enumerate(spaces):
            yield points.match_known_labels(partitions[i], self.sample.labels)

    def _partition(self, points: SeedingPoints, method: str, seed: int) -> Array:
        """Split the sample in one space by one method, in keeping with any known labels."""
        return points.match_known_labels(points.partition(method, seed), self.sample.labels)


def restart_seeds(seeding: Seeding, sample: WeightedSample, seed: int) -> list[int]:
    """Return a seed for each restart. A given start has just one, since all would be the same."""
    seeds: list[int] = np.random.SeedSequence(seed).generate_state(seeding.n_init).tolist()
    return seeds[:1] if seeding.is_given(sample.rows.values.shape[1]) else seeds


def pilot_model(seeding: Seeding, sample: WeightedSample, seed: int) -> Model:
    """Return a rough model of the sample, quick to make, under which outliers can be found."""
    step = max(len(sample.rows) // _PILOT_ROWS, 1)
    subsample = sample.subsample(np.arange(0, len(sample.rows), step), 1 / step)
    unlabelled = subsample.rows.with_roles(labels=np.full_like(subsample.labels, -1))
    k = min(seeding.n_components, _MAX_PILOT_COMPONENTS)
    rule = seeding.rule if seeding.hints.only_centres else Free()
    rough = Seeding(seeding.family, rule, n_components=k, method="kmeans", n_init=1)
    return Starts.of(rough, replace(subsample, rows=unlabelled), seed).first(restart=0)


def _model_of(seeding: Seeding, sample: WeightedSample, labels: Array) -> Model:
    """Return the starting model for a partition of the sample."""
    return seeding.model(sample.clustered(fill_empty_clusters(labels, seeding.n_components)))


def _partition_by_centres(
    seeding: Seeding, sample: WeightedSample, centres: Array
) -> tuple[list[Space], Array]:
    """Give each row to the nearest of the given centres. Return the one space, and the labels."""
    family = seeding.family
    complete = sample.clustered(np.zeros_like(sample.labels))
    complete_rows = complete.view(family.row_roles)
    coordinates = capabilities.coordinates(
        family, sample.rows.view(family.row_roles), complete_rows
    )
    points = SeedingPoints.of(coordinates, complete.weights, seeding.n_components)
    if capabilities.seeding_hints(family).scale_free:
        points = points.standardize()
    centres = points.transform(capabilities.coordinates(family, centres, complete_rows))
    return [Space(points)], points.nearest(centres)


def _partition_by_kmeans(
    seeding: Seeding, sample: WeightedSample, seed: int
) -> tuple[list[Space], Array]:
    """Run k-means in each space that suits the family. Return the spaces, and the best labels."""
    hints = capabilities.seeding_hints(seeding.family)
    complete = sample.clustered(np.zeros_like(sample.labels))
    rows = sample.rows.view(seeding.family.row_roles)
    complete_rows = complete.view(seeding.family.row_roles)
    coordinates = capabilities.coordinates(seeding.family, rows, complete_rows)
    points = SeedingPoints.of(coordinates, complete.weights, seeding.n_components)
    if hints.scale_free:
        ranked, labels = rank_units(points, seed, correlated=hints.correlated)
        spaces = list(ranked)
    else:
        spaces = [Space(points)]
        (labels,) = best_kmeans_each([points], seed)

    partitions = [labels]
    for coordinates in hints.other_coordinates(rows, complete_rows)[:_MAX_SPACES]:
        points = SeedingPoints.of(coordinates, complete.weights, seeding.n_components)
        if hints.scale_free:
            points = points.standardize()
        spaces.append(Space(points))
        partitions.append(points.partition("kmeans", seed))
    if len(partitions) > 1:
        labels = best_partition(seeding, sample, partitions)
    if (sample.labels >= 0).any():
        labels = spaces[0].points().match_known_labels(labels, sample.labels)
    return spaces, labels


def _clusters_for_scale(
    seeding: Seeding, sample: WeightedSample, labels: Array, seed: int
) -> ClusteredSample:
    """Return the clusters from which the family takes its scale: usually those of `labels`.

    A variational prior takes its shape from them too. If they were mere slices of correlated
    columns, it would merge the real groups, so whitened clusters are taken where they are tighter.
    """
    k = seeding.n_components
    if not seeding.rule.prunes or k == 1 or seeding.centres is not None:
        return sample.clustered(labels)
    for block in capabilities.seeding_hints(seeding.family).correlated_blocks(sample.rows.values):
        used, partitions = whitened_partitions(block, sample.weights, k=k, seed=seed)
        if not partitions:
            continue
        if is_clearly_tighter(block[used], sample.weights[used], partitions[0], than=labels[used]):
            return sample.subsample(used, 1.0).clustered(fill_empty_clusters(partitions[0], k))
    return sample.clustered(labels)
