"""The moments of further variables within each component."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from daskem.core.moments import column_moments
from daskem.core.rows import Rows
from daskem.core.statistics import Several
from daskem.errors import DataError
from daskem.kernels.arrays import tiles, to_device_of, to_host
from daskem.kernels.threads import pass_cache
from daskem.kernels.top_k import softmax
from daskem.model.mixture import Model
from daskem.passes.validation import RowValidator


@dataclass(frozen=True, eq=False)
class DescribeComponents:
    """Return the `column_moments` of the chunk's other variables in each component."""

    label: ClassVar[str] = "describe"
    model: Model
    validator: RowValidator
    hard: bool
    names: Sequence[str]

    def __call__(self, chunk: Rows) -> Several:
        self.validator(chunk)
        model, total = self.model, Several((None,))
        counts = to_host(chunk.counts(self.validator.excluded(chunk.rows)))
        weights = np.ones(len(counts)) if chunk.weights is None else to_host(chunk.weights)
        values = np.column_stack(list(map(to_host, chunk.others)))
        if (huge := (np.abs(values) > 1e150) & counts[:, None]).any():
            row, j = np.argwhere(huge)[0]
            place = self.validator.where(chunk.first_row + row)
            raise DataError(f"{self.names[j]} holds {values[row, j]} at {place}. Make that a NaN.")
        with np.errstate(all="ignore"), pass_cache({}):
            for tile in tiles(chunk.rows, model.n_components):
                if not (own := counts[tile]).any():
                    continue
                rows, scores = chunk.rows[tile], np.zeros(len(own))
                found = model.posterior(model.family.tile(rows[to_device_of(rows, own)]))
                scores[own], resp = map(to_host, found)
                self.validator.possible(model, scores, chunk.leaf(tile.start, tile.stop))
                resp = softmax(resp, 0)[1] if self.hard else resp
                resp = resp * weights[tile][own, None]
                total += Several((column_moments(values[tile][own], resp),))
        return total
