"""The truncated E-step on some rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
from scipy.sparse import csr_array

from daskem.core.rows import Rows
from daskem.core.statistics.e_step_result import EStepResult
from daskem.families import capabilities
from daskem.kernels import pair_kernels
from daskem.kernels.arrays import Array, tiles
from daskem.kernels.pairs import Pairs
from daskem.kernels.threads import cached
from daskem.model.e_step import e_step
from daskem.model.mixture import Model, as_family_input
from daskem.model.truncation.shortlists import Shortlists

#: A pair whose density is under this share of its row's highest gets no responsibility.
MIN_RELATIVE_DENSITY = 1e-6
# Each component reads its rows of a batch, which should stay in the cache meanwhile.
_BATCH_BYTES = 1 << 21
_MIN_BATCH_ROWS = 256
_MAX_BATCH_ROWS = 8192

#: The components, the rows and the joint log-densities of the pairs that get some responsibility.
_LikelyPairs: TypeAlias = tuple[Array, Array, Array]


@dataclass(frozen=True)
class TruncatedResult:
    """The sums of a truncated E-step over some rows."""

    e_step: EStepResult  # whose score is a lower bound of the log-likelihood
    cell_counts: csr_array  # Σ w φ of each component in each cell, (K, cells)

    @classmethod
    def of_exact(cls, e_step: EStepResult, shortlists: Shortlists) -> Self:
        """Return the result for rows that took an exact E-step, and so count in no cell."""
        return cls(e_step, csr_array((len(e_step.counts), shortlists.tree.n_cells)))

    def __add__(self, other: Self) -> Self:
        return type(self)(self.e_step + other.e_step, self.cell_counts + other.cell_counts)


def truncated_e_step(model: Model, shortlists: Shortlists, rows: Rows) -> TruncatedResult:
    """Run the E-step on complete, unlabelled rows, with only the components on their shortlists.

    If a row is impossible under all of those, the rows take the exact E-step instead.
    """
    family, k, n, n_cells = model.family, model.n_components, len(rows), shortlists.tree.n_cells
    values, weights = rows.values, rows.weights_or_ones()
    cells = shortlists.tree.find_cells(capabilities.coordinates(family, values, values))
    if shortlists.entries is None:
        batches = _likely_of_all(model, rows)
    else:
        batches = _likely_of_listed(model, shortlists.entries, values, cells, n_cells)
    components, positions, joints = map(np.concatenate, zip(*batches, strict=True))
    tops = np.full(n, -np.inf)
    np.maximum.at(tops, positions, joints)
    if not np.isfinite(tops).all():
        return TruncatedResult.of_exact(e_step(model, rows), shortlists)

    shares = np.exp((joints - tops[positions]) / model.temperature)
    totals = np.bincount(positions, shares, n)
    resp = shares * (weights / totals)[positions]
    order = components.argsort(kind="stable")
    order = order[resp[order] > 0]
    pairs, resp = Pairs.of_sorted(components[order], positions[order], k), resp[order]
    cell_counts = csr_array((resp, cells[pairs.rows], pairs.starts), (k, n_cells), copy=True)
    cell_counts.sum_duplicates()
    result = EStepResult(
        weight=float(weights.sum()),
        score=float((weights * (tops + model.temperature * np.log(totals))).sum()),
        counts=np.bincount(components[order], resp, k),
        stats=capabilities.statistics_at(family, model.params, values, pairs, resp),
    )
    return TruncatedResult(result, cell_counts)


def _likely_of_all(model: Model, rows: Rows) -> Iterator[_LikelyPairs]:
    """Evaluate every component, and yield the likely pairs of one tile of rows after another."""
    log_weights, windows = model.log_weights, cached(_windows, model)
    for tile in tiles(rows.values, model.n_components):
        values = as_family_input(model.family, rows[tile])
        logs = capabilities.top_log_densities(model.family, model.params, log_weights, values, 1).T
        rough = logs + log_weights[:, None].astype(logs.dtype)
        rough -= rough.max(axis=0)
        is_likely = rough >= -windows[:, None].astype(logs.dtype)
        # A component that starts far from all rows keeps its nearest, and so can move to them.
        is_likely[np.arange(len(rough)), rough.argmax(axis=1)] = True
        likely = Pairs.where(is_likely)
        components = likely.components
        joints = logs[components, likely.rows] + log_weights[components]
        yield components, tile.start + likely.rows, joints


def _likely_of_listed(
    model: Model, entries: Pairs, values: Array, cells: Array, n_cells: int
) -> Iterator[_LikelyPairs]:
    """Evaluate the listed components, and yield the likely pairs of one batch after another."""
    log_weights, windows = model.log_weights, cached(_windows, model)
    by_cell = cells.astype(np.uint16).argsort(kind="stable")  # a radix sort, for so few bits
    step = np.clip(_BATCH_BYTES // values[0].nbytes, _MIN_BATCH_ROWS, _MAX_BATCH_ROWS)
    for first in range(0, len(values), step):
        batch = by_cell[first : first + step]
        pairs = pair_kernels().expand(entries, np.bincount(cells[batch], minlength=n_cells))
        logs = capabilities.log_density_at(model.family, model.params, values.take(batch, 0), pairs)
        positions = pair_kernels().likely(pairs, logs, log_weights, len(batch), windows)
        likely = pairs.take(positions)
        components = likely.components
        yield components, batch[likely.rows], logs[positions] + log_weights[components]


def _windows(model: Model) -> Array:
    """Return how far below a row's highest joint log-density each component is likely, (K,).

    A component of less than the usual weight gets as much more room, or it could never recover.
    """
    log_weights = model.log_weights
    shortfalls = np.where(log_weights > -np.inf, np.median(log_weights) - log_weights, 0.0)
    return shortfalls.clip(0) - model.temperature * np.log(MIN_RELATIVE_DENSITY)
