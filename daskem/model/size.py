"""How much a model has to learn, which sets its sample, its tolerance and its fewest rows."""

from dataclasses import dataclass
from typing import Any, Self

from daskem.families.base import Family


@dataclass(frozen=True)
class ModelSize:
    n_parameters: int
    each: int  # what one more component adds
    fewest_rows: float  # that pin a component's spread down; 0 if it has none of its own

    @classmethod
    def of(cls, family: Family[Any, Any], k: int, d: int) -> Self:
        try:
            total, more = family.n_parameters(k, d), family.n_parameters(k + 1, d)
        except NotImplementedError:
            total, more = k * d, (k + 1) * d
        each = more - total + 1
        # For a full covariance this is about d + 3.
        return cls(total + k, each, 2 * each / d if each > d + 1 else 0.0)
