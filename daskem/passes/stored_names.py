"""The tags under which checkpoints name the requests and the results of passes."""

from daskem.core.groups import Members
from daskem.core.invalid_values import InvalidCounts
from daskem.core.rows import Rows
from daskem.passes import calibration, reduction, sample_weights, survey, unusable_values
from daskem.passes.samples import draws, priority, weighted

PASS_CLASSES: dict[str, type] = {
    "state.Calibration": calibration.Calibration,
    "state.CalibrationSample": calibration.CalibrationSample,
    "state.DrawOutliers": draws.DrawOutliers,
    "state.DrawSample": draws.DrawSample,
    "state.Failure": reduction.Failure,
    "state.InvalidCounts": InvalidCounts,
    "state.Members": Members,
    "state.PrioritySample": priority.PrioritySample,
    "state.RowCounts": survey.RowCounts,
    "state.Rows": Rows,
    "state.SampleSpec": priority.SampleSpec,
    "state.UnusableTotals": unusable_values.UnusableTotals,
    "state.WeightTotals": sample_weights.WeightTotals,
    "state.WeightedSample": weighted.WeightedSample,
}
