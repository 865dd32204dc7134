"""Rules that tell from a run's objective whether it has converged."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self

# The gain that is negligible for each of p parameters is 0.001·√p, and at most 0.02. Sampling noise
# is about 0.5. Small models get more digits, since one plateau can hide all that they have to gain.
_GAIN_PER_ROOT_PARAMETER = 0.001
_MAX_GAIN_PER_PARAMETER = 0.02
# The limits of the tolerance, in nats a row. The upper one is for large models on few rows.
_MIN_TOL = 1e-8
_MAX_TOL = 0.015
_MAX_NARROW_COLUMNS = 96  # past this many, `_MAX_TOL` grows with the columns, as the scores do
# Hard k-means fits the noise of its rows by one unit for each parameter. A gain of 0.005·√p is
# negligible for each, up to that unit, if it is also under this share of the inertia.
_HARD_GAIN_PER_ROOT_PARAMETER = 0.005
_MAX_INERTIA_SHARE = 0.001
_MIN_INERTIA_COLUMNS = 10  # fewer would ask for more digits than a partition has
# Passes over fewer rows, with fewer multiplications, are cheap, and so are spent on more digits.
_CHEAP_ROWS = 1e5
_CHEAP_WORK = 4e9
# The window is the last fifth of the run, and long enough to hold an extrapolation or two.
_WINDOWS_PER_RUN = 5
_MIN_WINDOW = 6
_SHORT_WINDOW = 2  # is enough if the sample foresees no gain either
_STEPS_TO_REACH_TOL = 200  # a gain is nothing if this many like it would not add up to `tol`
_MAX_ROUNDING_LOSS = 1e-6  # nats a row; EM never loses, but in float32 its sums do


class StoppingRule(Protocol):
    """Decides after each iteration whether a run has converged."""

    def __call__(
        self, history: Sequence[float], scores: Sequence[float], n_rows: float, unit: float
    ) -> bool:
        """Return whether the run has converged.

        `history` holds its objective per row after each iteration, and `scores` the same without
        the priors. Tolerances are in multiples of `unit`, which is 1 for a probability model.
        """


@dataclass(frozen=True)
class SmallStep:
    """Stops once an iteration changes both the objective and the score by under `tol` a row."""

    tol: float

    def __call__(
        self, history: Sequence[float], scores: Sequence[float], n_rows: float, unit: float
    ) -> bool:
        """Return whether the last changes of the objective and the score are both under `tol`."""
        return max(_change(history), _change(scores)) < self.tol * unit


@dataclass(frozen=True)
class SmallTotalStep:
    """Stops once an iteration changes the objective, summed over all rows, by under `tol`."""

    tol: float

    def __call__(
        self, history: Sequence[float], scores: Sequence[float], n_rows: float, unit: float
    ) -> bool:
        """Return whether the last change of the objective, times the rows, is under `tol`."""
        return _change(history) * n_rows < self.tol * unit


@dataclass(frozen=True)
class PlateauRule:
    """Stops once the last fifth of the iterations together gained next to nothing.

    This is `tol="auto"`. On a plateau every single step is small, and yet many of them add up, so
    one small step proves little.
    """

    #: The gain that counts as nothing, summed over all rows.
    negligible_gain: float
    #: The most that counts as nothing for each row.
    max_tol: float = math.inf
    #: The rows that were read. A sample is as noisy as its rows are few, whatever their weights.
    max_rows: float = math.inf
    #: The most that the unit of a gain may be, as a share of the objective.
    max_unit_share: float = math.inf
    #: Fewer rows than these are held to the same gain for each row.
    min_rows: float = _CHEAP_ROWS

    @classmethod
    def for_model(cls, n_parameters: int, n_columns: int, row_work: int = 1) -> Self:
        """Return the rule whose negligible gain is far below such a model's sampling noise.

        A pass spends about `row_work` multiplications on each row.
        """
        gain_per_parameter = _GAIN_PER_ROOT_PARAMETER * math.sqrt(n_parameters)
        return cls(
            negligible_gain=n_parameters * min(gain_per_parameter, _MAX_GAIN_PER_PARAMETER),
            max_tol=_MAX_TOL * max(n_columns / _MAX_NARROW_COLUMNS, 1),
            min_rows=min(_CHEAP_ROWS, _CHEAP_WORK / row_work),
        )

    @classmethod
    def for_hard_kmeans(cls, n_parameters: int, n_columns: int) -> Self:
        """Return the rule for hard k-means, which for a large model may stop at the sampling noise.

        Its last iterations move a few rows each, and gain little on any other rows. Its unit is a
        column's variance within the clusters, which after a poor start falls far below the first.
        """
        gain_per_parameter = _HARD_GAIN_PER_ROOT_PARAMETER * math.sqrt(n_parameters)
        return cls(
            negligible_gain=n_parameters * min(gain_per_parameter, 1.0),
            max_tol=_MAX_INERTIA_SHARE * max(n_columns, _MIN_INERTIA_COLUMNS),
            max_unit_share=1 / n_columns,
        )

    def __call__(
        self, history: Sequence[float], scores: Sequence[float], n_rows: float, unit: float
    ) -> bool:
        """Return whether the last few iterations, or the very last, gained next to nothing."""
        tol, unit = self._tol(n_rows), self._unit(history, unit)
        window = max(len(history) // _WINDOWS_PER_RUN, _MIN_WINDOW)
        # The more passes a window costs, the more it must gain to be worth another.
        window_tol = tol * (window / _MIN_WINDOW) ** 2
        if _change(history, window) < window_tol * unit:
            return True
        if len(history) < 2:
            return False
        last_gain = (history[-1] - history[-2]) / unit
        return -_MAX_ROUNDING_LOSS < last_gain < tol / _STEPS_TO_REACH_TOL

    def has_levelled_off(self, history: Sequence[float], n_rows: float, unit: float) -> bool:
        """Return whether two iterations show convergence, which needs other evidence to confirm it.

        They must gain no faster than a whole window may. Aitken's estimate of the gain to come,
        which is endless on a plateau, must be as small.
        """
        if len(history) <= _SHORT_WINDOW:
            return False
        earlier, last = history[-2] - history[-3], history[-1] - history[-2]
        extrapolated = last / (earlier - last) * last if earlier > last else math.inf
        tol = self._tol(n_rows) * self._unit(history, unit) * _SHORT_WINDOW / _MIN_WINDOW
        return max(earlier + last, extrapolated) < tol

    def _tol(self, n_rows: float) -> float:
        """Return the gain per row that counts as nothing on so many rows."""
        n_rows = max(min(n_rows, self.max_rows), self.min_rows)
        return min(max(self.negligible_gain / n_rows, _MIN_TOL), self.max_tol)

    def _unit(self, history: Sequence[float], unit: float) -> float:
        """Return the unit of a gain: the model's own, unless the objective has become too small."""
        size = abs(history[-1]) if history else 0.0
        return min(unit, self.max_unit_share * size) if size else unit


def _change(values: Sequence[float], n_steps: int = 1) -> float:
    """Return the size of the change over the last steps, or infinity if there were fewer."""
    return abs(values[-1] - values[-1 - n_steps]) if len(values) > n_steps else math.inf
