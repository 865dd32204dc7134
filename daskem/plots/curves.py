"""One column's distribution under the model and in the data, on an axis that suits its values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from daskem.core.columns.levels import level_code
from daskem.errors import ArgumentError
from daskem.kernels.arrays import Array
from daskem.plots.data import PlotData

_MAX_BARS = 60  # more would be too thin to see; levels get half as many, for their names' sake
_MAX_COUNT_RANGE = 3000  # integers that span more are shown as a density
_MIN_BINS = 10
_MAX_BINS = 50
_MAX_GRID_POINTS_IN_BIN = 10  # if a bin holds more, one more or less hardly shows
_N_CURVE_POINTS = 400  # about one for each pixel
_MIN_LOWER_HALF_SHARE = 0.07  # of the axis; if half the rows take less, it is made logarithmic
_TAIL_SHARE = 0.001  # of the rows is cut off at each end, so that outliers do not squeeze the rest
#: At most this share of the rows at each end of a column is left out for lying too far out.
FAR_SHARE = 0.01
_FAR_RANGES = 2.5  # from the middle of the other rows, in multiples of their range


@dataclass(frozen=True, kw_only=True)
class Curves:
    """What a plot of one column shows: each component's curve or bars, and the data's histogram."""

    points: Array
    heights: Array  # (points, K), which add up to the mixture's
    edges: Array  # of the histogram's bins
    observed: Array | None  # the histogram, if there is a sample
    is_discrete: bool = False
    is_logarithmic: bool = False
    tick_labels: Sequence[str] = ()
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class _WeightedValues:
    """Values of one column, (n,), each with its share of the rows."""

    values: Array
    weights: Array

    def histogram(self, edges: Array) -> Array:
        """Return the share of the rows in each bin."""
        return np.histogram(self.values, edges, weights=self.weights)[0]

    def without_zeros(self) -> "_WeightedValues":
        """Return the values other than 0, whose shares then add up to less than before."""
        is_nonzero = self.values != 0
        return _WeightedValues(self.values[is_nonzero], self.weights[is_nonzero])

    def range_and_median(self) -> Array:
        """Return the low end, the median and the high end of the values without their tails."""
        shares = [_TAIL_SHARE, 0.5, 1 - _TAIL_SHARE]
        return np.quantile(self.values, shares, weights=self.weights, method="inverted_cdf")

    def is_skewed(self) -> bool:
        """Return whether the values are positive, and so skewed that they need a log axis."""
        low, median, high = self.range_and_median()
        return bool(low > 0 and median - low < _MIN_LOWER_HALF_SHARE * (high - low))

    def without_far_values(self) -> tuple["_WeightedValues", str]:
        """Return the values without a few outliers that would stretch the axis, and a note on that.

        A long tail of positive values stays, since a logarithmic axis has room for it.
        """
        is_far = lies_far_out(self.values, among=self.values, weights=self.weights)
        low, _, high = self.range_and_median()
        near = _WeightedValues(self.values[~is_far], self.weights[~is_far])
        if not (is_far & (self.values >= low) & (self.values <= high)).any() or near.is_skewed():
            return self, ""
        return near, "without a few far values"


def lies_far_out(values: Array, *, among: Array, weights: Array | None = None) -> Array:
    """Return a mask of the few values so far out that they would squeeze the rest into a dot."""
    is_present = ~np.isnan(among)
    if not is_present.any():
        return np.zeros(len(values), bool)
    weights = None if weights is None else weights[is_present]
    shares = [FAR_SHARE, 1 - FAR_SHARE]
    low, high = np.quantile(among[is_present], shares, weights=weights, method="inverted_cdf")
    return (abs(values - (low + high) / 2) > _FAR_RANGES * (high - low)) & (high > low)


def column_curves(data: PlotData, j: int) -> Curves:
    """Return the distribution of column j: bars for levels and small counts, and else densities."""
    if not data.has_density:
        raise ArgumentError("k-means has no density. Plot its ellipses or profiles.")
    draws = data.draws
    observed = _observed_values(data, j)
    levels = data.levels.get(j)
    if levels is not None:
        return _level_bars(data, j, levels=levels, observed=observed)
    if draws is not None:
        shares = data.weights[data.shown].repeat(draws.shape[1])
        modelled = _WeightedValues(draws[:, :, j].ravel(), shares / shares.sum())
    elif len(observed.values):
        modelled = observed
    else:
        raise ArgumentError(
            "The family cannot draw rows, so the range of the plot is unknown. Pass X."
        )
    # The axis must cover both the model and the data.
    pooled = _WeightedValues(
        np.append(modelled.values, observed.values), np.append(modelled.weights, observed.weights)
    )
    are_integers = bool((modelled.values == modelled.values.round()).all())
    if are_integers and np.ptp(modelled.values) < _MAX_COUNT_RANGE:
        pooled, far_note = pooled.without_far_values()
        low, _, high = pooled.range_and_median()
        bars = _count_bars(data, j, counts=np.arange(low, high + 1), observed=observed)
        return replace(bars, notes=[far_note])
    note = ""
    zero_share = np.average(modelled.values == 0, weights=modelled.weights)
    if 0 < zero_share < 1:  # a point mass, which has no density
        observed = observed.without_zeros()
        pooled = pooled.without_zeros()
        note = f"{zero_share:.0%} are 0"
    pooled, far_note = pooled.without_far_values()
    curves = _densities(data, j, observed=observed, pooled=pooled, at_integers=are_integers)
    return replace(curves, notes=[note, far_note])


def _observed_values(data: PlotData, j: int) -> _WeightedValues:
    """Return the sample's values in a column that are not missing, or none without a sample."""
    if data.sample is None:
        return _WeightedValues(np.empty(0), np.empty(0))
    values = data.sample.column(j)
    is_present = ~np.isnan(values)
    weights = data.sample.weights[is_present]
    return _WeightedValues(values[is_present], weights / weights.sum())


def _densities(
    data: PlotData,
    j: int,
    *,
    observed: _WeightedValues,
    pooled: _WeightedValues,
    at_integers: bool,
) -> Curves:
    """Return each component's density per unit of the axis, over the `pooled` values' range."""
    low, _, high = pooled.range_and_median()
    is_logarithmic = pooled.is_skewed() and not data.fitted.inputs.steps
    space = np.geomspace if is_logarithmic else np.linspace
    n_bins = _MAX_BINS
    if data.sample is not None:
        n_bins = int(np.clip(2 * np.sqrt(len(observed.values)), _MIN_BINS, _MAX_BINS))
    edges = space(low, high if high > low else low + 1, n_bins + 1)
    if not is_logarithmic:
        aligned = _aligned_with_grid(edges, observed.values)
        # Half a step below the lowest value may lie outside the support of a positive family.
        edges = edges if aligned[0] <= 0 < edges[0] else aligned
        n_bins = len(edges) - 1
    axis_edges = data.to_input_units(edges, j)
    bin_width = np.diff(np.log10(axis_edges) if is_logarithmic else axis_edges)[0]

    def midpoints(n: int) -> Array:
        """Return the middles of n equal parts of the axis, since an end may lie beside a pole."""
        return space(edges[0], edges[-1], 2 * n + 1)[1::2]

    points = midpoints(_N_CURVE_POINTS)
    if at_integers:
        points = np.unique(points.round())
    heights = data.weighted_marginals(j, points)
    if heights is None:
        points = midpoints(n_bins)
        heights = data.bin_shares(j, edges) / bin_width
    elif is_logarithmic:
        heights *= np.log(10) * points[:, None]
    else:
        heights *= (edges[1] - edges[0]) / bin_width
    return Curves(
        points=data.to_input_units(points, j),
        heights=heights,
        edges=axis_edges,
        observed=None if data.sample is None else observed.histogram(edges) / bin_width,
        is_logarithmic=is_logarithmic,
    )


def _aligned_with_grid(edges: Array, values: Array) -> Array:
    """Return similar edges that lie halfway between the points of any grid that values are on.

    Rounded values, and the rows of a frequency table, would otherwise give a histogram like a comb.
    """
    distinct = np.unique(values)
    gaps, width = np.diff(distinct), edges[1] - edges[0]
    if len(gaps) < 2 or (step := gaps.min()) < width / _MAX_GRID_POINTS_IN_BIN:
        return edges
    if not np.allclose(gaps / step, (gaps / step).round(), atol=0.01):
        return edges
    width = max(round(width / step), 1) * step
    start = distinct[0] + step * (np.floor((edges[0] - distinct[0]) / step + 0.5) - 0.5)
    return start + width * np.arange(math.floor((edges[-1] - start) / width) + 2)


def _count_bars(data: PlotData, j: int, *, counts: Array, observed: _WeightedValues) -> Curves:
    """Return the probabilities of consecutive integers, with several to a bar if they are many."""
    bar_width = math.ceil(len(counts) / _MAX_BARS)
    bar_starts = np.arange(0, len(counts), bar_width)
    edges = counts[0] - 0.5 + np.append(bar_starts, bar_starts[-1] + bar_width)
    heights = data.weighted_marginals(j, counts)
    if heights is None or heights.sum() > 1.001:  # as of successes, without their trials
        heights = data.bin_shares(j, edges)
    else:
        heights = np.add.reduceat(heights, bar_starts)
    return Curves(
        points=edges[1:] - bar_width / 2,
        heights=heights,
        edges=edges,
        observed=None if data.sample is None else observed.histogram(edges),
        is_discrete=True,
    )


def _level_bars(
    data: PlotData, j: int, *, levels: Sequence[object], observed: _WeightedValues
) -> Curves:
    """Return the probabilities of a categorical column's likeliest levels."""
    codes = np.array([level_code(level) for level in levels])
    heights = data.weighted_marginals(j, codes)
    if heights is None:
        order = np.argsort(codes)
        heights = data.bin_shares(j, np.append(codes[order], np.inf))[np.argsort(order)]
    shown = np.sort(np.argsort(-heights.sum(axis=1), kind="stable")[: _MAX_BARS // 2])
    shares = (observed.values == codes[shown, None]) @ observed.weights
    edges = np.arange(len(shown) + 1) - 0.5
    is_cut = len(shown) < len(codes)
    return Curves(
        points=edges[1:] - 0.5,
        heights=heights[shown],
        edges=edges,
        observed=None if data.sample is None else shares,
        is_discrete=True,
        tick_labels=[str(levels[i]) for i in shown],
        notes=[f"the likeliest {len(shown)} of {len(codes):,} levels"] if is_cut else [],
    )
