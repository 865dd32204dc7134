"""The passes behind percentiles and drift. They take a row that is impossible as any other."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from daskem.core.rows import Rows
from daskem.core.statistics import Several
from daskem.kernels.arrays import Array, tiles, to_host
from daskem.kernels.threads import pass_cache
from daskem.model.anomaly import completed_scores
from daskem.model.mixture import Model
from daskem.model.quantiles import Sketch
from daskem.passes.calibration import Calibration, CalibrationSample, missing_weights
from daskem.passes.priority_sample import PrioritySample, SampleSpec, merge_samples
from daskem.passes.sample_weights import WeightTotals
from daskem.passes.validation import RowValidator, excluded_rows
from daskem.passes.weighted_sample import WeightedSample


@dataclass(frozen=True)
class ScoreTotals:
    """What a model says of some rows, as sums that add."""

    weights: WeightTotals
    log_likelihood: float  # −∞ if a row is impossible
    counts: Array  # (K,), the weight in each component
    missing: Array  # (d,), the weight of the rows that lack each column
    sketch: Sketch | None  # of the anomaly scores

    def __add__(self, other: Self) -> Self:
        (sketch,) = (Several((self.sketch,)) + Several((other.sketch,))).parts
        return type(self)(
            self.weights + other.weights,
            self.log_likelihood + other.log_likelihood,
            self.counts + other.counts,
            self.missing + other.missing,
            sketch,
        )

    @property
    def mean_score(self) -> float:
        return self.log_likelihood / self.weights.weight

    @property
    def calibration(self) -> Calibration:
        sketch = self.sketch
        if sketch and self.weights.frequencies:
            sketch = replace(sketch, size=float(sketch.masses.sum()))
        return Calibration(sketch, self.missing / self.weights.weight)


@dataclass(frozen=True, eq=False)
class Scoring:
    """Return the `ScoreTotals` of the rows that count. A chunk's `others` are residual scores."""

    label: ClassVar[str] = "score"
    model: Model
    validator: RowValidator

    def __call__(self, chunk: Rows) -> Several:
        self.validator(chunk)
        counted = chunk.select(chunk.counts(self.validator.excluded(chunk.rows)))
        if not len(counted.rows):
            return Several((None,))
        model, rows = self.model, counted.rows
        weights = np.ones(len(rows)) if counted.weights is None else to_host(counted.weights)
        log_likelihood, counts = _likelihood_and_counts(model, rows, weights)
        if rows.dtype == np.float32 and log_likelihood == -np.inf:  # a square may have overflowed
            rows = rows.astype(np.float64)
            log_likelihood, counts = _likelihood_and_counts(model, rows, weights)
        scores = completed_scores(model, rows, seed=chunk.first_row)
        scores += model.family.unit * sum(map(to_host, counted.others))
        known = ~np.isnan(scores)
        totals = ScoreTotals(
            weights=WeightTotals.of(len(rows), weights, chunk.largest_count),
            log_likelihood=log_likelihood,
            counts=counts,
            missing=missing_weights(model, rows, weights),
            sketch=Sketch.of(scores[known], weights[known]) if known.any() else None,
        )
        return Several((totals,))


def _likelihood_and_counts(model: Model, rows: Array, weights: Array) -> tuple[float, Array]:
    log_likelihood, counts = 0.0, np.zeros(model.n_components)
    with np.errstate(all="ignore"), pass_cache({}):
        for tile in tiles(rows, model.n_components):
            scores, resp = map(to_host, model.posterior(model.family.tile(rows[tile])))
            possible = np.isfinite(scores)
            log_likelihood += float((weights[tile] * scores).sum()) if possible.all() else -np.inf
            counts += (weights[tile][possible, None] * resp[possible]).sum(axis=0)
    return log_likelihood, counts


@dataclass(frozen=True)
class DrawForCalibration:
    """Return a draw from the rows that count, with any residual scores as a last column."""

    label: ClassVar[str] = "sample"
    spec: SampleSpec
    missing: str

    @classmethod
    def of(cls, n_rows: int, width: int, missing: str) -> Self:
        return cls(SampleSpec(WeightedSample.affordable_rows(width), n_rows, seed=0), missing)

    def __call__(self, chunk: Rows) -> Several:
        counts = to_host(chunk.counts(excluded_rows(chunk.rows, self.missing)))
        # With weights the draw is exact however few rows count, as in a masked cube.
        weights = np.ones(len(counts)) if chunk.weights is None else chunk.weights
        chunk = replace(chunk, weights=weights).moved(to_host)
        if chunk.others:
            chunk = replace(chunk, rows=np.column_stack([chunk.rows, *chunk.others]))
        return Several((PrioritySample.of(chunk, self.spec, counts),))


def calibration_sample(draw: PrioritySample, has_residuals: bool = False) -> CalibrationSample:
    """Return the sample that a result of `DrawForCalibration` holds."""
    drawn = WeightedSample(*merge_samples([draw]), survey=None, examples=np.nan, texts={})
    if not has_residuals:
        return CalibrationSample.of(drawn)
    rows = drawn.rows[:, :-1].copy()
    residual_scores = drawn.rows[:, -1].copy()
    return CalibrationSample(replace(drawn, rows=rows), rows, residual_scores, residual_scores)
