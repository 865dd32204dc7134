"""Keep the curve of a long fit small, without changing how it looks in a chart."""

from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from typing import TypeAlias

#: Points (pass or iteration, objective), in increasing order of the first.
Curve: TypeAlias = Sequence[tuple[int, float]]

MAX_POINTS = 800
_MAX_EVEN_INTERVALS = 128  # each is then a few pixels wide, and keeps at most four points


def thin(curve: Curve) -> Curve:
    """Return a curve as it is, or if it has too many points, one with the same outline.

    The horizontal axis is cut into intervals, each of which keeps its first, lowest, highest and
    last point. The intervals are narrower at the start, where EM gains the most. Their widths are
    powers of two, so thinning a curve as it grows keeps what thinning it once at the end would.
    """
    if len(curve) <= MAX_POINTS:
        return curve
    start = curve[0][0]
    log_even_width = ((curve[-1][0] - start) // _MAX_EVEN_INTERVALS).bit_length()

    def interval_of(point: tuple[int, float]) -> int:
        """Return the offset at which a point's interval begins."""
        offset = point[0] - start
        log_width = min(log_even_width, max(offset.bit_length() - 3, 0))  # at most offset / 4
        return offset >> log_width << log_width

    kept = []
    for _, group in groupby(curve, key=interval_of):
        points = list(group)
        extremes = min(points, key=itemgetter(1)), max(points, key=itemgetter(1))
        kept += sorted({points[0], *extremes, points[-1]})
    return kept
