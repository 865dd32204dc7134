"""Count the missing values, unseen levels and invalid values in each of the user's columns."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from daskem.core.invalid_values import InvalidMarks
from daskem.core.rows import Rows
from daskem.families import capabilities
from daskem.families.capabilities import AnyFamily
from daskem.kernels.arrays import Array, has_missing, to_host
from daskem.model.columns.unusable_values import UnusableShares


@dataclass(frozen=True)
class UnusableTotals:
    """The weight of the rows that hold anything, and of those with missing or invalid values.

    An array is the scalar 0 until some row has such a value.
    """

    weight: float
    missing: Array | float = 0.0  # in each of the values' columns, and then in each role's
    unseen: Array | float = 0.0  # likewise, of the levels that the family takes as missing
    invalid: Array | float = 0.0  # in each of the input's columns, in the input's order
    invalid_rows: float = 0.0  # in which no one value is to blame

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(operator.add, vars(self).values(), vars(other).values()))

    def shares(self, positions: Sequence[int]) -> UnusableShares:
        """Return the shares, given the input's positions of the values' and the roles' columns."""
        zeros = np.zeros(len(positions))
        invalid = self.invalid[list(positions)] if isinstance(self.invalid, np.ndarray) else zeros
        return UnusableShares(
            missing=(zeros + self.missing + self.unseen) / self.weight,
            invalid=invalid / self.weight,
            invalid_rows=self.invalid_rows / self.weight,
        )


@dataclass(frozen=True, eq=False)
class CountUnusable:
    """The reduction that gives `UnusableTotals`. It includes the rows that are left out.

    After a step that needs whole rows, it sees missing values only in the role "input_values".
    """

    label: ClassVar[str] = "score"
    family: AnyFamily

    def __call__(self, rows: Rows) -> UnusableTotals:
        """Return the `UnusableTotals` of these rows."""
        values = rows.with_values(rows.roles.get("input_values", rows.values)).joined_columns()
        weights = to_host(rows.weights_or_ones())
        totals = UnusableTotals(float(weights.sum()))
        if has_missing(values):
            is_missing = np.isnan(to_host(values))
            if rows.invalid is not None:
                is_missing &= ~_mark_replaced(rows, rows.invalid)
            is_masked = is_missing.all(axis=1)
            totals = UnusableTotals(float(weights @ ~is_masked))
            is_missing[is_masked] = False
            if is_missing.any():
                totals = replace(totals, missing=weights @ is_missing)
        if (marks := rows.invalid) is not None:
            invalid_rows = float(weights @ (marks.whole & ~marks.has_cells))
            totals = replace(totals, invalid=weights @ marks.cells, invalid_rows=invalid_rows)
        known = capabilities.mask_unseen(self.family, rows.values)
        if known is rows.values or "input_values" in rows.roles:
            return totals
        unseen = weights @ to_host(np.isnan(known) & ~np.isnan(rows.values))
        if not unseen.any():
            return totals
        return replace(totals, unseen=np.pad(unseen, (0, values.shape[1] - len(unseen))))


def _mark_replaced(rows: Rows, marks: InvalidMarks) -> Array:
    """Return a mask, (n, d) or (n, 1), of the cells whose NaN may only stand for an invalid value.

    The marks are by the input's columns. Where these rows have others, whole rows are marked.
    """
    if rows.column_arrays or marks.cells.shape != rows.values.shape:
        return marks.is_marked[:, None]
    return marks.cells.toarray() | marks.omitted[:, None]
