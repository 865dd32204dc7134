"""Quantiles of the training rows' anomaly scores, and where another score stands among them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit

from daskem.kernels.arrays import Array

#: The shares of the rows at which a model keeps its quantiles. They crowd towards both tails.
LEVELS = expit(np.linspace(-16, 16, 321))
_BIN_WIDTH = 0.02  # of a sketch, in the logit of the share: a fifth of the step between two LEVELS
_IMPOSSIBLE = -1e290  # stands for a score of −∞, and leaves room to add and subtract such scores
_TAIL_ROWS = 40  # on which the lower tail is measured, to about a sixth of its scale
_CENSORED_ROWS = 3  # the lowest of those, which could be wild enough to stretch the tail


@dataclass(frozen=True)
class Sketch:
    """A summary of weighted scores that adds, and has a bounded size, as a t-digest does.

    The scores are in order. Neighbours are pooled, but less and less towards the tails.
    """

    values: Array
    masses: Array  # the weight of the rows behind each value
    size: float  # how many rows of equal weight would be as precise

    @classmethod
    def of(cls, values: Array, masses: Array, size: float | None = None) -> Self:
        """Summarise scores, (n,), and their weights. `size` is by default Kish's of the weights."""
        size = kish_size(masses, 1) if size is None else size
        values, value_of_row = np.unique(np.maximum(values, _IMPOSSIBLE), return_inverse=True)
        masses = np.bincount(value_of_row, masses)
        middles = (masses.cumsum() - masses / 2) / masses.sum()
        bins = np.floor(logit(middles.clip(1e-9, 1 - 1e-9)) / _BIN_WIDTH)
        _, firsts, bin_of_value = np.unique(bins, return_index=True, return_inverse=True)
        pooled = np.bincount(bin_of_value, masses)
        # Each bin's mean is taken about its lowest value, so that a bin of one value stays exact.
        lowest = values[firsts]
        excess = masses / pooled[bin_of_value] * (values - lowest[bin_of_value])
        return cls(lowest + np.bincount(bin_of_value, excess), pooled, size)

    def __add__(self, other: Self) -> Self:
        size = kish_size([self.masses.sum(), other.masses.sum()], [self.size, other.size])
        values = np.append(self.values, other.values)
        return self.of(values, np.append(self.masses, other.masses), size)

    def quantiles(self) -> "Quantiles":
        """Return the scores at `LEVELS`."""
        shares = self.masses.cumsum() / self.masses.sum()
        return Quantiles(LEVELS, self.values[np.searchsorted(shares[:-1], LEVELS)], self.size)


@dataclass(frozen=True)
class Quantiles:
    """The scores that given shares of the rows lie below, and how many rows those rest on.

    If `values` are cross-fitted, `in_sample` holds those that the model itself gives its rows.
    """

    levels: Array
    values: Array
    size: float
    in_sample: Array | None = None

    def shares(self, scores: Array) -> Array:
        """Return the share of the rows that score no higher than each of these scores.

        Below the lowest quantile the share is extrapolated. It falls exponentially, as that of
        the log-density does under the model itself, at the rate that the lowest rows show. An
        impossible row gets 0, even if cross-fitting found some of the training rows impossible.
        """
        impossible = scores <= _IMPOSSIBLE
        scores = np.maximum(scores, _IMPOSSIBLE)
        scores = scores + self._tie_tolerance(scores)
        shares = self._interpolate(scores)
        beyond = scores < self.values[0]
        scale = self._tail_scale() if beyond.any() else 0.0
        if scale > 0:
            lowest = min(self.levels[self.values == self.values[0]][-1], 1 / (self.size + 1))
            with np.errstate(over="ignore"):
                shares[beyond] = lowest * np.exp((scores[beyond] - self.values[0]) / scale)
        return np.where(impossible, 0.0, shares)

    def distance(self, other: "Quantiles") -> float:
        """Return Kolmogorov's distance: the largest difference in the share below any score.

        Any share between the cross-fitted and the in-sample one counts as no difference. The other
        rows may include training rows, and cross-fitting also separates scores that really tie.
        """
        in_sample = self._without_cross_fitting()
        scores = np.concatenate([self.values, in_sample.values, other.values])
        scores = scores + self._tie_tolerance(scores)
        low, high = np.sort([self._interpolate(scores), in_sample._interpolate(scores)], axis=0)
        others = other._interpolate(scores)
        return float(np.abs(others - others.clip(low, high)).max())

    @property
    def optimism(self) -> float:
        """Kolmogorov's distance between the cross-fitted scores and the model's own of its rows."""
        if self.in_sample is None:
            return 0.0
        return replace(self, in_sample=None).distance(self._without_cross_fitting())

    def follow_update(self, before: Array, after: Array) -> "Quantiles":
        """Return the quantiles under an updated model, given some rows' scores before and after.

        Many rows of counts or levels share one score. A quantile that is such a score has to move
        with those rows, or they would all seem to have crossed it. Other quantiles stay.
        """
        in_sample = None
        if self.in_sample is not None:
            in_sample = self._without_cross_fitting().follow_update(before, after).values
        finite = np.isfinite(before) & np.isfinite(after)
        before, firsts = np.unique(before[finite], return_index=True)
        if not len(before):
            return self
        nearest = np.searchsorted((before[1:] + before[:-1]) / 2, self.values)
        tied = np.abs(before[nearest] - self.values) <= self._tie_tolerance(self.values)
        values = np.where(tied, after[finite][firsts][nearest], self.values)
        return replace(Sketch.of(values, self._masses, self.size).quantiles(), in_sample=in_sample)

    def blend(self, other: Self, share: float) -> "Quantiles":
        """Return the quantiles of a mixture in which the other rows have this share."""
        values = np.append(self.values, other.values)
        masses = np.append((1 - share) * self._masses, share * other._masses)
        size = kish_size([1 - share, share], [self.size, other.size])
        mixed = Sketch.of(values[masses > 0], masses[masses > 0], size).quantiles()
        if self.in_sample is None and other.in_sample is None:
            return mixed
        in_sample = self._without_cross_fitting().blend(other._without_cross_fitting(), share)
        return replace(mixed, in_sample=in_sample.values)

    @property
    def _masses(self) -> Array:
        """The share of the rows that each quantile stands for."""
        return np.diff((self.levels[1:] + self.levels[:-1]) / 2, prepend=0, append=1)

    def _without_cross_fitting(self) -> "Quantiles":
        """Return the quantiles of the scores that the model itself gives its training rows."""
        values = self.values if self.in_sample is None else self.in_sample
        return Quantiles(self.levels, values, self.size)

    def _interpolate(self, scores: Array) -> Array:
        """Return the share below each score, which is 0 or 1 outside the range of the quantiles."""
        return np.interp(scores, self.values, self.levels, left=0.0, right=1.0)

    def _tail_scale(self) -> float:
        """Return the mean distance of the lowest scores below the highest of them.

        The very lowest are censored, so that one wild row cannot stretch the tail.
        """
        n_rows = min(_TAIL_ROWS, self.size / 2)
        ranks = np.maximum(np.linspace(0, n_rows, 100), min(_CENSORED_ROWS, n_rows / 2))
        scores = np.interp(ranks / self.size, self.levels, self.values)
        return float((scores[-1] - scores).mean() / (1 - ranks[0] / n_rows))

    def _tie_tolerance(self, scores: Array) -> Array:
        """Return how far another score may lie from each of these, and still count as equal.

        Rows of counts or levels tie, and rounding must not put one below all of its equals.
        """
        low, high = np.interp([0.25, 0.75], self.levels, self.values)
        return 1e-5 * (high - low) + 1e-6 * np.abs(scores)


def kish_size(masses: ArrayLike, sizes: ArrayLike) -> float:
    """Return Kish's effective size of samples together, given each one's weight and size."""
    return float(1 / (np.square(masses / np.sum(masses)) / sizes).sum())
