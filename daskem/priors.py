"""Priors on the parameters of the components. Pass one as the `prior` of a family.

A fit with a prior finds the parameters of highest posterior density. A shape or a concentration
below 1 raises an error, because the posterior might then have no highest point.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from daskem.core.checks import check_setting, read_array
from daskem.core.matrices import check_definite, gram
from daskem.core.statistics.moments import Moments
from daskem.errors import ArgumentError, format_count
from daskem.kernels.arrays import Array

__all__ = ["Beta", "Dirichlet", "Gamma", "NormalInverseWishart"]


@dataclass(frozen=True)
class Gamma:
    """A gamma prior on each rate λ of the family `Poisson` or `Exponential`.

    Its density is proportional to λ^(shape − 1) · exp(−rate · λ). The defaults act as one extra
    event in each column of each component, so that no rate is 0. `shape` must be at least 1.
    """

    shape: float = 2.0
    rate: float = 0.0

    def __post_init__(self) -> None:
        check_setting("The prior's shape", self.shape, 1)
        check_setting("The prior's rate", self.rate, 0)


@dataclass(frozen=True)
class Beta:
    """A beta prior on each probability θ of the family `Bernoulli` or `Binomial`.

    Its density is proportional to θ^(a − 1) · (1 − θ)^(b − 1). The defaults act as one extra
    success and one extra failure. Both `a` and `b` must be at least 1.
    """

    a: float = 2.0
    b: float = 2.0

    def __post_init__(self) -> None:
        check_setting("The prior's a", self.a, 1)
        check_setting("The prior's b", self.b, 1)


@dataclass(frozen=True)
class Dirichlet:
    """A Dirichlet prior on the probabilities θ of the family `Categorical` or `Multinomial`.

    Its density is proportional to Π θ^(concentration − 1). The default acts as one extra count of
    each level. `concentration` must be at least 1.
    """

    concentration: float = 2.0

    def __post_init__(self) -> None:
        check_setting("The prior's concentration", self.concentration, 1)


@dataclass(frozen=True)
class NormalInverseWishart:
    """A prior on the mean μ and the covariance Σ of each `Gaussian` component.

    Σ has an inverse Wishart distribution with the given `dof` and `scale`. Given Σ, μ is normal
    with the given `mean` and the covariance Σ / shrinkage. The defaults are those of the R package
    mclust. Below, K is the number of components and d is the number of columns.

    Parameters
    ----------
    mean : array, (d,), optional
        The point towards which the means are pulled. By default it is the mean of the data.
    shrinkage : float
        The strength of that pull, as a number of rows.
    dof : float, optional
        The degrees of freedom, which must exceed d − 1. By default they are d + 2.
    scale : array or float, optional
        A matrix, its diagonal, or one number for the whole diagonal. By default it is the
        covariance of the data divided by K^(2/d).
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
            check_setting(
                f"With {format_count(d, 'column')}, the prior's dof", self.dof, d - 1, above=True
            )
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
