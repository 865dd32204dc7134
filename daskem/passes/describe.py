"""The moments, within each component, of variables that are no part of the model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from daskem.core.roles import MAX_MAGNITUDE
from daskem.core.rows import Rows
from daskem.core.statistics.moments import Moments, column_moments
from daskem.core.tree import add_optional
from daskem.errors import DataError
from daskem.kernels.arrays import Array, tiles, to_device_of, to_host
from daskem.kernels.top_k import softmax
from daskem.model.mixture import Model
from daskem.passes.missing import is_counted
from daskem.passes.validation import RowValidator


@dataclass(frozen=True, eq=False)
class DescribeComponents:
    """The reduction that gives the `column_moments` of some variables in each component."""

    label: ClassVar[str] = "describe"
    model: Model
    validator: RowValidator
    #: The role that holds each variable, with what messages call the variable.
    variables: Mapping[str, str]
    #: Whether a row counts whole for its likeliest component, and not by its responsibilities.
    hard: bool = False
    #: Whether an infinite or huge value of a variable is a missing one, and not an error.
    skips_huge: bool = False

    def __call__(self, rows: Rows) -> Moments | None:
        """Return the variables' moments in each component, or None if no row here counts."""
        self.validator(rows)
        counted = to_host(is_counted(rows, self.validator.missing))
        weights = to_host(rows.weights_or_ones())
        variables = self._read_variables(rows, counted)
        total = None
        with np.errstate(all="ignore"):
            for tile in tiles(rows.values, self.model.n_components):
                kept = counted[tile]
                if kept.any():
                    resp = self._responsibilities(rows[tile], kept) * weights[tile][kept, None]
                    total = add_optional(total, column_moments(variables[tile][kept], resp))
        return total

    def _read_variables(self, rows: Rows, counted: Array) -> Array:
        """Return the variables side by side, (n, m). Refuse a huge one in a row that counts."""
        variables = np.column_stack([to_host(rows.roles[role]) for role in self.variables])
        is_huge = (np.abs(variables) > MAX_MAGNITUDE) & counted[:, None]
        if self.skips_huge:
            return np.where(is_huge, np.nan, variables)
        if is_huge.any():
            row, column = np.argwhere(is_huge)[0]
            name = list(self.variables.values())[column]
            where = self.validator.name_row(rows.first_row + row)
            raise DataError(f"{name} holds {variables[row, column]} at {where}. Make that a NaN.")
        return variables

    def _responsibilities(self, rows: Rows, kept: Array) -> Array:
        """Return the responsibilities of the marked rows, on the host. Refuse an impossible row."""
        scores = np.zeros(len(rows))
        posterior = self.model.posterior(rows[to_device_of(rows.values, kept)])
        scores[kept], resp = map(to_host, posterior)
        self.validator.check_possible(self.model, scores, rows)
        return softmax(resp, temperature=0)[1] if self.hard else resp
