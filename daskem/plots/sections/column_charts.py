"""The chart of one column: a line for each component, with its spread or its levels' shares."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from daskem.display.views import format_share
from daskem.kernels.arrays import Array
from daskem.model.level_shares import LevelShares
from daskem.plots.sections.columns import ColumnProfile

_MAX_LEVELS = 8  # the page has a colour for each, and one more for all others together


@dataclass(frozen=True)
class Interval:
    """One component's mean and standard deviation, and where they lie on an axis from 0 to 1."""

    component: int
    text: str
    low: float
    mean: float
    high: float


@dataclass(frozen=True)
class Shares:
    """One component's share of each level of a chart."""

    component: int
    shares: Sequence[float]
    texts: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class ColumnChart:
    """What the page shows of one column. It has either intervals, or levels with their shares."""

    name: str
    role: str
    separation: str
    intervals: Sequence[Interval] = ()
    levels: Sequence[str] = ()
    shares: Sequence[Shares] = ()


def column_chart(profile: ColumnProfile, shown: Array) -> ColumnChart:
    """Return the chart of a column in the shown components, without any that never saw it."""
    levels, shares = _level_shares(profile) if profile.levels else ([], np.empty((0, 0)))
    is_known = profile.weights > 0
    separation = profile.separation if len(shown) > 1 else None
    return ColumnChart(
        name=profile.name,
        role=profile.role,
        separation="" if separation is None else format_share(separation),
        intervals=[] if levels else _intervals(profile, shown),
        levels=levels,
        shares=[
            Shares(int(k), own, list(map(format_share, own)))
            for k, own, known in zip(shown, shares.tolist(), is_known, strict=False)
            if known
        ],
    )


def _level_shares(profile: ColumnProfile) -> tuple[list[str], Array]:
    """Return the commonest levels and their shares, (S, levels), with all others as a last one."""
    column = LevelShares(profile.levels, profile.means)
    n_others = len(profile.levels) - _MAX_LEVELS
    if n_others <= 1:
        return list(column.levels), column.shares
    column = column.commonest(_MAX_LEVELS)
    others = np.maximum(1 - column.shares.sum(axis=1), 0)
    return [*column.levels, f"{n_others:,} others"], np.column_stack([column.shares, others])


def _intervals(profile: ColumnProfile, shown: Array) -> list[Interval]:
    """Return each component's mean ± one standard deviation, on an axis that just holds them."""
    is_known = profile.weights > 0
    means, deviations = profile.means[is_known, 0], np.sqrt(profile.variances[is_known, 0])
    points = means[:, None] + np.outer(np.nan_to_num(deviations), [-1, 0, 1])
    span = np.ptp(points) if points.size else 0
    places = (points - points.min()) / span if span > 0 else np.full(points.shape, 0.5)
    intervals = []
    for k, mean, deviation, place in zip(shown[is_known], means, deviations, places, strict=True):
        text = profile.format_number(mean)
        if not np.isnan(deviation):
            text += f" ± {profile.format_number(_rounded(deviation))}"
        intervals.append(Interval(int(k), text, *place))
    return intervals


def _rounded(deviation: float) -> float:
    """Return a large deviation with three significant digits, since it may be only an estimate."""
    return float(f"{deviation:.3g}") if deviation >= 1000 else deviation
