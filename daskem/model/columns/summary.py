"""The mean, variance and kurtosis of each feature within each component."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy.sparse

from daskem.kernels.arrays import Array, has_missing, is_sparse

# One value in this many is winsorized at each end. That bounds what wild rows and heavy tails can
# do, and takes only 2% off the deviation of a normal.
_WINSORIZED_ONE_IN = 100
_MIN_VALUES_TO_WINSORIZE = 20  # of fewer, even one at each end would be over a tenth
_ROUNDING = 1e-12  # a difference of raw moments below this share of them is no variance
_BATCH_CELLS = 1 << 16  # of the components that are summarized together, to stay in the cache


@dataclass(frozen=True)
class Features:
    """The features of some columns, in the order of the columns and then of their levels."""

    n_columns: int
    levels: Mapping[int, Sequence[Any]]  # of each categorical column, by its position

    @cached_property
    def columns(self) -> Array:
        """The position of each feature's column, (m,)."""
        widths = np.ones(self.n_columns, np.intp)
        widths[list(self.levels)] = list(map(len, self.levels.values()))
        return np.arange(self.n_columns).repeat(widths)

    @cached_property
    def firsts(self) -> Array:
        """The position of each column's first feature, (d,)."""
        return self.columns.searchsorted(np.arange(self.n_columns))

    @cached_property
    def numeric_columns(self) -> Array:
        """The positions of the columns that hold numbers."""
        return np.delete(np.arange(self.n_columns), list(self.levels))

    def level_of(self, feature: int) -> Any:
        """Return the level that a feature indicates, or None if it is a column of numbers."""
        column = int(self.columns[feature])
        return self.levels[column][feature - self.firsts[column]] if column in self.levels else None


@dataclass(frozen=True)
class ColumnSummary:
    """The moments of m features within K components. Where there is no value, they are 0."""

    shares: Array  # (K,), of the rows' weight
    sizes: Array  # (K,), the number of observations behind each component
    observed: Array  # (K, m), the share of those that have a value, or (K, 1) if none lacks one
    means: Array  # (K, m)
    variances: Array  # (K, m)
    kurtoses: Array  # (K, m); 3 for a normal
    #: Whether only the means can be trusted, since no rows were measured under this very model.
    is_approximate: bool = False

    @classmethod
    def of(
        cls, values: Array, labels: Array, features: Features, *, shares: Array, sizes: Array
    ) -> Self:
        """Summarize rows of equal weight, (n, d), given the component of each.

        A categorical column holds the position of each value among its levels, or NaN.
        """
        k = len(shares)
        if is_sparse(values):
            return cls(shares, sizes, np.ones((k, 1)), *_sparse_moments(values, labels, k))
        moments = np.zeros((4, k, len(features.columns)))
        numeric = features.numeric_columns
        numbers = values[:, numeric] if features.levels else values
        for components, members in _components_by_size(labels, len(numeric)):
            side_by_side = numbers[members].reshape(len(members), -1)
            found = _winsorized_moments(side_by_side).reshape(4, len(components), len(numeric))
            moments[:, components[:, None], features.firsts[numeric]] = found
        for column, levels in features.levels.items():
            of_levels = _level_moments(values[:, column], labels, shape=(k, len(levels)))
            moments[:, :, features.columns == column] = of_levels
        observed = moments[0] if has_missing(values) else np.ones((k, 1))
        return cls(shares, sizes, observed, *moments[1:])

    @property
    def feature_shares(self) -> Array:
        """The share of all weight that lies in each component and has each feature, (K, m)."""
        return np.broadcast_to(self.shares[:, None] * self.observed, self.means.shape)

    @property
    def feature_sizes(self) -> Array:
        """The number of observations behind each mean, (K, m)."""
        return np.broadcast_to(self.sizes[:, None] * self.observed, self.means.shape)

    def take_components(self, components: Array) -> Self:
        """Return the summary of these components, in this order."""
        arrays = {name: a for name, a in vars(self).items() if isinstance(a, np.ndarray)}
        return replace(self, **{name: array[components] for name, array in arrays.items()})

    def take_features(self, features: Array | list[int]) -> Self:
        """Return the summary of these features, in this order."""
        return replace(
            self,
            observed=self.observed if self.observed.shape[1] == 1 else self.observed[:, features],
            means=self.means[:, features],
            variances=self.variances[:, features],
            kurtoses=self.kurtoses[:, features],
        )

    def marginal(self) -> "ColumnSummary":
        """Return the summary of all rows as one component."""
        return _pool([self.take_components(np.array([k])) for k in range(len(self.shares))])

    def blend(self, other: Self, share: float) -> "ColumnSummary":
        """Return the summary of a mixture in which the other rows have this share."""
        ours = replace(self, shares=(1 - share) * self.shares)
        return _pool([ours, replace(other, shares=share * other.shares)])


def ratio(numerators: Array, denominators: Array) -> Array:
    """Divide two arrays, with 0 for a result whose denominator is 0."""
    return numerators / np.where(denominators > 0, denominators, np.inf)


def _pool(parts: Sequence[ColumnSummary]) -> ColumnSummary:
    """Return the summary of the rows of all parts together, component by component."""

    def total(arrays: Any) -> Array:
        """Add up one array for each part."""
        return np.asarray(sum(arrays))

    shares = total(part.shares for part in parts)
    observed_shares = total(part.shares[:, None] * part.observed for part in parts)
    pairs = [(ratio(part.feature_shares, observed_shares), part) for part in parts]
    # Taken about one of the means, equal means stay exact, and a constant column stays constant.
    origins = parts[0].means
    for weights, part in pairs:
        origins = np.where(weights > 0, part.means, origins)
    means = origins + total(weights * (part.means - origins) for weights, part in pairs)
    variances = total(
        weights * (part.variances + (part.means - means) ** 2) for weights, part in pairs
    )
    kurtoses = np.zeros_like(variances)
    for weights, part in pairs:
        within = ratio(part.variances, variances)
        between = ratio((part.means - means) ** 2 * (weights > 0), variances)
        kurtoses += weights * (part.kurtoses * within**2 + 6 * within * between + between**2)
    return ColumnSummary(
        shares=shares,
        sizes=ratio(shares**2, total(ratio(part.shares**2, part.sizes) for part in parts)),
        observed=ratio(observed_shares, shares[:, None]),
        means=means,
        variances=variances,
        kurtoses=kurtoses,
    )


def _components_by_size(labels: Array, n_columns: int) -> Iterator[tuple[Array, Array]]:
    """Yield a few components that have equally many rows, (k,), and those rows' indices, (n, k)."""
    order = np.argsort(labels, kind="stable")
    sizes = np.bincount(labels)
    starts = sizes.cumsum() - sizes
    for size in np.unique(sizes[sizes > 0]):
        components = np.flatnonzero(sizes == size)
        step = _BATCH_CELLS // max(size * n_columns, 1) + 1
        for some in np.split(components, range(step, len(components), step)):
            yield some, order[starts[some] + np.arange(size)[:, None]]


def _winsorized_moments(rows: Array) -> Array:
    """Return each column's observed share, and its winsorized mean, variance and kurtosis, (4, d).

    Values that equal the median do not count towards the winsorized share. So a column that is
    nearly always 0 keeps its rare values.
    """
    # NumPy's loops are fast only along the longer axis, so that is the contiguous one.
    ordered = rows.T.copy("F" if len(rows) < rows.shape[1] else "C")
    ordered.sort(axis=1)  # which puts NaN last
    is_missing = np.isnan(ordered)
    counts = len(rows) - is_missing.sum(axis=1)

    def at_rank(ranks: Array) -> Array:
        """Return one value of each column, (d, 1), by its rank."""
        return ordered[np.arange(len(ordered)), ranks, None]

    medians = np.nan_to_num(at_rank(counts // 2))
    n_varying = counts - (ordered == medians).sum(axis=1)
    n_clipped = (n_varying + _WINSORIZED_ONE_IN - _MIN_VALUES_TO_WINSORIZE) // _WINSORIZED_ONE_IN
    centred = ordered.clip(at_rank(n_clipped), at_rank(counts - 1 - n_clipped)) - medians
    centred[is_missing] = 0.0
    offsets = ratio(centred.sum(axis=1), counts)
    centred -= offsets[:, None]
    centred[is_missing] = 0.0
    squares = np.square(centred, out=centred)
    variances = ratio(squares.sum(axis=1), counts)
    squares /= np.where(variances > 0, variances, 1.0)[:, None]  # or their squares could overflow
    kurtoses = ratio(np.einsum("ij,ij->i", squares, squares), counts)
    return np.array([counts / len(rows), medians[:, 0] + offsets, variances, kurtoses])


def _level_moments(positions: Array, labels: Array, shape: tuple[int, int]) -> Array:
    """Return the observed share, mean, variance and kurtosis of each level's indicator.

    `shape` is (K, levels), and the result is (4, K, levels).
    """
    is_observed = ~np.isnan(positions)
    counts = np.zeros(shape)
    np.add.at(counts, (labels[is_observed], positions[is_observed].astype(np.intp)), 1)
    totals = counts.sum(axis=1, keepdims=True)
    observed = ratio(totals, np.bincount(labels, minlength=len(counts))[:, None])
    means = ratio(counts, totals)
    variances = means * (1 - means)
    kurtoses = ratio(1 - 3 * variances, variances)
    return np.array([np.broadcast_to(observed, shape), means, variances, kurtoses])


def _sparse_moments(rows: Array, labels: Array, k: int) -> Array:
    """Return the mean, variance and kurtosis of sparse columns in each component, (3, K, d)."""
    shares = 1 / np.bincount(labels)[labels]
    averaging = scipy.sparse.csr_array((shares, (labels, np.arange(len(labels)))), (k, len(labels)))
    stored = scipy.sparse.csr_array(rows)
    raw = [averaging @ stored.power(power) for power in (1, 2, 3, 4)]
    cells = raw[1].nonzero()  # most cells hold only zeros, and so need no work
    moments = np.zeros((3, k, stored.shape[1]))
    first, second, third, fourth = (moment.toarray()[cells] for moment in raw)
    variances = second - first**2
    variances[variances < _ROUNDING * second] = 0.0
    central = fourth - 4 * first * third + 6 * first**2 * second - 3 * first**4
    moments[:, *cells] = first, variances, ratio(central, variances**2).clip(0, len(labels))
    return moments
