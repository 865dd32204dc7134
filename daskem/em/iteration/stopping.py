"""Stopping rules. Each reads the objective per row after every iteration, in the family's unit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self

_SHORTEST = 6  # iterations in a stretch
_WIDE = 64  # columns, past which a gain is judged by the cell and not by the row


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
class PlateauRule:
    """The last fifth of the run gained next to nothing in all.

    On a plateau every single step is small, and yet many of them add up.
    """

    total: float  # the gain that counts as nothing; the sampling noise is about ½ a parameter
    most: float = math.inf  # of that, for each row
    most_rows: float = math.inf  # a sample is as noisy as its rows, whatever their weights

    @classmethod
    def of(cls, n_parameters: int, n_columns: int) -> Self:
        """A small model is held to more digits: one plateau can hide all that it has to gain."""
        total = n_parameters * min(0.001 * math.sqrt(n_parameters), 0.02)
        return cls(total, most=0.01 * max(n_columns / _WIDE, 1))

    def __call__(
        self, history: Sequence[float], scores: Sequence[float], n_rows: float, unit: float
    ) -> bool:
        # Passes over few rows are cheap, and so are spent on more digits.
        n_rows = max(min(n_rows, self.most_rows), 1e5)
        tol = min(max(self.total / n_rows, 1e-8), self.most)
        stretch = max(len(history) // 5, _SHORTEST)
        patience = (stretch / _SHORTEST) ** 2  # the more passes a stretch costs, the more is asked
        gain = abs(history[-1] - history[-1 - stretch]) if len(history) > stretch else math.inf
        if gain < tol * patience * unit:
            return True
        # Even hundreds of such gains would not add up, and a slight loss means that only rounding
        # is left, as it soon is in float32.
        return len(history) > 1 and -1e-6 < (history[-1] - history[-2]) / unit < tol / 200
