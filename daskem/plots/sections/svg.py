"""A plot as inline SVG in the page's own colours, with its words kept apart for the page to set.

The browser then draws users' names in its own fonts, and wraps them however long they are.
"""

import io
import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colors, style
from matplotlib.figure import Figure

from daskem.errors import ArgumentError
from daskem.kernels.arrays import Array
from daskem.plots.style import take_labels

# Matplotlib draws in two colours that no plot uses, and the page's replace them in the SVG.
_INK, _BACKGROUND = "#010203", "#fdfefc"
_STYLE = {
    **dict.fromkeys(("text.color", "axes.edgecolor", "xtick.color", "ytick.color"), _INK),
    **dict.fromkeys(("axes.facecolor", "figure.facecolor"), _BACKGROUND),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right"), False),
    "axes.linewidth": 0.5,
    "svg.fonttype": "none",  # text stays text
    "svg.hashsalt": "daskem",  # the same model gives the same file
}
_SIZE = 5.0, 3.2  # in inches, which is legible both on a phone and at half a wide page
_DOTS_PER_INCH = 150  # of scatter plots, which as vectors would make the file large
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))


@dataclass(frozen=True)
class LegendEntry:
    """One colour of a picture, and what it stands for."""

    label: str
    colour: str  # for CSS
    is_dashed: bool = False


@dataclass(frozen=True, kw_only=True)
class Picture:
    """One plot of a report. If it could not be drawn, it has only a caption, which says why."""

    caption: str
    svg: str = ""  # markup, in which Matplotlib has escaped all text
    x_label: str = ""
    y_label: str = ""
    note: str = ""  # on what the plot leaves out
    legend: Sequence[LegendEntry] = ()


def report_style() -> AbstractContextManager[None]:
    """Return the context in which a report is drawn, whatever the user's own style is."""
    return style.context(["default", _STYLE])


def css_colour(colour: Any) -> str:
    """Return one of Matplotlib's colours as the page writes it."""
    return _in_page_colours(colors.to_hex(colour))


def describe_dots(weights: Array) -> str:
    """Return what a caption says of the dots that stand for rows with these weights."""
    sizes = " A heavier row has a larger dot." if np.ptp(weights) > 0 else ""
    return f"Each dot is a row, in the colour of its cluster.{sizes}"


def draw_picture(plot: Callable[..., Any], caption: str = "") -> Picture:
    """Return the picture of a plot that takes `ax` and puts no user's text in its tick labels."""
    figure = Figure(figsize=_SIZE, layout="constrained")
    ax = figure.add_subplot()
    try:
        plot(ax=ax)
    except ArgumentError as error:  # such as a user's own family that draws no rows
        return Picture(caption=str(error))
    x_label, y_label, note = take_labels(ax)
    legend = []
    if drawn := ax.get_legend():
        legend = list(map(_legend_entry, drawn.legend_handles, drawn.get_texts()))
        drawn.remove()
    buffer = io.StringIO()
    figure.savefig(buffer, format="svg", dpi=_DOTS_PER_INCH, metadata=_NO_METADATA)
    svg = _inline(buffer.getvalue())
    return Picture(
        caption=caption, svg=svg, x_label=x_label, y_label=y_label, note=note, legend=legend
    )


def _legend_entry(handle: Any, text: Any) -> LegendEntry:
    """Return the entry for a line or a filled shape in one of Matplotlib's legends."""
    colour = handle.get_color() if hasattr(handle, "get_color") else handle.get_facecolor()
    return LegendEntry(text.get_text(), css_colour(colour), handle.get_linestyle() == "--")


def _inline(document: str) -> str:
    """Return an SVG file as an element of a page, with no fixed size, address or style sheet."""
    view_box, body = re.findall(r'<svg [^>]*(viewBox="[^"]*")[^>]*>(.*)', document, re.S)[0]
    body = re.sub(r'<style.*?</style>|(?<=<g) id="[^"]*"', "", body, flags=re.S)
    return f'<svg {view_box} aria-hidden="true">{_in_page_colours(body)}'


def _in_page_colours(text: str) -> str:
    """Replace the stand-ins for the text's colour and the background's with the page's own."""
    return text.replace(_INK, "currentColor").replace(_BACKGROUND, "var(--card)")
