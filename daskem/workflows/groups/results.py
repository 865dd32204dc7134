"""Compute a result for each group, and give it to each of the group's rows."""

from dataclasses import dataclass

import dask.array as da
import numpy as np

from daskem.core.groups import Members
from daskem.core.rows import Rows
from daskem.engine.maps.chunks import map_chunks
from daskem.engine.maps.rows import RowOutput
from daskem.engine.shuffle import place, put_in_order
from daskem.kernels.arrays import AnyArray, Array, tiles
from daskem.kernels.threads import pass_cache
from daskem.model.mixture import Model
from daskem.passes.validation import RowValidator
from daskem.workflows.groups.table import GroupTable


@dataclass(frozen=True)
class _NumberedResults:
    """Computes one kind of result for some groups."""

    model: Model
    output: RowOutput
    validator: RowValidator

    def __call__(self, groups: Rows) -> Array:
        """Return a line for each row of the groups: its number, and then its group's result."""
        members = Members.of(groups)
        results = np.empty((len(groups), self.output.size(self.model)))
        with np.errstate(all="ignore"), pass_cache({}):
            for tile in tiles(groups.values, self.model.n_components):
                scores, computed = self.output.compute(self.model, groups[tile])
                if not self.output.takes_impossible:
                    self.validator.check_possible(self.model, scores, groups[tile])
                results[tile] = computed.reshape(len(scores), -1)
        return np.column_stack([members.rows.roles["numbers"], members.repeat(results)])


def map_groups(
    output: RowOutput, model: Model, table: GroupTable, validator: RowValidator
) -> AnyArray:
    """Return its group's result for each of the input's rows, (n, ...), as lazy as the input is."""
    compute, values = _NumberedResults(model, output, validator), table.rows.values
    results: AnyArray
    if table.is_lazy:
        row_shape = (1 + output.size(model),)
        lines = map_chunks(
            compute, table.groups, label=output.name, meta=np.empty((0, 0)), row_shape=row_shape
        )
        results = put_in_order(lines, values.chunks[0], output.blank)
    else:
        results = place(compute(table.groups), (0, len(values)), output.blank)
        if table.rows.is_lazy:
            results = da.from_array(results, (values.chunks[0], -1), name=False)
    results = results.astype(output.dtype or np.float64)
    if not output.result_shape(model):
        results = results[:, 0]
    return results.compute() if table.rows.is_lazy and not table.origin.is_lazy else results
