"""A mass at zero beside a density on the positive numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from daskem.errors import ArgumentError
from daskem.families.capabilities import AnyFamily
from daskem.families.composite.zeros import WithZeros
from daskem.families.continuous.beta import Beta
from daskem.families.continuous.exponential import Exponential
from daskem.families.continuous.gamma import Gamma
from daskem.families.continuous.weibull import Weibull
from daskem.families.discrete.bernoulli import Bernoulli, Probabilities
from daskem.families.elliptical.log_normal import LogNormal


@dataclass(frozen=True)
class HurdleParams:
    """The parameters of `Hurdle`."""

    zero: Probabilities  # of a 0 in each column
    positive: Any  # the parameters of the family of the other values


@dataclass(frozen=True)
class Hurdle(WithZeros):
    """Positive amounts that are often exactly 0, such as spending.

    Each column has its own probability of being 0, which is the field `zero.probs`. The other
    values come from `family`, which is fitted to them alone. Its fields are under `positive`, as in
    `positive.shapes`.

    Parameters
    ----------
    family : Exponential, Gamma, Weibull, LogNormal or Beta
        The distribution of the values above 0.
    """

    params_type = HurdleParams
    support = "0, or a value that its family allows"

    def __post_init__(self) -> None:
        if not isinstance(self.family, Exponential | Gamma | Weibull | LogNormal | Beta):
            raise ArgumentError(
                "Hurdle needs a family of positive amounts: Exponential(), Gamma(), Weibull(), "
                f"LogNormal() or Beta(). It got {self.family!r}. For counts, use ZeroInflated."
            )

    @property
    def _members(self) -> dict[str, AnyFamily]:
        """A `Bernoulli` for whether a value is zero, and the family of the positive values."""
        return {"zero.": Bernoulli(), "positive.": self.family}

    def _pack(self, parts: Sequence[Any]) -> HurdleParams:
        """Return the hurdle's parameters, given those of the zeros and the positive values."""
        return HurdleParams(*parts)

    def _unpack(self, params: HurdleParams) -> Sequence[Any]:
        """Return the parameters of the zeros, and those of the positive values."""
        return params.zero, params.positive
