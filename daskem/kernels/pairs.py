"""Chosen pairs of a component and a row, for work that leaves all other pairs out."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from daskem.kernels.arrays import Array
from daskem.kernels.quadratic import Quadratic


@dataclass(frozen=True)
class Pairs:
    """Some pairs of a component and a row, sorted by component as in a sparse matrix.

    Component k is paired with the rows at the positions `rows[starts[k] : starts[k + 1]]`.
    """

    starts: Array  # (K + 1,)
    rows: Array  # (m,)

    @classmethod
    def of_sorted(cls, components: Array, rows: Array, n_components: int) -> Self:
        """Return the pairs of two arrays, (m,), of which `components` is in ascending order."""
        return cls(np.searchsorted(components, np.arange(n_components + 1)), rows.astype(np.intp))

    @classmethod
    def where(cls, mask: Array) -> Self:
        """Return the pairs that a mask, (K, n), marks."""
        return cls.of_sorted(*np.divmod(np.flatnonzero(mask), mask.shape[1]), len(mask))

    @property
    def n_components(self) -> int:
        """The number of components, including those that have no pair."""
        return len(self.starts) - 1

    @property
    def components(self) -> Array:
        """The component of each pair, (m,)."""
        return np.repeat(np.arange(self.n_components), np.diff(self.starts))

    def take(self, positions: Array) -> Self:
        """Return the pairs at some positions, which are in ascending order."""
        return type(self)(np.searchsorted(positions, self.starts), self.rows[positions])


@dataclass(frozen=True)
class FactorForm:
    """The log-densities of K factor analysers, each of which models a row as μ + z·Λ + r."""

    #: The log-density at the mean, less half of the squared distance from it in units of the noise.
    noise: Quadratic
    #: (K, q, d). The factors give back the squares of a row's projections on these, in those units.
    axes: Array
    regressions: Array  # (K, q, d), whose products with x − μ are the expected factors z
    loadings: Array  # Λ, (K, q, d)


@dataclass(frozen=True)
class FactorSums:
    """Each factor analyser's sums over its pairs, with z and r at their expected values."""

    count: Array  # (K,)
    mean: Array  # of the rows, (K, d), or 0 for a component without any
    zz: Array  # the scatter of the factors, (K, q, q)
    zr: Array  # that of the factors with the residuals, (K, q, d)
    rr: Array  # that of each residual with itself, (K, d)
