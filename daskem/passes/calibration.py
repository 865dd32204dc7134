"""What a model remembers of its training rows, to rank new rows and to measure drift against.

A model with few rows for each parameter scores its own rows higher than new ones. Then each row of
the sample is scored by a model that was fitted without it, which is known as cross-fitting.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from daskem.core.statistics import Statistics
from daskem.errors import DaskemError
from daskem.kernels.arrays import Array, has_missing, to_host
from daskem.model.anomaly import completed_scores
from daskem.model.mixture import Model
from daskem.model.quantiles import Quantiles, Sketch, kish_size
from daskem.passes.weighted_sample import WeightedSample

# A model scores its own rows about p / n higher than new ones, and scores spread by about √(d / 2).
# From n = 50 p / √d on, that is under 0.03 deviations, which turns a rate of 1% into 1.1%.
_ROWS_A_PARAMETER = 50
_N_FOLDS = 10
_REMOVED = 0.999  # of a fold's statistics, so that rounding cannot make what is left negative


@dataclass(frozen=True)
class Calibration:
    """The anomaly scores of some rows, and the share of missing values in each column, (d,)."""

    sketch: Sketch | None  # None if no row has a score
    missing_shares: Array
    in_sample: Sketch | None = None  # the scores under the model itself, if those are cross-fitted

    def quantiles(self) -> Quantiles | None:
        if self.sketch is None:
            return None
        in_sample = self.in_sample.quantiles().values if self.in_sample else None
        return replace(self.sketch.quantiles(), in_sample=in_sample)


@dataclass(frozen=True)
class CalibrationSample:
    """A sample of the training rows, with what their preprocessing adds to their scores."""

    drawn: WeightedSample
    as_new: Array  # (n, d): the rows as they would be preprocessed if they were new
    residual_scores: Array  # (n,), the log-density of what a PCA then discards
    own_residual_scores: Array  # (n,), the same for `drawn.rows`, which the PCA was fitted to

    @classmethod
    def of(cls, drawn: WeightedSample) -> Self:
        return cls(drawn, drawn.rows, np.zeros(len(drawn.rows)), np.zeros(len(drawn.rows)))


def overfits(n_parameters: int, n_columns: int, n_observations: float) -> bool:
    """Tell whether a model of this size scores its own rows noticeably higher than new ones."""
    return n_observations * math.sqrt(n_columns) < _ROWS_A_PARAMETER * n_parameters


def missing_weights(model: Model, rows: Array, weights: Array) -> Array:
    """Return the weight of the rows in which each column is missing or an unseen level, (d,)."""
    rows = model.family._blanked(rows)
    return weights @ np.isnan(to_host(rows)) if has_missing(rows) else np.zeros(rows.shape[1])


def calibrate(
    model: Model,
    sample: CalibrationSample,
    frequencies: bool,
    stats: Any = None,
    scale: float = 1.0,
) -> Calibration:
    """Score a sample of the training rows.

    Parameters
    ----------
    frequencies : bool
        Whether the sample's own weights count observations.
    stats : optional
        The statistics of all rows, from which the model came. They turn cross-fitting on.
    scale : float
        The weight in `stats` of a row whose own weight is 1.
    """
    drawn = sample.drawn
    before_refits = completed_scores(model, sample.as_new)
    scores = before_refits.copy()

    def statistics_of(weights: Array) -> Any:
        return drawn.summary(model, scale * weights).stats

    if stats is not None:
        total = stats.count.sum() / scale if isinstance(stats, Statistics) else drawn.weights.sum()
        for fold, rest in leave_out_folds(drawn, frequencies, stats, total, statistics_of):
            if (refitted := _refit(model, rest, drawn, fold, scale)) is not None:
                scores[fold] = completed_scores(refitted, sample.as_new[fold])
    scores += model.family.unit * sample.residual_scores
    shares = missing_weights(model, drawn.rows, drawn.weights) / drawn.weights.sum()
    sketch = _sketch(scores, drawn, frequencies)
    if stats is None and np.array_equal(sample.residual_scores, sample.own_residual_scores):
        return Calibration(sketch, shares)
    own = before_refits if sample.as_new is drawn.rows else completed_scores(model, drawn.rows)
    own = own + model.family.unit * sample.own_residual_scores
    return Calibration(sketch, shares, _sketch(own, drawn, frequencies))


def _sketch(scores: Array, drawn: WeightedSample, frequencies: bool) -> Sketch | None:
    if not (known := ~np.isnan(scores)).any():
        return None
    size = kish_size(drawn.weights[known], drawn.own_weights[known] if frequencies else 1)
    return Sketch.of(scores[known], drawn.weights[known], size)


def leave_out_folds(
    drawn: WeightedSample,
    frequencies: bool,
    stats: Any,
    total_weight: float,
    statistics_of: Callable[[Array], Any],
) -> Iterator[tuple[Array, Any]]:
    """Yield a mask of each fold of the sample, and the statistics of all rows without that fold.

    A fold holds at most a tenth of the data, so a small sample of it is a single fold. A row that
    stands for several observations gives up one of them. `statistics_of` takes a weight for each
    row of the sample. A fold is skipped if what is left without it cannot be worked out.
    """
    own = drawn.own_weights
    removed = np.minimum(own, 1) if frequencies else own
    n_folds = min(math.ceil(_N_FOLDS * min(removed.sum() / total_weight, 1)), len(own))
    numbers = np.random.default_rng(0).permutation(len(own)) % max(n_folds, 1)
    has_all_rows = math.isclose(own.sum(), total_weight, rel_tol=1e-5)
    for number in range(n_folds):
        fold = numbers == number
        if has_all_rows and (rest := own - fold * removed).any():
            yield fold, statistics_of(rest)
        elif not has_all_rows and isinstance(stats, Statistics):
            whole, part = stats.to_vectors([stats, statistics_of(fold * removed)])
            if (others := stats.from_vector(whole - _REMOVED * part)) is not None:
                yield fold, others


def _refit(
    model: Model, stats: Any, drawn: WeightedSample, fold: Array, scale: float
) -> Model | None:
    """Return the M-step from these statistics, or None if they are too few for the family."""
    if isinstance(stats, Statistics):
        counts = stats.count
    else:
        counts = drawn.summary(model, scale * drawn.own_weights * ~fold).counts
    try:
        with np.errstate(all="ignore"):
            return model.m_step(counts, stats)
    except DaskemError:
        return None
