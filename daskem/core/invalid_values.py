"""The description of values that a family or a preprocessing step cannot take."""

from collections.abc import Sequence
from dataclasses import dataclass

from daskem.kernels.arrays import Array


@dataclass(frozen=True)
class InvalidValues:
    bad: Array  # marks values, (n, d), or whole rows, (n,)
    demand: str
    remedy: str
    columns: Sequence[int] | None = None  # the positions of those d columns, unless they are all
