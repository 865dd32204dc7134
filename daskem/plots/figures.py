"""Each plot draws on `ax`, by default pyplot's current axes, and returns it."""

from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Ellipse
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator

from daskem.core import arguments
from daskem.display.views import format_count
from daskem.errors import ArgumentError
from daskem.estimators.base import fitted_model
from daskem.families import capabilities
from daskem.kernels.arrays import Array
from daskem.plots.curves import curves_of
from daskem.plots.data import PlotData, fitted_estimator

_GREY = "0.6"
_LEAST_GAIN = 1e-3  # that the axis spans, so that rounding does not look like a climb
_MOST_LISTED, _MOST_TICKS = 14, 30
_CRITERIA = {"heldout": "held-out log-likelihood (higher is better)"}


def convergence(model: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the objective per row at each iteration on all rows.

    The search for a start comes before those, so a default fit may begin near its end.
    """
    if not hasattr(model := fitted_estimator(model), "history_"):
        raise ArgumentError("The model has no history_, since it did not come from a fit.")
    ax = _axes(ax)
    ax.plot(model.history_, marker="." if len(model.history_) < 100 else "")
    least = _LEAST_GAIN * capabilities.score_unit(fitted_model(model).model.family)
    ax.update_datalim([(0, model.history_[-1] - least)])
    ax.autoscale_view()
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.ticklabel_format(axis="y", useOffset=False)
    return _labelled(ax, "iteration", "objective per row")


def ellipses(
    model: Any,
    X: Any = None,
    *,
    columns: Sequence[str | int] | None = None,
    sample_weight: Any = None,
    n_std: float = 2.0,
    max_rows: int = 5000,
    ax: Axes | None = None,
) -> Axes:
    """Plot each component's mean and ellipse in two columns, over a sample of X by its labels.

    Parameters
    ----------
    model : fitted estimator or search
    X : anything that `predict` takes, optional
        It is read once, and only the sample comes to this process.
    columns : two names or positions, optional
        By default the two that part the components best. After a PCA they are "pc1" and so on.
    sample_weight : array, (n_rows,), optional
        Heavier rows are likelier to be in the sample.
    n_std : float
        The ellipses' size, in standard deviations. k-means has centres only.
    max_rows : int
        The size of the sample.
    ax : matplotlib.axes.Axes, optional
    """
    n_std = arguments.number("n_std", n_std, positive=True)
    _pair(PlotData(model), columns)  # before the data is read
    return draw_ellipses(PlotData(model, X, sample_weight, max_rows), ax, columns, n_std)


def draw_ellipses(
    portrait: PlotData,
    ax: Axes | None,
    columns: Sequence[str | int] | None = None,
    n_std: float = 2.0,
) -> Axes:
    pair, ax, note = _pair(portrait, columns), _axes(ax), ""
    if data := portrait.data:
        x, y = (portrait.in_units(data.column(j), j) for j in pair)
        near = ~(_far(x) | _far(y))
        note = f"without {format_count(int((~near).sum()), 'far row')}" * (not near.all())
        colours = [_colour(portrait, label) for label in data.labels[near]]
        size = np.clip(8000 / len(x), 3, 14)
        ax.scatter(x[near], y[near], size, c=colours, alpha=0.45, linewidths=0, rasterized=True)
    units = np.array([portrait.in_units(np.array([0.0, 1.0]), j) for j in pair])
    shift, scale = units[:, 0], units[:, 1] - units[:, 0]
    halo = [withStroke(linewidth=3, foreground=ax.get_facecolor())]
    for k, mean, covariance in zip(portrait.shown, *portrait.moments(pair), strict=True):
        mean, colour = mean * scale + shift, _colour(portrait, k)
        variances, vectors = np.linalg.eigh(covariance * np.outer(scale, scale))
        width, height = 2 * n_std * np.sqrt(np.maximum(variances, 0))
        angle = np.degrees(np.arctan2(vectors[1, 0], vectors[0, 0]))
        ax.add_patch(Ellipse(mean, width, height, angle=angle, fill=False, color=colour, lw=1.6))
        ax.update_datalim([mean])
        ax.text(
            mean[0], mean[1], str(k), ha="center", va="center", weight="bold", path_effects=halo
        )
    ax.autoscale_view()
    return _labelled(ax, portrait.name(pair[0]), portrait.name(pair[1]), note, _left_out(portrait))


def _far(values: Array) -> Array:
    """Mark the few values that would squeeze the rest into a dot."""
    seen = values[~np.isnan(values)]
    low, high = np.quantile(seen, [0.01, 0.99]) if len(seen) else (0, 0)
    return (abs(values - (low + high) / 2) > 2.5 * (high - low)) & (high > low)


def _pair(portrait: PlotData, columns: Any) -> list[int]:
    if columns is None and len(portrait.numeric) < 2:
        raise ArgumentError("Ellipses need two columns of numbers. Plot a density.")
    if columns is None:
        return portrait.numeric if len(portrait.numeric) == 2 else sorted(portrait.telling()[:2])
    pair = portrait.schema.find_all(list(columns) if np.ndim(columns) else [columns])
    if len(pair) != 2 or len({*pair} & {*portrait.numeric}) != 2:
        raise ArgumentError(f"columns must name two columns of numbers, but got {columns!r}.")
    return pair


def density(
    model: Any,
    X: Any = None,
    *,
    column: str | int = 0,
    sample_weight: Any = None,
    max_rows: int = 50_000,
    ax: Axes | None = None,
) -> Axes:
    """Plot one column's density under the mixture and each component, over a histogram of X.

    Counts and levels are shown as stacked probabilities. The outermost thousandth of the rows at
    each end is cut off, and very skewed positive values get a logarithmic axis. The other
    arguments are those of `ellipses`.
    """
    j = PlotData(model).schema.find(column)
    return draw_density(PlotData(model, X, sample_weight, max_rows), ax, j)


def draw_density(portrait: PlotData, ax: Axes | None, j: int) -> Axes:
    curves, ax = curves_of(portrait, j), _axes(ax)
    x, heights, below = curves.points, curves.heights, np.zeros(len(curves.points))
    if curves.observed is not None:
        ax.stairs(curves.observed, curves.edges, fill=True, color=_GREY, alpha=0.4, label="data")
    for k in [*portrait.shown, *range(portrait.k, len(portrait.weights))]:
        style = {"color": _colour(portrait, k), "label": str(k) if k < portrait.k else "noise"}
        if curves.discrete:
            ax.bar(x, heights[:, k], 0.55 * np.diff(curves.edges), below, **style)
            below = below + heights[:, k]
        else:
            ax.plot(x, heights[:, k], **style)
    if curves.discrete:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.use_sticky_edges = False
    else:
        ink = mpl.rcParams["text.color"]
        ax.plot(x, heights.sum(axis=1), color=ink, lw=1, ls="--", label="mixture")
    _ticks(ax, curves.ticks)
    _legend(ax)
    ax.set_ylim(bottom=0)
    if curves.log:
        ax.set_xscale("log")
    y = "probability" if curves.discrete else "density" + " of the logarithm" * curves.log
    return _labelled(ax, portrait.name(j), y, curves.note, _left_out(portrait))


def profiles(model: Any, *, standardize: bool = True, ax: Axes | None = None) -> Axes:
    """Plot each component's mean across the input's columns of numbers.

    With `standardize`, that is in standard deviations from the mixture's mean, so that columns in
    different units compare. Without, it is in the input's own units.
    """
    return draw_profiles(PlotData(model), ax, arguments.flag("standardize", standardize))


def draw_profiles(portrait: PlotData, ax: Axes | None, standardize: bool = True) -> Axes:
    (names, means), ax = portrait.profiles(standardize), _axes(ax)
    few = len(names) <= _MOST_TICKS
    for k, own in zip(portrait.shown, means, strict=True):
        label = f"{k} ({portrait.weights[k]:.0%})"
        ax.plot(own, color=_colour(portrait, k), marker="o" * few, ms=4, label=label)
    _ticks(ax, names, step=-(-len(names) // (_MOST_TICKS if few else 10)))
    _legend(ax)
    n_levels = len(portrait.schema.names) - len(portrait.numeric)
    y = "standard deviations from the mean" if standardize else "mean"
    note = f"without {format_count(n_levels, 'column')} of levels" * (n_levels > 0)
    return _labelled(ax, "column", y, note, _left_out(portrait))


def criterion(model: Any, *, ax: Axes | None = None) -> Axes:
    """Plot a search's criterion against the number of components, with a ring on the winner.

    `model` is a `MixtureSearch`, or the model that one chose. Degenerate candidates are left out.
    """
    if not hasattr(model := fitted_estimator(model), "selection_"):
        raise ArgumentError("The model did not come from a MixtureSearch or from `daskem select`.")
    found, ax = model.selection_, _axes(ax)
    sizes, ranks, settings = found["n_components"], found["ranks"], np.array(found["settings"])
    scores = np.where(ranks > 0, found["scores"], np.nan)
    for i, name in enumerate(dict.fromkeys(found["settings"])):
        own = np.flatnonzero(settings == name)[np.argsort(sizes[settings == name])]
        ax.plot(sizes[own], scores[own], marker="os^"[i // 10 % 3], ms=4, label=name)
    ink = mpl.rcParams["text.color"]
    ax.scatter(sizes[ranks == 1], scores[ranks == 1], 160, facecolors="none", edgecolors=ink)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    _legend(ax, most=30)
    y = _CRITERIA.get(found["criterion"], f"{found['criterion'].upper()} (lower is better)")
    note = f"without {(ranks == 0).sum()} degenerate" * bool((ranks == 0).any())
    return _labelled(ax, "components", y, note)


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot  # which picks a backend, so a report does without it

    return pyplot.gca()


def _colour(portrait: PlotData, k: int) -> Any:
    if k >= portrait.k:
        return mpl.colors.to_rgba(_GREY)
    paler = mpl.colormaps["tab20"](k % 10 * 2 + k // 10 % 2)
    return mpl.colors.to_rgba(f"C{k}") if portrait.k <= 10 else paler


def _left_out(portrait: PlotData) -> str:
    n = len(portrait.shown)
    return f"the heaviest {n} of {portrait.k:,} components" * (n < portrait.k)


def _labelled(ax: Axes, x: str, y: str, *notes: str) -> Axes:
    note = "; ".join(filter(None, notes))
    ax.set_xlabel(_short(x, 60) + f" ({note})" * bool(note), parse_math=False)
    ax.set_ylabel(_short(y, 60), parse_math=False)
    return ax


def _ticks(ax: Axes, names: Sequence[str], step: int = 1) -> None:
    if labels := [_short(name, 24) for name in names[::step]]:
        crowded = len(labels) * max(map(len, labels)) > 40
        slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
        ax.set_xticks(
            range(0, len(names), step), labels, parse_math=False, **slant if crowded else {}
        )


def _legend(ax: Axes, most: int = _MOST_LISTED) -> None:
    if 0 < (n := len(ax.get_legend_handles_labels()[1])) <= most:
        for text in ax.legend(fontsize="small", ncols=min(1 + n // 8, 2)).get_texts():
            text.set_parse_math(False)


def _short(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"
