"""mclust's other ten structures: Σ_k = λ_k · D_k · A_k · D_kᵀ (Celeux and Govaert, 1995).

A code's letters say whether the volume λ, the shape A and the orientation D are Equal in all
components, Variable, or the Identity. Each inner loop starts from the last covariances and never
lowers the objective, so it is safe to end one early.

Below, `free` is the stack of covariances that the components would have without a constraint, and
`shares`, (K,), are the components' shares of the rows.
"""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from daskem.core.checks import read_array
from daskem.core.matrices import gram, inverse_factor
from daskem.core.parameters import Shape
from daskem.core.statistics.base import average, per_component
from daskem.errors import ArgumentError
from daskem.families.elliptical.covariance import Diagonal, Full, Spherical, Structure, Tied
from daskem.kernels.arrays import Array
from daskem.kernels.components import map_batches
from daskem.kernels.lapack import jacobi_svd

# The next EM iteration goes on from wherever these limits stop a loop.
_MAX_ALTERNATIONS = 20
_MAX_ROTATION_SWEEPS = 4  # fewer, since plane rotations are dear
_TOLERANCE = 1e-12  # a smaller relative change is rounding


class Decomposed(Structure):
    """The covariance structure that one of mclust's three-letter codes names."""

    shared = True

    def __init__(self, code: str) -> None:
        self.code = code
        self.volume, self.form, self.orientation = code[0], code[1], code[2]
        self.diagonal = self.orientation == "I"
        self.scale_free = self.form != "I"

    def shape(self, k: int, d: int) -> Shape:
        """Return the shape of the covariances as users see them: whole matrices, for any code."""
        return (k, d, d)

    def n_free(self, shape: Shape) -> int:
        """Return the number of free parameters in the volumes, shapes and orientations."""
        k, d, _ = shape
        copies = {"I": 0, "E": 1, "V": k}
        n_volumes = copies[self.volume]
        n_axis_ratios = copies[self.form] * (d - 1)
        n_angles = copies[self.orientation] * d * (d - 1) // 2
        return n_volumes + n_axis_ratios + n_angles

    def stack(self, public: Array) -> Array:
        """Convert the matrices that users see to a stack, of diagonals if they are diagonal."""
        return np.diagonal(public, axis1=1, axis2=2) if self.diagonal else public

    def public(self, stack: Array) -> Array:
        """Convert a stack, which may hold only diagonals, to the whole matrices that users see."""
        return stack[:, None] * np.eye(stack.shape[1]) if self.diagonal else stack

    def read(self, label: str, value: Any, shape: Shape) -> Array:
        """Convert a user's matrices to float64. Raise unless definite, and diagonal if due."""
        matrices = read_array(label, value, shape)
        rounding = _TOLERANCE * np.abs(matrices).max()
        if not np.allclose(self.public(self.stack(matrices)), matrices, rtol=0, atol=rounding):
            raise ArgumentError(f"With {self.code!r}, {label} must be diagonal matrices.")
        self.check(label, matrices)
        return matrices

    def fit(
        self, count: Array, scatter: Array, last: Array | None, regularize: Callable[[Array], Array]
    ) -> Array:
        """Regularise each component's own covariance, and then constrain them to the structure."""
        # Regularising the result instead would break the structure.
        stack = regularize(average(scatter, count))
        nonempty = count > 0
        free = stack[nonempty]
        shares = count[nonempty] / count.sum()
        stack[nonempty] = self._constrain(shares, free, free if last is None else last[nonempty])
        return stack

    def _constrain(self, shares: Array, free: Array, last: Array) -> Array:
        """Return the stack of this structure that is likeliest, or likelier than the `last` one."""
        d = free.shape[1]
        log_sizes = np.log(last).sum(axis=1) if self.diagonal else np.linalg.slogdet(last)[1]
        volumes = np.exp((log_sizes - log_sizes.mean()) / d)
        if self.diagonal:
            return self._constrain_variances(shares, free, volumes)
        if self.code == "VEE":
            return _fit_proportional(shares, free, volumes)
        if self.code == "EVV":
            free_volumes = np.exp(np.linalg.slogdet(free)[1] / d)
            return free * per_component(shares @ free_volumes / free_volumes, free)
        if self.orientation == "V":
            batches = map_batches(lambda batch: list(map(_principal_axes, batch)), free)
            variances, axes = map(np.array, zip(*chain.from_iterable(batches), strict=True))
            return _from_axes(axes, self._constrain_variances(shares, variances, volumes))
        return self._fit_common_axes(shares, free, last)

    def _constrain_variances(self, shares: Array, free: Array, volumes: Array) -> Array:
        """Constrain each component's variances along its axes, (K, d), starting from `volumes`."""
        if self.form == "I":
            return np.full_like(free, (shares @ free).mean())
        if self.form == "V" and self.volume == "V":
            return free
        if self.form == "V":
            free_volumes = np.exp(np.log(free).mean(axis=1, keepdims=True))
            return free / free_volumes * (shares @ free_volumes)
        if self.volume == "E":
            return np.tile(shares @ free, (len(shares), 1))
        return _fit_proportional(shares, free, volumes)

    def _fit_common_axes(self, shares: Array, free: Array, last: Array) -> Array:
        """Fit covariances that have the same principal axes, by Jacobi's plane rotations."""
        # Matrices that share their axes share them with a generic combination.
        generic = (1 + np.sin(np.arange(len(shares))) / 2) / np.trace(last, axis1=1, axis2=2)
        _, axes = _principal_axes(np.tensordot(generic, last, 1))
        rotated = axes.T @ free @ axes

        def variances() -> Array:
            """Return the constrained variances along the current axes, (K, d)."""
            diagonals = np.abs(np.diagonal(rotated, axis1=1, axis2=2))
            return self._constrain_variances(shares, diagonals, shares)

        for _ in range(_MAX_ROTATION_SWEEPS):
            largest_angle = 0.0
            for i, j in _disjoint_pairs(len(axes)):
                # These angles minimise Σ n_k tr(S_k Σ_k⁻¹), each in its own plane.
                precisions = shares[:, None] / variances()
                contrast = precisions[:, j] - precisions[:, i]
                across = (contrast * 2 * rotated[:, i, j]).sum(axis=0)
                along = (contrast * (rotated[:, i, i] - rotated[:, j, j])).sum(axis=0)
                angles = np.arctan2(across, along) / 2
                for matrices in (axes, rotated, rotated.mT):
                    _rotate_columns(matrices, (i, j), angles)
                largest_angle = max(largest_angle, np.abs(angles).max(initial=0))
            if largest_angle**2 < _TOLERANCE:
                break
        return _from_axes(axes, variances())


def _fit_proportional(shares: Array, free: Array, volumes: Array) -> Array:
    """Fit covariances λ_k · C, by updating C and the `volumes` λ in turn."""
    for _ in range(_MAX_ALTERNATIONS):
        last_volumes = volumes
        common = np.tensordot(shares / volumes, free, 1)
        inverse = gram(inverse_factor(common[None]))[0]
        volumes = np.tensordot(free, inverse, inverse.ndim) / len(common)
        if np.abs(volumes / last_volumes - 1).max() < _TOLERANCE:
            break
    return per_component(volumes, free) * common


def _principal_axes(matrix: Array) -> tuple[Array, Array]:
    """Return sorted eigenvalues and their vectors. `eigh` would lose those of the small columns."""
    roots, axes = jacobi_svd(np.linalg.cholesky(matrix).T)
    order = np.argsort(roots)
    return roots[order] ** 2, axes[:, order]


def _from_axes(axes: Array, variances: Array) -> Array:
    """Return the covariances, (K, d, d), that have these variances, (K, d), along these axes."""
    return gram(axes * np.sqrt(variances)[:, None, :])


def _rotate_columns(matrices: Array, pairs: tuple[Array, Array], angles: Array) -> None:
    """Rotate pairs of columns in place, each by its angle."""
    i, j = pairs
    first, second = matrices[..., i], matrices[..., j]
    matrices[..., i] = first * np.cos(angles) + second * np.sin(angles)
    matrices[..., j] = second * np.cos(angles) - first * np.sin(angles)


def _disjoint_pairs(d: int) -> Iterator[tuple[Array, Array]]:
    """Yield every pair of d axes once, in rounds of pairs that have no axis in common."""
    first = np.arange(d)
    for total in range(d):
        second = (total - first) % d
        yield first[first < second], second[first < second]


#: Every covariance structure, under scikit-learn's name or mclust's code.
STRUCTURES: dict[str, Structure] = {
    "full": Full(),
    "tied": Tied(),
    "diag": Diagonal(),
    "spherical": Spherical(),
}
STRUCTURES |= dict(zip(["VVV", "EEE", "VVI", "VII"], STRUCTURES.values(), strict=True))
STRUCTURES |= {
    code: Decomposed(code)
    for code in ("EII", "EEI", "VEI", "EVI", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV")
}
