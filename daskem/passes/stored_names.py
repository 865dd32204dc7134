"""The tags under which checkpoints name the requests and the results of passes."""

from daskem.core.rows import Rows
from daskem.passes import (
    calibration,
    priority_sample,
    reduction,
    sample_weights,
    sampling,
    survey,
    weighted_sample,
)

PASS_CLASSES: dict[str, type] = {
    "state.Calibration": calibration.Calibration,
    "state.CalibrationSample": calibration.CalibrationSample,
    "state.DrawOutliers": sampling.DrawOutliers,
    "state.DrawSample": sampling.DrawSample,
    "state.Failure": reduction.Failure,
    "state.PrioritySample": priority_sample.PrioritySample,
    "state.RowCounts": survey.RowCounts,
    "state.Rows": Rows,
    "state.SampleSpec": priority_sample.SampleSpec,
    "state.WeightTotals": sample_weights.WeightTotals,
    "state.WeightedSample": weighted_sample.WeightedSample,
}
