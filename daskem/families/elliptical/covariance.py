"""scikit-learn's four covariance structures. They differ in the M-step only, and share kernels.

Here a stack of matrices is (n, d, d), or (n, d) when they are diagonal; n is K, or 1 when all
components share one. The public layout, which users see, is scikit-learn's.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from daskem.core.matrices import check_definite, inverse_factor
from daskem.core.parameters import Domain, Shape
from daskem.core.segments import Segments
from daskem.core.statistics.base import average
from daskem.core.statistics.moments import Moments, Pooled
from daskem.kernels.arrays import Array
from daskem.kernels.components import map_matrices


class Structure(Domain, ABC):
    """A constraint on the components' covariance matrices, and the domain of `covariances`."""

    #: Whether the matrices are diagonal, so that a stack holds only their diagonals.
    diagonal: bool
    #: Whether rescaling one column only rescales the fit.
    scale_free = True
    #: The statistics that the M-step needs.
    moments: type[Moments] = Moments

    @abstractmethod
    def shape(self, k: int, d: int) -> Shape:
        """Return the shape of K covariances of d columns, in the public layout."""

    def stack(self, public: Array) -> Array:
        """Convert matrices from the public layout to a stack."""
        return public

    def public(self, stack: Array) -> Array:
        """Convert a stack of matrices to the public layout."""
        return stack

    def estimate(self, count: Array, scatter: Array) -> Array:
        """Return the stack of this structure that maximises the likelihood."""
        return average(scatter, count)

    def fit(
        self, count: Array, scatter: Array, last: Array | None, regularize: Callable[[Array], Array]
    ) -> Array:
        """Return the regularised estimate. A structure with no closed form starts from `last`."""
        return regularize(self.estimate(count, scatter))

    def fit_runs(
        self,
        runs: Segments,
        count: Array,
        scatter: Array,
        last: Array | None,
        regularize: Callable[[Array], Array],
    ) -> Array:
        """Return `fit` for several mixtures, with a matrix for each component.

        The arguments hold the components of one mixture after those of another.
        """
        if not self.shared:
            return self.fit(count, scatter, last, regularize)
        return np.concatenate(
            [
                self.fit(count[run], scatter[run], None if last is None else last[run], regularize)
                for run in runs.slices
            ]
        )

    def floor(self, columns: Array) -> Array:
        """Return the diagonal of the lowest allowed matrix, given a floor for each column."""
        return columns

    def read(self, label: str, value: Any, shape: Shape) -> Array:
        """Convert a user's matrices to float64, and raise unless they are positive definite."""
        matrices = super().read(label, value, shape)
        self.check(label, matrices)
        return matrices

    def check(self, name: str, value: Array) -> None:
        """Raise `ArgumentError` unless every matrix is symmetric and positive definite."""
        check_definite(name, self.stack(value))

    def derive(self, name: str, value: Array) -> dict[str, Any]:
        """Return these covariances as a field, together with their `precisions_cholesky`."""
        stack = self.stack(value)
        return {name: self.public(stack), "precisions_cholesky": self.public(inverse_factor(stack))}


class Full(Structure):
    """Each component has any covariance matrix of its own."""

    diagonal = False

    def shape(self, k: int, d: int) -> Shape:
        """Return the shape of the covariances as users see them: a matrix for each component."""
        return (k, d, d)

    def fit(
        self, count: Array, scatter: Array, last: Array | None, regularize: Callable[[Array], Array]
    ) -> Array:
        """Return each component's own regularised estimate."""
        return map_matrices(lambda s, n: regularize(self.estimate(n, s)), scatter, count)

    def n_free(self, shape: Shape) -> int:
        """Return the number of free parameters: a triangle of each component's matrix."""
        k, d, _ = shape
        return k * d * (d + 1) // 2


class Tied(Structure):
    """All components share one covariance matrix."""

    diagonal = False
    shared = True
    moments = Pooled

    def shape(self, k: int, d: int) -> Shape:
        """Return the shape of the covariances as users see them: one matrix."""
        return (d, d)

    def n_free(self, shape: Shape) -> int:
        """Return the number of free parameters: a triangle of the one matrix."""
        d, _ = shape
        return d * (d + 1) // 2

    def estimate(self, count: Array, scatter: Array) -> Array:
        """Return the pooled covariance as a stack of one matrix, (1, d, d)."""
        return scatter.sum(axis=0, keepdims=True) / count.sum()

    def fit_runs(
        self,
        runs: Segments,
        count: Array,
        scatter: Array,
        last: Array | None,
        regularize: Callable[[Array], Array],
    ) -> Array:
        """Return each mixture's pooled covariance, once for each of its components."""
        return runs.repeat(regularize(average(runs.sum(scatter), runs.sum(count))))

    def stack(self, public: Array) -> Array:
        """Convert the one matrix that users see, (d, d), to a stack, (1, d, d)."""
        return public[None]

    def public(self, stack: Array) -> Array:
        """Convert a stack, (1, d, d), to the one matrix that users see, (d, d)."""
        return stack[0]


class Diagonal(Structure):
    """Each component has its own variance in each column, and no correlations."""

    diagonal = True

    def shape(self, k: int, d: int) -> Shape:
        """Return the shape of the covariances as users see them: each component's variances."""
        return (k, d)


class Spherical(Structure):
    """Each component has one variance for all columns. Its stack is (K, 1)."""

    diagonal = True
    scale_free = False

    def shape(self, k: int, d: int) -> Shape:
        """Return the shape of the covariances as users see them: one for each component."""
        return (k,)

    def estimate(self, count: Array, scatter: Array) -> Array:
        """Return each component's variance, averaged over the columns, (K, 1)."""
        return average(scatter.mean(axis=1, keepdims=True), count)

    def stack(self, public: Array) -> Array:
        """Convert the variances that users see, (K,), to a stack, (K, 1)."""
        return public[:, None]

    def public(self, stack: Array) -> Array:
        """Convert a stack, (K, 1), to the variances that users see, (K,)."""
        return stack[:, 0]

    def floor(self, columns: Array) -> Array:
        """Return the lowest allowed variance, (1,), which is the least of the columns' floors."""
        return columns.min(keepdims=True)
