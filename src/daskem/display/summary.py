"""A finished fit, in a few lines and a table."""

from collections.abc import Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

_MOST_ROWS = 40
_CELL_WIDTH = 11


def print_fit(report: Mapping[str, Any]) -> None:
    """Print the record that `daskem fit --json` prints. Names from files stay plain text."""
    console = Console(highlight=False, markup=False, emoji=False)
    columns, weights = report["columns"], report["weights"]
    ending = "Converged" if report["converged"] else "Stopped without converging"
    scores = [
        f"{label} {report[key]:,.{'3f' if key != 'beta' else '4g'}}"
        for key, label in _SCORES.items()
        if report.get(key) is not None
    ]
    for line in (
        f"{report['description']}: {len(weights)} components, {report['n_rows']:,} rows, "
        f"{len(columns)} columns",
        f"{ending} after {report['n_iter']} iterations ({report['n_passes']} passes, "
        f"seed {report['seed']})",
        ", ".join(scores),
        *_gaps(report),
    ):
        console.print(line, soft_wrap=True)

    shown = _that_fit(columns, console.width - 22)
    levels = "Categorical" in report["description"]
    table = Table(box=box.SIMPLE_HEAD, title="Means, and most likely levels" if levels else "Means")
    for heading in ["component", "weight", *shown]:
        table.add_column(Text(heading), justify="right")
    for k, (weight, centre) in enumerate(zip(weights[:_MOST_ROWS], report["means"], strict=False)):
        table.add_row(str(k), f"{weight:.4f}", *map(_cell, centre[: len(shown)]))
    console.print(table)
    if len(shown) < len(columns) or len(weights) > _MOST_ROWS:
        console.print(
            f"Showing {len(shown)} of {len(columns)} columns and {min(len(weights), _MOST_ROWS)} "
            f"of {len(weights)} components; --json gives all."
        )
    console.print(f"Saved to {report['model']}", soft_wrap=True)


_SCORES = {
    "log_likelihood": "Log-likelihood",
    "free_energy": "Free energy",
    "inertia": "inertia",
    "beta": "beta",
    "noise_weight": "noise weight",
}


def _gaps(report: Mapping[str, Any]) -> list[str]:
    line = (
        f"{sum(report['n_missing']):,} missing values: {report['n_incomplete']:,} rows count "
        f"without them, and {report['n_omitted']:,} are left out"
    )
    return [line] if any(report["n_missing"]) else []


def _cell(value: Any) -> Text:
    return Text(_printable(value) if isinstance(value, str) else f"{value:.6g}")


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else "?" for c in text)


def _that_fit(columns: list[str], width: int) -> list[str]:
    shown: list[str] = []
    for name in columns:
        width -= max(len(name), _CELL_WIDTH) + 3
        if width < 0 and shown:
            break
        shown.append(_printable(name))
    return shown
