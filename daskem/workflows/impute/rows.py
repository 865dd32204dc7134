"""Complete blocks of rows, in which levels are still their codes."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from daskem.core.invalid_values import InvalidCounts
from daskem.core.roles import ColumnRoles
from daskem.core.rows import Rows
from daskem.engine.maps.rows import RowMapper, RowOutput
from daskem.families import capabilities
from daskem.families.imputing import choose_by_shares
from daskem.kernels.arrays import Array, namespace, to_device_of, to_host
from daskem.model.mixture import Model
from daskem.workflows.evaluation import Evaluator
from daskem.workflows.impute.groups import GroupResponsibilities, group_numbers
from daskem.workflows.impute.uniforms import RowUniforms


@dataclass(frozen=True)
class CompletingMapper(RowMapper):
    """Completes a block of rows, with all its columns."""

    #: Decides the draws of the missing values. None takes their expectations.
    key: int | None = None
    #: Whether a row that lacks a covariate or its group comes back as it is, or else is refused.
    skips_incomplete_roles: bool = False

    def in_groups(self, lines: Array | None) -> Self:
        """Return the mapper for the rows whose `group_lines` these are, if there are any."""
        groups = None if lines is None else GroupResponsibilities(lines)
        compute = partial(_complete_tile, self.column_roles, self.key, groups)
        return replace(self, output=replace(self.output, compute=compute))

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
        results[np.ix_(is_skipped, self.column_roles.values)] = leaf.values[is_skipped]
        return counts


def completing_mapper(evaluator: Evaluator, key: int | None, *, missing: str) -> CompletingMapper:
    """Return the function that completes a block of the evaluator's table, with all its columns.

    With a `key` it draws the missing values, and otherwise it takes their expectations. `missing`
    is the user's rule, which only concerns the covariates and the groups.
    """
    table = evaluator.table
    compute = partial(_complete_tile, table.column_roles, key, None)
    shape = table.values.shape[1:]
    output = RowOutput("impute", compute, np.float64, shape, dims=("feature",), takes_missing=True)
    settings = vars(evaluator.mapper(output))
    return CompletingMapper(**settings, key=key, skips_incomplete_roles=missing == "omit")


def _complete_tile(
    roles: ColumnRoles | None,
    key: int | None,
    groups: GroupResponsibilities | None,
    model: Model,
    given: Rows,
) -> tuple[Array, Array]:
    """Return scores that show any impossible rows, and the rows with their NaNs filled in."""
    rows = given.map(to_host)
    scores, values = np.zeros(len(rows)), rows.values.astype(np.float64)
    is_wanted = np.isnan(values).any(axis=1)
    for role, columns in rows.column_arrays.items():  # without one, a row has no responsibilities
        design = model.rule.designs.get(role)
        is_wanted &= ~np.isnan(design.number_levels(columns) if design else columns).any(axis=1)
    if is_wanted.any():
        incomplete = rows.with_values(values)[is_wanted]
        scores[is_wanted], resp = model.posterior(incomplete)
        resp[~np.isfinite(scores[is_wanted])] = 1 / model.n_components  # the mapper refuses those
        if groups is not None:  # one that has no value at all is left with its weights
            is_found, found = groups.find(incomplete)
            resp[is_found] = found
        values[is_wanted] = _complete(model, incomplete, resp, key)
    if roles is not None:
        columns = np.hstack([values, *(rows.roles[role] for role in roles.roles)])
        values = columns[:, np.argsort(roles.all_columns)]
    return to_device_of(given.values, scores), to_device_of(given.values, values)


def _complete(model: Model, rows: Rows, resp: Array, key: int | None) -> Array:
    """Return the values with their expectations, or with draws from a drawn component."""
    if key is None:
        return capabilities.impute(model.family, model.params, rows.values, resp)
    uniforms = RowUniforms(key, rows.roles["numbers"])
    of_units = RowUniforms(key, group_numbers(rows)) if "groups" in rows.roles else uniforms
    labels = choose_by_shares(resp, of_units(1)[:, 0])
    return capabilities.sample_missing(model.family, model.params, rows.values, labels, uniforms)
