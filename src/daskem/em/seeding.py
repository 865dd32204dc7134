"""Starting models, from partitions of a bounded sample."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.cluster import KMeans, kmeans_plusplus
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import pairwise_distances_argmin

from daskem.em.model import Model
from daskem.em.weights import Free, WeightRule
from daskem.families.base import Family
from daskem.families.sample import Sample
from daskem.kernels.arrays import Array

_SAMPLE_ROWS = 20_000
_SAMPLE_CELLS = 1 << 22
_RESP_CELLS = 1 << 23  # the most that the (rows, K) argument of `Family.initial` may hold
_KMEANS_WORK = 2e7  # rows × K × d, summed over the tries of the first start


def sample_size(n_components: int, n_columns: int) -> int:
    wanted = max(_SAMPLE_ROWS, 20 * n_components)
    return max(min(wanted, _SAMPLE_CELLS // n_columns), 4 * n_components)


def _kmeans(points: Array, weights: Array, k: int, seed: int, tries: int = 1) -> Array:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # fewer distinct rows than clusters
        kmeans = KMeans(k, n_init=tries, max_iter=50, random_state=seed)
        return kmeans.fit(points, sample_weight=weights).labels_


def _kmeans_plusplus(points: Array, weights: Array, k: int, seed: int) -> Array:
    centres, _ = kmeans_plusplus(points, k, sample_weight=weights, random_state=seed)
    return pairwise_distances_argmin(points, centres)


def _random_rows(points: Array, weights: Array, k: int, seed: int) -> Array:
    waits = np.random.default_rng(seed).exponential(size=len(points)) / weights
    return pairwise_distances_argmin(points, points[np.argsort(waits)[:k]])


def _random_labels(points: Array, weights: Array, k: int, seed: int) -> Array:
    return np.random.default_rng(seed).integers(k, size=len(points))


METHODS: dict[str, Callable[[Array, Array, int, int], Array]] = {
    "kmeans": _kmeans,
    "k-means++": _kmeans_plusplus,
    "random_from_data": _random_rows,
    "random": _random_labels,
}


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

    @property
    def centres(self) -> Array | None:
        return self.fields.get(self.family.centre_field or "")

    def models(self, rows: Array, weights: Array, survey: Any, seed: int) -> list[Model]:
        """Return the starts, which share one bound family so that their objectives compare."""
        weights = weights / weights.mean()
        reference, *others = (
            Sample(rows, weights, _fill_empty(labels, self.n_components))
            for labels in self._partitions(rows, weights, seed)
        )
        family = self.family.bind(survey, reference)
        return [self._model(family, sample) for sample in others]

    def _partitions(self, rows: Array, weights: Array, seed: int) -> list[Array]:
        """Return the labels that set the data's scale, and then those of each start."""
        points = self.family.coordinates(rows, rows)
        origin = points.mean(axis=0)  # scikit-learn expands squared distances
        points = points - origin
        if self.centres is not None:
            centres = self.family.coordinates(self.centres, rows) - origin
            return [pairwise_distances_argmin(points, centres)] * 2
        k = self.n_components
        seeds = np.random.SeedSequence(seed).generate_state(self.n_init).tolist()
        tries = int(np.clip(_KMEANS_WORK // (points.size * k), 1, 8))
        reference = _kmeans(points, weights, k, seeds[0], tries)
        reused = [reference] if self.method == "kmeans" else []
        fresh = [METHODS[self.method](points, weights, k, each) for each in seeds[len(reused) :]]
        return [reference, *reused, *fresh]

    def _model(self, family: Family[Any, Any], sample: Sample) -> Model:
        k = self.n_components
        kept = np.flatnonzero(_rank_within(sample.labels) < _rows_per_cluster(sample.labels, k))
        resp = np.zeros((len(kept), k))
        resp[np.arange(len(kept)), sample.labels[kept]] = sample.weights[kept]
        params = family.initial(sample.rows[kept], resp) if self.params is None else self.params
        params = family.with_fields(params, self.fields)
        shares = Free().maximize(np.bincount(sample.labels, sample.weights))
        return Model(family, params, self.rule, shares if self.weights is None else self.weights)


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
