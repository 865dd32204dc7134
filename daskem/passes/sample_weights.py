"""How many observations weighted rows stand for.

Whole weights are frequencies: a row of weight w is w observations. Fractional weights only compare
rows with each other, so each row is one observation and the weights are scaled to a mean of 1.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

from daskem.core.statistics.base import JoinedTotals, Statistics
from daskem.core.statistics.e_step_result import EStepResult
from daskem.kernels.arrays import Array


@dataclass(frozen=True)
class WeightTotals:
    """The number of some rows, the sum of their weights, and whether all of those are whole."""

    n_rows: int
    weight: float
    frequencies: bool

    @classmethod
    def of(cls, n_rows: int, weights: Array | None, max_frequency: float) -> Self:
        """Total the weights of some rows. None stands for weights of 1.

        A weight above `max_frequency` is whole only because its type holds no fraction there.
        """
        if weights is None:
            return cls(n_rows, float(n_rows), True)
        whole = (weights == weights.round()) & (weights <= max_frequency)
        return cls(n_rows, float(weights.sum()), bool(whole.all()))

    def __add__(self, other: Self) -> Self:
        frequencies = self.frequencies and other.frequencies
        return type(self)(self.n_rows + other.n_rows, self.weight + other.weight, frequencies)

    @property
    def n_observations(self) -> float:
        """How many observations the rows stand for."""
        return self.weight if self.frequencies else float(self.n_rows)

    def scale(self, effective_size: float | None) -> float:
        """Return the factor that makes the weights add up to the number of observations."""
        factor = (effective_size or self.n_observations) / self.weight
        return factor if math.isfinite(factor) else 1.0


def rescale(sums: Any, factor: float) -> Any:
    """Return an E-step's result or its statistics as if each weight were `factor` times more.

    A family's own kind of statistics stays as it is.
    """
    if factor == 1:
        return sums
    if isinstance(sums, EStepResult):
        stats = rescale(sums.stats, factor)
        return EStepResult(factor * sums.weight, factor * sums.score, factor * sums.counts, stats)
    if isinstance(sums, JoinedTotals):
        return replace(sums, parts=tuple(rescale(part, factor) for part in sums.parts))
    return factor * sums if isinstance(sums, Statistics) else sums
