"""What a report says and draws of a mixture of censored times."""

from functools import partial

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from scipy.optimize import bisect

from daskem.display.views import format_share
from daskem.kernels.arrays import Array
from daskem.model.fitted import FittedModel
from daskem.plots.sections.clusters import Trait
from daskem.plots.sections.svg import Picture, draw_picture
from daskem.plots.style import GREY, add_legend, column_label, component_colour, set_labels
from daskem.workflows.inspection import Inspection

_MAX_LOG_TIME = 200.0  # a quantile lies within e to ± this, whatever the unit of time is
_HORIZON_DEVIATIONS = 2  # above the mean of the training's times, which few studies end before
_N_CURVE_POINTS = 300


def describe_component(fitted: FittedModel, k: int) -> list[Trait]:
    """Return one component's median time and quartiles, as far as the study could show them."""
    name, horizon = _time_name(fitted), _horizon(fitted)
    lower, median, upper = (_quantile(fitted, k, share) for share in (0.25, 0.5, 0.75))
    if median > horizon:
        share = format_share(_survival(fitted, np.array([horizon]))[0, k])
        return [(name, f"to the event is over {_format(horizon)} for {share} of the cluster")]
    middle = f"the middle half from {_format(lower)} to {_format(upper)}"
    return [(name, f"to the event has a median of {_format(median)}, with {middle}")]


def pictures(fitted: FittedModel, shown: Array, inspection: Inspection | None) -> list[Picture]:
    """Return the picture of the survival curves."""
    caption = "Each component's survival curve, and that of the whole mixture."
    if inspection is not None:
        caption += " If the model fits, the mixture follows the Kaplan–Meier estimate of the data."
    return [draw_picture(partial(_draw_survival, fitted, shown, inspection), caption)]


def kaplan_meier(times: Array, observed: Array, weights: Array) -> tuple[Array, Array]:
    """Return the distinct times of some weighted rows, and the estimate of survival after each."""
    distinct, positions = np.unique(times, return_inverse=True)
    at_risk = np.bincount(positions, weights)[::-1].cumsum()[::-1]
    return distinct, np.cumprod(1 - np.bincount(positions, weights * observed) / at_risk)


def _draw_survival(
    fitted: FittedModel, shown: Array, inspection: Inspection | None, ax: Axes
) -> None:
    """Draw the components' and the mixture's survival, over the Kaplan–Meier curve of any rows."""
    horizon = _horizon(fitted)
    if inspection is not None:
        rows, weights = inspection.rows, inspection.sample.weights
        times, estimate = kaplan_meier(rows.values[:, 0], rows.roles["observed"][:, 0], weights)
        ax.step([0, *times], [1, *estimate], where="post", color=GREY, lw=3, label="data")
        horizon = times[-1]
    times = np.linspace(0, horizon, _N_CURVE_POINTS + 1)[1:]
    curves = _survival(fitted, times)
    for k in shown:
        ax.plot(times, curves[:, k], color=component_colour(k, fitted.n_components), label=str(k))
    ink = mpl.rcParams["text.color"]
    ax.plot(times, curves @ fitted.weights, color=ink, lw=1, ls="--", label="mixture")
    ax.set(xlim=(0, None), ylim=(0, 1.02))
    add_legend(ax)
    set_labels(ax, _time_name(fitted), "share without an event so far")


def _survival(fitted: FittedModel, times: Array) -> Array:
    """Return each component's probability of outlasting each of some times, (n, K)."""
    lifetime = fitted.model.regular_family.family
    with np.errstate(all="ignore"):
        return np.exp(lifetime.log_survival(fitted.model.params, times[:, None]))


def _quantile(fitted: FittedModel, k: int, share: float) -> float:
    """Return the time by which this share of a component has had its event."""

    def excess(log_time: float) -> float:
        """Return by how much the share with an event by then exceeds the wanted one."""
        return float(1 - _survival(fitted, np.exp([log_time]))[0, k] - share)

    if excess(-_MAX_LOG_TIME) >= 0:
        return 0.0
    if excess(_MAX_LOG_TIME) <= 0:
        return np.inf
    return float(np.exp(bisect(excess, -_MAX_LOG_TIME, _MAX_LOG_TIME, xtol=1e-6)))


def _horizon(fitted: FittedModel) -> float:
    """Return about the time up to which the training rows were followed."""
    if fitted.baseline.columns is None:  # as with groups; a component without events is far later
        ends = np.array([_quantile(fitted, k, 0.95) for k in fitted.used_components])
        return float(ends[ends <= 1e3 * ends.min()].max())
    times = fitted.baseline.columns.marginal()
    return float(times.means[0, 0] + _HORIZON_DEVIATIONS * np.sqrt(times.variances[0, 0]))


def _time_name(fitted: FittedModel) -> str:
    """Return what the report calls the column of times."""
    return column_label(fitted.model.regular_family.column)


def _format(time: float) -> str:
    """Return a time with three significant digits."""
    return f"{float(f'{time:.3g}'):,.12g}"
