"""Compute a result for each group, and give it to each of the group's rows."""

from dataclasses import dataclass
from typing import cast

import dask.array as da
import numpy as np

from daskem.core.groups import Members
from daskem.core.rows import Rows
from daskem.engine.maps.chunks import map_chunks
from daskem.engine.maps.rows import RowOutput
from daskem.engine.shuffle import place, put_in_order
from daskem.kernels import host_backend_for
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
    validator: RowValidator | None
    variable: str | None
    n_rows: int  # of the whole input, by which a small job is spared the compilation

    @property
    def width(self) -> int:
        """The number of columns of a line."""
        return 1 + (self.variable is not None) + self.output.size(self.model)

    def __call__(self, groups: Rows) -> Array:
        """Return a line for each row of the groups: its number, any variable, and its result."""
        members = cast(Members, groups.roles["variables"])  # with the rows that do not count
        results = np.empty((len(groups), self.output.size(self.model)))
        backend = host_backend_for(self.n_rows, groups.values.shape[1], self.model.n_components)
        with np.errstate(all="ignore"), backend, pass_cache({}):
            for tile in tiles(groups.values, self.model.n_components):
                scores, computed = self.output.compute(self.model, groups[tile])
                results[tile] = computed.reshape(len(scores), -1)
                if self.output.takes_impossible:
                    continue
                if self.validator is not None:
                    self.validator.check_possible(self.model, scores, groups[tile])
                results[tile][~np.isfinite(scores)] = self.output.blank
        own = [members.rows.roles[role] for role in ("numbers", self.variable) if role]
        return np.column_stack([*own, members.repeat(results)])


def map_groups(
    output: RowOutput,
    model: Model,
    table: GroupTable,
    validator: RowValidator | None,
    *,
    variable: str | None = None,
) -> AnyArray:
    """Return its group's result for each of the input's rows, (n, ...), as lazy as the input is.

    The table must have been grouped `for_each_row`. A row that does not count gets its group's
    result too.

    The `validator` refuses an impossible group. Without one, that gets the output's `blank`.

    With the role of a `variable`, that comes first in each row of a result, (n, 1 + m).
    """
    values = table.rows.values
    compute = _NumberedResults(model, output, validator, variable, n_rows=len(values))
    results: AnyArray
    if table.is_lazy:
        row_shape = (compute.width,)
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
