"""HTML from plain records. The templates escape every value, so users' text stays text."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any

import jinja2


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("daskem.display"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "polyline": _polyline,
        "floor": _floor,
        "thousands": "{:,.0f}".format,
        "duration": lambda s: f"{s:.1f} s" if s < 60 else str(timedelta(seconds=round(s))),
        "clock": lambda time: f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M:%S} UTC",
    }
    return environment


def _polyline(curve: Sequence[Sequence[float]], width: int, height: int) -> str:
    """Return the points of an SVG line that fills such a box."""
    passes, values = zip(*curve, strict=True)
    xs, ys = _stretched(passes, min(passes)), _stretched(values, _floor(values))
    return " ".join(f"{x * width:.1f},{(1 - y) * height:.1f}" for x, y in zip(xs, ys, strict=True))


def _floor(values: Sequence[float]) -> float:
    """Return the foot of an axis on which rounding does not look like a climb."""
    return min(*values, max(values) - 1e-4 * abs(max(values)))


def _stretched(values: Sequence[float], low: float) -> list[float]:
    high = max(values)
    return [(value - low) / (high - low) if high > low else 0.5 for value in values]
