"""A mass at zero beside a density on the positive numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from daskem.core.schema import Schema
from daskem.errors import ArgumentError
from daskem.families.base import Family
from daskem.families.composite.base import Composite
from daskem.families.discrete.bernoulli import Bernoulli, Probabilities
from daskem.kernels.arrays import Array


@dataclass(frozen=True)
class HurdleParams:
    zero: Probabilities  # of a 0 in each column
    positive: Any  # the family's own parameters


@dataclass(frozen=True)
class Hurdle(Composite):
    """Each column is 0 with its own probability, and otherwise comes from `family`.

    The fields are `zero.probs`, and the family's own as in `positive.shapes`. To the family, a zero
    is a value that was not observed.

    Parameters
    ----------
    family : Exponential, Gamma, LogNormal or Beta
    """

    family: Family[Any, Any]

    params_type = HurdleParams
    support = "0, or a value that its family allows"

    def __post_init__(self) -> None:
        if not (
            isinstance(self.family, Family) and self.family.positive and self.family.marginalizes
        ):
            raise ArgumentError(
                "Hurdle needs a family of positive amounts: Exponential(), Gamma(), LogNormal() or "
                f"Beta(). It got {self.family!r}."
            )

    @property
    def members(self) -> dict[str, Family[Any, Any]]:
        return {"zero": Bernoulli(), "positive": self.family}

    def for_columns(self, schema: Schema) -> Self:
        return replace(super().for_columns(schema), family=self.family.for_columns(schema))

    def _views(self, rows: Array) -> list[Array]:
        rows = rows.astype(np.float64, copy=False)
        return [1 - np.sign(rows), np.where(rows == 0, np.nan, rows)]

    def _with(self, families: Sequence[Family[Any, Any]]) -> Self:
        return replace(self, family=families[1])

    def _pack(self, parts: Sequence[Any]) -> HurdleParams:
        return HurdleParams(*parts)

    def _unpack(self, params: HurdleParams) -> Sequence[Any]:
        return params.zero, params.positive

    def outside_support(self, rows: Array) -> Array:
        bad = self.family.outside_support(rows)
        return rows < 0 if bad is None else bad & (rows != 0)

    def sample(self, params: HurdleParams, labels: Array, rng: np.random.Generator) -> Array:
        zeros = Bernoulli().sample(params.zero, labels, rng)
        return (1 - zeros) * self.family.sample(params.positive, labels, rng)

    def typical(self, params: HurdleParams) -> Array | None:
        means = self.family.typical(params.positive)
        return None if means is None else (1 - params.zero.probs) * means

    def diagnose(self, params: HurdleParams, stats: Any, columns: Sequence[str]) -> list[str]:
        return self.family.diagnose(params.positive, stats.parts[1], columns)
