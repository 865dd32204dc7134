"""Starting models, from partitions of a bounded sample."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import cycle
from typing import Any

import numpy as np
from sklearn.metrics.cluster import contingency_matrix

from daskem.core.sample import ClusteredSample
from daskem.em.initialization.kmeans import SeedingPoints
from daskem.em.initialization.short_runs import best_short_runs
from daskem.em.initialization.trials import SeedingTrial, best_labels, run_trial
from daskem.em.initialization.whitening import clearly_tighter, whitened_partitions
from daskem.families import capabilities
from daskem.families.base import Family, Fixed
from daskem.families.fields import with_fields
from daskem.kernels.arrays import Array
from daskem.model.mixture import Model, has_noise
from daskem.model.weight_rules import Free, WeightRule
from daskem.passes.weighted_sample import WeightedSample

_RESP_CELLS = 1 << 23  # the most that the (rows, K) argument of `Family.initial` may hold
#: The starting weight of each component that a family adds itself.
EXTRA_SHARE = 0.1
_MOST_SPACES = 8
_AGREEMENT = 0.95  # the share of the rows on which two partitions agree if they are alike
_PILOT_COMPONENTS, _PILOT_ROWS = 64, 5000


@dataclass(frozen=True)
class Seeding:
    """How to start. Whatever is given stays as it is, and the rest comes from the sample."""

    family: Family[Any, Any]
    rule: WeightRule
    n_components: int
    method: str
    n_init: int
    fields: Mapping[str, Array] = field(default_factory=dict)
    weights: Array | None = None
    params: Any = None  # a whole start, for a family that names no fields
    fixed: Fixed = field(default_factory=dict)

    @property
    def centres(self) -> Array | None:
        return self.fields.get(capabilities.seeding_hints(self.family).centre_field or "")

    def given(self, n_columns: int) -> bool:
        """Whether the start owes nothing to chance."""
        names = self.family.shapes(self.n_components, n_columns).keys()
        whole = bool(names) and names <= self.fields.keys()
        return whole or self.centres is not None or self.params is not None

    def pilot(self, drawn: WeightedSample, seed: int) -> Model:
        """Return a rough model, quickly, by which to tell unusual rows."""
        step = max(len(drawn.rows) // _PILOT_ROWS, 1)
        some = drawn.subsample(np.arange(0, len(drawn.rows), step), 1 / step)
        some = replace(some, rows=some.rows.with_roles(labels=np.full_like(some.labels, -1)))
        k = min(self.n_components, _PILOT_COMPONENTS)
        return Seeding(self.family, Free(), k, "kmeans", 1).starts(some, seed).first(0)

    def starts(self, drawn: WeightedSample, seed: int) -> "Starts":
        """Split the sample once, to set the data's scale."""
        filled, k = drawn.clustered(0 * drawn.labels), self.n_components
        seeding_points = SeedingPoints(
            capabilities.coordinates(self.family, drawn.rows.values, filled.rows), filled.weights, k
        )
        seeds = np.random.SeedSequence(seed).generate_state(self.n_init).tolist()
        free = capabilities.seeding_hints(self.family).scale_free
        if self.centres is not None:
            clouds = [seeding_points := seeding_points.standardised() if free else seeding_points]
            labels = seeding_points.nearest(
                seeding_points.placed(
                    capabilities.coordinates(self.family, self.centres, filled.rows)
                )
            )
        else:
            clouds, labels = (
                seeding_points.in_best_units(
                    seeds[0], capabilities.seeding_hints(self.family).correlated
                )
                if free
                else ([seeding_points], seeding_points.split(None, seeds[0]))
            )
            spaces = capabilities.seeding_hints(self.family).other_coordinates(
                drawn.rows.values, filled.rows
            )[:_MOST_SPACES]
            if others := [SeedingPoints(points, filled.weights, k) for points in spaces]:
                others = [other.standardised() if free else other for other in others]
                tries = [labels, *(other.split("kmeans", seeds[0]) for other in others)]
                labels = best_labels([self._tried(drawn, each) for each in tries], filled.weights)
                clouds += others
            labels = clouds[0].guided(labels, drawn.labels)
        labels = _fill_empty(labels, k)
        family = capabilities.bind(
            self.family, drawn.survey, self._scale_setting(drawn, labels, seeds[0])
        )
        seeds = seeds[:1] if self.given(drawn.rows.values.shape[1]) else seeds
        return Starts(replace(self, family=family), drawn, clouds, labels, seeds)

    def _scale_setting(self, drawn: WeightedSample, labels: Array, seed: int) -> ClusteredSample:
        """Return the clusters from which the family takes its scale: usually the starting ones.

        A variational prior takes its shape from them too, so they must not be mere slices of
        correlated columns.
        """
        shapes_prior = self.rule.prunes and self.n_components > 1 and self.centres is None
        for block in (
            capabilities.seeding_hints(self.family).correlated_blocks(drawn.rows.values)
            if shapes_prior
            else ()
        ):
            used, partitions = whitened_partitions(block, drawn.weights, self.n_components, seed)
            for best in partitions[:1]:
                if clearly_tighter(block[used], drawn.weights[used], best, labels[used]):
                    return drawn.subsample(used, 1.0).clustered(
                        _fill_empty(best, self.n_components)
                    )
        return drawn.clustered(labels)

    def _tried(self, drawn: WeightedSample, labels: Array) -> SeedingTrial:
        sample = drawn.clustered(_fill_empty(labels, self.n_components))
        model = replace(self, family=capabilities.bind(self.family, drawn.survey, sample)).model(
            sample
        )
        return run_trial(model, drawn.rows, sample.weights, labels, self.n_components)

    def model(self, sample: ClusteredSample) -> Model:
        """Return the model of the sample's clusters. The family must be bound."""
        k = self.n_components
        params = (
            capabilities.initial_from_labels(self.family, sample)
            if self.params is None
            else self.params
        )
        if params is None:
            kept = np.flatnonzero(_rank_within(sample.labels) < _rows_per_cluster(sample.labels, k))
            resp = np.zeros((len(kept), k))
            resp[np.arange(len(kept)), sample.labels[kept]] = 1.0
            params = initial(self.family, sample.rows[kept], sample.weights[kept], resp)
        counts = np.bincount(sample.labels, sample.weights)
        if self.fields and self.centres is None:  # the clusters are in another order than those
            counts = np.full(k, counts.mean())
        extra = [EXTRA_SHARE / (1 - EXTRA_SHARE) * counts.sum()] if has_noise(self.family) else []
        weights = (
            self.rule.start(np.append(counts, extra)) if self.weights is None else self.weights
        )
        params = with_fields(self.family, params, self.fields)
        return Model(self.family, params, self.rule, weights, self.fixed)


@dataclass(frozen=True)
class Starts:
    """Starts from one sample. They share one bound family, so their objectives compare."""

    seeding: Seeding
    drawn: WeightedSample
    clouds: list[SeedingPoints]  # the sample in several coordinates, the most telling first
    reference: Array  # the labels that set the scale
    seeds: list[int]  # one for each restart

    def first(self, restart: int) -> Model:
        """Return the start that the settings ask for."""
        return self._model(self._first(restart))

    def varied(self, restart: int, n_tries: int) -> Iterator[Model]:
        """Yield that start, and then others unless they repeat one."""
        seen, rng = set(), np.random.default_rng(self.seeds[restart])
        methods = cycle(["kmeans", "k-means++", "kmeans", "random_from_data", "k-means++"])
        labels = self._first(restart)
        for turn in range(1, n_tries + 1):
            if (key := _renumbered(labels).tobytes()) not in seen:
                seen.add(key)
                yield self._model(labels)
            if turn < n_tries:
                seeding_points = self.clouds[turn % len(self.clouds)]
                labels = seeding_points.split(next(methods), int(rng.integers(2**32)))
                labels = seeding_points.guided(labels, self.drawn.labels)

    def whitened(self, restart: int, n_tries: int) -> Iterator[Model]:
        """Yield up to so many starts for each group of correlated columns, unless they repeat."""
        drawn, k = self.drawn, self.seeding.n_components
        for block in capabilities.seeding_hints(self.seeding.family).correlated_blocks(
            drawn.rows.values
        )[:_MOST_SPACES]:
            used, partitions = whitened_partitions(block, drawn.weights, k, self.seeds[restart])
            some, seen = drawn.subsample(used, 1.0), [self.reference[used]]
            for labels in partitions:
                if len(seen) <= n_tries and not any(_alike(labels, other) for other in seen):
                    seen.append(labels)
                    yield self.seeding.model(some.clustered(_fill_empty(labels, k)))

    def from_short_runs(self, restart: int, n_tries: int) -> Iterator[Model]:
        """Yield up to so many starts for discrete columns, from the best of many short runs."""
        family, rule = self.seeding.family, self.seeding.rule
        some, runs = best_short_runs(
            family, self.drawn, k=self.seeding.n_components, seed=self.seeds[restart]
        )
        for resp in runs[:n_tries]:
            mass = resp * (some.weights / self.drawn.weights.mean())[:, None]
            params = family.initial(some.clustered(resp.argmax(axis=1)).rows, mass)
            yield Model(family, params, rule, rule.start(mass.sum(axis=0)))

    def with_more(self, restart: int, k: int) -> Model:
        """Return a start of k components."""
        labels = self.clouds[0].into(k).split("kmeans", self.seeds[restart])
        return replace(self, seeding=replace(self.seeding, n_components=k))._model(labels)

    def _first(self, restart: int) -> Array:
        seeding_points, method = self.clouds[0], self.seeding.method
        if self.seeding.centres is not None or (restart == 0 and method == "kmeans"):
            return self.reference
        return seeding_points.guided(
            seeding_points.split(method, self.seeds[restart]), self.drawn.labels
        )

    def _model(self, labels: Array) -> Model:
        return self.seeding.model(
            self.drawn.clustered(_fill_empty(labels, self.seeding.n_components))
        )


def initial(family: Family[Any, Any], rows: Array, weights: Array, resp: Array) -> Any:
    """Return the family's start, for weights of mean 1. `resp` is large, and is overwritten.

    A family adds about one usual row to each cluster, which would swamp one of many light rows.
    """
    n_rows, counts = resp.sum(axis=0), weights @ resp
    lift = np.maximum(np.minimum(n_rows, 1000) / np.where(counts > 0, counts, np.inf), 1.0)
    resp *= weights[:, None]
    resp *= lift
    return family.initial(rows, resp)


def _alike(labels: Array, others: Array) -> bool:
    """Whether two partitions differ in so few rows that EM would take both to the same fit."""
    table = contingency_matrix(labels, others)
    agreeing = min(table.max(axis=0).sum(), table.max(axis=1).sum())
    return bool(agreeing >= _AGREEMENT * len(labels))


def _renumbered(labels: Array) -> Array:
    """Name each cluster by its first row."""
    _, firsts, places = np.unique(labels, return_index=True, return_inverse=True)
    return firsts[places]


def _fill_empty(labels: Array, k: int) -> Array:
    """Give each empty cluster a row of the largest."""
    labels = labels.astype(np.intp)
    for empty in np.setdiff1d(np.arange(k), labels):
        labels[np.argmax(labels == np.bincount(labels).argmax())] = empty
    return labels


def _rows_per_cluster(labels: Array, k: int) -> int:
    return len(labels) if len(labels) * k <= _RESP_CELLS else max(_RESP_CELLS // k**2, 1)


def _rank_within(labels: Array) -> Array:
    """Number the rows of each cluster 0, 1, 2, ..."""
    order = np.argsort(labels, kind="stable")
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return ranks
