"""A model's table and plots as one HTML file that needs nothing else."""

import base64
import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from matplotlib.figure import Figure

import daskem
from daskem.display.pages import render
from daskem.errors import ArgumentError
from daskem.estimators.base import fitted_model
from daskem.io.atomic import atomic_write, check_writable
from daskem.io.paths import FilePath, Location
from daskem.plots import figures
from daskem.plots.data import PlotData, fitted_estimator
from daskem.workflows.reports import model_views

_ROWS, _DENSITIES = 10_000, 6
_MARK = b'<meta name="generator" content="daskem">'


def report(
    model: Any, path: Location, X: Any = None, *, sample_weight: Any = None, title: str = ""
) -> None:
    """Write the table of components and every plot that applies to one HTML file, atomically.

    With X, which is read once, the plots also show a sample of its rows.
    """
    model = fitted_estimator(model)
    check_writable(place := FilePath.of(path))
    page = render(
        "report.html",
        title=title or "Model report",
        views=model_views(fitted_model(model), max_rows=500, max_columns=100),
        figures=list(_figures(PlotData(model, X, sample_weight, _ROWS))),
        version=daskem.__version__,
    )
    with atomic_write(place) as draft, draft.open("wb") as file:
        file.write(page.encode(errors="replace"))


def is_report(place: FilePath) -> bool:
    with suppress(OSError), place.open() as file:
        return _MARK in file.read(500)
    return False


def _figures(portrait: PlotData) -> Iterator[tuple[str, str, str]]:
    """Yield each one's heading, caption and picture."""
    model, data = portrait.estimator, portrait.data
    over = f", over {data.rows.shape[0]:,} of the {data.n_rows:,} rows." if data else "."
    levels = sorted({*range(len(portrait.schema.names))} - {*portrait.numeric})
    n_numeric = max(_DENSITIES - len(levels), _DENSITIES // 2)
    columns = sorted([*portrait.telling()[:n_numeric], *levels][:_DENSITIES])
    each: dict[str, tuple[str, Sequence[Callable[..., Any]]]] = {
        "Criterion": (
            "The winner is ringed.",
            [partial(figures.criterion, model)] * hasattr(model, "selection_"),
        ),
        "Convergence": (
            "Iterations on all rows, after the search for a start.",
            [partial(figures.convergence, model)] * hasattr(model, "history_"),
        ),
        "Components": (
            f"{'Ellipses of two standard deviations' if portrait.has_density else 'Centres'}, in "
            f"the columns that part them best{over}",
            [partial(figures.draw_ellipses, portrait)] * (len(portrait.numeric) > 1),
        ),
        "Densities": (
            f"{len(columns)} of the {len(portrait.schema.names):,} columns{over}",
            [partial(figures.draw_density, portrait, j=j) for j in columns] * portrait.has_density,
        ),
        "Profiles": (
            "Each component's mean, and in the legend its weight.",
            [partial(figures.draw_profiles, portrait)]
            * (portrait.fitted.inputs.n_columns - len(levels) > 1),
        ),
    }
    for heading, (caption, plots) in each.items():
        try:
            if plots:
                yield heading, caption, _png(plots)
        except ArgumentError as error:  # such as a user's own family that draws no rows
            yield heading, str(error), ""


def _png(plots: Sequence[Callable[..., Any]]) -> str:
    across = min(len(plots), 2)
    down = -(-len(plots) // across)
    figure = Figure(figsize=(9, max(3 * down, 4.2)), layout="constrained")
    for i, plot in enumerate(plots, 1):
        plot(ax=figure.add_subplot(down, across, i))
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=130, metadata={"Software": None})
    return base64.b64encode(buffer.getvalue()).decode()
