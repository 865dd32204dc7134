"""The responsibilities of each row's whole group, which imputation takes in place of its own.

They return to the chunk that holds the row, where the row finds them by the key of its group. Its
position would not do, since a shuffled DataFrame may have its rows in another order in each read.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from daskem.core.rows import Rows
from daskem.engine.maps.rows import PROBABILITIES
from daskem.engine.table import with_chunk_sizes
from daskem.errors import DataError
from daskem.inputs.input_table import InputTable
from daskem.kernels.arrays import AnyArray, Array
from daskem.model.mixture import Model
from daskem.workflows.evaluation import Evaluator, RunOptions
from daskem.workflows.groups.results import map_groups
from daskem.workflows.groups.table import GroupTable, in_one_spelling


def group_lines(model: Model, table: InputTable, options: RunOptions) -> AnyArray | None:
    """Return each row's key and its group's responsibilities, (n, 1 + K), as lazy as the input is.

    A line is NaN if its group has no value. The result is None if no group has one, or if the
    model has no groups.
    """
    if model.groups is None:
        return None
    assert table.column_roles is not None
    if options.missing == "omit" and not options.tolerates_invalid:
        # This leaves out a row that lacks a role's column. Other faults are refused later on.
        options = replace(options, invalid="omit")
    options = replace(options, missing="marginalize").without_warnings()
    values, (column,) = with_chunk_sizes(table.values), table.column_roles.roles["groups"]
    keyed = replace(table, values=values, roles={"key": values[:, column]})
    evaluator = Evaluator(model, keyed, options)
    if not isinstance(evaluator.table, GroupTable):
        return None
    return map_groups(PROBABILITIES, model, evaluator.table, evaluator.validator, variable="key")


class GroupResponsibilities:
    """The responsibilities of some groups, by their keys."""

    def __init__(self, lines: Array) -> None:
        """Keep one of the `group_lines` of each key."""
        keys = pd.Index(lines[:, 0])
        is_first = ~keys.duplicated()
        self._keys, self._resp = keys[is_first], lines[is_first, 1:]

    def find(self, rows: Rows) -> tuple[Array, Array]:
        """Return a mask, (n,), of the rows whose group is here, and its responsibilities."""
        positions = self._keys.get_indexer(rows.roles["groups"][:, 0])
        is_found = positions >= 0
        if not np.isnan(rows.values[~is_found]).all():
            raise DataError(
                "A row of X was in another chunk, or had another group, when X was first read. "
                "Keep X unchanged while it is completed, or persist it."
            )
        return is_found, self._resp[positions[is_found]]


def group_numbers(rows: Rows) -> Array:
    """Return an integer for each row, (n,), that is the same in all rows of a group."""
    keys = in_one_spelling(rows.roles["groups"], rows.texts)[:, 0] + 0.0  # which makes −0 a 0
    # The bits of whole floats end in many zeros, which a generator's seed should not.
    return pd.util.hash_array(keys)
