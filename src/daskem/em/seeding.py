"""Starting models, from partitions of a bounded sample."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

import numpy as np

from daskem.em.model import Model
from daskem.em.partitions import Cloud
from daskem.em.weights import WeightRule
from daskem.errors import DataError
from daskem.families.base import Family, Fixed
from daskem.families.sample import Sample, fill_gaps
from daskem.kernels.arrays import Array, tiles

_SAMPLE_ROWS = 20_000
_SAMPLE_CELLS = 1 << 22
_RESP_CELLS = 1 << 23  # the most that the (rows, K) argument of `Family.initial` may hold
_MOST_SPACES, _TRIAL_ROWS, _TRIAL_STEPS = 8, 4000, 10
#: The starting weight of each component that a family adds itself.
EXTRA_SHARE = 0.1


def sample_size(n_components: int, n_columns: int) -> int:
    wanted = max(_SAMPLE_ROWS, 20 * n_components)
    return max(min(wanted, _SAMPLE_CELLS // n_columns), 4 * n_components)


@dataclass(frozen=True)
class Drawn:
    """What the first pass brings back."""

    rows: Array  # (n, d), float64, perhaps sparse or with gaps
    weights: Array  # (n,), of mean 1
    labels: Array  # (n,), −1 where unknown
    survey: Any  # the family's, of all rows
    examples: Array  # a value of each column, for one that `rows` has none of
    words: Mapping[float, str]

    def sample(self, labels: Array) -> Sample:
        return Sample(fill_gaps(self.rows, labels, self.examples), self.weights, labels, self.words)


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
        return self.fields.get(self.family.centre_field or "")

    def given(self, n_columns: int) -> bool:
        """Whether the start owes nothing to chance."""
        names = self.family.shapes(self.n_components, n_columns).keys()
        whole = bool(names) and names <= self.fields.keys()
        return whole or self.centres is not None or self.params is not None

    def models(self, drawn: Drawn, seed: int) -> list[Model]:
        """Return the starts, which share one bound family so that their objectives compare."""
        reference, *others = (
            drawn.sample(_fill_empty(labels, self.n_components))
            for labels in self._partitions(drawn, seed)
        )
        family = self.family.bind(drawn.survey, reference)
        return [self._model(family, sample) for sample in others]

    def _partitions(self, drawn: Drawn, seed: int) -> list[Array]:
        """Return the labels that set the data's scale, and then those of each start."""
        filled = drawn.sample(0 * drawn.labels).rows
        cloud = Cloud(self.family.coordinates(drawn.rows, filled), drawn.weights, self.n_components)
        free = self.family.scale_free
        if self.centres is not None:
            cloud = cloud.rescaled(cloud.points.std(axis=0)) if free else cloud
            return [cloud.nearest(cloud.placed(self.family.coordinates(self.centres, filled)))] * 2
        n_init = 1 if self.given(drawn.rows.shape[1]) else self.n_init
        seeds = np.random.SeedSequence(seed).generate_state(n_init).tolist()
        cloud, reference = (
            cloud.in_best_units(seeds[0]) if free else (cloud, cloud.split(None, seeds[0]))
        )
        if others := self.family.other_coordinates(drawn.rows, filled)[:_MOST_SPACES]:
            clouds = [Cloud(points, drawn.weights, self.n_components) for points in others]
            clouds = [
                other.rescaled(other.points.std(axis=0)) if free else other for other in clouds
            ]
            tries = [reference, *(other.split("kmeans", seeds[0]) for other in clouds)]
            reference = max((self._tried(drawn, labels) for labels in tries), key=itemgetter(0))[1]
        reused = [reference] if self.method == "kmeans" else []
        fresh = [cloud.split(self.method, each) for each in seeds[len(reused) :]]
        return [cloud.guided(labels, drawn.labels) for labels in (reference, *reused, *fresh)]

    def _tried(self, drawn: Drawn, labels: Array) -> tuple[tuple[float, float], Array]:
        """Run a few EM steps on some of the sample. Return their merit and their labels."""
        sample = drawn.sample(_fill_empty(labels, self.n_components))
        model = self._model(self.family.bind(drawn.survey, sample), sample)
        some = slice(None, None, max(len(labels) // max(_TRIAL_ROWS, 50 * self.n_components), 1))
        with np.errstate(all="ignore"), suppress(DataError):
            for _ in range(_TRIAL_STEPS):
                summary = model.plain_e_step(drawn.rows[some], drawn.weights[some], None)
                objective, last = model.objective(summary), model
                if not np.isfinite(objective):
                    return (-np.inf, 0), labels
                model = model.m_step(summary.counts, summary.stats)
            # A collapsed component raises the objective, and is no win.
            problems = last.family.diagnose(last.params, summary.stats, [""] * drawn.rows.shape[1])
            parts = [last.joint(drawn.rows[tile]) for tile in tiles(drawn.rows, self.n_components)]
            return (-len(problems), objective), np.concatenate(
                [p[:, : self.n_components].argmax(axis=1) for p in parts]
            )
        return (-np.inf, 0), labels

    def _model(self, family: Family[Any, Any], sample: Sample) -> Model:
        k = self.n_components
        kept = np.flatnonzero(_rank_within(sample.labels) < _rows_per_cluster(sample.labels, k))
        resp = np.zeros((len(kept), k))
        resp[np.arange(len(kept)), sample.labels[kept]] = sample.weights[kept]
        params = family.initial(sample.rows[kept], resp) if self.params is None else self.params
        params = family.with_fields(params, self.fields)
        counts = np.bincount(sample.labels, sample.weights)
        if self.fields and self.centres is None:  # the clusters are in another order than those
            counts = np.full(k, counts.mean())
        extra = [EXTRA_SHARE / (1 - EXTRA_SHARE) * counts.sum()] * family.n_extra
        weights = (
            self.rule.start(np.append(counts, extra)) if self.weights is None else self.weights
        )
        return Model(family, params, self.rule, weights, self.fixed)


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
