"""The reductions that draw the sample on which a fit is seeded."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from daskem.core.rows import Rows
from daskem.core.tree import add_optional
from daskem.families import capabilities
from daskem.kernels.arrays import Array, has_missing, to_host
from daskem.model.mixture import Model
from daskem.passes.missing import is_counted
from daskem.passes.samples.priority import PrioritySample, SampleSpec, merge_samples
from daskem.passes.samples.weighted import WeightedSample

# A row is an outlier below the first of these quantiles of the sample's scores. The distance to the
# second is the scale of the scores' tail, unless that is under `_MIN_TAIL_SCALE` nats.
_TAIL_QUANTILES = [0.02, 0.2]
_MIN_TAIL_SCALE = 0.1
# In units of that scale. The cap keeps one very distant cluster from crowding out the others.
_MAX_EXCESS = 20
_MIN_IMPORTANCE = 1e-200  # a key that is divided by less could overflow
_IMPOSSIBLE_SCORE = -1e100  # in place of −∞, so that differences of scores stay finite


@dataclass(frozen=True)
class Draws:
    """A draw from all rows, and if labels were given, one from the rows whose label is known."""

    all_rows: PrioritySample
    labelled: PrioritySample | None

    def __add__(self, other: Self) -> Self:
        labelled = add_optional(self.labelled, other.labelled)
        return type(self)(self.all_rows + other.all_rows, labelled)

    @cached_property
    def weighted_rows(self) -> tuple[Rows, Array]:
        """The draw from all rows, and their weights. Fits that share a draw share these arrays."""
        return merge_samples([self.all_rows])

    def scale_weights(self, factor: float) -> Self:
        """Return the same draws with each row's weight multiplied by the factor."""
        labelled = None if self.labelled is None else self.labelled.scale_weights(factor)
        return type(self)(self.all_rows.scale_weights(factor), labelled)


@dataclass(frozen=True)
class DrawSample:
    """The reduction that gives `Draws` from the rows that count."""

    label: ClassVar[str] = "survey"
    spec: SampleSpec
    missing: str

    def __call__(self, rows: Rows) -> Draws:
        """Return a draw from those of these rows that count, and one from any labelled ones."""
        counted = to_host(is_counted(rows, self.missing))
        all_rows = PrioritySample.of(rows, self.spec, counted)
        if rows.labels is None:
            return Draws(all_rows, None)
        is_labelled = counted & to_host(rows.labels >= 0)
        return Draws(all_rows, PrioritySample.of(rows, self.spec, is_labelled, np.ones(len(rows))))


@dataclass(frozen=True, eq=False)
class DrawOutliers:
    """The reduction that draws rows which a rough model explains badly, the worse the likelier.

    Small, distant clusters that the first sample missed are among them.
    """

    label: ClassVar[str] = "scout"
    spec: SampleSpec
    missing: str
    pilot: Model
    threshold: float  # the score below which a row may be drawn
    scale: float  # of the tail of the scores

    @classmethod
    def of(cls, pilot: Model, sample: WeightedSample, spec: SampleSpec, missing: str) -> Self:
        """Plan a draw of a tenth of the sample's size, among rows as unlikely as its worst."""
        scores = _best_joints(pilot, sample.rows)
        rare, unusual = np.quantile(
            scores, _TAIL_QUANTILES, weights=sample.weights, method="inverted_cdf"
        )
        return cls(
            spec=replace(spec, size=spec.size // 10 + 1),
            missing=missing,
            pilot=pilot,
            threshold=rare,
            scale=max(unusual - rare, _MIN_TAIL_SCALE * capabilities.score_unit(pilot.family)),
        )

    def __call__(self, rows: Rows) -> PrioritySample:
        """Return a draw from the rows below the threshold, which favours those far below it."""
        counted = to_host(is_counted(rows, self.missing))
        excess = (self.threshold - _best_joints(self.pilot, rows)) / self.scale
        importances = np.clip(excess, 0, _MAX_EXCESS) ** 3 * to_host(rows.weights_or_ones())
        eligible = counted & (importances > _MIN_IMPORTANCE)
        return PrioritySample.of(rows, self.spec, eligible, importances)


def _best_joints(model: Model, rows: Rows) -> Array:
    """Return each row's joint log-density with its likeliest component, (n,), kept finite."""
    if has_missing(rows.values):
        rows = rows.map(to_host)
    with np.errstate(all="ignore"):
        _, joints = model.likeliest(rows)
    return np.nan_to_num(joints, nan=_IMPOSSIBLE_SCORE, neginf=_IMPOSSIBLE_SCORE)
