"""Priors for exponential families. Each amounts to imaginary rows added to every component.

Below 1, a shape or concentration leaves the posterior without a mode, so that is refused.
"""

from dataclasses import dataclass
from typing import Any

from daskem.errors import ArgumentError
from daskem.families.bounds import check_setting


@dataclass(frozen=True)
class Gamma:
    """On each rate of `Poisson` or `Exponential`: p(λ) ∝ λ^(shape − 1) · exp(−rate · λ)."""

    shape: float = 2.0
    rate: float = 0.0

    def __post_init__(self) -> None:
        check_setting("The prior's shape", self.shape, 1)
        check_setting("The prior's rate", self.rate, 0)


@dataclass(frozen=True)
class Beta:
    """On each probability of `Bernoulli` or `Binomial`: p(θ) ∝ θ^(a − 1) · (1 − θ)^(b − 1)."""

    a: float = 2.0
    b: float = 2.0

    def __post_init__(self) -> None:
        check_setting("The prior's a", self.a, 1)
        check_setting("The prior's b", self.b, 1)


@dataclass(frozen=True)
class Dirichlet:
    """On the probabilities of `Categorical` or `Multinomial`: p(θ) ∝ Π θ^(concentration − 1)."""

    concentration: float = 2.0

    def __post_init__(self) -> None:
        check_setting("The prior's concentration", self.concentration, 1)


def check_prior(family: Any, kind: type) -> None:
    if not isinstance(family.prior, kind | None):
        raise ArgumentError(
            f"{type(family).__name__}'s prior must be None or daskem.priors.{kind.__name__}(...), "
            f"but got {family.prior!r}."
        )
