"""What `summary` returns: a table for each component, with any standard errors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from daskem.display.pages import render
from daskem.display.views import View, describe_size, to_printable
from daskem.model.fitted import FittedModel
from daskem.model.inference.fields import Field, column_names, model_fields
from daskem.workflows.inference.results import StandardErrors
from daskem.workflows.inference.tidy import error_columns, tidy_frame
from daskem.workflows.reports import model_report

# What is printed. `to_frame` has everything.
_MAX_COMPONENTS = 20
_MAX_LINES = 200
_DIGITS = 4
_TEXT_COLUMNS = ("field", "term", "flag")


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """A table of estimates for each component of a model. Print it, or show it in a notebook.

    Attributes
    ----------
    lines : list of str
        The heading, which describes the model and says how any standard errors were computed.
    sizes : array or None
        The expected number of observations in each component. Any noise component comes last.
    """

    lines: Sequence[str]
    sizes: Any
    _unit: str  # what an observation is
    _frame: pd.DataFrame

    def to_frame(self) -> pd.DataFrame:
        """Return all the estimates as one table, with the columns of `StandardErrors.to_frame`."""
        return self._frame.copy()

    def __repr__(self) -> str:
        blocks = ["\n".join(map(to_printable, self.lines)), *map(_as_text, self._views())]
        return "\n\n".join(blocks)

    def _repr_html_(self) -> str:
        """Return the cards that a notebook shows."""
        heading = View(title=self.lines[0], lines=self.lines[1:], headings=[], rows=[], note="")
        return render("notebook.html", views=[heading, *self._views()])

    def _views(self) -> list[View]:
        """Return the table of each component, as far as there is room."""
        frame = self._frame
        if "flag" in frame and (frame["flag"] == "").all():
            frame = frame.drop(columns="flag")
        n_components = frame["component"].nunique()
        views = []
        for k in range(min(n_components, _MAX_COMPONENTS)):
            own = frame[frame["component"] == k].drop(columns="component")
            title = "Noise" if own["field"].iloc[0] == "noise_weight" else f"Component {k}"
            if self.sizes is not None:
                title += f": {self.sizes[k]:,.1f} {self._unit}"
            notes = [f"{_MAX_LINES} of {len(own):,} lines"] if len(own) > _MAX_LINES else []
            if k + 1 == _MAX_COMPONENTS < n_components:
                notes.append(f"{_MAX_COMPONENTS} of {n_components:,} components")
            note = f"Showing {' and '.join(notes)}. to_frame() returns them all." if notes else ""
            rows = list(map(_format_line, own.head(_MAX_LINES).to_dict("records")))
            views.append(View(title=title, headings=list(own.columns), rows=rows, note=note))
        return views


def are_errors_of(errors: StandardErrors, fitted: FittedModel) -> bool:
    """Return whether some errors are those of a model's present estimates."""
    ours, theirs = _fields_of(fitted), [each.field for each in errors.by_field]
    return [field.name for field in ours] == [field.name for field in theirs] and all(
        a.values.shape == b.values.shape and np.allclose(a.values, b.values, rtol=1e-12, atol=0)
        for a, b in zip(ours, theirs, strict=True)
    )


def summarize(fitted: FittedModel, errors: StandardErrors | None, level: float) -> Summary:
    """Return the summary of a model, with its errors and their intervals if there are any."""
    report, fields = model_report(fitted), _fields_of(fitted)
    lines = [f"{report['description']}: {describe_size(report)}"]
    if report["log_likelihood"] is not None:
        state = "" if report["converged"] else ", not converged"
        lines.append(f"Log-likelihood {report['log_likelihood']:,.3f}{state}")
    if report["preprocess"]:
        lines.append(f"The estimates are in the units after {', '.join(report['preprocess'])}")
    names = enumerate(fitted.component_names)
    if named := [f"{name!r} is component {k}" for k, name in names if name is not None]:
        lines.append(f"Known labels: {', '.join(named)}")
    columns: list[Any] = [{}] * len(fields)
    if errors is not None:
        method = {"hessian": "the Hessian", "sandwich": "the sandwich"}.get(
            errors.method, f"a bootstrap of {errors.n_replicates} replicates"
        )
        lines.append(f"Standard errors from {method}, with {100 * level:g}% intervals")
        columns = [error_columns(each, level, percentile=False) for each in errors.by_field]
    sizes = None if fitted.record is None else fitted.weights * fitted.record.effective_size
    unit = "rows" if fitted.model.groups is None else "groups"
    return Summary(lines, sizes, unit, tidy_frame(fields, columns, with_covariances=False))


def _fields_of(fitted: FittedModel) -> list[Field]:
    """Return all fields of a fitted model."""
    return model_fields(fitted.model, column_names(fitted))


def _format_line(line: dict[Any, Any]) -> list[str]:
    """Return a line's cells. Its numbers have the decimals that its error, or else it, needs."""
    estimate, error = line["estimate"], line.get("std_error", 0.0)
    if error > 0:
        decimals = _DIGITS - 2 - math.floor(math.log10(error))
    else:
        is_sized = estimate != 0 and math.isfinite(estimate)
        decimals = _DIGITS - 1 - math.floor(math.log10(abs(estimate))) if is_sized else 0
    style = f",.{max(decimals, 0)}f" if decimals < 9 and abs(estimate) < 1e15 else f".{_DIGITS}g"
    return [
        to_printable(cell) if name in _TEXT_COLUMNS else format(cell, style).replace("nan", "")
        for name, cell in line.items()
    ]


def _as_text(view: View) -> str:
    """Return a component's table as aligned text, with its title above and any note below."""
    table = [view.headings, *view.rows]
    widths = [max(len(row[j]) for row in table) for j in range(len(view.headings))]
    aligns = ["<" if heading in _TEXT_COLUMNS else ">" for heading in view.headings]
    styles = [f"{align}{width}" for align, width in zip(aligns, widths, strict=True)]
    lines = [("  " + "  ".join(map(format, row, styles))).rstrip() for row in table]
    return "\n".join([view.title, *lines, view.note]).rstrip()
