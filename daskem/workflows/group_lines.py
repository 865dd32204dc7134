"""Return the results of groups to the chunks that hold their rows, for a later read of those.

A row then finds its result by the key of its group. Its position would not do, since a shuffled
DataFrame may have its rows in another order in each read.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from daskem.core.rows import Rows
from daskem.engine.maps.rows import RowOutput
from daskem.engine.table import with_chunk_sizes
from daskem.errors import DataError
from daskem.inputs.input_table import InputTable
from daskem.kernels.arrays import AnyArray, Array
from daskem.model.mixture import Model
from daskem.workflows.evaluation import Evaluator, RunOptions
from daskem.workflows.groups.table import GroupTable


def group_lines(
    output: RowOutput, model: Model, table: InputTable, options: RunOptions
) -> AnyArray | None:
    """Return each row's key and its group's result, (n, 1 + m), as lazy as the input is.

    A line is NaN if no row of its group counts. The result is None if no row counts at all, or if
    the model has no groups.
    """
    if model.groups is None:
        return None
    assert table.column_roles is not None
    values, (column,) = with_chunk_sizes(table.values), table.column_roles.roles["groups"]
    keyed = replace(table, values=values, roles={"key": values[:, column]})
    evaluator = Evaluator(model, keyed, options, for_each_row=True)
    if not isinstance(evaluator.table, GroupTable):
        return None
    results = evaluator.map_groups(output, variable="key")
    evaluator.warn_of_invalid(results.invalid)
    return results.values


class GroupLookup:
    """The results of some groups, by their keys."""

    def __init__(self, lines: Array) -> None:
        """Keep one of the `group_lines` of each key."""
        keys = pd.Index(lines[:, 0])
        is_first = ~keys.duplicated()
        self._keys, self._results = keys[is_first], lines[is_first, 1:]

    def fill(self, keys: Array, results: Array) -> None:
        """Write its group's result for each row whose key, (n,), is here."""
        positions = self._keys.get_indexer(keys)
        results[positions >= 0] = self._results[positions[positions >= 0]]

    def find(self, rows: Rows) -> tuple[Array, Array, Array]:
        """Return a mask, (n,), of the rows whose group is here, and their scores and results.

        A score is 0, or −∞ if the group was left out as impossible.
        """
        positions = self._keys.get_indexer(rows.roles["groups"][:, 0])
        is_found = positions >= 0
        if not np.isnan(rows.values[~is_found]).all():
            raise DataError(
                "A row of X was in another chunk, or had another group, when X was first read. "
                "Keep X unchanged until the result has been computed, or persist it."
            )
        results = self._results[positions[is_found]]
        return is_found, np.where(np.isnan(results[:, 0]), -np.inf, 0.0), results

    def compute(self, model: Model, rows: Rows) -> tuple[Array, Array]:
        """Return the scores and the results of rows that all count, as a `RowOutput` does."""
        _, scores, results = self.find(rows)
        return scores, results
