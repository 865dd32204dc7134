"""The kernels that draw the sample, and passes over it."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from daskem.core.rows import Rows
from daskem.core.statistics import Several
from daskem.kernels.arrays import Array, has_missing, to_host
from daskem.model.mixture import Model
from daskem.passes.priority_sample import PrioritySample, SampleSpec
from daskem.passes.validation import RowValidator, excluded_rows
from daskem.passes.weighted_sample import WeightedSample


@dataclass(frozen=True)
class DrawSample:
    """Return a draw from all rows, and one from the labelled ones. Equal kernels run only once."""

    label: ClassVar[str] = "survey"
    spec: SampleSpec
    missing: str

    def __call__(self, chunk: Rows) -> Several:
        counts, known = to_host(chunk.counts(excluded_rows(chunk.rows, self.missing))), None
        if chunk.labels is not None:
            labelled = counts & to_host(chunk.labels >= 0)
            known = PrioritySample.of(chunk, self.spec, labelled, 1.0 * labelled)
        return Several((PrioritySample.of(chunk, self.spec, counts), known))


@dataclass(frozen=True, eq=False)
class Glimpse:
    """Check the rows, and return a draw from them to look at."""

    label: ClassVar[str] = "sample"
    spec: SampleSpec
    validator: RowValidator

    def __call__(self, chunk: Rows) -> Several:
        self.validator(chunk)
        return DrawSample(self.spec, self.validator.missing)(chunk)


@dataclass(frozen=True, eq=False)
class DrawOutliers:
    """Return a draw from the rows that a rough model explains worst, the very worst above all."""

    label: ClassVar[str] = "scout"
    spec: SampleSpec
    missing: str
    pilot: Model
    threshold: float  # of the log-density
    scale: float  # of its tail

    @classmethod
    def of(cls, pilot: Model, drawn: WeightedSample, spec: SampleSpec, missing: str) -> Self:
        tops = _tops(pilot, drawn.rows)
        rare, unusual = np.quantile(tops, [0.02, 0.2], weights=drawn.weights, method="inverted_cdf")
        scale = max(unusual - rare, 0.1 * pilot.family.unit)
        return cls(replace(spec, size=spec.size // 10 + 1), missing, pilot, rare, scale)

    def __call__(self, chunk: Rows) -> PrioritySample:
        counts = to_host(chunk.counts(excluded_rows(chunk.rows, self.missing)))
        excess = (self.threshold - _tops(self.pilot, chunk.rows)) / self.scale
        # The cap keeps one very distant cluster from crowding out the others.
        importances = np.clip(excess, 0, 20) ** 3
        importances *= 1.0 if chunk.weights is None else to_host(chunk.weights)
        return PrioritySample.of(chunk, self.spec, counts & (importances > 1e-200), importances)


def _tops(model: Model, rows: Array) -> Array:
    rows = to_host(rows) if has_missing(rows) else rows
    with np.errstate(all="ignore"):
        tops = model.likeliest(rows)[1]
    return np.nan_to_num(tops, nan=-1e100, neginf=-1e100)
