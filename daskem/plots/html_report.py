"""A model's table and plots as one HTML file that needs nothing else."""

import base64
import io
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from matplotlib.figure import Figure

from daskem.display.pages import render
from daskem.errors import ArgumentError
from daskem.estimators.base import fitted_model
from daskem.io.atomic import atomic_write, check_writable
from daskem.io.paths import FilePath, Location
from daskem.plots import figures
from daskem.plots.data import PlotData, fitted_estimator
from daskem.version import __version__
from daskem.workflows.reports import model_views

_MAX_SAMPLE_ROWS = 10_000  # enough for a smooth histogram, and few enough for a scatter plot
_MAX_DENSITIES = 6  # three rows of two fill a screen
_NO_PLOTS = "This kind of model has no plots of its columns, so the report shows none of the rows."
_GENERATOR_TAG = b'<meta name="generator" content="daskem">'


@dataclass(frozen=True)
class _Section:
    """One picture of a report, with its text. It has no picture if that could not be drawn."""

    heading: str
    caption: str
    png: str = ""  # in base64


def report(
    model: Any, path: Location, X: Any = None, *, sample_weight: Any = None, title: str = ""
) -> None:
    """Write the table of components and every plot that applies to one HTML file, atomically.

    With X, which is read once, the plots also show a sample of its rows.
    """
    estimator = fitted_estimator(model)
    target = FilePath.of(path)
    check_writable(target)
    fitted = fitted_model(estimator)
    sections = list(_training_sections(estimator))
    if fitted.of_lone_rows().column_roles is None:  # each modelled column has a distribution
        data = PlotData(estimator, X, sample_weight=sample_weight, max_rows=_MAX_SAMPLE_ROWS)
        sections += _column_sections(data)
    else:
        sections.append(_Section("Columns", _NO_PLOTS))
    page = render(
        "report.html",
        title=title or "Model report",
        views=model_views(fitted, max_rows=500, max_columns=100),
        sections=sections,
        version=__version__,
    )
    with atomic_write(target) as draft, draft.open("wb") as file:
        file.write(page.encode(errors="replace"))


def is_report(path: FilePath) -> bool:
    """Return whether a file starts as the reports do that daskem writes."""
    with suppress(OSError), path.open() as file:
        return _GENERATOR_TAG in file.read(500)
    return False


def _training_sections(estimator: Any) -> Iterator[_Section]:
    """Yield a section for the search and one for the fit that made a model, if it had them."""
    if hasattr(estimator, "selection_"):
        plot = partial(figures.criterion, estimator)
        yield _draw_section("Criterion", "The winner is ringed.", [plot])
    if hasattr(estimator, "history_"):
        caption = "Iterations on all rows, after the search for a start."
        yield _draw_section("Convergence", caption, [partial(figures.convergence, estimator)])


def _column_sections(data: PlotData) -> Iterator[_Section]:
    """Yield a section for each kind of plot of the columns that applies to the model."""
    sample = data.sample
    ending = f", over {sample.rows.shape[0]:,} of the {sample.n_rows:,} rows." if sample else "."
    categorical = sorted(set(range(data.n_columns)) - set(data.numeric_columns))
    if len(data.numeric_columns) > 1:
        shapes = "Ellipses of two standard deviations" if data.has_density else "Centres"
        caption = f"{shapes}, in the columns that part them best{ending}"
        yield _draw_section("Components", caption, [partial(figures.draw_ellipses, data)])
    if data.has_density:
        n_numeric = max(_MAX_DENSITIES - len(categorical), _MAX_DENSITIES // 2)
        columns = sorted([*data.columns_by_separation()[:n_numeric], *categorical][:_MAX_DENSITIES])
        caption = f"{len(columns)} of the {data.n_columns:,} columns{ending}"
        plots = [partial(figures.draw_density, data, j=j) for j in columns]
        yield _draw_section("Densities", caption, plots)
    if data.fitted.inputs.n_columns - len(categorical) > 1:
        caption = "Each component's mean, and in the legend its weight."
        yield _draw_section("Profiles", caption, [partial(figures.draw_profiles, data)])


def _draw_section(heading: str, caption: str, plots: Sequence[Callable[..., Any]]) -> _Section:
    """Draw plots, which each take `ax`, two to a row. If one raises, its error is the caption."""
    n_across = min(len(plots), 2)
    n_down = math.ceil(len(plots) / n_across)
    figure = Figure(figsize=(9, max(3 * n_down, 4.2)), layout="constrained")
    try:
        for i, plot in enumerate(plots, start=1):
            plot(ax=figure.add_subplot(n_down, n_across, i))
    except ArgumentError as error:  # such as a user's own family that draws no rows
        return _Section(heading, str(error))
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130, metadata={"Software": None})
    return _Section(heading, caption, base64.b64encode(buffer.getvalue()).decode())
