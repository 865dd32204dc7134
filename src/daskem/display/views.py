"""What a summary of a model or a search says, for a terminal, a notebook and a report alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

SCORES = {
    "log_likelihood": "Log-likelihood",
    "free_energy": "Free energy",
    "inertia": "inertia",
    "beta": "beta",
    "noise_weight": "noise weight",
}


@dataclass(frozen=True)
class View:
    title: str
    state: str
    lines: Sequence[str]
    headings: Sequence[str]
    rows: Sequence[Sequence[Any]]
    note: str
    shares: bool = False  # whether the second column holds such


def model_view(report: Mapping[str, Any], most_rows: int, most_columns: int) -> View:
    """`report` is the record that `--json` prints."""
    columns, weights, means = report["columns"], report["weights"], report["means"]
    shown, k = columns[:most_columns] if means else [], min(len(weights), most_rows)
    rows = [[i, weights[i], *(means[i][: len(shown)] if means else ())] for i in range(k)]
    note = "Means" + ", and most likely levels" * ("Categorical" in report["description"]) + "."
    if means and (len(shown) < len(columns) or k < len(weights)):
        note += (
            f" Showing {len(shown)} of {len(columns):,} columns and {k} of {len(weights):,} "
            "components."
        )
    state = "converged" if report["converged"] else "not converged"
    state = "updated" if report["n_batches"] > 1 else state
    headings = ["component", "weight", *shown]
    lines = [size_of(report), *story_of(report)]
    return View(report["description"], state, lines, headings, rows, note * bool(means), True)


def size_of(report: Mapping[str, Any]) -> str:
    k, d = len(report["weights"]), len(report["columns"])
    return f"{k} components, {report['n_rows']:,} rows, {d} columns"


def story_of(report: Mapping[str, Any]) -> list[str]:
    """Say how the fit went."""
    ending = "Converged" if report["converged"] else "Stopped without converging"
    ending += (
        f" after {report['n_iter']} iterations ({report['n_passes']} passes, seed {report['seed']})"
    )
    if report["n_batches"] > 1:
        ending = f"Updated to {report['n_batches']} batches. On the last one:"
    scores = [
        f"{label} {report[key]:,.{'3f' if key != 'beta' else '4g'}}"
        for key, label in SCORES.items()
        if report.get(key) is not None
    ]
    gaps = (
        f"{sum(report['n_missing']):,} missing values: {report['n_incomplete']:,} rows count "
        f"without them, and {report['n_omitted']:,} are left out"
    )
    return [
        *[f"After {', '.join(report['preprocess'])}"] * bool(report["preprocess"]),
        ending,
        ", ".join(scores),
        *[gaps] * any(report["n_missing"]),
    ]


def selection_view(selection: Mapping[str, Any], most_rows: int) -> View:
    """`selection` is a model's `selection_`."""
    names = "ranks", "n_components", "settings", "scores"
    found = sorted(
        zip(*(selection[name] for name in names), strict=True), key=lambda c: c[0] or 1e9
    )
    rows = [[rank or "degenerate", k, settings, score] for rank, k, settings, score in found]
    headings = [
        "rank",
        "components",
        "settings" * any(selection["settings"]),
        selection["criterion"],
    ]
    note = f"Showing the best {most_rows}." * (len(rows) > most_rows)
    return View(f"Chosen among {len(rows):,} candidates", "", [], headings, rows[:most_rows], note)
