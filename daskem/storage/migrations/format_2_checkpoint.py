"""The steps that bring the record of a checkpoint from format 1 or 2 to format 3."""

from typing import Any

import numpy as np

from daskem.core.columns.schema import are_positions
from daskem.storage.migrations.format_1_statistics import pool_tied_scatters
from daskem.storage.records import fields_of_all, items_of, object_record, tag_of


def _add_later_keys(record: dict[str, Any]) -> None:
    """Record that such a fit sorted no partition, and kept no fingerprint of a user's family."""
    record["sorted"] = False
    record["fingerprints"] = {}


def _forget_positions_as_columns(record: dict[str, Any]) -> None:
    """Leave unnamed columns to the hashes: Polars, Arrow and xarray tables had lost their names."""
    if are_positions(record["data"]["the columns"]):
        del record["data"]["the columns"]


def _set_aside_preprocessed_rows(record: dict[str, Any]) -> None:
    """Move the hashes of preprocessed rows to `preprocessed_digests`, and forget their columns.

    Format 3 describes the rows before their preprocessing. The run that resumes must check those
    hashes by itself, since that takes the rows.
    """
    settings = record["settings"]
    warm_start_steps = record["model"] and record["model"]["fitted"].get("preprocess_")
    if settings["preprocess"] or settings["estimator__preprocess"] or warm_start_steps:
        record["preprocessed_digests"] = record["digests"]
        record["digests"] = None
        record["data"] = {"the inputs beside X": record["data"]["the inputs beside X"]}


def _pool_statistics(record: dict[str, Any]) -> None:
    """Sum the scatters of any tied covariance in the last E-step of each run."""
    for run in fields_of_all(record["stages"], "state.EMState"):
        if run["e_step_result"] is not None:
            statistics = run["e_step_result"]["fields"]["stats"]
            pool_tied_scatters(statistics, family=run["model"]["fields"]["family"])


def _add_weight_totals(record: dict[str, Any]) -> None:
    """Let the fit go on with its weights as they were given, so that it scales and splits none."""

    def totals(n_rows: int) -> dict[str, Any]:
        fields = {"n_rows": n_rows, "weight": float(n_rows), "frequencies": False}
        return object_record("state.WeightTotals", fields)

    stages = record["stages"]
    for row_counts in fields_of_all(stages, "state.RowCounts"):
        row_counts["weights"] = totals(row_counts["n_counted"])
    if "candidates" in stages:
        stages["weights"] = totals(int(record["blocks"].sum()))


def _drop_candidates_quantiles(record: dict[str, Any]) -> None:
    """Drop the quantiles of each candidate's scores. The winner is calibrated again."""
    for scores in fields_of_all(record["stages"], "state.CandidateScores"):
        scores.pop("sketch", None)  # which format 1 lacks
        del scores["n_rows"]


def _gather_sampled_rows(record: dict[str, Any]) -> None:
    """Put the values, weights and labels of each sample together, as rows with roles."""
    # A weighted sample's `weights` are not its rows' own: they also stand for the rows not drawn.
    weights_keys = {"state.PrioritySample": "weights", "state.WeightedSample": "own_weights"}
    for tag, weights_key in weights_keys.items():
        for sample in fields_of_all(record["stages"], tag):
            roles = [["sample_weight", sample.pop(weights_key)], ["labels", sample.pop("labels")]]
            texts = sample.pop("texts", {"$map": []})
            fields = {"values": sample["rows"], "roles": {"$map": roles}, "texts": texts}
            sample["rows"] = object_record("state.Rows", fields)


def _name_surveys(record: dict[str, Any]) -> None:
    """Give each fit's survey the class of its family. Every survey of several parts was a tuple."""
    family = record["settings"].get("family") or record["settings"].get("estimator__family")
    for fit in fields_of_all(record["stages"], "state.FitState"):
        if fit["survey"] is not None:
            n_columns = np.size(fit["row_counts"]["fields"]["examples"])
            fit["survey"] = _named_survey(fit["survey"], n_columns, family)


def _named_survey(survey: Any, n_columns: int | None, family: Any) -> Any:
    """Return the record of a survey with named parts. `n_columns` is None inside a composite.

    A Gaussian's tuple starts with the ranges of all its columns, and that of noise ends with them.
    A product's may too, if a member is a Student t, but then those are the ranges of fewer columns.
    Inside a product only the record of the `family`, if the settings have it, tells those apart.
    """
    if tag_of(survey) != "state.JoinedTotals":
        return survey
    is_product = tag_of(family) == "family.Product"
    pairs = items_of(family["fields"]["parts"]) if is_product else []
    members = {i: items_of(pair)[1] for i, pair in enumerate(pairs)}
    parts = [
        _named_survey(part, None, members.get(i))
        for i, part in enumerate(items_of(survey["fields"]["parts"]))
    ]
    widths = [len(part["fields"]["low"]) if tag_of(part) == "state.Ranges" else 0 for part in parts]
    if len(parts) == 2:
        first, second = parts
        if widths[1] == n_columns:
            return object_record("state.NoiseSurvey", {"regular": first, "ranges": second})
        is_whole = not is_product if n_columns is None else widths[0] == n_columns
        if widths[0] > 0 and is_whole and tag_of(second) in ("", "statistics.Moments"):
            return object_record("state.GaussianSurvey", {"ranges": first, "moments": second})
    return object_record("state.CompositeSurvey", {"members": {"$tuple": parts}})


STEPS = (
    # What identifies the fit and its data:
    _add_later_keys,
    _forget_positions_as_columns,
    _set_aside_preprocessed_rows,
    # The state of the fit:
    _pool_statistics,
    _name_surveys,
    _add_weight_totals,
    _drop_candidates_quantiles,
    _gather_sampled_rows,
)
