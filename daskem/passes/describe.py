"""The moments or the levels, within each component, of variables that are no part of the model."""

from collections.abc import Iterator, Mapping, Sequence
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
        total = None
        with np.errstate(all="ignore"):
            for variables, resp in self.weighted_tiles(rows):
                total = add_optional(total, column_moments(variables, resp))
        return total

    def weighted_tiles(self, rows: Rows) -> Iterator[tuple[Array, Array]]:
        """Yield the variables, (n, m), and the weighted responsibilities of the rows that count."""
        self.validator(rows)
        counted = to_host(is_counted(rows, self.validator.missing))
        weights = to_host(rows.weights_or_ones())
        variables = read_variables(rows, self.variables, self.validator, self.skips_huge)
        for tile in tiles(rows.values, self.model.n_components):
            kept = counted[tile]
            if kept.any():
                resp = responsibilities(self.model, rows[tile], kept, self.validator)
                resp = softmax(resp, temperature=0)[1] if self.hard else resp
                yield variables[tile][kept], resp * weights[tile][kept, None]


@dataclass(frozen=True, eq=False)
class CountLevels:
    """The reduction that gives the weight of each level in each component, (K, all levels)."""

    label: ClassVar[str] = "describe"
    #: Reads the variables, each of which holds the positions of its levels.
    reader: DescribeComponents
    n_levels: Sequence[int]

    def __call__(self, rows: Rows) -> Array | None:
        """Return the weights of one variable's levels after another's, or None if no row counts."""
        total = None
        for variables, resp in self.reader.weighted_tiles(rows):
            counts = []
            for column, n_levels in zip(variables.T, self.n_levels, strict=True):
                is_known = ~np.isnan(column)
                positions = column[is_known].astype(np.intp)
                counts.append([np.bincount(positions, each, n_levels) for each in resp[is_known].T])
            total = add_optional(total, np.hstack(counts))
        return total


def read_variables(
    rows: Rows, names: Mapping[str, str], validator: RowValidator, skips_huge: bool
) -> Array:
    """Return the variables in some roles side by side, (n, m), given what messages call each.

    A huge value in a row that counts is an error, or if the caller `skips_huge`, a missing value.
    """
    variables = np.column_stack([to_host(rows.roles[role]) for role in names])
    counted = to_host(is_counted(rows, validator.missing))
    is_huge = (np.abs(variables) > MAX_MAGNITUDE) & counted[:, None]
    if skips_huge:
        return np.where(is_huge, np.nan, variables)
    if is_huge.any():
        row, column = np.argwhere(is_huge)[0]
        name = list(names.values())[column]
        where = validator.name_row(rows.first_row + row)
        raise DataError(f"{name} holds {variables[row, column]} at {where}. Make that a NaN.")
    return variables


def responsibilities(model: Model, rows: Rows, kept: Array, validator: RowValidator) -> Array:
    """Return the responsibilities of the marked rows, on the host. Refuse an impossible row."""
    scores = np.zeros(len(rows))
    with np.errstate(all="ignore"):
        scores[kept], resp = map(to_host, model.posterior(rows[to_device_of(rows.values, kept)]))
    validator.check_possible(model, scores, rows)
    return resp
