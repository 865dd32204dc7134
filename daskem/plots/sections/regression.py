"""What a report says and draws of a mixture of regressions."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes

from daskem.core.rows import Rows
from daskem.kernels.arrays import Array
from daskem.model.fitted import FittedModel
from daskem.plots.figures import draw_dots
from daskem.plots.sections.clusters import Trait
from daskem.plots.sections.svg import Picture, describe_dots, draw_picture
from daskem.plots.style import GREY, add_legend, column_label, component_colour, set_labels
from daskem.workflows.inspection import Inspection

_MAX_TERMS = 4  # in a sentence; the table of coefficients has all
_PREDICTED = {"gaussian": "mean", "poisson": "log of the mean", "binomial": "log-odds"}
_N_CURVE_POINTS = 100


def describe_component(fitted: FittedModel, k: int) -> list[Trait]:
    """Return one component's equation, and the spread of its residuals if it has one."""
    family, params = fitted.model.regular_family, fitted.model.params
    terms = [f"{params.intercepts[k]:.4g}".replace("-", "−")]
    for term, slope in zip(family.terms[:_MAX_TERMS], params.coefficients[k], strict=False):
        terms.append(f"{'−' if slope < 0 else '+'} {abs(slope):.3g} × {column_label(term)}")
    if len(family.terms) > _MAX_TERMS:
        terms.append("+ …")
    if family.offset is not None:
        terms.append(f"+ {column_label(family.offset)}")
    predicted = f"{_PREDICTED[family.distribution]} of {column_label(family.response)}"
    lines = [(predicted, f"= {' '.join(terms)}")]
    if hasattr(params, "variances"):
        lines.append(
            ("residuals", f"have a standard deviation of {np.sqrt(params.variances[k]):.3g}")
        )
    return lines


def pictures(fitted: FittedModel, shown: Array, inspection: Inspection | None) -> list[Picture]:
    """Return each component's line if one predictor sets it, and the rows against predictions."""
    family = fitted.model.regular_family
    dots = describe_dots(inspection.sample.weights) if inspection else ""
    found = []
    if len(family.terms) == 1 and not family.design.known_levels and family.offset is None:
        plot = partial(_draw_lines, fitted, shown, inspection)
        caption = "Each line is one component's mean response."
        found.append(draw_picture(plot, f"{caption} {dots}".strip()))
    if inspection is not None:
        caption = (
            f"{dots} A row's cluster was chosen with its response known, so new rows cannot be "
            "predicted this well."
        )
        found.append(draw_picture(partial(_draw_predictions, fitted, inspection), caption))
    return found


def _draw_lines(fitted: FittedModel, shown: Array, inspection: Inspection | None, ax: Axes) -> None:
    """Draw each component's mean response against the only predictor, over any rows."""
    family = fitted.model.regular_family
    if inspection is None:
        deviation = np.sqrt(family.design.covariance[0, 0])
        low, high = family.design.means[0] + 2 * deviation * np.array([-1, 1])
    else:
        x = inspection.rows.roles["predictors"][:, 0]
        low, high = x.min(), x.max()
        _draw_responses(fitted, inspection, ax, x)
        ax.autoscale_view()
        ax.set_ylim(ax.get_ylim())  # a steep curve must not squeeze the rows
    points = np.linspace(low, high, _N_CURVE_POINTS)[:, None]
    means = family.expected_responses(fitted.model.params, Rows(points, {"predictors": points}))
    for k in shown:
        ax.plot(points, means[:, k], color=component_colour(k, fitted.n_components), label=str(k))
    add_legend(ax)
    set_labels(ax, column_label(family.terms[0]), _response_label(fitted))


def _draw_predictions(fitted: FittedModel, inspection: Inspection, ax: Axes) -> None:
    """Draw each row's response against its own component's prediction."""
    family, labels = fitted.model.regular_family, inspection.sample.labels
    means = family.expected_responses(fitted.model.params, inspection.rows)
    predicted = means[np.arange(len(labels)), np.minimum(labels, fitted.n_components - 1)]
    _draw_responses(fitted, inspection, ax, predicted)
    ends = predicted.min(), predicted.max()
    ax.plot(ends, ends, color=GREY, lw=1, ls="--", label="perfect prediction")
    add_legend(ax)
    set_labels(ax, "predicted by the row's own component", _response_label(fitted))


def _draw_responses(fitted: FittedModel, inspection: Inspection, ax: Axes, x: Array) -> None:
    """Draw the sampled responses at these positions, as shares of their trials if they have any."""
    rows, sample = inspection.rows, inspection.sample
    y = (rows.values / np.maximum(rows.roles.get("trials", 1), 1))[:, 0]
    draw_dots(ax, x, y, labels=sample.labels, weights=sample.weights, k=fitted.n_components)


def _response_label(fitted: FittedModel) -> str:
    """Return what an axis calls the response."""
    family = fitted.model.regular_family
    trials = "" if family.trials_column is None else f" / {column_label(family.trials_column)}"
    return column_label(family.response) + trials
