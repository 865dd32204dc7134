"""One column's distribution under the model and in the data, on an axis that suits its values."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from daskem.core.schema import level_code
from daskem.errors import ArgumentError
from daskem.kernels.arrays import Array
from daskem.plots.data import PlotData

_MOST_BARS, _MOST_COUNTS, _BINS, _POINTS = 60, 3000, 50, 400
_SQUEEZED = 0.07  # of the axis; if half of the rows lie within that, it is made logarithmic
_TAIL = 0.001  # of the rows at each end, so that outliers do not squeeze the rest


@dataclass(frozen=True)
class Curves:
    points: Array
    heights: Array  # (points, K), which add up to the mixture's
    edges: Array
    observed: Array | None  # between the edges
    discrete: bool = False
    ticks: Sequence[str] = ()
    note: str = ""
    log: bool = False


def curves_of(portrait: PlotData, j: int) -> Curves:
    if not portrait.has_density:
        raise ArgumentError("k-means has no density. Plot its ellipses or profiles.")
    data, draws = portrait.data, portrait.draws
    values, weights = (data.column(j), data.weights) if data else np.empty((2, 0))
    values, weights = values[seen := ~np.isnan(values)], weights[seen] / weights[seen].sum()
    if (levels := portrait.levels(j)) is not None:
        return _of_levels(portrait, j, levels, values, weights)
    if draws is None and not len(values):
        raise ArgumentError("The family draws no rows, so give X, to show where to plot.")
    own = values if draws is None else draws[:, :, j].ravel()
    shares = weights if draws is None else portrait.weights[portrait.shown].repeat(draws.shape[1])
    pooled = np.append(own, values), np.append(shares / shares.sum(), weights)
    if (whole := (own == own.round()).all()) and np.ptp(own) < _MOST_COUNTS:
        low, _, high = _range(*pooled)
        return _of_counts(portrait, j, np.arange(low, high + 1), values, weights)
    note = ""
    if 0 < (zeros := np.average(own == 0, weights=shares)) < 1:  # a mass, which has no density
        values, weights, note = values[values != 0], weights[values != 0], f"{zeros:.0%} are 0"
        pooled = pooled[0], pooled[1] * (pooled[0] != 0)
    low, middle, high = _range(*pooled)
    log = not portrait.steps and low > 0 and middle - low < _SQUEEZED * (high - low)
    bins = int(np.clip(2 * np.sqrt(len(values)), 10, _BINS)) if data else _BINS
    space, axis = (np.geomspace, np.log10) if log else (np.linspace, np.asarray)
    edges = space(low, high if high > low else low + 1, bins + 1)
    points = space(edges[0], edges[-1], 2 * _POINTS + 1)[1::2]  # an end may lie beside a pole
    points = np.unique(points.round()) if whole else points
    step = np.diff(axis(portrait.in_units(edges, j)))[0]  # heights are for each unit of the axis
    if (heights := portrait.marginals(j, points)) is None:
        points = space(edges[0], edges[-1], 2 * bins + 1)[1::2]
        heights = portrait.counted(j, edges) / step
    else:
        heights *= np.log(10) * points[:, None] if log else (edges[1] - edges[0]) / step
    observed = np.histogram(values, edges, weights=weights)[0] / step if data else None
    points, edges = portrait.in_units(points, j), portrait.in_units(edges, j)
    return Curves(points, heights, edges, observed, log=bool(log), note=note)


def _range(values: Array, weights: Array) -> Array:
    return np.quantile(values, [_TAIL, 0.5, 1 - _TAIL], weights=weights, method="inverted_cdf")


def _of_counts(portrait: PlotData, j: int, counts: Array, values: Array, weights: Array) -> Curves:
    firsts = np.arange(0, len(counts), width := -(-len(counts) // _MOST_BARS))
    edges = counts[0] - 0.5 + np.append(firsts, firsts[-1] + width)
    heights = portrait.marginals(j, counts)
    if heights is None or heights.sum() > 1.001:  # as of successes, without their trials
        heights = portrait.counted(j, edges)
    else:
        heights = np.add.reduceat(heights, firsts)
    observed = np.histogram(values, edges, weights=weights)[0] if portrait.data else None
    return Curves(edges[1:] - width / 2, heights, edges, observed, True)


def _of_levels(
    portrait: PlotData, j: int, levels: Sequence[object], values: Array, weights: Array
) -> Curves:
    keys = np.array(list(map(level_code, levels)))
    if (heights := portrait.marginals(j, keys)) is None:
        order = np.argsort(keys)
        heights = portrait.counted(j, np.append(keys[order], np.inf))[np.argsort(order)]
    kept = np.sort(np.argsort(-heights.sum(axis=1), kind="stable")[: _MOST_BARS // 2])
    observed = (values == keys[kept, None]) @ weights if portrait.data else None
    note = f"the likeliest {len(kept)} of {len(keys):,} levels" * (len(kept) < len(keys))
    edges, ticks = np.arange(len(kept) + 1) - 0.5, [str(levels[i]) for i in kept]
    return Curves(edges[1:] - 0.5, heights[kept], edges, observed, True, ticks, note)
