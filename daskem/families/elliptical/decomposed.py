"""mclust's other ten structures: Σ_k = λ_k · D_k · A_k · D_kᵀ (Celeux and Govaert, 1995).

A code's letters say whether the volume λ, the shape A and the orientation D are Equal in all
components, Variable, or the Identity. Each inner loop starts from the last covariances and only
climbs, so the objective cannot fall when one ends early.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.linalg.lapack import dgejsv

from daskem.core.matrices import gram, inverse_factor
from daskem.core.statistics import average, per_component
from daskem.families.elliptical import covariance
from daskem.kernels.arrays import Array

_SWEEPS = 20
_TURNS = 4  # sweeps of plane rotations, which are dear; the next iteration goes on from them
_SETTLED = 1e-12


class Decomposed(covariance.Structure):
    separate = False

    def __init__(self, code: str) -> None:
        self.volume, self.form, self.orientation = code[0], code[1], code[2]
        self.diagonal, self.scale_free = self.orientation == "I", self.form != "I"

    def shape(self, k: int, d: int) -> tuple[int, ...]:
        return (k, d, d)

    def n_parameters(self, k: int, d: int) -> int:
        copies = {"I": 0, "E": 1, "V": k}
        turns = d * (d - 1) // 2
        return copies[self.volume] + copies[self.form] * (d - 1) + copies[self.orientation] * turns

    def stack(self, public: Array) -> Array:
        return np.diagonal(public, axis1=1, axis2=2) if self.diagonal else public

    def public(self, stack: Array) -> Array:
        return stack[:, None] * np.eye(stack.shape[1]) if self.diagonal else stack

    def fit(
        self, count: Array, scatter: Array, last: Array | None, regularise: Callable[[Array], Array]
    ) -> Array:
        # Regularising the result instead would break the structure.
        stack, live = regularise(average(scatter, count)), count > 0
        own, n = stack[live], count[live] / count.sum()
        last = own if last is None else last[live]
        logs = np.log(last).sum(axis=1) if self.diagonal else np.linalg.slogdet(last)[1]
        volumes = np.exp((logs - logs.mean()) / own.shape[1])
        if self.diagonal:
            stack[live] = self._along_axes(n, own, volumes)
        elif self.form + self.orientation == "EE":
            stack[live] = _proportional(n, own, volumes)
        elif self.form + self.orientation == "VV":
            sizes = np.exp(np.linalg.slogdet(own)[1] / own.shape[1])
            stack[live] = own * per_component(n @ sizes / sizes, own)
        elif self.orientation == "V":
            values, axes = map(np.array, zip(*map(_principal, own), strict=True))
            stack[live] = _compose(axes, self._along_axes(n, values, volumes))
        else:
            stack[live] = self._common_axes(n, own, last)
        return stack

    def _along_axes(self, n: Array, own: Array, volumes: Array) -> Array:
        """Constrain each component's variances along its axes, (K, d). The shares `n` sum to 1."""
        if self.form == "I":
            return np.full_like(own, (n @ own).mean())
        if self.form == "V":
            sizes = np.exp(np.log(own).mean(axis=1, keepdims=True))
            return own if self.volume == "V" else own / sizes * (n @ sizes)
        return (
            np.tile(n @ own, (len(n), 1)) if self.volume == "E" else _proportional(n, own, volumes)
        )

    def _common_axes(self, n: Array, own: Array, last: Array) -> Array:
        # Matrices that share their axes share them with a generic combination.
        mix = (1 + np.sin(np.arange(len(n))) / 2) / np.trace(last, axis1=1, axis2=2)
        axes = _principal(np.tensordot(mix, last, 1))[1]
        turned = axes.T @ own @ axes

        def variances() -> Array:
            return self._along_axes(n, np.abs(np.diagonal(turned, axis1=1, axis2=2)), n)

        for _ in range(_TURNS):
            largest = 0.0
            for i, j in _rounds(len(axes)):
                # The angles that minimise Σ n_k tr(S_k Σ_k⁻¹), each in its own plane.
                precisions = n[:, None] / variances()
                contrast = precisions[:, j] - precisions[:, i]
                across = (contrast * 2 * turned[:, i, j]).sum(axis=0)
                along = (contrast * (turned[:, i, i] - turned[:, j, j])).sum(axis=0)
                angles = np.arctan2(across, along) / 2
                for matrices in (axes, turned, turned.mT):
                    a, b = matrices[..., i], matrices[..., j]
                    matrices[..., i] = a * np.cos(angles) + b * np.sin(angles)
                    matrices[..., j] = b * np.cos(angles) - a * np.sin(angles)
                largest = max(largest, np.abs(angles).max(initial=0))
            if largest**2 < _SETTLED:
                break
        return _compose(axes, variances())


def _proportional(n: Array, own: Array, volumes: Array) -> Array:
    """Fit λ_k · C, by turns."""
    for _ in range(_SWEEPS):
        common, before = np.tensordot(n / volumes, own, 1), volumes
        inverse = gram(inverse_factor(common[None]))[0]
        volumes = np.tensordot(own, inverse, inverse.ndim) / len(common)
        if np.abs(volumes / before - 1).max() < _SETTLED:
            break
    return per_component(volumes, own) * common


def _principal(matrix: Array) -> tuple[Array, Array]:
    """Return sorted eigenvalues and their vectors. `eigh` would lose those of the small columns."""
    # Jacobi's SVD, for scaled columns, without left vectors, and with nothing rounded to zero.
    roots, _, axes, work, _, _ = dgejsv(
        np.linalg.cholesky(matrix).T, joba=0, jobu=3, jobr=0, jobp=0
    )
    order = np.argsort(roots)
    return (roots[order] * work[0] / work[1]) ** 2, axes[:, order]


def _compose(axes: Array, variances: Array) -> Array:
    roots = axes * np.sqrt(variances)[:, None, :]
    return roots @ roots.mT


def _rounds(d: int) -> Iterator[tuple[Array, Array]]:
    """Yield every pair of axes once, in rounds of pairs that have no axis in common."""
    first = np.arange(d)
    for total in range(d):
        second = (total - first) % d
        yield first[first < second], second[first < second]


STRUCTURES: dict[str, covariance.Structure] = {
    "full": covariance.Full(),
    "tied": covariance.Tied(),
    "diag": covariance.Diagonal(),
    "spherical": covariance.Spherical(),
}
STRUCTURES |= dict(zip(["VVV", "EEE", "VVI", "VII"], STRUCTURES.values(), strict=True))
STRUCTURES |= {
    code: Decomposed(code)
    for code in ("EII", "EEI", "VEI", "EVI", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV")
}
