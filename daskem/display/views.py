"""What a summary of a model or a search says, for a terminal, a notebook and a report alike.

A `report` is the record of a model that `--json` prints.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from daskem.errors import format_count, format_list

#: What a summary calls each score of a report.
SCORE_LABELS = {
    "log_likelihood": "Log-likelihood",
    "free_energy": "Free energy",
    "inertia": "inertia",
    "beta": "beta",
    "noise_weight": "noise weight",
}
NO_FINDINGS_STORED = (
    "This model's file holds no findings, because an earlier version of daskem wrote it. Its fit "
    "may have given warnings. Fit it again to have them stored."
)
_COEFFICIENT_TITLES = {
    "regression": "Coefficients",
    "times": "Distribution of the times",
    "covariates": "Log-odds against component 0",
}


@dataclass(frozen=True, kw_only=True)
class View:
    """The content of one card in a notebook or a report: a title, some lines and a table."""

    title: str
    state: str = ""  # such as "converged"
    findings: Sequence[str] = ()  # which come first, and stand out
    lines: Sequence[str] = ()
    headings: Sequence[str]
    rows: Sequence[Sequence[Any]]
    note: str  # below the table
    has_weights: bool = False  # in the second column, which then shows them as bars


def model_view(report: Mapping[str, Any], max_rows: int, max_columns: int) -> View:
    """Return a model's card, with the weight and the means of its first components."""
    columns = report["columns"]
    weights = report["weights"]
    means = report["means"]
    shown = columns[:max_columns] if means else []
    n_rows = min(len(weights), max_rows)
    cells = [format_column([row[j] for row in means[:n_rows]]) for j in range(len(shown))]
    note = ""
    if means:
        levels = ", or its likeliest level" if has_levels(report) else ""
        note = f"Each component's mean in each column{levels}."
        if len(shown) < len(columns) or n_rows < len(weights):
            note += (
                f" Showing {len(shown)} of {format_count(len(columns), 'column')} and {n_rows} of "
                f"{format_count(len(weights), 'component')}."
            )
    return View(
        title=report["description"],
        state=fit_state(report),
        findings=describe_findings(report),
        lines=[describe_size(report), *describe_fit(report)],
        headings=["component", "weight", *shown],
        rows=list(zip(range(n_rows), weights, *cells, strict=False)),
        note=note,
        has_weights=True,
    )


def coefficient_views(report: Mapping[str, Any], max_terms: int, max_components: int) -> list[View]:
    """Return a card for each table of coefficients that a model has, such as a regression's."""
    views = []
    for key, title in _COEFFICIENT_TITLES.items():
        if key not in report:
            continue
        table = report[key]
        k, p = len(table["coefficients"]), len(table["terms"])
        by_term = zip(
            table["terms"][:max_terms], zip(*table["coefficients"], strict=True), strict=False
        )
        lines = [("(intercept)", table["intercepts"])] if "intercepts" in table else []
        lines += by_term
        if "variances" in table:
            lines.append(("(variance)", table["variances"]))
        n_shown = min(k, max_components)
        note = (
            f"Showing {min(p, max_terms)} of {format_count(p, 'term')} and {n_shown} of "
            f"{format_count(k, 'component')}."
        )
        view = View(
            title=title,
            headings=["term", *(f"component {i}" for i in range(n_shown))],
            rows=[[name, *format_column(list(values[:n_shown]))] for name, values in lines],
            note=note if p > max_terms or n_shown < k else "",
        )
        views.append(view)
    return views


def level_views(report: Mapping[str, Any], max_levels: int, max_components: int) -> list[View]:
    """Return the card of each level's share in each component, if any column is categorical."""
    if "levels" not in report:
        return []
    k = len(report["weights"])
    n_shown = min(k, max_components)
    rows = [
        [table["column"], level, *map(format_share, shares[:n_shown])]
        for table in report["levels"]
        for level, *shares in zip(table["levels"], *table["shares"], strict=True)
    ][:max_levels]
    n_levels = sum(table["n_levels"] for table in report["levels"])
    note = (
        f"Showing {len(rows)} of {n_levels:,} levels and {n_shown} of "
        f"{format_count(k, 'component')}."
    )
    view = View(
        title="Each level's share in each component",
        headings=["column", "level", *map(str, range(n_shown))],
        rows=rows,
        note=note if len(rows) < n_levels or n_shown < k else "",
    )
    return [view]


def describe_findings(report: Mapping[str, Any]) -> list[str]:
    """Return the warnings that are stored with a model, or a line that says why there are none."""
    if report["findings"] is None and report["converged"] is not None:
        return [NO_FINDINGS_STORED]
    return [f"Warning: {text}" for text in report["findings"] or ()]


def describe_size(report: Mapping[str, Any]) -> str:
    """Return a phrase such as "3 components, 1,000 rows, 2 columns"."""
    sizes = {
        "component": len(report["weights"]),
        "row": report["n_rows"],
        "group": report["groups"]["count"] if "groups" in report else None,
        "column": len(report["columns"]),
    }
    phrases = [format_count(n, noun) for noun, n in sizes.items() if n is not None]
    if report["n_used"] < len(report["weights"]):
        phrases[0] = f"{report['n_used']:,} of {phrases[0]} in use"
    return ", ".join(phrases)


def describe_fit(report: Mapping[str, Any]) -> list[str]:
    """Return some lines on a model's fit: its steps, its end, its scores and its special rows."""
    if report["converged"] is None:
        return ["Its parameters were given, or were taken from another model."]
    lines = []
    if report["preprocess"]:
        lines.append(f"After {', '.join(report['preprocess'])}")
    lines.append(_describe_ending(report))
    scores = [
        f"{label} {report[key]:{',.4g' if key == 'beta' else ',.3f'}}"
        for key, label in SCORE_LABELS.items()
        if report.get(key) is not None
    ]
    lines.append(", ".join(scores))
    if any(report["n_missing"]):
        lines.append(
            f"{format_count(sum(report['n_missing']), 'missing value')}: "
            f"{format_count(report['n_incomplete'], 'incomplete row')} used, "
            f"{report['n_omitted']:,} ignored"
        )
    if report["n_invalid"]:
        counts = (f"{n:,} in {name!r}" for name, n in report["n_invalid"].items())
        lines.append(f"Invalid values: {format_list(counts, str)}")
    names = enumerate(report["component_names"] or ())
    if named := [f"{name!r} is component {k}" for k, name in names if name is not None]:
        lines.append(f"Known labels: {', '.join(named)}")
    return lines


def has_levels(report: Mapping[str, Any]) -> bool:
    """Return whether some of a model's "means" are the likeliest levels of categorical columns."""
    return "Categorical" in report["description"]


def to_printable(text: str) -> str:
    """Return text with a question mark in place of each control character."""
    return "".join(character if character.isprintable() else "?" for character in text)


def format_share(share: float) -> str:
    """Return a share as a percentage, which is 0% or 100% only if the share is that."""
    for limit, text in ((0.0, "0%"), (1.0, "100%")):
        if abs(share - limit) < 1e-9:
            return text
    if not 0.001 <= share <= 0.999:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{share:.0%}" if 0.01 <= share <= 0.99 else f"{share:.1%}"


def fit_state(report: Mapping[str, Any]) -> str:
    """Return a word or two on how a model's fit ended, or "" if it had none."""
    if report["converged"] is None:
        return ""
    if report["n_batches"] == 1 and not report["converged"]:
        return "not converged"
    state = "updated" if report["n_batches"] > 1 else "converged"
    return f"{state} with warnings" if report["findings"] else state


def _describe_ending(report: Mapping[str, Any]) -> str:
    """Return the line that says how a fit ended, and after how much work."""
    if report["n_batches"] > 1:
        return f"Updated to {report['n_batches']} batches. On the last one:"
    ending = "Converged" if report["converged"] else "Stopped without converging"
    iterations = format_count(report["n_iter"], "iteration")
    passes = format_count(report["n_passes"], "pass", "es")
    return f"{ending} after {iterations} ({passes}, seed {report['seed']})"


def format_column(values: Sequence[Any], digits: int = 4) -> list[str]:
    """Format a column's numbers with the same decimals: enough for their size and their range."""
    finite = [value for value in values if isinstance(value, float) and math.isfinite(value)]
    size = max(map(abs, finite), default=0)
    scale = size or 1
    if size and max(finite) > min(finite):
        scale = min(size, 10 * (max(finite) - min(finite)))
    decimals = max(digits - 1 - math.floor(math.log10(scale)), 0)
    style = f",.{decimals}f" if decimals < 9 and size < 1e15 else f".{digits + 2}g"
    return [format(value, style) if isinstance(value, float) else str(value) for value in values]
