"""How much a model has to learn, which sets its sample, its tolerance and its fewest rows."""

import math
from dataclasses import dataclass
from typing import Any, Self

from daskem.errors import ArgumentError
from daskem.families import capabilities
from daskem.families.base import Family

_MAX_PARAMETERS = 1 << 28  # 2 GiB of float64, and every thread holds several such


@dataclass(frozen=True)
class ModelSize:
    n_parameters: int
    each: int  # what one more component adds
    fewest_rows: float  # that pin a component's spread down; 0 if it has none of its own

    @classmethod
    def of(cls, family: Family[Any, Any], k: int, d: int) -> Self:
        try:
            total, more = (
                capabilities.n_parameters(family, k, d),
                capabilities.n_parameters(family, k + 1, d),
            )
        except NotImplementedError:
            total, more = k * d, (k + 1) * d
        each = more - total + 1
        # For a full covariance this is about d + 3.
        return cls(total + k, each, 2 * each / d if each > d + 1 else 0.0)


def work_per_row(family: Family[Any, Any], n_components: int, n_columns: int) -> int:
    """Return about how many multiplications a row costs, which is the size of the statistics.

    Raise `ArgumentError` if the statistics would be too large to hold.
    """
    shapes = family.shapes(n_components, n_columns).values()
    least = n_components * n_columns
    # Missing values and very distant clusters take a copy of a shared matrix for each component.
    sizes = [
        math.prod(shape) * (1 if shape[0] == n_components else n_components) for shape in shapes
    ]
    size = max(sum(sizes), least)
    if size > _MAX_PARAMETERS:
        raise ArgumentError(
            f"{n_components} components on {n_columns} columns need {size * 8 / 2**30:,.1f} GiB "
            f"for each copy of their statistics; the limit is {_MAX_PARAMETERS * 8 // 2**30} GiB. "
            "Use fewer components, fewer columns (as with PCA), or diagonal covariances."
        )
    return max(sum(map(math.prod, shapes)), least)
