"""The moments or the levels, within each component, of variables that are no part of the model."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from daskem.core.rows import Rows
from daskem.core.statistics.moments import Moments, column_moments
from daskem.core.tree import add_optional, sum_optional
from daskem.kernels.arrays import Array, tiles, to_device_of, to_host
from daskem.kernels.top_k import softmax
from daskem.model.mixture import Model
from daskem.passes.missing import is_counted
from daskem.passes.validation import RowValidator
from daskem.passes.variables import VariableReader


@dataclass(frozen=True)
class Description:
    """What some rows hold of the variables, in each component. Either part may have no variable."""

    moments: Moments | None  # the `column_moments` of the variables that hold numbers
    counts: Array  # (K, all levels), the weights of one variable's levels after another's

    def __add__(self, other: Self) -> Self:
        return type(self)(add_optional(self.moments, other.moments), self.counts + other.counts)


@dataclass(frozen=True, eq=False)
class DescribeComponents:
    """The reduction that gives the `Description` of some variables."""

    label: ClassVar[str] = "describe"
    model: Model
    validator: RowValidator
    variables: VariableReader
    #: Whether a row counts whole for its likeliest component, and not by its responsibilities.
    hard: bool = False

    def __call__(self, rows: Rows) -> Description | None:
        """Return the description of these rows, or None if none of them counts."""
        self.validator(rows)
        counted = counted_tiles(rows, self.validator.missing, self.model.n_components)
        with np.errstate(all="ignore"):
            return sum_optional(self._describe(*tile) for tile in counted)

    def _describe(self, rows: Rows, kept: Array) -> Description:
        """Return the description of the marked ones among a few rows."""
        resp = responsibilities(self.model, rows, kept, self.validator)
        resp = softmax(resp, temperature=0)[1] if self.hard else resp
        resp = resp * to_host(rows.weights_or_ones())[kept, None]
        moments, counts = [], [np.empty((resp.shape[1], 0))]
        remaining = np.array(self.variables.n_levels)
        for values, weights in self.variables.weighted(rows, kept, resp):
            n_levels, remaining = np.split(remaining, [values.shape[1]])
            if not n_levels.all():
                moments.append(column_moments(values[:, n_levels == 0], weights))
            for j in np.flatnonzero(n_levels):
                counts.append(_count_levels(values[:, j], weights, n_levels[j]))
        return Description(Moments.concat(moments) if moments else None, np.hstack(counts))


def _count_levels(positions: Array, resp: Array, n_levels: int) -> Array:
    """Return the weight of each level in each component, (K, levels). NaN is no level."""
    is_known = ~np.isnan(positions)
    known = positions[is_known].astype(np.intp)
    return np.array([np.bincount(known, each, n_levels) for each in resp[is_known].T])


def counted_tiles(rows: Rows, missing: str, width: int) -> Iterator[tuple[Rows, Array]]:
    """Yield tiles with room for `width` results a row, each with a mask of the rows that count."""
    counted = to_host(is_counted(rows, missing))
    for tile in tiles(rows.values, width):
        if counted[tile].any():
            yield rows[tile], counted[tile]


def responsibilities(model: Model, rows: Rows, kept: Array, validator: RowValidator) -> Array:
    """Return the responsibilities of the marked rows, on the host. Refuse an impossible row."""
    scores = np.zeros(len(rows))
    with np.errstate(all="ignore"):
        scores[kept], resp = map(to_host, model.posterior(rows[to_device_of(rows.values, kept)]))
    validator.check_possible(model, scores, rows)
    return resp
