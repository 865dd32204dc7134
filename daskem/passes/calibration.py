"""What a model remembers of its training rows, to rank new rows and to measure drift against.

A model with few rows for each parameter scores its own rows higher than new ones. Then each row of
the sample is scored by a model that was fitted without it, which is known as cross-fitting.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from daskem.core.rows import Rows
from daskem.core.statistics.base import Statistics
from daskem.errors import DaskemError
from daskem.families import capabilities
from daskem.kernels.arrays import Array, has_missing, to_host
from daskem.model.anomaly import completed_scores
from daskem.model.columns.summary import ColumnSummary
from daskem.model.mixture import Model
from daskem.model.quantiles import Quantiles, Sketch, kish_size
from daskem.passes.missing import is_counted
from daskem.passes.samples.priority import PrioritySample, SampleSpec, merge_samples
from daskem.passes.samples.weighted import WeightedSample, storable_rows

# A model scores its own rows about p / n higher than new ones, and scores spread by about √(d / 2).
# From n = 50 p / √d on, that is under 0.03 deviations, which turns a rate of 1% into 1.1%.
_ROWS_PER_PARAMETER = 50
_N_FOLDS = 10  # the usual number: each model still has nine tenths of the rows
_REMOVED_SHARE = 0.999  # of a fold's statistics, so that rounding cannot make the rest negative
_LEFTOVER_SHARE = 0.1  # of a model's fit to a fold that may survive in the filled-in values
_MAX_REFIT_STEPS = 10  # so that all folds together cost no more than 100 iterations


@dataclass(frozen=True)
class Calibration:
    """The anomaly scores of some rows, and the summary of their columns."""

    sketch: Sketch | None  # None if no row has a score
    in_sample: Sketch | None = None  # the scores under the model itself, if those are cross-fitted
    columns: ColumnSummary | None = None  # of the same rows, where their sample was at hand

    def quantiles(self) -> Quantiles | None:
        """Return the quantiles of the scores, or None if no row has a score."""
        if self.sketch is None:
            return None
        in_sample = self.in_sample.quantiles().values if self.in_sample else None
        return replace(self.sketch.quantiles(), in_sample=in_sample)


@dataclass(frozen=True)
class CalibrationSample:
    """A sample of the training rows, twice: as the fit saw them, and as if they were new.

    The two differ only after a PCA, which fits its own rows better than new ones. Both then have
    residual scores.
    """

    training: WeightedSample
    as_new: Rows

    @classmethod
    def of(cls, sample: WeightedSample) -> Self:
        """Return the calibration sample of rows that would look the same if they were new."""
        return cls(sample, sample.rows)


@dataclass(frozen=True)
class DrawForCalibration:
    """The reduction that draws a sample for `calibration_sample` from the rows that count."""

    label: ClassVar[str] = "sample"
    spec: SampleSpec
    missing: str

    @classmethod
    def of(cls, width: int, missing: str) -> Self:
        """Plan a draw of as many rows of this width as a checkpoint can hold."""
        size = storable_rows(width)
        # A draw by importances makes no use of the number of rows, which may not be known yet.
        return cls(SampleSpec(size, n_rows=size, seed=0), missing)

    def __call__(self, rows: Rows) -> PrioritySample:
        """Return a `PrioritySample` of those of these rows that count, drawn by their weights."""
        counted = to_host(is_counted(rows, self.missing))
        rows = rows.with_roles(input_values=None)  # which may be far wider than the values
        # With importances the draw is exact however few rows count, as in a masked cube.
        return PrioritySample.of(rows, self.spec, counted, to_host(rows.weights_or_ones()))


def calibration_sample(draw: PrioritySample) -> CalibrationSample:
    """Return the sample that a result of `DrawForCalibration` holds."""
    return CalibrationSample.of(WeightedSample(*merge_samples([draw])))


def overfits(n_parameters: int, n_columns: int, n_observations: float) -> bool:
    """Return whether a model of this size scores its own rows noticeably higher than new ones."""
    return n_observations * math.sqrt(n_columns) < _ROWS_PER_PARAMETER * n_parameters


def residual_terms(model: Model, rows: Rows) -> Array | float:
    """Return what each row's residual after a PCA adds to its anomaly score, or 0 without one."""
    return capabilities.score_unit(model.family) * to_host(rows.roles.get("residual_scores", 0.0))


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
    training = sample.training
    plain_scores = completed_scores(model, sample.as_new)
    scores = plain_scores.copy()
    if stats is not None:
        for fold, refitted in _models_without_folds(model, training, frequencies, stats, scale):
            scores[fold] = completed_scores(refitted, sample.as_new[fold])
    residuals = residual_terms(model, sample.as_new)
    sketch = _sketch(scores + residuals, training, frequencies)

    training_residuals = residual_terms(model, training.rows)
    if stats is None and np.array_equal(residuals, training_residuals):
        return Calibration(sketch)
    if sample.as_new is not training.rows:
        plain_scores = completed_scores(model, training.rows)
    in_sample = _sketch(plain_scores + training_residuals, training, frequencies)
    return Calibration(sketch, in_sample)


def _sketch(scores: Array, sample: WeightedSample, frequencies: bool) -> Sketch | None:
    """Summarize the distribution of the sample's scores. Return None if all of them are NaN."""
    has_score = ~np.isnan(scores)
    if not has_score.any():
        return None
    weights = sample.weights[has_score]
    size = kish_size(weights, sample.own_weights[has_score] if frequencies else 1)
    return Sketch.of(scores[has_score], weights, size)


def _models_without_folds(
    model: Model, sample: WeightedSample, frequencies: bool, stats: Any, scale: float
) -> Iterator[tuple[Array, Model]]:
    """Yield a mask of each fold of the sample, and the M-step from all rows but that fold.

    `stats` are those of all rows, in which a row of weight 1 weighs `scale`. A fold is skipped if
    the other rows are too few for the family.
    """
    has_counts = isinstance(stats, Statistics)
    total_weight = stats.count.sum() / scale if has_counts else sample.weights.sum()
    n_steps = _n_refit_steps(sample) if _has_all_rows(sample, total_weight) else 1

    def statistics_of(weights: Array) -> Any:
        """Return the statistics of the sample's rows under these weights, in the last E-step."""
        result = sample.e_step(model, scale * weights)
        with suppress(DaskemError), np.errstate(all="ignore"):
            for _ in range(n_steps - 1):
                result = sample.e_step(model.m_step(result.counts, result.stats), scale * weights)
        return result.stats

    for fold, rest in leave_out_folds(sample, frequencies, stats, total_weight, statistics_of):
        if has_counts:
            counts = rest.count
        else:
            counts = sample.e_step(model, np.where(fold, 0.0, scale * sample.own_weights)).counts
        try:
            with np.errstate(all="ignore"):
                refitted = model.m_step(counts, rest)
        except DaskemError:
            continue
        yield fold, refitted


def _n_refit_steps(sample: WeightedSample) -> int:
    """Return how many iterations of EM it takes for a model to forget some of its rows.

    The old model fills in the missing values. With a share q of the values observed, an iteration
    therefore undoes only q² of the fit of a covariance to those rows.
    """
    if not has_missing(sample.rows.values):
        return 1
    observed = np.average(np.isfinite(sample.rows.values).mean(axis=1), weights=sample.weights)
    leftovers = (1 - observed**2) ** np.arange(1, _MAX_REFIT_STEPS)
    return 1 + int((leftovers > _LEFTOVER_SHARE).sum())


def _has_all_rows(sample: WeightedSample, total_weight: float) -> bool:
    """Return whether a sample holds all the rows of data of this total weight."""
    return math.isclose(sample.own_weights.sum(), total_weight, rel_tol=1e-5)


def leave_out_folds(
    sample: WeightedSample,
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
    weights = sample.own_weights
    removed = np.minimum(weights, 1) if frequencies else weights
    removed_share = min(removed.sum() / total_weight, 1)
    n_folds = min(math.ceil(_N_FOLDS * removed_share), len(weights))
    fold_numbers = np.random.default_rng(0).permutation(len(weights)) % max(n_folds, 1)
    for number in range(n_folds):
        fold = fold_numbers == number
        fold_weights = np.where(fold, removed, 0.0)
        rest = None
        if _has_all_rows(sample, total_weight):
            if (weights > fold_weights).any():
                rest = statistics_of(weights - fold_weights)
        elif isinstance(stats, Statistics):
            whole, part = stats.to_vectors([stats, statistics_of(fold_weights)])
            rest = stats.from_vector(whole - _REMOVED_SHARE * part)
        if rest is not None:
            yield fold, rest
