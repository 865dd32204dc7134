"""A mass at zero beside a density on the positive numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from daskem.core.columns.schema import Schema
from daskem.errors import ArgumentError
from daskem.families import capabilities
from daskem.families.capabilities import AnyFamily
from daskem.families.composite.base import Composite
from daskem.families.continuous.beta import Beta
from daskem.families.continuous.exponential import Exponential
from daskem.families.continuous.gamma import Gamma
from daskem.families.discrete.bernoulli import Bernoulli, Probabilities
from daskem.families.elliptical.log_normal import LogNormal
from daskem.kernels.arrays import Array


@dataclass(frozen=True)
class HurdleParams:
    """The parameters of `Hurdle`."""

    zero: Probabilities  # of a 0 in each column
    positive: Any  # the parameters of the family of the other values


@dataclass(frozen=True)
class Hurdle(Composite):
    """Each column is 0 with its own probability, and otherwise comes from `family`.

    The fields are `zero.probs`, and the family's own as in `positive.shapes`. To the family, a zero
    is a value that was not observed.

    Parameters
    ----------
    family : Exponential, Gamma, LogNormal or Beta
    """

    family: AnyFamily

    params_type = HurdleParams
    support = "0, or a value that its family allows"

    def __post_init__(self) -> None:
        if not isinstance(self.family, Exponential | Gamma | LogNormal | Beta):
            raise ArgumentError(
                "Hurdle needs a family of positive amounts: Exponential(), Gamma(), LogNormal() or "
                f"Beta(). It got {self.family!r}."
            )

    @property
    def _members(self) -> dict[str, AnyFamily]:
        """A `Bernoulli` for whether a value is zero, and the family of the positive values."""
        return {"zero.": Bernoulli(), "positive.": self.family}

    def _with_members(self, members: Sequence[AnyFamily]) -> Self:
        """Return a copy with the second of these members as the family of the positive values."""
        _, positive = members
        return replace(self, family=positive)

    def _views(self, rows: Array) -> list[Array]:
        """Return an array of 1 for each zero and 0 for the rest, and the rows with NaN for zero."""
        rows = rows.astype(np.float64, copy=False)
        is_zero = 1 - np.sign(rows)  # unlike a comparison, this keeps NaN
        return [is_zero, np.where(rows == 0, np.nan, rows)]

    def _pack(self, parts: Sequence[Any]) -> HurdleParams:
        """Return the hurdle's parameters, given those of the zeros and the positive values."""
        return HurdleParams(*parts)

    def _unpack(self, params: HurdleParams) -> Sequence[Any]:
        """Return the parameters of the zeros, and those of the positive values."""
        return params.zero, params.positive

    def outside_support(self, rows: Array) -> Array:
        """Return a mask of the values that are neither zero nor in the family's support."""
        outside = self.family.outside_support(rows)
        return rows < 0 if outside is None else outside & (rows != 0)

    def sample(self, params: HurdleParams, labels: Array, rng: np.random.Generator) -> Array:
        """Draw a row from each component in `labels`: each value is zero, or else the family's."""
        is_zero = Bernoulli().sample(params.zero, labels, rng)
        return np.where(is_zero, 0.0, self.family.sample(params.positive, labels, rng))

    def for_columns(self, schema: Schema) -> Self:
        """Return the hurdle with its family set up for these columns, which must be numbers."""
        capabilities.check_numeric_columns(self, schema)
        return replace(self, family=capabilities.for_columns(self.family, schema))

    def typical(self, params: HurdleParams) -> Array | None:
        """Return the family's typical values times the chance of not being zero, (K, d)."""
        means = capabilities.typical(self.family, params.positive)
        return None if means is None else (1 - params.zero.probs) * means

    def diagnose(self, params: HurdleParams, stats: Any, columns: Sequence[str]) -> list[str]:
        """Describe whatever is degenerate about the fit to the positive values."""
        _, positive_stats = stats.parts
        return capabilities.diagnose(self.family, params.positive, positive_stats, columns)
