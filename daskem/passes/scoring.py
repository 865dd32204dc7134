"""The reduction behind percentiles and drift. It takes a row that is impossible like any other."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from daskem.core.rows import Rows
from daskem.core.tree import add_optional
from daskem.kernels.arrays import Array, tiles, to_host
from daskem.model.anomaly import completed_scores
from daskem.model.mixture import Model
from daskem.model.quantiles import Sketch
from daskem.passes.calibration import Calibration, residual_terms
from daskem.passes.missing import is_counted
from daskem.passes.sample_weights import WeightTotals
from daskem.passes.validation import RowValidator


@dataclass(frozen=True)
class ScoreTotals:
    """What a model says of some rows, as sums that add."""

    weights: WeightTotals
    log_likelihood: float  # −∞ if a row is impossible
    counts: Array  # (K,), the weight in each component
    sketch: Sketch | None  # of the anomaly scores; None if no row has one

    def __add__(self, other: Self) -> Self:
        return type(self)(
            weights=self.weights + other.weights,
            log_likelihood=self.log_likelihood + other.log_likelihood,
            counts=self.counts + other.counts,
            sketch=add_optional(self.sketch, other.sketch),
        )

    @property
    def mean_score(self) -> float:
        """The weighted mean of the rows' log-densities."""
        return self.log_likelihood / self.weights.weight

    @property
    def calibration(self) -> Calibration:
        """What a model must remember to compare later rows with these."""
        sketch = self.sketch
        if sketch and self.weights.frequencies:
            sketch = replace(sketch, size=float(sketch.masses.sum()))
        return Calibration(sketch)


@dataclass(frozen=True, eq=False)
class Scoring:
    """The reduction that gives the `ScoreTotals` of the rows that count."""

    label: ClassVar[str] = "score"
    model: Model
    validator: RowValidator

    def __call__(self, rows: Rows) -> ScoreTotals | None:
        """Return the `ScoreTotals` of those of these rows that count, or None if none does."""
        self.validator(rows)
        rows = rows.select(is_counted(rows, self.validator.missing))
        if not len(rows):
            return None
        model = self.model
        weights = to_host(rows.weights_or_ones())
        log_likelihood, counts = _likelihood_and_counts(model, rows, weights)
        if rows.values.dtype == np.float32 and log_likelihood == -np.inf:
            rows = rows.with_values(rows.values.astype(np.float64))  # a square may have overflowed
            log_likelihood, counts = _likelihood_and_counts(model, rows, weights)
        scores = completed_scores(model, rows, seed=rows.first_row) + residual_terms(model, rows)
        has_score = ~np.isnan(scores)
        return ScoreTotals(
            weights=WeightTotals.of(len(rows), weights, rows.max_frequency),
            log_likelihood=log_likelihood,
            counts=counts,
            sketch=Sketch.of(scores[has_score], weights[has_score]) if has_score.any() else None,
        )


def _likelihood_and_counts(model: Model, rows: Rows, weights: Array) -> tuple[float, Array]:
    """Return the rows' log-likelihood, and the weight that each component takes of them, (K,)."""
    log_likelihood = 0.0
    counts = np.zeros(model.n_components)
    with np.errstate(all="ignore"):
        for tile in tiles(rows.values, model.n_components):
            scores, resp = map(to_host, model.posterior(rows[tile]))
            possible = np.isfinite(scores)
            log_likelihood += float((weights[tile] * scores).sum()) if possible.all() else -np.inf
            counts += (weights[tile][possible, None] * resp[possible]).sum(axis=0)
    return log_likelihood, counts
