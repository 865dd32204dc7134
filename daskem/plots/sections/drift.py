"""The tables that compare the rows given to a report with the training rows."""

import math

from daskem.display.views import View, format_share
from daskem.kernels.arrays import Array
from daskem.plots.style import column_label
from daskem.workflows.drift.report import Drift

_MIN_COLUMNS = 5  # that are listed even if none has drifted, to show how near they came
_MAX_COLUMNS = 40


def drift_views(drift: Drift, shown: Array) -> list[View]:
    """Return the tables of the columns that have shifted most, and of the clusters' shares."""
    table = drift.columns.assign(distance=drift.columns["shift"].abs())
    table = table.sort_values(["drifted", "distance"], ascending=False)
    n_shown = min(max(len(drift.drifted_columns), _MIN_COLUMNS), _MAX_COLUMNS)
    note = (
        "The shift is the change of the mean, in standard deviations within a cluster. The spread "
        "is a multiple of the training rows' spread."
    )
    if len(table) > n_shown:
        note += f" These are the {n_shown} of {len(table):,} columns that changed most."
    columns = View(
        title="Columns",
        headings=["column", "shift", "spread", "missing", "drifted"],
        rows=[
            [
                column_label(name),
                _format(row["shift"], "+z.2f"),
                _format(row["spread"], ".2f"),
                format_share(row["missing"]),
                "yes" if row["drifted"] else "no",
            ]
            for name, row in table.head(n_shown).iterrows()
        ],
        note=note,
    )
    shares = View(
        title="Shares of the clusters",
        headings=["cluster", "in this data", "in training"],
        rows=[
            [k, format_share(drift.shares[k]), format_share(drift.training_shares[k])]
            for k in shown
        ],
        note="",
    )
    return [columns, shares]


def _format(value: float, style: str) -> str:
    """Return a cell's text. A change is infinite in a column that was constant in the training."""
    return "" if math.isnan(value) else format(value, style).replace("inf", "∞")
