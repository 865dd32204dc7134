"""The names that classes and fields had in formats 1 and 2, and their names now."""

from typing import Any

from daskem.storage.records import retag, stored_objects, tag_of, walk

#: The new tag of each class that had another.
_NEW_TAGS = {
    "family.Centres": "family.KMeansFamily",
    "family.Directions": "family.CosineKMeansFamily",
    "params.CentresParams": "params.KMeansParams",
    "rule.Held": "rule.PartlyFixed",
    "state.Candidacy": "state.CandidateState",
    "state.Census": "state.RowCounts",
    "state.Draw": "state.PrioritySample",
    "state.Drawing": "state.DrawSample",
    "state.Drawn": "state.WeightedSample",
    "state.Joined": "statistics.Joined",
    "state.Lottery": "state.SampleSpec",
    "state.Moments": "statistics.Moments",
    "state.Pooled": "statistics.Pooled",
    "state.Preview": "state.SampleLookahead",
    "state.Progress": "state.FitState",
    "state.Retreat": "state.BacktrackState",
    "state.Run": "state.EMState",
    "state.Scouting": "state.DrawOutliers",
    "state.Seen": "state.DistinctValues",
    "state.Several": "state.JoinedTotals",
    "state.Summary": "state.EStepResult",
    "state.Sums": "statistics.Sums",
    "state.Trail": "state.AndersonState",
    "state.Trial": "state.CandidateScores",
}

#: For the new tag of a class, the new name of each field that had another.
_NEW_FIELDS = {
    "state.AndersonState": {
        "depth": "lookahead_depth",
        "source": "candidate_stats",
        "reach": "max_length",
    },
    "state.BacktrackState": {"depth": "n_shortenings", "loss": "last_loss"},
    "state.DrawOutliers": {"lottery": "spec"},
    "state.DrawSample": {"lottery": "spec"},
    "state.EMState": {"summary": "e_step_result", "memory": "wrapper_state"},
    "state.FitState": {
        "lottery": "spec",
        "census": "row_counts",
        "preview": "lookahead",
        "request": "next_draw",
        "kept": "calibration_rows",
    },
    "state.PrioritySample": {"tickets": "keys", "claims": "importances"},
    "state.RowCounts": {"words": "texts"},
    "state.SampleLookahead": {"drawn": "sample"},
    "state.WeightedSample": {"words": "texts"},
}


def rename(record: Any) -> None:
    """Give every object in a record, and each of its fields, the name that it has in format 3."""
    for stored in walk(record):
        _respell_tag(stored)
    for stored in stored_objects(record):
        old_tag = tag_of(stored)
        new_tag = _NEW_TAGS.get(old_tag, old_tag)
        retag(stored, new_tag)
        new_names = _NEW_FIELDS.get(new_tag, {})
        stored["fields"] = {new_names.get(k, k): value for k, value in stored["fields"].items()}


def _respell_tag(stored: dict[str, Any]) -> None:
    """Write a tag as format 3 does. Checkpoints, and users' classes, had spellings of their own."""
    match stored:
        case {"$object": tag, "fields": _}:
            retag(stored, tag.replace("own.", "custom.", 1))
        case {"$custom_family": name, "fields": _}:
            retag(stored, f"custom.{name}")
