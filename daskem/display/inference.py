"""Print the reports of the commands that compare components, or test how many there are."""

import math
from collections.abc import Mapping
from itertools import groupby
from operator import itemgetter
from typing import Any

from daskem.display.summary import print_table
from daskem.errors import format_count

_MAX_LINES = 200  # of the table of outcomes
_LEVEL = 0.05  # at which the result of a test is put into words
_OUTCOME_FIGURES = "estimate", "std_error", "low", "high"


def print_outcomes(report: Mapping[str, Any]) -> None:
    """Print each outcome's estimate in each component, and the tests that those are equal."""
    print("Means and shares, corrected for classification error, with 95% intervals")
    if not report["model_error"]:
        print("They take the model as exact, so they may be too narrow.")
    estimates = report["estimates"]
    rows = []
    for name, group in groupby(estimates[:_MAX_LINES], itemgetter("outcome")):
        lines = list(group)
        style = _style_for(min((x["std_error"] for x in lines if x["std_error"] > 0), default=0))
        for i, line in enumerate(lines):
            figures = (_format_number(line[key], style) for key in _OUTCOME_FIGURES)
            rows.append([None if i else str(name), line["component"], *figures])
    print_table(["outcome", "component", *_OUTCOME_FIGURES], rows)
    if len(estimates) > _MAX_LINES:
        print(f"Showing {_MAX_LINES} of {len(estimates):,} lines; --json gives all.")
    print("Wald tests that all components are equal")
    tests = (
        [
            str(test["outcome"]),
            _format_number(test["statistic"], ",.2f"),
            test["dof"],
            "< 0.0001" if test["p_value"] < 1e-4 else _format_number(test["p_value"], ".4f"),
        ]
        for test in report["tests"]
    )
    print_table(["outcome", "statistic", "dof", "p_value"], tests)


def print_likelihood_ratio(report: Mapping[str, Any]) -> None:
    """Print a bootstrap likelihood-ratio test, and what it says of the number of components."""
    smaller, larger = report["n_components"]
    components = format_count(smaller, "component")
    n_replicates, p_value = len(report["replicates"]), report["p_value"]
    n_exceeding = round(p_value * (n_replicates + 1)) - 1
    print(f"Bootstrap likelihood-ratio test of {components} against {larger}")
    print(f"Statistic {report['statistic']:,.3f}, which is twice the gain in log-likelihood")
    print(
        f"{n_exceeding:,} of {format_count(n_replicates, 'replicate')} gained as much by chance "
        f"(seed {report['seed']})"
    )
    if p_value <= _LEVEL:
        finding = f"at the {_LEVEL:.0%} level, the data needs more than {components}"
    elif 1 / (n_replicates + 1) > _LEVEL:
        finding = (
            f"a test at the {_LEVEL:.0%} level needs {round(1 / _LEVEL) - 1} replicates or more"
        )
    else:
        finding = f"at the {_LEVEL:.0%} level, there is no evidence for more than {components}"
    print(f"p = {p_value:.3g}: {finding}")
    if report["model"]:
        print(f"Saved the model of {larger} components to {report['model']}")


def _style_for(std_error: float) -> str:
    """Return the format that shows three digits of a standard error, and as much of an estimate."""
    decimals = 2 - math.floor(math.log10(std_error)) if std_error else math.inf
    return f",.{max(decimals, 0)}f" if decimals < 9 else ".6g"


def _format_number(value: float, style: str) -> str | None:
    """Return a number as text, or None for NaN, which leaves its cell empty."""
    return None if math.isnan(value) else format(value, style)
