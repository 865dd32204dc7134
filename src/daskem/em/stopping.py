"""Stopping rules. Each reads the objective per row after every iteration, in the family's unit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol


class StoppingRule(Protocol):
    def __call__(
        self, history: Sequence[float], scores: Sequence[float], n_rows: float, unit: float
    ) -> bool:
        """Whether the run has converged. `scores` is its history without the priors."""


@dataclass(frozen=True)
class SmallStep:
    """One iteration changed the objective by less than `tol`, and the likelihood too."""

    tol: float

    def __call__(
        self, history: Sequence[float], scores: Sequence[float], n_rows: float, unit: float
    ) -> bool:
        return max(_last_change(history), _last_change(scores)) < self.tol * unit


@dataclass(frozen=True)
class SmallTotalStep:
    """One iteration changed the objective, summed over the rows, by less than `tol`."""

    tol: float

    def __call__(
        self, history: Sequence[float], scores: Sequence[float], n_rows: float, unit: float
    ) -> bool:
        return _last_change(history) * n_rows < self.tol * unit


def _last_change(values: Sequence[float]) -> float:
    return abs(values[-1] - values[-2]) if len(values) > 1 else math.inf


@dataclass(frozen=True)
class Levelled:
    """The last fifth of the run gained next to nothing in all.

    On a plateau every single step is small, and yet many of them add up.
    """

    n_parameters: int
    share: float = 0.002  # of the sampling noise, which is about 1 a parameter in the total
    most_rows: float = math.inf  # a sample is as noisy as its rows, whatever their weights

    def __call__(
        self, history: Sequence[float], scores: Sequence[float], n_rows: float, unit: float
    ) -> bool:
        # Passes over few rows are cheap, and so are spent on more digits.
        n_rows = max(min(n_rows, self.most_rows), 1e5)
        tol = max(self.share * self.n_parameters / n_rows, 1e-8)
        stretch = max(len(history) // 5, 6)
        if len(history) > stretch and abs(history[-1] - history[-1 - stretch]) < tol * unit:
            return True
        # Even hundreds of such gains would not add up, and a slight loss means that only rounding
        # is left, as it soon is in float32.
        return len(history) > 1 and -1e-6 < (history[-1] - history[-2]) / unit < tol / 200
