"""Many EM steps for one pass, with the sample standing in for all rows.

A pass at θ₀ gives the statistics s(θ₀) of all rows, and so shows the error of the sample's, ŝ(θ₀).
At a nearby θ the error is about the same, so s(θ) ≈ ŝ(θ) + s(θ₀) − ŝ(θ₀). This is a control
variate, and EM steps on such estimates have the fixed points of exact EM.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from daskem.core.statistics.base import Statistics
from daskem.model.mixture import Model
from daskem.passes.samples.weighted import WeightedSample

MIN_DEPTH = 2  # a single step on the sample gains too little to risk a pass on it
_MAX_DEPTH = 30  # further from θ₀, the error that was measured there no longer holds
_MIN_ROWS_PER_PARAMETER = 20  # with fewer, the sample's noise outweighs what it foresees
# Steps end once they are shorter than this share of the last pass's step, or than rounding.
_MIN_RELATIVE_STEP = 0.01
_MIN_STEP = 1e-6


@dataclass(frozen=True)
class SampleLookahead:
    """Takes bias-corrected EM steps on the sample between passes. Without a sample it takes none.

    It saves passes where clusters overlap and the rows are many times the sample's.
    """

    sample: WeightedSample | None = None
    #: The most steps to take after a pass.
    depth: int = 0

    @classmethod
    def of(cls, sample: WeightedSample, n_rows: int, n_parameters: int) -> Self:
        """Return a lookahead that costs half a pass, or an idle one if it would not pay."""
        depth = min(n_rows // (2 * len(sample.rows)), _MAX_DEPTH)
        is_large_enough = len(sample.rows) >= _MIN_ROWS_PER_PARAMETER * n_parameters
        return cls(sample, depth) if is_large_enough and depth > MIN_DEPTH else cls()

    def predict(
        self, model: Model, stats: Statistics, *, last_stats: Statistics | None, depth: int
    ) -> Statistics:
        """Estimate the statistics of all rows up to `depth` EM steps on, or else return `stats`.

        `stats` are the E-step of `model` on all rows. `model` is the M-step of `last_stats`, which
        a start does not have.
        """
        if self.sample is None or depth < MIN_DEPTH:
            return stats
        with np.errstate(all="ignore"):
            sample_stats = self.sample.e_step(model).stats
            current, sampled, last = stats.to_vectors(
                [stats, sample_stats, last_stats or sample_stats]
            )
            correction = current - sampled
            min_step = _MIN_RELATIVE_STEP * np.linalg.norm(current - last) + _MIN_STEP

            prediction = stats
            model = model.m_step(stats.count, stats)
            for _ in range(depth):
                (estimate,) = correction + stats.to_vectors([self.sample.e_step(model).stats])
                if not np.linalg.norm(estimate - current) > min_step:  # or if it is NaN
                    break
                next_stats = stats.from_vector(estimate)
                if next_stats is None or (next_model := model.tentative_m_step(next_stats)) is None:
                    break
                prediction = next_stats
                model = next_model
                current = estimate
        return prediction
