"""Tell the columns that have changed from those that only seem to have.

A shift in one column can send rows to another component, where their other columns look shifted
too, and where the shift itself looks smaller. So each suspect column is corrected on trial, and the
rows are assigned again. A correction is kept if it makes the rows enough like the baseline. The
shifts are then those of the true values, within the components that the corrected values give.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from daskem.kernels.arrays import Array, SparseRows, is_sparse
from daskem.model.columns.sample import ColumnSample, Partition
from daskem.model.columns.shifts import Shifts, find_shifts
from daskem.model.columns.summary import ColumnSummary, Features, ratio

# What a corrected column must take off the misfit: that of a shift of about half a deviation. Less
# than that can be gained where a model is a little wrong and only its weights have changed.
_COLUMN_PENALTY = 0.2
_MIN_GAIN = 0.01  # of a further round, which is worth a tenth of a deviation
_MAX_ROUNDS = 5  # each corrects one column, or all whose marginal distributions have changed
_N_SUSPECTS = 3  # of each kind, tried in one round; each costs up to five E-steps on the sample
_MAX_LOG_SPREAD = 5.0  # stands for the infinite one of a column that is or was constant
_MIN_KNOWN_SIZE = 5  # a component with fewer observations in the baseline can show no shift


@dataclass(frozen=True)
class _Correction:
    """The sample's values with some columns put back as they might have been, or blanked."""

    values: Array
    columns: Array
    is_blank: bool = False


@dataclass(frozen=True)
class _Trial:
    """How the sample compares with the baseline after some corrections."""

    values: Array
    is_corrected: Array  # (d,)
    partition: Partition
    summary: ColumnSummary
    shifts: Shifts
    #: (d,): what each blanked column is charged, since it has no values left to differ.
    charges: Array
    misfits: Array  # (d,), with those charges
    unknown_share: float  # of the rows, in components of which the baseline knows too little

    @property
    def cost(self) -> float:
        """What the search lowers: all that differs, and a penalty for each corrected column."""
        penalty = _COLUMN_PENALTY * self.is_corrected.sum()
        return float(self.misfits.sum() + self.unknown_share + penalty)

    @property
    def is_settled(self) -> bool:
        """Whether so little differs that no further correction could be worth its penalty."""
        remaining = self.misfits.sum() - self.charges.sum()
        return bool(remaining < _MIN_GAIN and self.unknown_share < _COLUMN_PENALTY)


def attribute_shifts(sample: ColumnSample, baseline: ColumnSummary) -> Shifts:
    """Return how each feature of a sample has shifted, without the effects of the other columns."""
    with np.errstate(all="ignore"):
        best = _run_trial(sample, baseline, _Correction(sample.values, np.arange(0)), last=None)
        for _ in range(_MAX_ROUNDS):
            better = _improve(sample, baseline, best)
            if better is None:
                break
            best = better
        if not best.is_corrected.any():
            return best.shifts
        measured = sample.measure(sample.values, best.partition)
        if not is_sparse(measured):  # a regression's residuals are those of corrected predictors
            corrected = sample.measure(best.values, best.partition)
            measured = np.where(best.is_corrected, measured, corrected)
        return find_shifts(sample.summarize(measured, best.partition), baseline)


def _improve(sample: ColumnSample, baseline: ColumnSummary, last: _Trial) -> _Trial | None:
    """Return the best trial with one more correction, or None if none is better than the last."""
    if last.is_settled:
        return None
    best = None
    for correction in _corrections(sample, baseline, last):
        if not sample.model.accepts(correction.values):
            continue
        trial = _run_trial(sample, baseline, correction, last=last)
        harm = (trial.misfits - last.misfits)[~trial.is_corrected].sum()
        if harm < _COLUMN_PENALTY and trial.cost < (best or last).cost - _MIN_GAIN:
            best = trial
            if trial.is_settled and not correction.is_blank:
                break
    return best


def _run_trial(
    sample: ColumnSample, baseline: ColumnSummary, correction: _Correction, *, last: _Trial | None
) -> _Trial:
    """Assign the corrected rows and compare them. The correction adds to those of `last`."""
    partition = sample.partition(correction.values)
    summary = sample.summarize(sample.measure(correction.values, partition), partition)
    shifts = find_shifts(summary, baseline)
    d = sample.features.n_columns
    is_corrected = np.zeros(d, bool) if last is None else last.is_corrected.copy()
    is_corrected[correction.columns] = True
    charges = np.zeros(d) if last is None else last.charges.copy()
    if last is not None and correction.is_blank:
        # Without a column that tells the components apart, their own shifts would average out.
        blur = max(last.partition.certainty - partition.certainty, _MIN_GAIN)
        charges[correction.columns] = last.misfits[correction.columns] + blur
    misfits = np.where(charges > 0, charges, _misfits(shifts, sample.features))
    return _Trial(
        values=correction.values,
        is_corrected=is_corrected,
        partition=partition,
        summary=summary,
        shifts=shifts,
        charges=charges,
        misfits=misfits,
        unknown_share=float(partition.shares[baseline.sizes < _MIN_KNOWN_SIZE].sum()),
    )


def _misfits(shifts: Shifts, features: Features) -> Array:
    """Return ln(1 + the squares of each column's significant changes), (d,)."""
    within = shifts.by_component
    squares = np.fmax((shifts.shares * within.size**2).sum(axis=0), shifts.overall.size**2)
    has_moved = (shifts.overall.evidence > 0) | (within.evidence > 0).any(axis=0)
    spreads = np.minimum(np.abs(shifts.spread.size), _MAX_LOG_SPREAD)
    total = np.where(has_moved, squares, 0) + np.where(shifts.spread.evidence > 0, spreads**2, 0)
    return np.log1p(np.bincount(features.columns, total))


def _corrections(
    sample: ColumnSample, baseline: ColumnSummary, last: _Trial
) -> Iterator[_Correction]:
    """Yield the corrections that are worth a trial after the last, of fewer columns first.

    The suspects differ the most within the components, or else over all rows together.
    """
    features = sample.features
    marginals = last.summary.marginal(), baseline.marginal()
    marginal_misfits = _misfits(find_shifts(*marginals), features)
    is_open = last.charges == 0
    is_movable = np.isin(np.arange(features.n_columns), features.numeric_columns) & is_open
    is_movable &= not is_sparse(last.values)
    is_rescalable = is_movable & (marginal_misfits > 0)
    suspects = [*_largest(last.misfits * is_open), *_largest(marginal_misfits * is_open)]
    for column in dict.fromkeys(suspects):
        columns = np.array([column])
        if is_rescalable[column]:
            yield _rescaled(last.values, columns, features, marginals=marginals)
        if is_movable[column] and last.misfits[column] > 0:
            yield _moved_back(last, column, features, baseline=baseline)
        blanked = _blanked(sample, last.values, column, baseline=baseline)
        if is_movable[column] and last.misfits[column] > 0 and sample.model.accepts(blanked.values):
            # The other columns may tell that the weights have changed as well.
            expected = replace(baseline, shares=sample.partition(blanked.values).shares).marginal()
            yield _rescaled(last.values, columns, features, marginals=(marginals[0], expected))
        yield blanked
    if is_rescalable.sum() > 1:
        yield _rescaled(last.values, np.flatnonzero(is_rescalable), features, marginals=marginals)


def _largest(misfits: Array) -> list[int]:
    """Return the few columns with the largest misfits, if they have any."""
    columns = np.argsort(-misfits, kind="stable")[:_N_SUSPECTS]
    return columns[misfits[columns] > 0].tolist()


def _rescaled(
    values: Array,
    columns: Array,
    features: Features,
    *,
    marginals: tuple[ColumnSummary, ColumnSummary],
) -> _Correction:
    """Take columns from the first marginal's mean and deviation to those of the second."""
    now, before = (summary.take_features(features.firsts[columns]) for summary in marginals)
    scales = np.where(now.variances > 0, np.sqrt(before.variances / now.variances), 1.0)
    values = values.copy()
    values[:, columns] = before.means + scales * (values[:, columns] - now.means)
    return _Correction(values, columns)


def _moved_back(
    last: _Trial, column: int, features: Features, *, baseline: ColumnSummary
) -> _Correction:
    """Take a column's mean shift within the components off it."""
    feature = features.firsts[column]
    differences = last.summary.means[:, feature] - baseline.means[:, feature]
    values = last.values.copy()
    values[:, column] -= last.shifts.shares[:, feature] @ differences
    return _Correction(values, np.array([column]))


def _blanked(
    sample: ColumnSample, values: Array, column: int, *, baseline: ColumnSummary
) -> _Correction:
    """Take away what a column says of the components, in the first way that the model accepts.

    It is made missing, or else what the other columns predict. A sparse column is emptied.
    """
    if is_sparse(values):
        values = SparseRows(values, copy=True)
        values.data[values.indices == column] = 0.0
        return _Correction(values, np.array([column]), is_blank=True)
    values = values.copy()
    values[:, column] = np.nan
    if not sample.model.accepts(values):
        values[:, column] = _nearest_means(values, column, sample.features, baseline=baseline)
        if not sample.model.accepts(values):
            values[:, column] = values[:, column].round()  # as counts must be
    return _Correction(values, np.array([column]), is_blank=True)


def _nearest_means(
    values: Array, column: int, features: Features, *, baseline: ColumnSummary
) -> Array:
    """Return a column's mean, (n,), in the component that each row's other numbers are nearest."""
    others = np.setdiff1d(features.numeric_columns, column)
    summary = baseline.take_features(features.firsts[others])
    centre, deviations = summary.shares @ summary.means, summary.shares @ np.sqrt(summary.variances)
    rows = np.nan_to_num(ratio(values[:, others] - centre, deviations))
    means = ratio(summary.means - centre, deviations)
    closeness = rows @ means.T - (means**2).sum(axis=1) / 2 + np.log(summary.shares)
    return baseline.means[closeness.argmax(axis=1), features.firsts[column]]
