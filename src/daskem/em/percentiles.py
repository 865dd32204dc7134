"""Where a row's score stands among those of the training rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, logit

from daskem.em.model import Model
from daskem.errors import DaskemError
from daskem.families.header import key_of
from daskem.kernels.arrays import Array, has_gaps, tiles, to_host
from daskem.kernels.threads import once, remembering

#: The shares of the rows at which a model keeps its quantiles. They crowd towards both tails.
LEVELS = expit(np.linspace(-16, 16, 321))
_BIN = 0.02  # of a sketch, in the logit of the share


@dataclass(frozen=True)
class Sketch:
    """Weighted scores in order. Neighbours are pooled, but less and less towards the tails."""

    values: Array
    masses: Array
    size: float  # how many rows of equal weight would be as precise

    @classmethod
    def of(cls, values: Array, masses: Array, size: float | None = None) -> Self:
        size = _effective(masses, 1) if size is None else size
        values, places = np.unique(values, return_inverse=True)
        masses = np.bincount(places, masses)
        middles = (masses.cumsum() - masses / 2) / masses.sum()
        bins = np.floor(logit(middles.clip(1e-9, 1 - 1e-9)) / _BIN)
        _, firsts, places = np.unique(bins, return_index=True, return_inverse=True)
        pooled = np.bincount(places, masses)
        above = np.bincount(places, masses / pooled[places] * (values - values[firsts][places]))
        return cls(values[firsts] + above, pooled, size)

    def __add__(self, other: Self) -> Self:
        size = _effective([self.masses.sum(), other.masses.sum()], [self.size, other.size])
        values, masses = np.append(self.values, other.values), np.append(self.masses, other.masses)
        return self.of(values, masses, size)

    def quantiles(self) -> "Quantiles":
        shares = self.masses.cumsum() / self.masses.sum()
        return Quantiles(LEVELS, self.values[np.searchsorted(shares[:-1], LEVELS)], self.size)


@dataclass(frozen=True)
class Quantiles:
    levels: Array
    values: Array
    size: float

    def shares(self, scores: Array) -> Array:
        """Return the share of the rows that score no higher."""
        low, high = np.interp([0.25, 0.75], self.levels, self.values)
        # Rows of counts or levels tie, and rounding must not put one below all of its equals.
        scores = scores + 1e-5 * (high - low) + 1e-6 * np.abs(scores)
        return np.interp(scores, self.values, self.levels, left=0.0, right=1.0)

    def distance(self, other: Self) -> float:
        """Return Kolmogorov's: the largest difference in the share that lies below a score."""
        scores = np.append(self.values, other.values)
        return float(np.abs(self.shares(scores) - other.shares(scores)).max())

    def blended(self, other: Self, share: float) -> "Quantiles":
        own, new = (
            np.diff((each.levels[1:] + each.levels[:-1]) / 2, prepend=0, append=1)
            for each in (self, other)
        )
        masses, values = np.append((1 - share) * own, share * new), [self.values, other.values]
        size = _effective([1 - share, share], [self.size, other.size])
        return Sketch.of(np.concatenate(values)[masses > 0], masses[masses > 0], size).quantiles()


def _effective(masses: Array, sizes: Array) -> float:
    """Return Kish's effective size of weighted samples together."""
    return float(1 / (np.square(masses / np.sum(masses)) / sizes).sum())


def sketch_of(model: Model, rows: Array, weights: Array) -> Sketch | None:
    """Return the sketch of the rows' `completed` scores, or None if no row has one."""
    scores = np.empty(len(rows))
    with np.errstate(all="ignore"), remembering({}):
        for tile in tiles(rows, model.n_components):
            own = model.family.tile(rows[tile])
            scores[tile] = completed(model, to_host(model.leaders(own).scores), own)
    known = np.isfinite(scores) & (weights > 0)
    return Sketch.of(scores[known], weights[known]) if known.any() else None


def completed(model: Model, scores: Array, rows: Array) -> Array:
    """Add what each missing value usually adds to a score, so that all rows compare."""
    if not has_gaps(rows := model.family._blanked(rows)):
        return scores
    gaps = np.isnan(to_host(rows))
    columns = np.flatnonzero(gaps.any(axis=0)).tolist()
    credits = [once(_credit, model, gaps.shape[1], j) for j in columns]
    return scores + np.where(gaps[:, columns], credits, 0.0).sum(axis=1)


def _credit(model: Model, n_columns: int, column: int) -> float:
    """Return the mean log-density of a column given the others, or NaN if none can be drawn."""
    if (found := once(_complete_rows, model, n_columns)) is None:
        return np.nan
    rows = np.where(np.arange(n_columns) == column, np.nan, found[0])
    gains = found[1] - model.leaders(rows).scores
    return float(gains[np.isfinite(gains)].mean()) if np.isfinite(gains).any() else np.nan


def _complete_rows(model: Model, n_columns: int) -> tuple[Array, Array] | None:
    n, shares = max(min(8192 // n_columns, 1000), 16), model.rule.proportions(model.weights)
    labels = np.searchsorted((shares.cumsum() / shares.sum())[:-1], (np.arange(n) + 0.5) / n)
    rows = simulated(model, labels)
    return None if rows is None else (rows, model.leaders(rows).scores)


def simulated(model: Model, labels: Array) -> Array | None:
    """Return the same rows of these components every time, or None if the family draws none."""
    try:
        rows = model.family.sample(model.params, labels, np.random.default_rng(0))
    except (NotImplementedError, DaskemError):
        return None
    if rows.dtype.kind in "OUT":
        rows = np.vectorize(lambda v: key_of(v) if isinstance(v, str) else v, [float])(rows)
    return rows.astype(np.float64)
