"""The steps that bring the record of a checkpoint from format 1 or 2 to format 3."""

from typing import Any

from daskem.core.columns.schema import are_positions
from daskem.storage.migrations.format_1_statistics import pool_tied_scatters
from daskem.storage.records import fields_of_all, items_of, object_record, product_members, tag_of


def _add_later_keys(record: dict[str, Any]) -> None:
    """Record that such a fit sorted no partition, and kept no fingerprint of a user's family."""
    record["sorted"] = False
    record["fingerprints"] = {}


def _forget_positions_as_columns(record: dict[str, Any]) -> None:
    """Drop stored column names that are mere positions, so that only the hashes are compared.

    Earlier releases lost the names of Polars, Arrow and xarray tables, which now have them.
    """
    if are_positions(record["data"]["the columns"]):
        del record["data"]["the columns"]


def _set_aside_preprocessed_rows(record: dict[str, Any]) -> None:
    """Move what a checkpoint knows of preprocessed rows to its key `preprocessed`.

    That is their hashes and any ranges of their columns. Format 3 describes the rows before their
    preprocessing, so the run that resumes must check these by itself, since that takes the rows.
    """
    settings = record["settings"]
    warm_start_steps = record["model"] and record["model"]["fitted"].get("preprocess_")
    if settings["preprocess"] or settings["estimator__preprocess"] or warm_start_steps:
        ranges = fields_of_all(record["stages"], "state.Ranges")
        record["preprocessed"] = {"digests": record["digests"], "ranges": ranges}
        record["digests"] = None
        record["data"] = {"the inputs beside X": record["data"]["the inputs beside X"]}


def _pool_statistics(record: dict[str, Any]) -> None:
    """Sum the scatters of any tied covariance in the last E-step of each run."""
    for run in fields_of_all(record["stages"], "state.EMState"):
        if run["e_step_result"] is not None:
            statistics = run["e_step_result"]["fields"]["stats"]
            pool_tied_scatters(statistics, family=run["model"]["fields"]["family"])


def _add_weight_totals(record: dict[str, Any]) -> None:
    """Add the totals of the weights, with values under which none is scaled or split.

    The fit then goes on with its weights as they were given, as the release that began it did.
    """

    def totals(n_rows: int) -> dict[str, Any]:
        """Return the record of the totals of `n_rows` weights of 1 that are not frequencies."""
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


def name_surveys(record: dict[str, Any]) -> None:
    """Name the parts of each fit's survey, which were a tuple that only its family could read."""
    for fit in fields_of_all(record["stages"], "state.FitState"):
        next_draw = fit["next_draw"]
        if tag_of(next_draw) == "state.DrawOutliers":
            family = next_draw["fields"]["pilot"]["fields"]["family"]
            fit["survey"] = _named_survey(fit["survey"], family)
        elif tag_of(next_draw) == "state.DrawSample":
            # No family is stored yet, so the pass that draws again also surveys again.
            fit["survey"] = None
            fit["row_counts"] = None
        else:  # the runs have started, and need it no more
            fit["survey"] = None


def _named_survey(survey: Any, family: dict[str, Any]) -> Any:
    """Return the record of a family's survey, with a class in place of each tuple of parts."""
    if tag_of(survey) != "state.JoinedTotals":
        return survey
    parts = items_of(survey["fields"]["parts"])
    match tag_of(family):
        case "family.WithNoise":
            regular = _named_survey(parts[0], family["fields"]["family"])
            return object_record("state.NoiseSurvey", {"regular": regular, "ranges": parts[1]})
        case "family.Hurdle":
            members = [parts[0], _named_survey(parts[1], family["fields"]["family"])]
        case "family.Product":
            members = list(map(_named_survey, parts, product_members(family)))
        case _:
            return object_record("state.GaussianSurvey", {"ranges": parts[0], "moments": parts[1]})
    return object_record("state.CompositeSurvey", {"members": {"$tuple": members}})


STEPS = (
    # What identifies the fit and its data:
    _add_later_keys,
    _forget_positions_as_columns,
    _set_aside_preprocessed_rows,
    # The state of the fit:
    _pool_statistics,
    name_surveys,
    _add_weight_totals,
    _drop_candidates_quantiles,
    _gather_sampled_rows,
)
