"""Many EM steps for one pass: the sample stands in for all rows, less its known error.

After a pass at θ₀, the statistics of all rows at a nearby θ are about those of the sample at θ,
plus the difference between the two at θ₀. That leaves EM's fixed points where they are.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from daskem.core.statistics import Statistics
from daskem.model.mixture import Model
from daskem.passes.weighted_sample import WeightedSample

_MOST_STEPS = 30
_ROWS_A_PARAMETER = 20  # with fewer, the sample's noise outweighs what it foresees
_SETTLED = 0.01  # of the first step's length
_ROUNDING = 1e-6


@dataclass(frozen=True)
class SampleLookahead:
    drawn: WeightedSample | None = None
    depth: int = 0

    @classmethod
    def of(cls, drawn: WeightedSample, n_rows: int, n_parameters: int) -> Self:
        """Look as far ahead as half a pass pays for, if the sample is large enough to tell."""
        depth = min(n_rows // (2 * len(drawn.rows)), _MOST_STEPS)
        telling = len(drawn.rows) >= _ROWS_A_PARAMETER * n_parameters
        return cls(drawn, depth) if telling and depth > 2 else cls()

    def __call__(
        self, model: Model, source: Statistics | None, stats: Statistics, depth: int
    ) -> Statistics:
        """Return the statistics some steps on. `model` came from `source`, and gave `stats`."""
        if self.drawn is None or depth < 2:
            return stats
        with np.errstate(all="ignore"):
            sampled = self.drawn.e_step(model).stats
            last, seen, before = stats.to_vectors([stats, sampled, source or sampled])
            error, least = last - seen, _SETTLED * np.linalg.norm(last - before) + _ROUNDING
            ahead, guess = stats, model.m_step(stats.count, stats)
            for _ in range(depth):
                (vector,) = error + stats.to_vectors([self.drawn.e_step(guess).stats])
                if not np.linalg.norm(vector - last) > least:
                    break
                further = stats.from_vector(vector)
                if further is None or (found := guess.guess(further)) is None:
                    break
                ahead, guess, last = further, found, vector
        return ahead
