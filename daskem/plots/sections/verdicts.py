"""The messages at the top of a report, on whether to trust the fit and the data."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskem.display.views import NO_FINDINGS_STORED, fit_state, format_share
from daskem.errors import format_count
from daskem.model.fitted import FittedModel
from daskem.plots.sections.certainty import Certainty
from daskem.workflows.drift.report import Drift
from daskem.workflows.inspection import Inspection

_MIN_FIRM_SHARE = 0.5  # below this, a typical row could as well be in another cluster


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """One message at the top of a report."""

    kind: str  # "good", "warning" or "unknown", by which the page colours it
    heading: str
    lines: Sequence[str] = ()


def fit_verdict(report: Mapping[str, Any]) -> Verdict:
    """Return a fit's warnings, or that it gave none, or that they are not known."""
    findings, state = report["findings"], fit_state(report)
    if not state:
        lines = ["Its parameters were given, or were taken from another model."]
        return Verdict(kind="unknown", heading="The model has no fit of its own", lines=lines)
    if findings:
        heading = f"The fit gave {format_count(len(findings), 'warning')}"
        return Verdict(kind="warning", heading=heading, lines=findings)
    lines = [NO_FINDINGS_STORED] if findings is None else []
    if state == "not converged":
        return Verdict(kind="warning", heading="The fit did not converge", lines=lines)
    if findings is None:
        return Verdict(kind="unknown", heading="The fit's warnings are not known", lines=lines)
    ending = "The model was updated" if state == "updated" else "The fit converged"
    return Verdict(kind="good", heading=f"{ending} without warnings")


def overlap_verdicts(certainty: Certainty | None) -> list[Verdict]:
    """Return a warning if most rows do not belong firmly to their cluster."""
    if certainty is None or certainty.firm_share >= _MIN_FIRM_SHARE:
        return []
    lines = [
        f"Of {certainty.source}, {format_share(certainty.firm_share)} belong firmly to one "
        "cluster. The model may still describe the data well, but do not rely on one row's label."
    ]
    return [Verdict(kind="warning", heading="The clusters overlap heavily", lines=lines)]


def data_verdicts(fitted: FittedModel, inspection: Inspection) -> list[Verdict]:
    """Return whether the rows lack the fit's weights, and whether they have drifted."""
    verdicts = []
    if fitted.was_weighted and not inspection.has_weights:
        column = fitted.inputs.weights_column
        lines = [
            f"The model was fitted with {f'the weights in {column!r}' if column else 'weights'}, "
            "but each of these rows counts once. So a good fit may look poor in the pictures, and "
            "may seem to have drifted. Name the weights with --weights or sample_weight."
        ]
        verdicts.append(Verdict(kind="warning", heading="The data has no weights", lines=lines))
    return [*verdicts, _drift_verdict(fitted, inspection.drift)]


def _drift_verdict(fitted: FittedModel, drift: Drift | None) -> Verdict:
    """Return whether the rows have drifted. It is good only if they passed every test."""
    if drift is None:
        lines = ["daskem has no test of drift for a model with groups."]
        return Verdict(kind="unknown", heading="Drift was not tested", lines=lines)
    kind, heading = "good", "The data shows no drift from the training rows"
    lines = list(drift.reasons)
    if math.isnan(drift.score_shift) or fitted.baseline.columns is None:
        kind, heading = "unknown", "The data shows no drift in the tests that could be run"
        lines.append("The model keeps too little of its training rows for every test to be run.")
    if drift.score == -np.inf:
        kind, heading = "warning", "The model cannot explain all of the data"
        lines.append("Some of the rows are impossible under the model.")
    if drift.drifted:
        kind, heading = "warning", "The data has drifted from the training rows"
    return Verdict(kind=kind, heading=heading, lines=lines)
