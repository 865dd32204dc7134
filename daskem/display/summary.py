"""Print a command's report, which `--json` gives whole, as a few lines and a table.

Names from the data are printed as plain text, so that they cannot control a terminal.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from daskem.display.views import (
    SCORE_LABELS,
    coefficient_views,
    describe_findings,
    describe_fit,
    describe_size,
    has_levels,
    level_views,
    to_printable,
)
from daskem.errors import format_count, format_list

_MAX_ROWS = 40  # about one screen
_MAX_COMPONENT_COLUMNS = 5  # of a table of coefficients, which then fits into 80 characters
_MIN_DRIFT_ROWS = 5  # columns that are listed even if none has drifted, to show how near they came

# Widths in characters.
_NUMBER_WIDTH = 11
_COLUMN_PADDING = 3
_COMPONENT_AND_WEIGHT_WIDTH = 22

#: The figures of a candidate that are printed beside its criterion, as far as they fit.
_OTHER_FIGURES = ("entropy", "bic", "sabic", "caic")
_FIGURE_STYLES = {"heldout": ",.5f", "entropy": ".3f"}


def print_saved_model(report: Mapping[str, Any]) -> None:
    """Print the warnings that a model's fit gave, and then the model."""
    for finding in describe_findings(report):
        print(to_printable(finding))
    print_model(report)


def print_model(report: Mapping[str, Any]) -> None:
    """Print how a model was fitted, and the weights and means that fit on the screen."""
    console = _console()
    for line in (f"{report['description']}: {describe_size(report)}", *describe_fit(report)):
        console.print(line, soft_wrap=True)

    weights = report["weights"]
    has_means = report["means"] is not None
    columns = report["columns"] if has_means else []
    all_means = report["means"] if has_means else [[] for _ in weights]
    shown = _names_within_width(columns, console.width - _COMPONENT_AND_WEIGHT_WIDTH)
    components = enumerate(zip(weights[:_MAX_ROWS], all_means, strict=False))
    rows = ([k, f"{weight:.4f}", *means[: len(shown)]] for k, (weight, means) in components)
    title = "Means, and most likely levels" if has_levels(report) else "Means"
    print_table(["component", "weight", *shown], rows, title=title if has_means else "")
    if len(shown) < len(columns) or len(weights) > _MAX_ROWS:
        console.print(
            f"Showing {len(shown)} of {format_count(len(columns), 'column')} and "
            f"{min(len(weights), _MAX_ROWS)} of {format_count(len(weights), 'component')}; --json "
            "gives all."
        )
    limits = _MAX_ROWS, _MAX_COMPONENT_COLUMNS
    for view in [*level_views(report, *limits), *coefficient_views(report, *limits)]:
        print_table(view.headings, view.rows, title=view.title)
        if view.note:
            console.print(f"{view.note} --json gives all.")
    if alignment := report.get("alignment"):
        print("Aligned: moved {moved}, new {new}, vanished {vanished}".format_map(alignment))
        print(to_printable(f"Matched on the shared columns {format_list(alignment['columns'])}"))
    if report.get("model"):
        print(f"Saved to {report['model']}")
    if "written_by" in report:
        print("A {kind} of format {format_version}, by daskem {written_by}".format_map(report))


def print_selection(report: Mapping[str, Any]) -> None:
    """Print the best candidates of a search, and then its winner."""
    results = report["results"][:_MAX_ROWS]
    criterion = report["criterion"]
    keys = ["rank", *report["best"], criterion, "behind"]
    if results[0]["behind_std"] is not None:
        keys += ["behind_std", "wins"]

    def cells_of(key: str) -> list[Any]:
        """Return one column of the table. Margins have the style of the criterion."""
        style = _FIGURE_STYLES.get(criterion if key.startswith("behind") else key, ",.1f")
        values = (result[key] for result in results)
        return [format(value, style) if isinstance(value, float) else value for value in values]

    def width_of(key: str) -> int:
        """Return how many characters a column takes."""
        return max(len(str(cell)) for cell in [key, *cells_of(key)]) + _COLUMN_PADDING

    notes = list(map(_candidate_note, results))
    room = _console().width - max(map(len, notes)) - 2 * _COLUMN_PADDING
    for key in _OTHER_FIGURES:
        if key not in keys and sum(map(width_of, [*keys, key])) <= room:
            keys.append(key)
    rows = zip(*map(cells_of, keys), notes, strict=True)
    print_table([*keys, ""], rows, title=f"{format_count(len(report['results']), 'candidate')}")
    print_model(report)


def print_score(report: Mapping[str, Any]) -> None:
    """Print the scores of some rows, and how those rows compare with the training rows."""
    unit = " for each group" if "groups" in report else ""
    print(f"{format_count(report['n_rows'], 'row')}, mean score {report['score']:.6f}{unit}")
    labels = SCORE_LABELS | {key: key.upper() for key in ("bic", "aic", "sabic", "caic")}
    keys = [key for key in labels if report.get(key) is not None]
    print(", ".join(f"{labels[key]} {report[key]:,.3f}" for key in keys))
    if "drifted" not in report:
        return
    _print_drift(report)
    shares = zip(report["shares"][:_MAX_ROWS], report["training_shares"], strict=False)
    rows = ([k, f"{share:.4f}", f"{usual:.4f}"] for k, (share, usual) in enumerate(shares))
    print_table(["component", "share", "in training"], rows)


def print_update(report: Mapping[str, Any]) -> None:
    """Print how a batch compared with the training rows, if it was new, and then the model."""
    if "drifted" in report:
        _print_drift(report)
    print_model(report)


def _print_drift(report: Mapping[str, Any]) -> None:
    """Print whether some rows have drifted and why, with the columns that have changed most."""
    print(
        f"{'The data has drifted' if report['drifted'] else 'No drift'}. The log-densities have "
        f"shifted by {report['score_shift']:.3f}, and the clusters' shares by "
        f"{report['share_shift']:.3f}. The training rows had a mean score of "
        f"{report['training_score']:.6f}."
    )
    for reason in report["reasons"]:
        print(to_printable(reason))
    columns = sorted(
        report["column_drift"], key=lambda row: (not row["drifted"], -abs(_or_zero(row["shift"])))
    )
    n_shown = min(max(len(report["drifted_columns"]), _MIN_DRIFT_ROWS), _MAX_ROWS)
    styles = {"shift": "+.2f", "spread": ".2f", "missing": ".1%", "missing_change": "+.1%"}
    styles |= {key: ".1%" for key in ("unseen", "invalid") if any(row[key] for row in columns)}
    rows = (
        [
            str(row["column"]),
            *(None if math.isnan(row[key]) else format(row[key], styles[key]) for key in styles),
            "drifted" if row["drifted"] else None,
        ]
        for row in columns[:n_shown]
    )
    print_table(["column", *(key.replace("_", " ") for key in styles), ""], rows)
    if len(columns) > n_shown:
        print(f"Showing {n_shown} of {len(columns):,} columns; --json gives all.")


def _or_zero(value: float) -> float:
    """Return a number, with 0 in place of NaN."""
    return 0.0 if math.isnan(value) else value


def print_data(report: Mapping[str, Any]) -> None:
    """Print the size of a data file, and the name and type of its first columns."""
    columns = report["columns"]
    print(
        f"{format_count(report['n_rows'], 'row')} in {format_count(report['n_chunks'], 'chunk')}, "
        f"{format_count(len(columns), 'column')}"
    )
    rows = (list(column.values()) for column in columns[:_MAX_ROWS])
    print_table(["column", "type", ""], rows, justify="left")
    if len(columns) > _MAX_ROWS:
        print(f"Showing {_MAX_ROWS} columns; --json gives all.")


def print_checkpoint(report: Mapping[str, Any]) -> None:
    """Print what there is to say of a checkpoint that holds no model yet."""
    print(
        f"A checkpoint after {format_count(report['n_passes'], 'pass', 'es')}, with no model yet. "
        "Resume its command."
    )


def _candidate_note(result: Mapping[str, Any]) -> str:
    """Return what is wrong with a candidate of a search, or "" if nothing is."""
    if result["degenerate"]:
        return "degenerate"
    return "" if result["converged"] else "not converged"


def _console() -> Console:
    """Return a console on standard output that gives no text a special meaning."""
    return Console(highlight=False, markup=False, emoji=False)


def print_table(
    headings: Sequence[str],
    rows: Iterable[Sequence[Any]],
    *,
    title: str | None = None,
    justify: Literal["left", "right"] = "right",
) -> None:
    """Print a table whose cells are text, numbers or None."""
    table = Table(box=box.SIMPLE_HEAD, title=title)
    for heading in headings:
        table.add_column(Text(heading), justify=justify, overflow="fold")
    for row in rows:
        table.add_row(*map(_format_cell, row))
    _console().print(table)


def _format_cell(value: Any) -> Text:
    """Return a number with six digits, text in its printable form, and None as an empty cell."""
    return Text(to_printable(value or "") if isinstance(value, str | None) else f"{value:.6g}")


def _names_within_width(names: list[str], width: int) -> list[str]:
    """Return the first names, at least one, whose columns fit into the given width."""
    shown: list[str] = []
    for name in names:
        width -= max(cell_len(name), _NUMBER_WIDTH) + _COLUMN_PADDING
        if width < 0 and shown:
            break
        shown.append(to_printable(name))
    return shown
