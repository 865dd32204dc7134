"""The pictures of a model under which every column has a distribution, and of k-means."""

from collections.abc import Sequence
from functools import partial

from daskem.plots import figures
from daskem.plots.data import PlotData
from daskem.plots.sections.columns import ColumnProfile
from daskem.plots.sections.svg import Picture, describe_dots, draw_picture

_MAX_PICTURES = 4  # two rows of two fill a screen


def pictures(data: PlotData, profiles: Sequence[ColumnProfile]) -> list[Picture]:
    """Return the ellipses and the densities in the numeric columns that separate the most.

    The charts of the columns already show all there is to see of levels.
    """
    ranked = [each for each in profiles if not each.role]
    columns = [each.position for each in ranked if not each.levels]
    if not ranked or data.schema.names != tuple(data.fitted.inputs.display_names):
        columns = data.columns_by_separation()  # which are the model's own, as after a PCA
    found = []
    if len(columns) > 1:
        caption = "Each number marks a centre."
        if data.has_density:
            caption = "Each ellipse reaches two standard deviations from its component's mean."
        caption += f" {describe_dots(data.sample.weights)}" if data.sample else ""
        plot = partial(figures.draw_ellipses, data, pair=sorted(columns[:2]))
        found.append(draw_picture(plot, caption))
    if data.has_density:
        caption = "Each colour is one component."
        if data.sample:
            caption += " If the model fits, their sum follows the grey histogram of the data."
        for j in columns[: _MAX_PICTURES - len(found)]:
            found.append(draw_picture(partial(figures.draw_density, data, j=j), caption))
    return found
