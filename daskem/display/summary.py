"""The records that `--json` prints, in a few lines and a table. Names stay plain text."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from daskem.display.views import SCORES, size_of, story_of

_MOST_ROWS = 40
_CELL_WIDTH = 11


def print_model(report: Mapping[str, Any]) -> None:
    console, columns, weights = _console(), report["columns"], report["weights"]
    for line in (f"{report['description']}: {size_of(report)}", *story_of(report)):
        console.print(line, soft_wrap=True)

    shown = _that_fit(columns, console.width - 22)
    levels = "Categorical" in report["description"]
    rows = (
        [k, f"{weight:.4f}", *centre[: len(shown)]]
        for k, (weight, centre) in enumerate(
            zip(weights[:_MOST_ROWS], report["means"], strict=False)
        )
    )
    _print_table(
        ["component", "weight", *shown], rows, "Means" + ", and most likely levels" * levels
    )
    if len(shown) < len(columns) or len(weights) > _MOST_ROWS:
        console.print(
            f"Showing {len(shown)} of {len(columns)} columns and {min(len(weights), _MOST_ROWS)} "
            f"of {len(weights)} components; --json gives all."
        )
    if found := report.get("alignment"):
        print("Aligned: moved {moved}, new {new}, vanished {vanished}".format_map(found))
    if report.get("model"):
        print(f"Saved to {report['model']}")
    if "written_by" in report:
        print("A {kind} of format {format_version}, by daskem {written_by}".format_map(report))


def print_selection(report: Mapping[str, Any]) -> None:
    results, criterion = report["results"], report["criterion"]
    spread = ["behind_std", "wins"] * (results[0]["behind_std"] is not None)
    shown = ["rank", *report["best"], criterion, "behind", *spread]
    digits = ",.5f" if criterion == "heldout" else ",.1f"

    def row(result: Mapping[str, Any]) -> list[Any]:
        cells = (result[name] for name in shown)
        note = "degenerate" if result["degenerate"] else "not converged" * (not result["converged"])
        return [
            *(format(cell, digits) if isinstance(cell, float) else cell for cell in cells),
            note,
        ]

    _print_table([*shown, ""], map(row, results[:_MOST_ROWS]), f"{len(results)} candidates")
    print_model(report)


def print_score(report: Mapping[str, Any]) -> None:
    print(f"{report['n_rows']:,} rows, mean score {report['score']:.6f}")
    labels = SCORES | {"bic": "BIC", "aic": "AIC"}
    print(
        ", ".join(f"{v} {report[k]:,.3f}" for k, v in labels.items() if report.get(k) is not None)
    )
    print(
        f"{'Drifted from' if report['drifted'] else 'Like'} the training rows, of mean score "
        f"{report['training_score']:.6f}: log-densities shift by {report['score_shift']:.3f}, "
        f"shares by {report['share_shift']:.3f}"
    )
    for reason in report["reasons"]:
        print(reason)
    pairs = zip(report["shares"][:_MOST_ROWS], report["training_shares"], strict=False)
    rows = ([k, f"{share:.4f}", f"{usual:.4f}"] for k, (share, usual) in enumerate(pairs))
    _print_table(["component", "share", "in training"], rows)


def print_data(report: Mapping[str, Any]) -> None:
    columns = report["columns"]
    print(f"{report['n_rows']:,} rows in {report['n_chunks']:,} chunks, {len(columns):,} columns")
    rows = (list(column.values()) for column in columns[:_MOST_ROWS])
    _print_table(["column", "type", ""], rows, justify="left")
    if len(columns) > _MOST_ROWS:
        print(f"Showing {_MOST_ROWS} columns; --json gives all.")


def print_checkpoint(report: Mapping[str, Any]) -> None:
    print(f"A checkpoint after {report['n_passes']} passes, with no model yet. Resume its command.")


def _console() -> Console:
    return Console(highlight=False, markup=False, emoji=False)


def _print_table(
    headings: Sequence[str], rows: Iterable[Sequence[Any]], title: str = "", justify: Any = "right"
) -> None:
    table = Table(box=box.SIMPLE_HEAD, title=title or None)
    for heading in headings:
        table.add_column(Text(heading), justify=justify)
    for row in rows:
        table.add_row(*map(_cell, row))
    _console().print(table)


def _cell(value: Any) -> Text:
    return Text(_printable(value or "") if isinstance(value, str | None) else f"{value:.6g}")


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
