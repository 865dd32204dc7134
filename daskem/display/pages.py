"""Render HTML from plain records. The templates escape every value, so users' text stays text."""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cache
from typing import Any

import jinja2

_MIN_RELATIVE_RANGE = 1e-4  # of a chart's axis, so that rounding does not look like progress


def render(template: str, **values: Any) -> str:
    """Return one of the files in `templates/`, filled with these values."""
    return _environment().get_template(template).render(**values)


def format_duration(seconds: float, digits: int = 1) -> str:
    """Return a duration as in "4.2 s", "3 min 5 s" or "26 h 10 min"."""
    if seconds < 60:
        return f"{seconds:.{digits}f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


@cache
def _environment() -> jinja2.Environment:
    """Return Jinja's environment, with the filters that the templates use."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("daskem.display"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "polyline": _polyline,
        "axis_minimum": _axis_minimum,
        "thousands": "{:,.0f}".format,
        "duration": format_duration,
        "clock": lambda time: f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M:%S} UTC",
    }
    return environment


def _polyline(curve: Sequence[Sequence[float]], width: int, height: int) -> str:
    """Return a curve of (pass, value) as the points of an SVG line that fills such a box."""
    passes, values = zip(*curve, strict=True)
    xs = _rescale(passes, min(passes)) if len(passes) > 1 else [0.0]
    ys = _rescale(values, _axis_minimum(values))
    return " ".join(f"{x * width:.1f},{(1 - y) * height:.1f}" for x, y in zip(xs, ys, strict=True))


def _axis_minimum(values: Sequence[float]) -> float:
    """Return the lower end of an axis for these values, which lies lower if they hardly differ."""
    return min(*values, max(values) - _MIN_RELATIVE_RANGE * abs(max(values)))


def _rescale(values: Sequence[float], low: float) -> list[float]:
    """Map `low` to 0 and the largest value to 1. If the two are equal, all values become 0.5."""
    high = max(values)
    return [(value - low) / (high - low) if high > low else 0.5 for value in values]
