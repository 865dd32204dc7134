"""How much a model has to learn, which sets its sample, its tolerance and its fewest rows."""

import math
from dataclasses import dataclass
from typing import Any, Self

from daskem.errors import ArgumentError, format_count
from daskem.families import capabilities
from daskem.families.base import Family

_MAX_PARAMETERS = 1 << 28  # 2 GiB of float64, and every thread holds several such


@dataclass(frozen=True)
class ModelSize:
    """The numbers of parameters of a mixture, with its weights."""

    n_parameters: int
    per_component: int  # what one more component adds
    min_rows: float  # that determine a component's spread; 0 if it has none of its own

    @classmethod
    def of(cls, family: Family[Any, Any], k: int, d: int) -> Self:
        """Return the size for k components on d columns. If a family cannot tell, each has d."""
        try:
            total = capabilities.n_parameters(family, k, d)
            with_one_more = capabilities.n_parameters(family, k + 1, d)
        except NotImplementedError:
            total, with_one_more = k * d, (k + 1) * d
        per_component = with_one_more - total + 1
        has_spread = per_component > d + 1
        min_rows = 2 * per_component / d if has_spread else 0.0  # about d + 3 if it is full
        return cls(total + k, per_component, min_rows)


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
            f"The statistics of {format_count(n_components, 'component')} on "
            f"{format_count(n_columns, 'column')} need {size * 8 / 2**30:,.1f} GiB for each "
            f"copy, and the limit is {_MAX_PARAMETERS * 8 // 2**30} GiB. Use fewer components, "
            "fewer columns (as with PCA), or diagonal covariances."
        )
    return max(sum(map(math.prod, shapes)), least)
