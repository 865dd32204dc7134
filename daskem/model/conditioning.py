"""Parts of a Gaussian mixture: some of its columns, and the others given those."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from daskem.families.elliptical.base import GaussianParams
from daskem.families.elliptical.gaussian import Gaussian
from daskem.kernels.arrays import Array


def matrices(family: Gaussian, params: GaussianParams) -> Array:
    """Return the covariances as (K, d, d)."""
    (k, d), stack = params.means.shape, family.structure.stack(params.covariances)
    return np.broadcast_to(stack[:, None] * np.eye(d) if stack.ndim == 2 else stack, (k, d, d))


def marginal_gaussians(
    family: Gaussian, params: GaussianParams, kept: list[int]
) -> tuple[Gaussian, GaussianParams]:
    """Return the components over the kept columns, in a structure that they still have."""
    stack = family.structure.stack(params.covariances)
    if stack.ndim == 3:
        stack = stack[:, kept][:, :, kept]
    elif stack.shape[1] > 1:
        stack = stack[:, kept]
    # Equal volumes and orientations are lost with the other columns.
    widened = {"EVI": "diag", "VEI": "VEI", "VEE": "VEE", "EII": "EII", "EEI": "EEI"}
    lost = family.structure.shared and len(stack) > 1
    part = Gaussian(widened.get(family.covariance, "full") if lost else family.covariance)
    return part, part.factored(params.means[:, kept], stack)


@dataclass(frozen=True)
class ConditionalGaussians:
    """Within component k, the other columns are N(mean_k + (x − centre_k) · slopes_k, Σ_k)."""

    centres: Array  # (K, given)
    slopes: Array  # (K, given, others)
    means: Array  # (K, others)
    covariances: Array  # (K, others, others)

    @classmethod
    def of(cls, family: Gaussian, params: GaussianParams, given: list[int]) -> Self:
        g, order = len(given), given + [j for j in range(params.means.shape[1]) if j not in given]
        roots = np.linalg.cholesky(matrices(family, params)[:, order][:, :, order])
        slopes, rest = np.linalg.solve(roots[:, :g, :g].mT, roots[:, g:, :g].mT), roots[:, g:, g:]
        return cls(params.means[:, given], slopes, params.means[:, order[g:]], rest @ rest.mT)

    def component_means(self, rows: Array, resp: Array = None) -> Array:
        """Return (n, K, others)."""
        return ((rows - self.centres[:, None]) @ self.slopes).transpose(1, 0, 2) + self.means

    def mean(self, rows: Array, resp: Array) -> Array:
        return np.einsum("nk,nkj->nj", resp, self.component_means(rows))

    def variance(self, rows: Array, resp: Array) -> Array:
        means = self.component_means(rows)
        between = (means - np.einsum("nk,nkj->nj", resp, means)[:, None]) ** 2
        within = np.diagonal(self.covariances, axis1=1, axis2=2)
        return np.einsum("nk,nkj->nj", resp, between + within)
