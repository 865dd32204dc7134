"""mclust's other ten structures: Σ_k = λ_k · D_k · A_k · D_kᵀ (Celeux and Govaert, 1995).

A code's letters say whether the volume λ, the shape A and the orientation D are Equal in all
components, Variable, or the Identity. Each inner loop starts from the last covariances and never
lowers the objective, so it is safe to end one early.

Below, the arrays hold R mixtures of K components, of which a fit has one. `free`, (R, K, ...), are
the covariances that the components would have without a constraint, and `shares`, (R, K), are the
components' shares of the rows. A mixture with fewer components is padded with shares of 0.
"""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from daskem.core.checks import read_array
from daskem.core.matrices import gram, inverse_factor
from daskem.core.parameters import Shape
from daskem.core.segments import Segments
from daskem.core.statistics.base import average
from daskem.errors import ArgumentError
from daskem.families.elliptical.covariance import Diagonal, Full, Spherical, Structure, Tied
from daskem.kernels.arrays import Array
from daskem.kernels.components import map_batches
from daskem.kernels.lapack import jacobi_svd

# The next EM iteration goes on from wherever these limits stop a loop.
_MAX_ALTERNATIONS = 20
_ALTERNATIONS_PER_SWEEP = 5  # of plane rotations, which are dear
_MAX_STACKED_ALTERNATIONS = 2  # where many starts are compared, and so need only go uphill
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
        free = stack[nonempty][None]
        shares = count[nonempty][None] / count.sum()
        start = free if last is None else last[nonempty][None]
        stack[nonempty] = self._constrain(shares, free, start, _MAX_ALTERNATIONS)[0]
        return stack

    def fit_runs(
        self,
        runs: Segments,
        count: Array,
        scatter: Array,
        last: Array | None,
        regularize: Callable[[Array], Array],
    ) -> Array:
        """Constrain the covariances of all mixtures at once, in fewer inner steps than `fit`."""
        if not (count > 0).all():
            return super().fit_runs(runs, count, scatter, last, regularize)
        free = runs.pad(regularize(average(scatter, count)))
        shares = runs.pad(runs.shares(count)) * runs.mask
        start = free if last is None else runs.pad(last)
        return self._constrain(shares, free, start, _MAX_STACKED_ALTERNATIONS)[runs.mask]

    def _constrain(self, shares: Array, free: Array, last: Array, max_steps: int) -> Array:
        """Return the covariances of this structure that are likeliest, or likelier than `last`."""
        d = free.shape[2]
        if self.code == "EVV":
            free_volumes = np.exp(np.linalg.slogdet(free)[1] / d)
            return free * (_mean(shares, free_volumes) / free_volumes)[..., None, None]
        if self.orientation == "E" and self.form == "V":
            n_sweeps = max(max_steps // _ALTERNATIONS_PER_SWEEP, 1)
            return self._fit_common_axes(shares, free, last, n_sweeps)
        constrained, axes = _principal_axes(free) if self.orientation == "V" else (free, None)
        if self.volume == "V":  # which leaves VEI, VEE and VEV, with one shape for all components
            log_sizes = np.log(last).sum(axis=2) if self.diagonal else np.linalg.slogdet(last)[1]
            volumes = np.exp((log_sizes - log_sizes.mean(axis=1, keepdims=True)) / d)
            constrained = _fit_proportional(shares, constrained, volumes, max_steps)
        else:
            constrained = self._with_equal_volumes(shares, constrained)
        return constrained if axes is None else _from_axes(axes, constrained)

    def _with_equal_volumes(self, shares: Array, free: Array) -> Array:
        """Constrain the variances along each component's axes, (R, K, d), to one volume."""
        if self.form == "V":
            free_volumes = np.exp(np.log(free).mean(axis=2, keepdims=True))
            return free / free_volumes * _mean(shares, free_volumes)
        common = _mean(shares, free)
        return np.full(
            free.shape, common.mean(axis=2, keepdims=True) if self.form == "I" else common
        )

    def _fit_common_axes(self, shares: Array, free: Array, last: Array, n_sweeps: int) -> Array:
        """Fit covariances that have the same principal axes, by Jacobi's plane rotations."""
        # Matrices that share their axes share them with a generic combination.
        generic = (1 + np.sin(np.arange(shares.shape[1])) / 2) / np.trace(last, axis1=2, axis2=3)
        _, axes = _principal_axes(_mean(generic * (shares > 0), last))
        rotated = axes.mT @ free @ axes

        def variances() -> Array:
            """Return the constrained variances along the current axes, (R, K, d)."""
            own = np.abs(np.diagonal(rotated, axis1=2, axis2=3))
            return own if self.volume == "V" else self._with_equal_volumes(shares, own)

        for _ in range(n_sweeps):
            largest_angle = 0.0
            for i, j in _disjoint_pairs(free.shape[2]):
                # These angles minimise Σ n_k tr(S_k Σ_k⁻¹), each in its own plane.
                precisions = shares[..., None] / variances()
                contrast = precisions[..., j] - precisions[..., i]
                across = (contrast * 2 * rotated[..., i, j]).sum(axis=1)
                along = (contrast * (rotated[..., i, i] - rotated[..., j, j])).sum(axis=1)
                angles = np.arctan2(across, along)[:, None, None] / 2
                cosines, sines = np.cos(angles), np.sin(angles)
                for matrices in (axes, rotated, rotated.mT):
                    first, second = matrices[..., i], matrices[..., j]
                    matrices[..., i] = first * cosines + second * sines
                    matrices[..., j] = second * cosines - first * sines
                largest_angle = max(largest_angle, np.abs(angles).max(initial=0))
            if largest_angle**2 < _TOLERANCE:
                break
        return _from_axes(axes, variances())


def _mean(shares: Array, values: Array) -> Array:
    """Return the weighted mean of each mixture's values, (R, K, ...), as (R, 1, ...)."""
    means = shares[:, None] @ values.reshape(*shares.shape, -1)
    return means.reshape(len(shares), 1, *values.shape[2:])


def _fit_proportional(shares: Array, free: Array, volumes: Array, max_steps: int) -> Array:
    """Fit covariances λ_k · C, by updating C and the `volumes` λ, (R, K), in turn."""
    flat = free.reshape(*shares.shape, -1)
    for _ in range(max_steps):
        last_volumes = volumes
        common = _mean(shares / volumes, free)
        inverse = gram(inverse_factor(common[:, 0]))
        volumes = np.vecdot(flat, inverse.reshape(len(flat), 1, -1)) / free.shape[2]
        if np.abs(volumes / last_volumes - 1).max() < _TOLERANCE:
            break
    return volumes.reshape(*shares.shape, *[1] * (free.ndim - 2)) * common


def _principal_axes(matrices: Array) -> tuple[Array, Array]:
    """Return sorted eigenvalues and their vectors. `eigh` would lose those of the small columns."""

    def decompose(batch: Array) -> list[tuple[Array, Array]]:
        """Return the singular values and vectors of some matrices' Cholesky factors."""
        return list(map(jacobi_svd, np.linalg.cholesky(batch).mT))

    batches = map_batches(decompose, matrices.reshape(-1, *matrices.shape[2:]))
    roots, axes = map(np.array, zip(*chain.from_iterable(batches), strict=True))
    order = np.argsort(roots)
    roots = np.take_along_axis(roots, order, axis=1)
    axes = np.take_along_axis(axes, order[:, None], axis=2)
    return roots.reshape(matrices.shape[:3]) ** 2, axes.reshape(matrices.shape)


def _from_axes(axes: Array, variances: Array) -> Array:
    """Return the covariances, (R, K, d, d), with these variances, (R, K, d), along these axes."""
    roots = axes * np.sqrt(variances)[:, :, None]
    return gram(roots.reshape(-1, *roots.shape[2:])).reshape(roots.shape)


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
