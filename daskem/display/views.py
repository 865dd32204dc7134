"""What a summary of a model or a search says, for a terminal, a notebook and a report alike."""

import math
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
    cells = [_aligned([means[i][j] for i in range(k)]) for j in range(len(shown))]
    rows = list(zip(range(k), weights, *cells, strict=False))
    levels = ", or its likeliest level" * ("Categorical" in report["description"])
    note = f"Each component's mean in each column{levels}."
    if means and (len(shown) < len(columns) or k < len(weights)):
        note += (
            f" Showing {len(shown)} of {len(columns):,} columns and {k} of {len(weights):,} "
            "components."
        )
    state = "converged" if report["converged"] else "not converged"
    state = "updated" if report["n_batches"] > 1 else state
    state = "" if report["converged"] is None else state
    headings = ["component", "weight", *shown]
    lines = [size_of(report), *story_of(report)]
    return View(report["description"], state, lines, headings, rows, note * bool(means), True)


def size_of(report: Mapping[str, Any]) -> str:
    k, d = len(report["weights"]), len(report["columns"])
    sizes = {"component": k, "row": report["n_rows"], "column": d}
    return ", ".join(counted(n, noun) for noun, n in sizes.items() if n is not None)


def story_of(report: Mapping[str, Any]) -> list[str]:
    """Say how the fit went."""
    if report["converged"] is None:
        return ["Its parameters come from no fit of its own."]
    ending = "Converged" if report["converged"] else "Stopped without converging"
    passes = counted(report["n_passes"], "pass", "es")
    ending += f" after {counted(report['n_iter'], 'iteration')} ({passes}, seed {report['seed']})"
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
    names = enumerate(report["component_names"] or ())
    named = [f"{name!r} is component {k}" for k, name in names if name is not None]
    return [
        *[f"After {', '.join(report['preprocess'])}"] * bool(report["preprocess"]),
        ending,
        ", ".join(scores),
        *[gaps] * any(report["n_missing"]),
        *[f"Known labels: {', '.join(named)}"] * bool(named),
    ]


def selection_view(selection: Mapping[str, Any], most_rows: int) -> View:
    """`selection` is a model's `selection_`."""
    columns = selection["ranks"], selection["n_components"], selection["settings"]
    found = zip(*columns, _aligned(list(selection["scores"]), 6), strict=True)
    rows = [
        [rank or "degenerate", *rest] for rank, *rest in sorted(found, key=lambda c: c[0] or 1e9)
    ]
    headings = [
        "rank",
        "components",
        "settings" * any(selection["settings"]),
        selection["criterion"],
    ]
    note = f"Showing the best {most_rows}." * (len(rows) > most_rows)
    return View(f"Chosen among {len(rows):,} candidates", "", [], headings, rows[:most_rows], note)


def counted(n: int, noun: str, plural: str = "s") -> str:
    return f"{n:,} {noun}{plural * (n != 1)}"


def _aligned(values: Sequence[Any], digits: int = 4) -> list[str]:
    """Spell a column's numbers with the same decimals: enough for their size and their range."""
    finite = [value for value in values if isinstance(value, float) and math.isfinite(value)]
    size = max(map(abs, finite), default=0)
    detail = min(size, 10 * (max(finite) - min(finite)) or size) if size else 1
    decimals = max(digits - 1 - math.floor(math.log10(detail)), 0)
    style = f",.{decimals}f" if decimals < 9 and size < 1e15 else f".{digits + 2}g"
    return [format(each, style) if isinstance(each, float) else str(each) for each in values]
