"""The description of values that a family or a preprocessing step cannot take."""

from collections.abc import Sequence
from dataclasses import dataclass

from daskem.kernels.arrays import Array

#: The remedy wherever missing values are refused.
OMIT_OR_FILL = "Use missing='omit' to leave such rows out, or fill them in."


@dataclass(frozen=True)
class InvalidValues:
    """Where some rows break a rule. The row validator makes an error message of it."""

    bad: Array  # marks values, (n, d), or whole rows, (n,)
    demand: str  # the rule, as the first half of a sentence
    remedy: str  # what the user can do, as a whole sentence
    columns: Sequence[int] | None = None  # the positions of those d columns, unless they are all
