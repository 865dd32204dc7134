"""What a summary says of the search that chose a model, from that model's `selection_`."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

from daskem.display.views import View, format_column
from daskem.errors import format_count


def candidate_labels(selection: Mapping[str, Any]) -> list[str]:
    """Return each candidate's settings, so that no two of the same size have the same text.

    Earlier versions stored one text for different settings. Those are numbered in the grid's order.
    """
    candidates = list(zip(selection["settings"], selection["n_components"], strict=True))
    ambiguous = {settings for (settings, _), n in Counter(candidates).items() if n > 1}
    n_seen: Counter[tuple[str, int]] = Counter()
    labels = []
    for settings, size in candidates:
        n_seen[settings, size] += 1
        option = f"option {n_seen[settings, size]} {settings}".strip()
        labels.append(option if settings in ambiguous else settings)
    return labels


def criterion_name(selection: Mapping[str, Any]) -> str:
    """Return what sentences and axes call a search's criterion, such as "BIC"."""
    name = selection["criterion"]
    return "held-out log-likelihood" if name == "heldout" else str(name).upper()


def criterion_label(selection: Mapping[str, Any]) -> str:
    """Return the criterion's name with its direction, such as "BIC (lower is better)"."""
    better = "higher" if selection["criterion"] == "heldout" else "lower"
    return f"{criterion_name(selection)} ({better} is better)"


def selection_view(selection: Mapping[str, Any], max_rows: int, *, is_old: bool) -> View:
    """Return the card of a search's best candidates. It `is_old` if the model was updated since."""
    ranks = selection["ranks"]
    labels = candidate_labels(selection)
    scores = format_column(list(selection["scores"]), digits=6)
    order = sorted(range(len(ranks)), key=lambda i: ranks[i] or math.inf)
    rows = [
        [
            ranks[i] or "degenerate",
            selection["n_components"][i],
            labels[i],
            "failed" if math.isnan(selection["scores"][i]) else scores[i],
        ]
        for i in order[:max_rows]
    ]
    lines = []
    if is_old:
        lines.append("These scores are old: they were measured before the model was updated.")
    if selection.get("is_subsampled"):
        lines.append("The candidates were compared on a subsample of the rows.")
    return View(
        title=f"Chosen among {format_count(len(ranks), 'candidate')}",
        lines=lines,
        headings=[
            "rank",
            "components",
            "settings" if any(labels) else "",
            f"old {criterion_name(selection)}" if is_old else criterion_name(selection),
        ],
        rows=rows,
        note=f"Showing the best {max_rows}." if len(ranks) > max_rows else "",
    )
