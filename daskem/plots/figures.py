"""The plots. Each draws on `ax`, by default pyplot's current axes, and returns it.

The `draw_` functions take a `PlotData`, so that a report reads its rows only once for all plots.
"""

import math
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Ellipse
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator

from daskem.core import arguments
from daskem.display.searches import candidate_labels, criterion_label
from daskem.errors import ArgumentError, format_count
from daskem.estimators.base import fitted_model
from daskem.families import capabilities
from daskem.kernels.arrays import Array
from daskem.plots.curves import FAR_SHARE, column_curves, lies_far_out
from daskem.plots.data import PlotData, fitted_estimator
from daskem.plots.style import (
    GREY,
    add_legend,
    axes_or_current,
    component_colour,
    set_labels,
    set_tick_labels,
)

_MIN_OBJECTIVE_RANGE = 1e-3  # that the axis spans, so that rounding does not look like progress
_MIN_LABEL_GAP = 0.055, 0.07  # between two components' numbers, as shares of the two axes
_MAX_DOT_AREA = 400  # in square points
_MAX_NAMED_COLUMNS = 30  # a profile of more is a curve, with no markers and only some names


def convergence(model: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the objective per row at each iteration on all rows.

    The search for a start comes before those, so a default fit may begin near its end.
    """
    estimator = fitted_estimator(model)
    if not hasattr(estimator, "history_"):
        raise ArgumentError("The model has no history_, since it did not come from a fit.")
    history = estimator.history_
    ax = axes_or_current(ax)
    ax.plot(history, marker="." if len(history) < 100 else "")
    score_unit = capabilities.score_unit(fitted_model(estimator).model.family)
    ax.update_datalim([(0, history[-1] - _MIN_OBJECTIVE_RANGE * score_unit)])
    ax.autoscale_view()
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.ticklabel_format(axis="y", useOffset=False)
    unit = "row" if fitted_model(estimator).model.groups is None else "group"
    stage = " of the last update" if getattr(estimator, "n_batches_", 1) > 1 else ""
    set_labels(ax, f"iteration{stage}", f"objective per {unit}")
    return ax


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
        Heavier rows are likelier to be in the sample, and get larger dots. By default the weights
        are the column that the model was fitted with, if X has it.
    n_std : float
        The ellipses' size, in standard deviations. k-means has centres only.
    max_rows : int
        The size of the sample.
    ax : matplotlib.axes.Axes, optional
    """
    n_std = arguments.number("n_std", n_std, positive=True)
    pair = _choose_pair(PlotData(model), columns)  # a wrong name stops this before X is read
    data = PlotData(model, X, sample_weight=sample_weight, max_rows=max_rows)
    return draw_ellipses(data, ax, pair=pair, n_std=n_std)


def draw_ellipses(
    data: PlotData, ax: Axes | None, *, pair: list[int] | None = None, n_std: float = 2.0
) -> Axes:
    """Draw the sample and the components' ellipses in a pair of columns, by default the best."""
    pair = pair or _choose_pair(data, None)
    ax = axes_or_current(ax)
    sample_notes = _scatter_sample(data, ax, pair)
    zero, one = np.array([data.to_input_units(np.array([0.0, 1.0]), j) for j in pair]).T
    scale = one - zero
    means, covariances = data.pair_moments(pair)
    centres = means * scale + zero
    is_drawn = ~_is_far_and_small(data, pair, centres)
    drawn, centres = data.shown[is_drawn], centres[is_drawn]
    for k, (x, y), covariance in zip(drawn, centres, covariances[is_drawn], strict=True):
        variances, directions = np.linalg.eigh(covariance * np.outer(scale, scale))
        width, height = 2 * n_std * np.sqrt(np.maximum(variances, 0))
        angle = np.degrees(np.arctan2(directions[1, 0], directions[0, 0]))
        colour = component_colour(k, data.n_components)
        ax.add_patch(Ellipse((x, y), width, height, angle=angle, fill=False, color=colour, lw=1.6))
        ax.update_datalim([(x, y)])
    ax.autoscale_view()
    n_unnumbered = _number_centres(data, ax, drawn, centres)
    notes = [
        *sample_notes,
        *(f"component {k} lies outside" for k in data.shown[~is_drawn]),
        f"{format_count(n_unnumbered, 'crowded centre')} marked +" if n_unnumbered else "",
        *_data_notes(data),
    ]
    set_labels(ax, data.column_name(pair[0]), data.column_name(pair[1]), notes=notes)
    return ax


def _is_far_and_small(data: PlotData, pair: list[int], centres: Array) -> Array:
    """Return a mask of the shown components that hold only rows which the plot leaves out."""
    is_far = np.zeros(len(centres), bool)
    if data.sample is not None:
        for j, values in zip(pair, centres.T, strict=True):
            is_far |= lies_far_out(values, among=data.to_input_units(data.sample.column(j), j))
    return is_far & (data.weights[data.shown] < FAR_SHARE) & ~is_far.all()


def _number_centres(data: PlotData, ax: Axes, components: Array, centres: Array) -> int:
    """Write each component's number at its centre, and return for how many there was no room.

    The heavier components go first. A centre without room for its number gets a cross.
    """
    halo = [withStroke(linewidth=3, foreground=ax.get_facecolor())]
    gap = np.ptp([ax.get_xlim(), ax.get_ylim()], axis=1) * _MIN_LABEL_GAP
    numbered: list[int] = []
    for i in np.argsort(-data.weights[components], kind="stable"):
        k, (x, y) = components[i], centres[i]
        if (abs(centres[numbered] - centres[i]) < gap).all(axis=1).any():
            ax.plot(x, y, marker="+", color=component_colour(k, data.n_components))
        else:
            ax.text(x, y, str(k), ha="center", va="center", weight="bold", path_effects=halo)
            numbered.append(i)
    return len(centres) - len(numbered)


def _choose_pair(data: PlotData, columns: Any) -> list[int]:
    """Return the positions of two named columns, or of the two that part the components best."""
    numeric = data.numeric_columns
    if columns is None:
        if len(numeric) < 2:
            raise ArgumentError("Ellipses need two columns of numbers. Plot a density.")
        return numeric if len(numeric) == 2 else sorted(data.columns_by_separation()[:2])
    pair = data.schema.find_all(list(columns) if np.ndim(columns) else [columns])
    if len(pair) != 2 or len(set(pair) & set(numeric)) != 2:
        raise ArgumentError(f"columns must name two columns of numbers, but got {columns!r}.")
    return pair


def _scatter_sample(data: PlotData, ax: Axes, pair: list[int]) -> list[str]:
    """Draw any sampled rows in their components' colours, and return notes on those left out."""
    if data.sample is None:
        return []
    x, y = (data.to_input_units(data.sample.column(j), j) for j in pair)
    is_near = ~(lies_far_out(x, among=x) | lies_far_out(y, among=y))
    labels, weights = data.sample.labels[is_near], data.sample.weights[is_near]
    draw_dots(ax, x[is_near], y[is_near], labels=labels, weights=weights, k=data.n_components)
    counts = {"far row": ~is_near, "incomplete row": is_near & np.isnan(x + y)}
    return [
        f"without {format_count(n, noun)}"
        for noun, rows in counts.items()
        if (n := int(rows.sum()))
    ]


def draw_dots(ax: Axes, x: Array, y: Array, *, labels: Array, weights: Array, k: int) -> None:
    """Draw rows as dots in the colours of their k components. A dot's area is its row's weight."""
    colours = [component_colour(label, k) for label in labels]
    area = min(np.clip(8000 / len(x), 3, 14) / weights.mean(), _MAX_DOT_AREA / weights.max())
    ax.scatter(x, y, area * weights, c=colours, alpha=0.55, linewidths=0, rasterized=True)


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
    each end is cut off, as are a few rows that lie far out. Very skewed positive values get a
    logarithmic axis. The other arguments are those of `ellipses`.
    """
    j = PlotData(model).schema.find(column)
    return draw_density(PlotData(model, X, sample_weight=sample_weight, max_rows=max_rows), ax, j)


def draw_density(data: PlotData, ax: Axes | None, j: int) -> Axes:
    """Draw each component's curve or bars in column j, over the sample's histogram."""
    curves = column_curves(data, j)
    ax = axes_or_current(ax)
    if curves.observed is not None:
        ax.stairs(curves.observed, curves.edges, fill=True, color=GREY, alpha=0.4, label="data")
    noise = range(data.n_components, len(data.weights))
    bottom = np.zeros(len(curves.points))
    for k in [*data.shown, *noise]:
        heights = curves.heights[:, k]
        colour = component_colour(k, data.n_components)
        label = "noise" if k in noise else str(k)
        if curves.is_discrete:
            width = 0.55 * np.diff(curves.edges)
            ax.bar(curves.points, heights, width, bottom=bottom, color=colour, label=label)
            bottom = bottom + heights
        else:
            ax.plot(curves.points, heights, color=colour, label=label)
    if curves.is_discrete:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.use_sticky_edges = False
        y_label = "probability"
    else:
        ink = mpl.rcParams["text.color"]
        ax.plot(
            curves.points, curves.heights.sum(axis=1), color=ink, lw=1, ls="--", label="mixture"
        )
        y_label = "density of the logarithm" if curves.is_logarithmic else "density"
    set_tick_labels(ax, curves.tick_labels)
    add_legend(ax)
    ax.set_ylim(bottom=0)
    if curves.is_logarithmic:
        ax.set_xscale("log")
    set_labels(ax, data.column_name(j), y_label, notes=[*curves.notes, *_data_notes(data)])
    return ax


def profiles(model: Any, *, standardize: bool = True, ax: Axes | None = None) -> Axes:
    """Plot each component's mean across the input's columns of numbers.

    With `standardize`, that is in standard deviations from the mixture's mean, so that columns in
    different units compare. Without, it is in the input's own units.
    """
    return draw_profiles(PlotData(model), ax, arguments.flag("standardize", standardize))


def draw_profiles(data: PlotData, ax: Axes | None, standardize: bool = True) -> Axes:
    """Draw a line through each component's means in the input's columns of numbers."""
    names, means = data.profiles(standardize)
    ax = axes_or_current(ax)
    has_few_columns = len(names) <= _MAX_NAMED_COLUMNS
    marker = "o" if has_few_columns else ""
    for k, profile in zip(data.shown, means, strict=True):
        colour = component_colour(k, data.n_components)
        ax.plot(profile, color=colour, marker=marker, ms=4, label=f"{k} ({data.weights[k]:.0%})")
    set_tick_labels(ax, names, step=1 if has_few_columns else math.ceil(len(names) / 10))
    add_legend(ax)
    n_categorical = data.n_columns - len(data.numeric_columns)
    note = f"without {format_count(n_categorical, 'column')} of levels" if n_categorical else ""
    y_label = "standard deviations from the mean" if standardize else "mean"
    set_labels(ax, "column", y_label, notes=[note, *_data_notes(data)])
    return ax


def criterion(model: Any, *, ax: Axes | None = None) -> Axes:
    """Plot a search's criterion against the number of components, with a ring on the winner.

    `model` is a `MixtureSearch`, or the model that one chose. Degenerate candidates are left out.
    """
    estimator = fitted_estimator(model)
    if not hasattr(estimator, "selection_"):
        raise ArgumentError("The model did not come from a MixtureSearch or from `daskem select`.")
    selection = estimator.selection_
    ax = axes_or_current(ax)
    sizes = selection["n_components"]
    ranks = selection["ranks"]  # 0 for a degenerate candidate
    scores = np.where(ranks > 0, selection["scores"], np.nan)
    labels = candidate_labels(selection)
    distinct = list(dict.fromkeys(labels))
    for i, settings in enumerate(distinct):
        line = np.flatnonzero(np.array(labels) == settings)
        line = line[np.argsort(sizes[line])]
        marker = "os^"[i // 20 % 3]  # the colours repeat after twenty lines
        colour = component_colour(i, len(distinct))
        ax.plot(sizes[line], scores[line], color=colour, marker=marker, ms=4, label=settings)
    ink = mpl.rcParams["text.color"]
    ax.scatter(sizes[ranks == 1], scores[ranks == 1], 160, facecolors="none", edgecolors=ink)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    add_legend(ax, max_entries=30)
    n_degenerate = (ranks == 0).sum()
    notes = [
        f"without {format_count(n_degenerate, 'degenerate candidate')}" if n_degenerate else "",
        "old scores, from before an update" if getattr(estimator, "n_batches_", 1) > 1 else "",
    ]
    ax.ticklabel_format(axis="y", useOffset=False)
    set_labels(ax, "components", criterion_label(selection), notes=notes)
    return ax


def _data_notes(data: PlotData) -> list[str]:
    """Return the notes that only some components are shown, and that rows lack their weights."""
    notes = ["rows without the fit's weights"] if data.lacks_weights else []
    if len(data.shown) < data.n_components:
        counts = f"{len(data.shown)} of {data.n_components:,} components"
        is_all = len(data.shown) == len(data.fitted.used_components)
        notes.append(f"{counts} in use" if is_all else f"the heaviest {counts}")
    return notes
