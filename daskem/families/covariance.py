"""Covariance structures. They differ in the M-step only, and share the kernels.

Here a stack of matrices is (n, d, d), or (n, d) when they are diagonal; n is K, or 1 when all
components share one. `Structure.shape` is the shape that users see, which is scikit-learn's.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from scipy.linalg.lapack import dtrtri

from daskem.errors import ArgumentError
from daskem.families.moments import Moments, Pooled, definite, diagonals
from daskem.families.statistics import average
from daskem.kernels.arrays import Array

_ROUNDING = 1e-14  # an eigenvalue below this share of the largest would not survive a factorisation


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


def as_matrix(diagonal: Array, like: Array) -> Array:
    """Return the diagonal matrix with these entries, in the layout of the stack `like`."""
    return diagonal if like.ndim == 2 else np.diag(diagonal)


def in_units(stack: Array, variances: Array) -> Array:
    """Rescale the columns so that `variances`, (d,) or one line for each matrix, become 1."""
    deviations = np.sqrt(variances)
    units = variances if stack.ndim == 2 else deviations[..., :, None] * deviations[..., None, :]
    with np.errstate(over="ignore"):  # a sphere has the floor of its narrowest column
        return stack / units


def raise_to(floor: Array, stack: Array) -> Array:
    """Maximise the likelihood subject to Σ ≥ diag(floor), by lifting the low eigenvalues.

    Unlike adding to the diagonal, this is still an M-step, so the objective cannot fall.
    """
    if stack.ndim == 2:
        return np.maximum(stack, floor)
    floors = np.maximum(floor, _ROUNDING * diagonals(stack))
    scaled = in_units(stack, floors)
    if definite(scaled, 1.0):
        return stack
    low = [k for k in range(len(stack)) if not definite(scaled[k : k + 1], 1.0)]
    values, vectors = np.linalg.eigh(scaled[low])
    lift = np.maximum(np.maximum(1.0, _ROUNDING * values[:, -1:]) - values, 0.0)
    root, stack = vectors * np.sqrt(lift)[:, None, :] * np.sqrt(floors[low, :, None]), stack.copy()
    stack[low] += root @ root.mT
    return stack


def log_determinants(factors: Array) -> Array:
    """Return ln |U| for each of a stack of triangular matrices."""
    return np.log(diagonals(factors)).sum(axis=1)


def inverse_factor(stack: Array) -> Array:
    """Return upper triangular U with U·Uᵀ = Σ⁻¹. Raise `LinAlgError` if Σ is not definite."""
    if stack.ndim == 3:
        return np.array([dtrtri(lower, lower=1)[0].T for lower in np.linalg.cholesky(stack)])
    if not (stack > 0).all():
        raise np.linalg.LinAlgError
    return 1 / np.sqrt(stack)


def gram(factors: Array) -> Array:
    """Return U·Uᵀ."""
    return factors**2 if factors.ndim == 2 else factors @ factors.mT


def first_indefinite(stack: Array) -> int | None:
    """Return the place of the first matrix that is not symmetric and positive definite."""
    return None if _valid(stack) else next(k for k in range(len(stack)) if not _valid(stack[[k]]))


def _valid(stack: Array) -> bool:
    if not definite(stack):
        return False
    if stack.ndim == 2 or (stack == stack.mT).all():
        return True
    deviations = np.sqrt(diagonals(stack))
    return not (np.abs(stack - stack.mT) > 1e-5 * deviations[:, None] * deviations[..., None]).any()


def check_definite(name: str, stack: Array) -> None:
    if (k := first_indefinite(stack)) is not None:
        raise ArgumentError(
            f"{name} must be symmetric and positive definite, but entry {k} is "
            f"{np.array2string(stack[k], threshold=16, separator=', ')}. Correct it, or leave it "
            "out to have it estimated."
        )
