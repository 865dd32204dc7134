"""Linear algebra on stacks of covariance matrices, (K, d, d), or of their diagonals, (K, d).

Large stacks are worked on by components, on as many threads as `component_threads` allows.
"""

from collections.abc import Iterable

import numpy as np

from daskem.errors import ArgumentError
from daskem.kernels.arrays import Array
from daskem.kernels.components import map_batches, map_matrices
from daskem.kernels.lapack import invert_upper

_ROUNDING = 1e-14  # an eigenvalue below this share of the largest would not survive a factorisation
_MAX_SCREENED_SIZE = 8  # to eliminate in so small a matrix costs less than a call to factor it
_MAX_ASYMMETRY = 1e-5  # in a correlation, which allows for matrices that were inverted in float32


def as_matrix(diagonal: Array, like: Array) -> Array:
    """Return the diagonal matrix with these entries, in the layout of the stack `like`."""
    return diagonal if like.ndim == 2 else np.diag(diagonal)


def diagonals(stack: Array) -> Array:
    """Return the diagonal of each matrix, (K, d)."""
    return stack if stack.ndim == 2 else stack.diagonal(0, 1, 2)


def eigenvalues(stack: Array) -> Array:
    """Return the eigenvalues of each symmetric matrix, (K, d)."""
    return stack if stack.ndim == 2 else np.concatenate(map_batches(np.linalg.eigvalsh, stack))


def in_units(stack: Array, variances: Array) -> Array:
    """Rescale the matrices' rows and columns so that `variances`, (d,) or (K, d), become 1."""
    deviations = np.sqrt(variances)
    units = variances if stack.ndim == 2 else deviations[..., :, None] * deviations[..., None, :]
    with np.errstate(over="ignore"):  # a sphere has the floor of its narrowest column
        return stack / units


def floor_eigenvalues(floor: Array, stack: Array) -> Array:
    """Return the likeliest covariances that satisfy Σ ≥ diag(floor), by lifting low eigenvalues.

    Unlike adding to the diagonal, this is still an M-step, so the objective cannot fall.
    """
    if stack.ndim == 2:
        return np.maximum(stack, floor)
    return map_matrices(lambda batch: _lift_eigenvalues(floor, batch), stack)


def _lift_eigenvalues(floor: Array, stack: Array) -> Array:
    """Return whole matrices, with those of their eigenvalues lifted that lie under the floor."""
    floors = np.maximum(floor, _ROUNDING * diagonals(stack))
    scaled = in_units(stack, floors)
    if _have_cholesky_factors(scaled, margin=1.0):
        return stack
    low = _indefinite(scaled, margin=1.0)
    values, vectors = np.linalg.eigh(scaled[low])
    lifts = np.maximum(np.maximum(1.0, _ROUNDING * values[:, -1:]) - values, 0.0)
    roots = vectors * np.sqrt(lifts)[:, None, :] * np.sqrt(floors[low, :, None])
    lifted = stack.copy()
    lifted[low] += roots @ roots.mT
    return lifted


def _indefinite(stack: Array, margin: float) -> list[int]:
    """Return which matrices are not definite with `margin` off their diagonals. Some must be so."""
    if len(stack) == 1:
        return [0]
    suspects: Iterable[int] = range(len(stack))
    if stack.shape[1] <= _MAX_SCREENED_SIZE and np.isfinite(stack).all():
        margins = margin + _ROUNDING * diagonals(stack).sum(axis=1)
        suspects = np.flatnonzero(~_have_positive_pivots(stack, margins)).tolist()
    return [k for k in suspects if not _have_cholesky_factors(stack[k : k + 1], margin)]


def _have_positive_pivots(stack: Array, margins: Array) -> Array:
    """Return which matrices, (K,), are definite with their margins off, by eliminating in all."""
    rest = stack.T - margins * np.eye(stack.shape[1])[:, :, None]
    is_definite = np.ones(len(stack), bool)
    with np.errstate(all="ignore"):
        while len(rest):
            is_definite &= rest[0, 0] > 0
            rest = rest[1:, 1:] - rest[1:, :1] / rest[0, 0] * rest[:1, 1:]
    return is_definite


def inverse_factor(stack: Array) -> Array:
    """Return upper triangular U with U·Uᵀ = Σ⁻¹. Raise `LinAlgError` if Σ is not definite."""
    if stack.ndim == 3:
        return map_matrices(lambda batch: invert_upper(np.linalg.cholesky(batch).mT), stack)
    if not (stack > 0).all():
        raise np.linalg.LinAlgError
    return 1 / np.sqrt(stack)


def log_determinants(factors: Array) -> Array:
    """Return ln |U| for each of a stack of triangular matrices, (K,)."""
    return np.log(diagonals(factors)).sum(axis=1)


def gram(factors: Array) -> Array:
    """Return U·Uᵀ for each of a stack of matrices."""
    if factors.ndim == 2:
        return factors**2
    return map_matrices(lambda batch: batch @ batch.mT, factors)


def is_definite(stack: Array, margin: Array | float = 0.0) -> bool:
    """Return whether all matrices are positive definite with `margin` off their diagonals."""
    if stack.ndim == 2:
        return bool((stack > margin).all())
    return all(map_batches(lambda batch: _have_cholesky_factors(batch, margin), stack))


def _have_cholesky_factors(stack: Array, margin: Array | float) -> bool:
    """Return whether whole matrices all can be factored, with `margin` off their diagonals."""
    lowered = stack.copy()
    lowered.reshape(len(stack), -1)[:, :: stack.shape[1] + 1] -= margin  # their diagonals
    try:
        return bool(np.linalg.cholesky(lowered)[:, -1, -1].min() > 0)  # NaN raises nothing
    except np.linalg.LinAlgError:
        return False


def first_indefinite(stack: Array) -> int | None:
    """Return the position of the first matrix that is not symmetric and positive definite."""
    if _are_covariances(stack):
        return None
    return next(k for k in range(len(stack)) if not _are_covariances(stack[[k]]))


def check_definite(name: str, stack: Array) -> None:
    """Raise `ArgumentError` unless every matrix is symmetric and positive definite."""
    if (k := first_indefinite(stack)) is not None:
        raise ArgumentError(
            f"{name} must be symmetric and positive definite, but entry {k} is "
            f"{np.array2string(stack[k], threshold=16, separator=', ')}. Correct it, or leave it "
            "out to have it estimated."
        )


def _are_covariances(stack: Array) -> bool:
    """Return whether all matrices are positive definite, and symmetric up to rounding."""
    if not is_definite(stack):
        return False
    if stack.ndim == 2 or (stack == stack.mT).all():
        return True
    deviations = np.sqrt(diagonals(stack))
    tolerances = _MAX_ASYMMETRY * deviations[:, None] * deviations[..., None]
    return not (np.abs(stack - stack.mT) > tolerances).any()
