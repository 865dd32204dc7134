"""Covariance structures. They differ in the M-step only, and share the kernels.

Here a stack of matrices is (n, d, d), or (n, d) when they are diagonal; n is K, or 1 when all
components share one. `Structure.shape` is the shape that users see, which is scikit-learn's.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

from daskem.core.moments import Moments, Pooled
from daskem.core.statistics import average
from daskem.kernels.arrays import Array


class Structure(ABC):
    diagonal: bool
    #: Whether rescaling one column only rescales the fit.
    scale_free = True
    #: Whether each component's matrix is free of the others.
    separate = True
    #: The statistics that it needs.
    moments: type[Moments] = Moments

    @abstractmethod
    def shape(self, k: int, d: int) -> tuple[int, ...]: ...

    @abstractmethod
    def n_parameters(self, k: int, d: int) -> int: ...

    def estimate(self, count: Array, scatter: Array) -> Array:
        """Return the stack of this structure that maximises the likelihood."""
        return average(scatter, count)

    def fit(
        self, count: Array, scatter: Array, last: Array | None, regularise: Callable[[Array], Array]
    ) -> Array:
        """Return the regularised estimate. A structure with no closed form starts from `last`."""
        return regularise(self.estimate(count, scatter))

    def stack(self, public: Array) -> Array:
        return public

    def public(self, stack: Array) -> Array:
        return stack

    def floor(self, columns: Array) -> Array:
        """Return the diagonal of the lowest allowed matrix, given a floor for each column."""
        return columns


class Full(Structure):
    diagonal = False

    def shape(self, k: int, d: int) -> tuple[int, ...]:
        return (k, d, d)

    def n_parameters(self, k: int, d: int) -> int:
        return k * d * (d + 1) // 2


class Tied(Structure):
    diagonal = False
    separate = False
    moments = Pooled

    def shape(self, k: int, d: int) -> tuple[int, ...]:
        return (d, d)

    def n_parameters(self, k: int, d: int) -> int:
        return d * (d + 1) // 2

    def estimate(self, count: Array, scatter: Array) -> Array:
        return scatter.sum(axis=0, keepdims=True) / count.sum()

    def stack(self, public: Array) -> Array:
        return public[None]

    def public(self, stack: Array) -> Array:
        return stack[0]


class Diagonal(Structure):
    diagonal = True

    def shape(self, k: int, d: int) -> tuple[int, ...]:
        return (k, d)

    def n_parameters(self, k: int, d: int) -> int:
        return k * d


class Spherical(Structure):
    diagonal = True
    scale_free = False

    def shape(self, k: int, d: int) -> tuple[int, ...]:
        return (k,)

    def n_parameters(self, k: int, d: int) -> int:
        return k

    def estimate(self, count: Array, scatter: Array) -> Array:
        return average(scatter.mean(axis=1, keepdims=True), count)

    def stack(self, public: Array) -> Array:
        return public[:, None]

    def public(self, stack: Array) -> Array:
        return stack[:, 0]

    def floor(self, columns: Array) -> Array:
        return columns.min(keepdims=True)
