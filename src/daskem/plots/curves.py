"""One column's distribution under the model and in the data, on an axis that suits its values."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from daskem.errors import ArgumentError
from daskem.families.header import key_of
from daskem.kernels.arrays import Array
from daskem.plots.portrait import Portrait

_MOST_BARS, _BINS, _POINTS = 60, 50, 400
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


def curves_of(portrait: Portrait, j: int) -> Curves:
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
    low, high = np.quantile(pooled[0], [_TAIL, 1 - _TAIL], weights=pooled[1], method="inverted_cdf")
    whole, note = (own == own.round()).all(), ""
    if whole:
        width = np.ceil((high - low + 1) / _MOST_BARS)
        edges = np.arange(low, high + width + 1, width) - 0.5
        points = np.unique(np.linspace(low, high, _POINTS).round())
    else:
        edges = np.linspace(low, high if high > low else low + 1, _BINS + 1)
        points = np.linspace(edges[0], edges[-1], _POINTS)[1:]
        if zeros := np.average(own == 0, weights=shares):  # a mass, which has no density
            values, weights, note = values[values != 0], weights[values != 0], f"{zeros:.0%} are 0"
    widths = np.diff(edges)
    if (heights := portrait.marginals(j, points)) is None:
        points, heights = edges[:-1] + widths / 2, portrait.counted(j, edges) / widths[:, None]
    observed = np.histogram(values, edges, weights=weights)[0] / widths if data else None
    points, edges = portrait.in_units(points, j), portrait.in_units(edges, j)
    stretch = np.diff(edges)[0] / widths[0]
    observed = None if observed is None else observed / stretch
    return Curves(points, heights / stretch, edges, observed, whole and width == 1, note=note)


def _of_levels(
    portrait: Portrait, j: int, levels: Sequence[object], values: Array, weights: Array
) -> Curves:
    keys = np.array([key_of(each) if isinstance(each, str) else each for each in levels], float)
    if (heights := portrait.marginals(j, keys)) is None:
        order = np.argsort(keys)
        heights = portrait.counted(j, np.append(keys[order], np.inf))[np.argsort(order)]
    kept = np.sort(np.argsort(-heights.sum(axis=1), kind="stable")[: _MOST_BARS // 2])
    observed = (values == keys[kept, None]) @ weights if portrait.data else None
    note = f"the likeliest {len(kept)} of {len(keys):,} levels" * (len(kept) < len(keys))
    edges, ticks = np.arange(len(kept) + 1) - 0.5, [str(levels[i]) for i in kept]
    return Curves(edges[1:] - 0.5, heights[kept], edges, observed, True, ticks, note)
