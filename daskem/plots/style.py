"""The colours, labels, ticks and legends that all plots share. Users' text is never typeset."""

from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes

GREY = "0.6"

# Longer text, in characters, is cut so that it leaves room for the plot.
_MAX_LABEL_LENGTH = 60
_MAX_TICK_LENGTH = 24
_MAX_UNSLANTED_LENGTH = 40  # of all tick labels together; more are slanted


def axes_or_current(ax: Axes | None) -> Axes:
    """Return the given axes, or else pyplot's current ones."""
    if ax is not None:
        return ax
    from matplotlib import pyplot  # which picks a backend, so a report does without it

    return pyplot.gca()


def component_colour(k: int, n_components: int) -> Any:
    """Return component k's colour: grey for noise, and one of 20 if there are over 10."""
    if k >= n_components:
        return mpl.colors.to_rgba(GREY)
    if n_components <= 10:
        return mpl.colors.to_rgba(f"C{k}")
    return mpl.colormaps["tab20"](k % 10 * 2 + k // 10 % 2)  # the strong shades come first


def set_labels(ax: Axes, x: str, y: str, *, notes: Sequence[str] = ()) -> None:
    """Label both axes. Those notes that are not empty follow the label of x, in brackets."""
    label = _shorten(x, _MAX_LABEL_LENGTH)
    if any(notes):
        label += f" ({'; '.join(filter(None, notes))})"
    ax.set_xlabel(label, parse_math=False)
    ax.set_ylabel(_shorten(y, _MAX_LABEL_LENGTH), parse_math=False)


def set_tick_labels(ax: Axes, names: Sequence[str], step: int = 1) -> None:
    """Put every `step`-th name at its position on the x axis, slanted if they are crowded."""
    labels = [_shorten(name, _MAX_TICK_LENGTH) for name in names[::step]]
    if not labels:
        return
    style: dict[str, Any] = {"parse_math": False}
    if len(labels) * max(map(len, labels)) > _MAX_UNSLANTED_LENGTH:
        style |= {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(range(0, len(names), step), labels, **style)


def add_legend(ax: Axes, max_entries: int = 14) -> None:
    """Add a legend, unless it would be empty or so long that it hides the plot."""
    n_entries = len(ax.get_legend_handles_labels()[1])
    if 0 < n_entries <= max_entries:
        for text in ax.legend(fontsize="small", ncols=1 if n_entries < 8 else 2).get_texts():
            text.set_parse_math(False)


def _shorten(text: str, length: int) -> str:
    """Return text that is cut to this length, with an ellipsis, if it is longer."""
    return text if len(text) <= length else text[: length - 1] + "…"
