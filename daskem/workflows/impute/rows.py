"""Complete blocks of rows, in which levels are still their codes."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from daskem.core.invalid_values import InvalidCounts
from daskem.core.rows import Rows
from daskem.engine.blocks import as_plain_array
from daskem.engine.maps.rows import RowMapper, RowOutput
from daskem.families import capabilities
from daskem.families.imputing import choose_by_shares
from daskem.kernels.arrays import AnyArray, Array, namespace, to_device_of, to_host
from daskem.model.mixture import Model
from daskem.workflows.evaluation import Evaluator
from daskem.workflows.group_lines import GroupLookup
from daskem.workflows.impute.groups import group_numbers
from daskem.workflows.impute.uniforms import RowUniforms


@dataclass(frozen=True)
class CompletingMapper(RowMapper):
    """Completes a block of rows, with all its columns."""

    #: Decides the draws of the missing values. None takes their expectations.
    key: int | None = None
    #: Whether a row that lacks a role's column, such as a covariate, stays as it is or is refused.
    skips_incomplete_roles: bool = False

    def in_groups(self, lines: Array | None) -> Self:
        """Return the mapper for the rows whose `group_lines` these are, if there are any."""
        groups = None if lines is None else GroupLookup(lines)
        compute = partial(_complete_tile, self.key, groups)
        return replace(self, output=replace(self.output, compute=compute))

    def fill(self, block: AnyArray, first_row: int, results: Array) -> InvalidCounts:
        """Write a block with its modelled columns completed, and count its invalid values."""
        if self.column_roles is None:
            return super().fill(block, first_row, results)
        modelled = list(self.column_roles.values)
        of_modelled = replace(self, result_shape=(len(modelled),))
        completed = of_modelled.empty_results(block)
        counts = RowMapper.fill(of_modelled, block, first_row, completed)
        results[:] = as_plain_array(block)
        results[:, modelled] = completed
        return counts

    def _fill_leaf(self, leaf: Rows, results: Array) -> InvalidCounts:
        """Write a leaf's completed rows, and count its invalid values."""
        # As a role, a row keeps its number when other rows are left out.
        numbers = leaf.first_row + namespace(leaf.values).arange(len(leaf))
        leaf = leaf.with_roles(numbers=numbers)
        if not (self.skips_incomplete_roles and self.column_roles):
            return super()._fill_leaf(leaf, results)
        is_skipped = np.isnan(np.hstack([*leaf.column_arrays.values()])).any(axis=1)
        # A row without any value needs no other column.
        emptied = leaf.with_values(np.where(is_skipped[:, None], np.nan, leaf.values))
        counts = super()._fill_leaf(emptied, results)
        results[is_skipped] = leaf.values[is_skipped]
        return counts


def completing_mapper(evaluator: Evaluator, key: int | None, *, missing: str) -> CompletingMapper:
    """Return the function that completes a block of the evaluator's table, with all its columns.

    With a `key` it draws the missing values, and otherwise it takes their expectations. `missing`
    is the user's rule, which only concerns the columns of roles.
    """
    table = evaluator.table
    compute = partial(_complete_tile, key, None)
    shape = table.values.shape[1:]
    output = RowOutput("impute", compute, np.float64, shape, dims=("feature",), takes_missing=True)
    settings = vars(evaluator.mapper(output))
    return CompletingMapper(**settings, key=key, skips_incomplete_roles=missing == "omit")


def _complete_tile(
    key: int | None,
    groups: GroupLookup | None,
    model: Model,
    given: Rows,
) -> tuple[Array, Array]:
    """Return scores that show any impossible rows, and the rows with their NaNs filled in."""
    rows = given.map(to_host)
    scores, values = np.zeros(len(rows)), rows.values.astype(np.float64)
    is_wanted = np.isnan(values).any(axis=1)
    for role, columns in rows.column_arrays.items():  # a row that lacks one stays as it is
        design = model.role_designs.get(role)
        is_wanted &= ~np.isnan(design.number_levels(columns) if design else columns).any(axis=1)
    if is_wanted.any():
        incomplete = rows.with_values(values)[is_wanted]
        own_scores, resp = model.posterior(incomplete)
        if groups is not None:  # one that has no value at all is left with its weights
            is_found, *found = groups.find(incomplete)
            own_scores[is_found], resp[is_found] = found
        scores[is_wanted] = own_scores
        resp[~np.isfinite(own_scores)] = 1 / model.n_components  # the mapper refuses those
        values[is_wanted] = _complete(model, incomplete, resp, key)
    return to_device_of(given.values, scores), to_device_of(given.values, values)


def _complete(model: Model, rows: Rows, resp: Array, key: int | None) -> Array:
    """Return the values with their expectations, or with draws from a drawn component."""
    seen = rows.view(model.family.row_roles)
    if key is None:
        return capabilities.impute(model.family, model.params, seen, resp)
    uniforms = RowUniforms(key, rows.roles["numbers"])
    of_units = RowUniforms(key, group_numbers(rows)) if "groups" in rows.roles else uniforms
    labels = choose_by_shares(resp, of_units(1)[:, 0])
    return capabilities.sample_missing(model.family, model.params, seen, labels, uniforms)
