"""Conjugate priors on the components' parameters. A fit with one finds the posterior's mode.

Below 1, a shape or concentration leaves the posterior without a mode, so that is refused.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from daskem.core.checks import check_setting, read_array
from daskem.core.matrices import check_definite, gram
from daskem.core.statistics.moments import Moments
from daskem.errors import ArgumentError
from daskem.kernels.arrays import Array

__all__ = ["Beta", "Dirichlet", "Gamma", "NormalInverseWishart"]


@dataclass(frozen=True)
class Gamma:
    """A prior on each rate of `Poisson` or `Exponential`: p(λ) ∝ λ^(shape − 1) · exp(−rate · λ)."""

    shape: float = 2.0
    rate: float = 0.0

    def __post_init__(self) -> None:
        check_setting("The prior's shape", self.shape, 1)
        check_setting("The prior's rate", self.rate, 0)


@dataclass(frozen=True)
class Beta:
    """A prior on each probability of `Bernoulli` or `Binomial`: p(θ) ∝ θ^(a−1) · (1 − θ)^(b−1)."""

    a: float = 2.0
    b: float = 2.0

    def __post_init__(self) -> None:
        check_setting("The prior's a", self.a, 1)
        check_setting("The prior's b", self.b, 1)


@dataclass(frozen=True)
class Dirichlet:
    """A prior on the `probs` of `Categorical` or `Multinomial`: p(θ) ∝ Π θ^(concentration − 1)."""

    concentration: float = 2.0

    def __post_init__(self) -> None:
        check_setting("The prior's concentration", self.concentration, 1)


@dataclass(frozen=True)
class NormalInverseWishart:
    """A prior for `Gaussian`: μ ~ N(mean, Σ / shrinkage) and Σ ~ inverse Wishart(dof, scale).

    The defaults are mclust's: the data's mean, d + 2 degrees of freedom, and as the scale the
    data's covariance over K^(2/d). `scale` is a matrix, its diagonal, or one number for that.
    """

    mean: Any = None
    shrinkage: float = 0.01
    dof: Any = None
    scale: Any = None

    def __post_init__(self) -> None:
        check_setting("The prior's shrinkage", self.shrinkage, 0, above=True)

    def for_columns(self, d: int) -> Self:
        """Check the given settings against d columns, and return the prior with them as arrays."""
        mean, scale = self.mean, self.scale
        if self.dof is not None:
            check_setting(f"With {d} columns, the prior's dof", self.dof, d - 1, above=True)
        if mean is not None:
            mean = read_array("The prior's mean", mean, (d,))
        if scale is not None:
            scale = read_array("The prior's scale", scale, (d,) * min(np.ndim(scale), 2))
            scale = np.full(d, scale) if scale.ndim == 0 else scale
            check_definite("The prior's scale", scale[None])
        return replace(self, mean=mean, scale=scale)

    def with_defaults(self, mean: Array, dof: float, scale: Array) -> Self:
        """Return the prior with these values for the settings that it lacks.

        Its own scale, if it has one, becomes a matrix or a diagonal to match the given `scale`.
        """
        if self.scale is not None:
            scale = self.scale if self.scale.ndim == scale.ndim else np.diag(self.scale)
        mean = mean if self.mean is None else self.mean
        return replace(self, mean=mean, dof=self.dof or dof, scale=scale)

    def posterior_means(self, stats: Moments) -> Array:
        """Return each component's mean, (K, d), shrunk towards the prior's."""
        share = stats.count / (stats.count + self.shrinkage)
        return self.mean + share[:, None] * (stats.mean - self.mean)

    def scatter_about(self, means: Array) -> Array:
        """Return scale + shrinkage · (μ − mean)(μ − mean)ᵀ for each component's mean μ."""
        k = len(means)
        scales = np.broadcast_to(self.scale, (k, *self.scale.shape))
        pseudo_rows = Moments(np.full(k, float(self.shrinkage)), self.mean[None], scales)
        return pseudo_rows.scatter_about(means)

    def trace(self, means: Array, factors: Array) -> float:
        """Return Σ_k tr(Σ_k⁻¹ · the prior's scatter about μ_k), given each factor of Σ_k⁻¹."""
        is_broadcast = factors.strides[0] == 0  # as a tied covariance is, which needs one product
        precisions = gram(factors[:1] if is_broadcast else factors)
        return float((precisions * self.scatter_about(means)).sum())


def check_prior(family: Any, kind: type) -> None:
    """Raise unless a family's `prior` is None or an instance of the class `kind`."""
    if not isinstance(family.prior, kind | None):
        raise ArgumentError(
            f"{type(family).__name__}'s prior must be None or daskem.priors.{kind.__name__}(...), "
            f"but got {family.prior!r}."
        )
