"""The colours, labels, ticks and legends that all plots share. Users' text is never typeset."""

import textwrap
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import matplotlib as mpl
from matplotlib import font_manager
from matplotlib.axes import Axes

GREY = "0.6"

# Longer text, in characters, is wrapped or cut so that it leaves room for the plot.
_MAX_LABEL_LENGTH = 50
_MAX_TICK_LENGTH = 24
_MAX_UNSLANTED_LENGTH = 40  # of all tick labels together; more are slanted
#: Matplotlib's own font has no Chinese, Japanese or Korean. Those of these that exist stand in.
_FALLBACK_FONTS = (
    *("Noto Sans CJK JP", "Noto Sans JP", "IPAexGothic", "Hiragino Sans", "PingFang SC"),
    *("Yu Gothic", "Microsoft YaHei", "Malgun Gothic"),
)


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
    note = "; ".join(filter(None, notes))
    ax.xaxis.label.set_label(note)  # which Matplotlib does not draw, but `take_labels` reads
    if note:
        x += f" ({note})"
    for set_label, text in ((ax.set_xlabel, x), (ax.set_ylabel, y)):
        lines = textwrap.wrap(text, _MAX_LABEL_LENGTH, drop_whitespace=False)
        set_label("\n".join(lines), **_text_style())


def take_labels(ax: Axes) -> tuple[str, str, str]:
    """Remove what `set_labels` wrote, and return the label of x, that of y, and the notes."""
    x, y = (label.replace("\n", "") for label in (ax.get_xlabel(), ax.get_ylabel()))
    note = str(ax.xaxis.label.get_label())
    ax.set(xlabel="", ylabel="")
    return x.removesuffix(f" ({note})"), y, note


def column_label(column: object) -> str:
    """Return a column's name as text, or "column 3" if it has only a position."""
    return f"column {column}" if str(column).isdigit() else str(column)


def set_tick_labels(ax: Axes, names: Sequence[str], step: int = 1) -> None:
    """Put every `step`-th name at its position on the x axis, slanted if they are crowded."""
    labels = _shorten_distinctly(names[::step], _MAX_TICK_LENGTH)
    if not labels:
        return
    style = _text_style()
    if len(labels) * max(map(len, labels)) > _MAX_UNSLANTED_LENGTH:
        style |= {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(range(0, len(names), step), labels, **style)


def add_legend(ax: Axes, max_entries: int = 14) -> None:
    """Add a legend, unless it would be empty or so long that it hides the plot."""
    n_entries = len(ax.get_legend_handles_labels()[1])
    if 0 < n_entries <= max_entries:
        for text in ax.legend(fontsize="small", ncols=1 if n_entries < 8 else 2).get_texts():
            text.set(**_text_style())


def _text_style() -> dict[str, Any]:
    """Return the properties of a user's text: it is no mathematics, and may be in any script."""
    installed = set(font_manager.get_font_names())
    fallbacks = [name for name in _FALLBACK_FONTS if name in installed]
    return {"parse_math": False, "fontfamily": [*mpl.rcParams["font.family"], *fallbacks]}


def _shorten_distinctly(names: Sequence[str], length: int) -> list[str]:
    """Cut names to about this length, and keep the part by which otherwise equal ones differ."""
    by_start: dict[str, list[str]] = {}
    for name in names:
        by_start.setdefault(name[: length - 1], []).append(name)
    labels = []
    for name in names:
        alike = by_start[name[: length - 1]]
        if len(name) > length and len(alike) > 1:
            n_shared = len(list(takewhile(lambda at: len(set(at)) == 1, zip(*alike, strict=False))))
            name = f"{name[: length // 3]}…{name[n_shared - length // 6 :]}"
        labels.append(name if len(name) <= length else f"{name[: length - 1]}…")
    if len(set(labels)) < len(set(names)):
        return [f"{label} ({i})" for i, label in enumerate(labels)]
    return labels
