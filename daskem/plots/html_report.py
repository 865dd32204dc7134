"""A model's report: one HTML file that needs nothing else, with what matters most at its top."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from daskem.display.pages import render
from daskem.display.searches import selection_view
from daskem.display.views import (
    View,
    coefficient_views,
    describe_fit,
    describe_size,
)
from daskem.estimators.base import fitted_model, run_options
from daskem.families import Censored, Regression
from daskem.io.atomic import atomic_write, check_writable
from daskem.io.paths import FilePath, Location
from daskem.plots import figures
from daskem.plots.data import PlotData, fitted_estimator, sample_limit, shown_components
from daskem.plots.sections import distributions, regression, survival
from daskem.plots.sections.certainty import Certainty, measure_certainty
from daskem.plots.sections.clusters import describe_clusters, describe_count
from daskem.plots.sections.column_charts import column_chart
from daskem.plots.sections.columns import column_profiles
from daskem.plots.sections.drift import drift_views
from daskem.plots.sections.remarks import describe_sample, model_remarks
from daskem.plots.sections.svg import css_colour, draw_picture, report_style
from daskem.plots.sections.verdicts import data_verdicts, fit_verdict, overlap_verdicts
from daskem.plots.style import component_colour
from daskem.version import __version__
from daskem.workflows.inspection import Inspection, inspect_table
from daskem.workflows.reports import model_report
from daskem.workflows.tables.preparation import scoring_table

_MAX_SAMPLE_ROWS = 10_000  # enough for a smooth histogram, and few enough for a scatter plot
_MAX_COLUMNS = 100  # that get a chart
_MAX_TABLE_ROWS = 500
_MAX_TABLE_COMPONENTS = 50
_COMPONENTS_ACROSS = 4  # of a table of coefficients, which then fits on a phone
_GENERATOR_TAG = b'<meta name="generator" content="daskem">'
#: The module that describes and draws each family that models one column given others.
_CONDITIONAL_FAMILIES = {Regression: regression, Censored: survival}


def report(
    model: Any, path: Location, X: Any = None, *, sample_weight: Any = None, title: str = ""
) -> None:
    """Write a fit's warnings, its clusters in words and pictures, and its history to an HTML file.

    Parameters
    ----------
    model : fitted estimator or search
    path : path or fsspec URL
        It is written atomically.
    X : anything that `predict` takes, optional
        It is read once. The pictures then show a sample of its rows, and the report says whether
        they have drifted from the training rows.
    sample_weight : array, name of a column or False, optional
        By default the column of weights that the model was fitted with, if X has it.
    title : str, optional
    """
    estimator = fitted_estimator(model)
    target = FilePath.of(path)
    check_writable(target)
    fitted = fitted_model(estimator)
    inspection = None if X is None else _inspect(estimator, X, sample_weight)
    record = model_report(fitted)
    has_rivals = len(fitted.used_components) > 1 or fitted.model.noise is not None
    certainty = measure_certainty(fitted, inspection) if has_rivals else None
    with report_style():
        page = render(
            "report.html",
            title=title or "Model report",
            subtitle=f"{record['description']}: {describe_size(record)}",
            verdicts=[
                fit_verdict(record),
                *overlap_verdicts(certainty),
                *(data_verdicts(fitted, inspection) if inspection else ()),
            ],
            certainty=_describe_certainty(certainty, inspection) if has_rivals else "",
            **_cluster_sections(estimator, inspection, certainty),
            **_training_sections(estimator, record),
            version=__version__,
        )
    with atomic_write(target) as draft, draft.open("wb") as file:
        file.write(page.encode(errors="replace"))


def is_report(path: FilePath) -> bool:
    """Return whether a file starts as the reports do that daskem writes."""
    with suppress(OSError), path.open() as file:
        return _GENERATOR_TAG in file.read(500)
    return False


def _inspect(estimator: Any, X: Any, sample_weight: Any) -> Inspection:
    """Read X once, for everything that the report says of it."""
    fitted, options = fitted_model(estimator), run_options(estimator)
    table = scoring_table(X, fitted, options, sample_weight=sample_weight)
    max_rows = sample_limit(_MAX_SAMPLE_ROWS, max(table.given.width, fitted.n_components))
    return inspect_table(fitted, table, options, max_rows=max_rows)


def _cluster_sections(
    estimator: Any, inspection: Inspection | None, certainty: Certainty | None
) -> dict[str, Any]:
    """Return what the template shows of the clusters, their columns and the data."""
    fitted = fitted_model(estimator)
    shown = shown_components(fitted)
    family = fitted.model.regular_family
    own = next((m for cls, m in _CONDITIONAL_FAMILIES.items() if isinstance(family, cls)), None)
    data = None
    if fitted.of_lone_rows().column_roles is None:  # each modelled column has a distribution
        data = PlotData(estimator)
        if inspection is not None:
            data.sample = inspection.sample
            data.lacks_weights = fitted.was_weighted and not inspection.has_weights
    profiles = column_profiles(fitted, data, shown)
    pictures = own.pictures(fitted, shown, inspection) if own else []
    pictures += distributions.pictures(data, profiles) if data else []
    clusters = describe_clusters(
        fitted,
        shown,
        profiles=profiles,
        certainty=certainty,
        describe_component=partial(own.describe_component, fitted) if own else lambda _: [],
    )
    colours = [component_colour(each.component, fitted.n_components) for each in clusters]
    return {
        "count": describe_count(fitted),
        "remarks": model_remarks(fitted, n_shown=len(shown)),
        "clusters": clusters,
        "colours": {
            each.component: css_colour(colour)
            for each, colour in zip(clusters, colours, strict=True)
        },
        "pictures": pictures,
        "sample": describe_sample(fitted, inspection) if inspection else "",
        "charts": [column_chart(profile, shown) for profile in profiles[:_MAX_COLUMNS]],
        "n_columns": len(profiles),
        "drift": drift_views(inspection.drift, shown) if inspection and inspection.drift else [],
    }


def _describe_certainty(certainty: Certainty | None, inspection: Inspection | None) -> str:
    """Return how firmly rows belong, or why that is not known."""
    if certainty is not None:
        return certainty.summary
    if inspection is not None:
        return "None of the sampled rows is possible under the model."
    return "To see how firmly rows belong to their clusters, give the report some data."


def _training_sections(estimator: Any, record: Mapping[str, Any]) -> dict[str, Any]:
    """Return what the template shows of any coefficients, of any search, and of the fit."""
    search = convergence = None
    if hasattr(estimator, "selection_"):
        search = {
            "view": selection_view(
                estimator.selection_, _MAX_TABLE_ROWS, is_old=record["n_batches"] > 1
            ),
            "picture": draw_picture(partial(figures.criterion, estimator), "The winner is ringed."),
        }
    if hasattr(estimator, "history_"):
        caption = (
            "The objective is the score that the fit raises, and it levels off as the fit "
            "converges. Any search for a start comes first and is not shown, so the line may be "
            "flat."
        )
        caption = caption if record["n_batches"] == 1 else ""
        convergence = draw_picture(partial(figures.convergence, estimator), caption)
    tables = coefficient_views(record, _MAX_TABLE_ROWS, _MAX_TABLE_COMPONENTS)
    return {
        "coefficients": list(map(_in_narrow_parts, tables)),
        "search": search,
        "fit_lines": describe_fit(record),
        "convergence": convergence,
    }


def _in_narrow_parts(view: View) -> Sequence[View]:
    """Split a table with a column for each component into tables that fit on any screen."""
    spans = [
        slice(start, start + _COMPONENTS_ACROSS)
        for start in range(1, len(view.headings), _COMPONENTS_ACROSS)
    ]
    return [
        replace(
            view,
            headings=[
                view.headings[0],
                *(x.removeprefix("component ") for x in view.headings[span]),
            ],
            rows=[[row[0], *row[span]] for row in view.rows],
        )
        for span in spans
    ]
