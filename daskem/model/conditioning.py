"""Parts of a Gaussian mixture: some of its columns, and the others given those."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from daskem.families.elliptical.base import GaussianParams
from daskem.families.elliptical.gaussian import Gaussian
from daskem.kernels.arrays import Array

#: For structures that share a volume or an orientation: the one that a marginal still has, if that
#: is narrower than "full".
_MARGINAL_STRUCTURES = {"EVI": "diag", "VEI": "VEI", "VEE": "VEE", "EII": "EII", "EEI": "EEI"}


def marginal_gaussians(
    family: Gaussian, params: GaussianParams, kept: list[int]
) -> tuple[Gaussian, GaussianParams]:
    """Return the components over the kept columns, in a structure that they still have."""
    stack = family.structure.stack(params.covariances)
    if stack.ndim == 3:
        stack = stack[:, kept][:, :, kept]
    elif stack.shape[1] > 1:
        stack = stack[:, kept]
    covariance = family.covariance
    # Equal volumes and orientations are lost with the other columns.
    if family.structure.shared and len(stack) > 1:
        covariance = _MARGINAL_STRUCTURES.get(covariance, "full")
    marginal = Gaussian(covariance)
    return marginal, marginal.make_params(params.means[:, kept], stack)


@dataclass(frozen=True)
class ConditionalGaussians:
    """The regression of some columns on the given ones, x, in each component of a mixture.

    Within component k, the other columns are N(mean_k + (x − centre_k) · slopes_k, Σ_k).
    """

    centres: Array  # (K, given)
    slopes: Array  # (K, given, others)
    means: Array  # (K, others)
    covariances: Array  # (K, others, others)

    @classmethod
    def of(cls, family: Gaussian, params: GaussianParams, given: list[int]) -> Self:
        """Condition each component on the columns at these positions, by its Cholesky factor."""
        g = len(given)
        others = [j for j in range(params.means.shape[1]) if j not in given]
        order = given + others
        roots = np.linalg.cholesky(_covariance_matrices(family, params)[:, order][:, :, order])
        residual_roots = roots[:, g:, g:]
        return cls(
            centres=params.means[:, given],
            slopes=np.linalg.solve(roots[:, :g, :g].mT, roots[:, g:, :g].mT),
            means=params.means[:, others],
            covariances=residual_roots @ residual_roots.mT,
        )

    def component_means(self, rows: Array, resp: Array | None = None) -> Array:
        """Return each component's conditional mean, (n, K, others). `resp` is ignored."""
        return ((rows - self.centres[:, None]) @ self.slopes).transpose(1, 0, 2) + self.means

    def mean(self, rows: Array, resp: Array) -> Array:
        """Return the mixture's conditional mean, (n, others), given responsibilities, (n, K)."""
        return np.einsum("nk,nkj->nj", resp, self.component_means(rows))

    def variance(self, rows: Array, resp: Array) -> Array:
        """Return the conditional variance, (n, others): within the components and between them."""
        means = self.component_means(rows)
        between = (means - np.einsum("nk,nkj->nj", resp, means)[:, None]) ** 2
        within = np.diagonal(self.covariances, axis1=1, axis2=2)
        return np.einsum("nk,nkj->nj", resp, between + within)


def _covariance_matrices(family: Gaussian, params: GaussianParams) -> Array:
    """Return the covariances of any structure as whole matrices, (K, d, d)."""
    k, d = params.means.shape
    stack = family.structure.stack(params.covariances)
    return np.broadcast_to(stack[:, None] * np.eye(d) if stack.ndim == 2 else stack, (k, d, d))
