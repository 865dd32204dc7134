"""How often each column has a missing value, an unseen level or an invalid value."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from daskem.kernels.arrays import Array


@dataclass(frozen=True)
class UnusableShares:
    """Shares of the weight of the rows that hold anything, even if they were then left out.

    The columns are the user's own. For a family that names its columns, they are the values,
    followed by each role's.
    """

    missing: Array  # (d,), with the unseen levels, but without the invalid values
    invalid: Array  # (d,)
    invalid_rows: float  # in which no one value is to blame

    def take_columns(self, columns: Sequence[int]) -> Self:
        """Return the shares of the columns at these positions, in that order."""
        kept = list(columns)
        return replace(self, missing=self.missing[kept], invalid=self.invalid[kept])

    def blend(self, other: Self, share: float) -> "UnusableShares":
        """Return the shares in a mixture in which the other rows have this share."""
        return UnusableShares(
            missing=(1 - share) * self.missing + share * other.missing,
            invalid=(1 - share) * self.invalid + share * other.invalid,
            invalid_rows=(1 - share) * self.invalid_rows + share * other.invalid_rows,
        )
