"""How covariance matrices move within their structure. Steps are (B, K, m), as in `charts.py`."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import helmert

from daskem.families.elliptical.decomposed import Decomposed
from daskem.kernels.arrays import Array
from daskem.kernels.lapack import jacobi_svd


def move_full(roots: Array, steps: Array) -> Array:
    """Return L·T·Tᵀ·Lᵀ for Cholesky factors L, (K, d, d), and a triangular T near the identity."""
    d = roots.shape[1]
    rows, columns = np.tril_indices(d)
    triangles = np.zeros((*steps.shape[:2], d, d))
    triangles[..., rows, columns] = np.where(rows == columns, np.exp(steps), steps)
    moved = roots @ triangles
    return moved @ moved.mT


@dataclass(frozen=True, eq=False)
class DecomposedMove:
    """Moves Σ_k = λ_k · D_k · A_k · D_kᵀ by its volume λ, its shape A and its orientation D."""

    variances: Array  # along each component's axes, (K, d)
    axes: Array | None  # (K, d, d), unless the matrices are diagonal
    #: How the slots of the volume and the shape change the logarithms of the variances, (m₁, d).
    contrasts: Array
    #: The angle by which each further slot turns a pair of axes, (K, m₂).
    angles: Array
    is_shared: Array  # (m₁ + m₂,)

    @classmethod
    def of(cls, structure: Decomposed, stack: Array) -> Self:
        """Decompose a stack of covariances that has this structure."""
        k, d = stack.shape[:2]
        shape = np.empty((0, d)) if structure.form == "I" else helmert(d)
        variances, axes, angles = stack, None, np.empty((k, 0))
        if not structure.diagonal:
            variances, axes = _decompose(stack, has_common_axes=structure.orientation == "E")
            # Turning two axes of very different variances changes the density very fast.
            first, second = np.triu_indices(d, 1)
            ratios = np.sqrt(variances[:, first] / variances[:, second])
            angles = 1 / np.maximum(np.abs(ratios - 1 / ratios), 1.0)
            if structure.orientation == "E":
                angles = np.tile(angles.min(axis=0), (k, 1))
        letters = np.repeat(list(structure.code), [1, len(shape), angles.shape[1]])
        return cls(variances, axes, np.vstack([np.ones(d), shape]), angles, letters == "E")

    def __call__(self, steps: Array) -> Array:
        """Return the stack after each move: (B, K, d, d), or (B, K, d) if it is diagonal."""
        stretches, turns = np.split(steps, [len(self.contrasts)], axis=2)
        variances = self.variances * np.exp(stretches @ self.contrasts)
        if self.axes is None:
            return variances
        d = variances.shape[2]
        first, second = np.triu_indices(d, 1)
        skew = np.zeros((*steps.shape[:2], d, d))
        skew[..., first, second] = turns * self.angles / 2
        skew = skew - skew.mT
        rotations = np.linalg.solve(np.eye(d) - skew, np.eye(d) + skew)  # Cayley's transform
        roots = self.axes @ rotations * np.sqrt(variances)[..., None, :]
        return roots @ roots.mT


def _decompose(stack: Array, *, has_common_axes: bool) -> tuple[Array, Array]:
    """Return the variances, (K, d), along each component's axes, (K, d, d), in matching orders."""
    if has_common_axes:  # matrices that share their axes share them with a generic combination
        generic = (1 + np.sin(np.arange(len(stack))) / 2) / np.trace(stack, axis1=1, axis2=2)
        axes = np.stack([_sorted_axes(np.tensordot(generic, stack, 1))] * len(stack))
    else:
        axes = np.stack(list(map(_sorted_axes, stack)))
    return ((np.linalg.cholesky(stack).mT @ axes) ** 2).sum(axis=1), axes


def _sorted_axes(covariance: Array) -> Array:
    """Return a covariance's eigenvectors as columns, from the narrowest to the widest."""
    roots, axes = jacobi_svd(np.linalg.cholesky(covariance).T)
    return axes[:, np.argsort(roots)]
