"""The components that a truncated E-step evaluates in each cell, and how they change."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from daskem.kernels.arrays import Array
from daskem.kernels.pairs import Pairs
from daskem.model.truncation.cells import CellTree

#: Of all components. A listed pair costs several times as much as one in a sweep over all pairs.
MAX_LISTED_SHARE = 0.25
# A component stays on a list if it holds this share of the cell, or has so much of itself there.
_MIN_SHARE = 1e-5
_N_NEAR_CELLS = 4  # of each cell, in the tree, that lend it one of their components


@dataclass(frozen=True)
class Shortlists:
    """The cells, and the components that are worth evaluating in each."""

    tree: CellTree
    #: Each component's cells, in place of rows. Before the first pass it is None, which means all.
    entries: Pairs | None = None

    def updated(
        self, cell_counts: csr_array, centres: Array, *, n_walks: int, seed: int
    ) -> Self | None:
        """Return the shortlists for the next pass, given each component's count in each cell.

        `cell_counts` is (K, cells). A cell keeps the components that hold a fair part of it, and
        those whose `centres`, (K, d), now lie in it. For each of these it tries up to `n_walks`
        others. The result is None if the lists would be too long to save time.
        """
        k, n_cells = cell_counts.shape
        counts = cell_counts.tocoo()
        totals = np.minimum(
            cell_counts.sum(axis=1)[counts.row], cell_counts.sum(axis=0)[counts.col]
        )
        is_kept = counts.data >= _MIN_SHARE * totals
        components = np.append(counts.row[is_kept], np.arange(k))
        cells = np.append(counts.col[is_kept], self.tree.find_cells(centres))
        kept = csr_array((np.ones(len(cells), bool), (components, cells)), shape=(k, n_cells))

        # At least half of the walks end at a component that the cell lists already.
        max_walks = int(2 * (MAX_LISTED_SHARE * k * n_cells / kept.nnz - 1))
        if max_walks < 1:
            return None
        rng = np.random.default_rng(seed)
        new_components, new_cells = _explore(kept, min(n_walks, max_walks), rng)
        keys = np.append(components, new_components) * n_cells + np.append(cells, new_cells)
        keys.sort()
        keys = keys[np.diff(keys, prepend=-1) > 0]
        starts = np.searchsorted(keys, n_cells * np.arange(k + 1))
        return type(self)(self.tree, Pairs(starts, (keys & (n_cells - 1)).astype(np.uint16)))


def _explore(kept: csr_array, n_walks: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return some components, and a cell in which to try each, given those `kept`, (K, cells).

    A random walk goes from a cell to one of its components, to another cell of that, and ends at a
    component of the latter. Neighbours of neighbours tend to be neighbours (Dong, Charikar and Li,
    2011). Those walks cannot cross a gap between clusters, so others step to a cell nearby.
    """
    of_cell = kept.T.tocsr()
    components, cells = (np.tile(indices, n_walks) for indices in kept.nonzero())
    via = _random_columns(kept, components, rng)

    every_cell = np.arange(kept.shape[1]).repeat(_N_NEAR_CELLS)
    # The cells in the same subtree differ only in the lowest bits of their numbers.
    subtree_sizes = np.minimum(2 << (np.arange(len(every_cell)) % _N_NEAR_CELLS), kept.shape[1])
    via = np.append(via, every_cell ^ rng.integers(1, subtree_sizes))
    cells = np.append(cells, every_cell)
    is_occupied = np.diff(of_cell.indptr)[via] > 0
    return _random_columns(of_cell, via[is_occupied], rng), cells[is_occupied]


def _random_columns(matrix: csr_array, rows: Array, rng: np.random.Generator) -> Array:
    """Return the column of a random entry in each of some rows of a matrix. None may be empty."""
    steps = rng.random(len(rows)) * np.diff(matrix.indptr)[rows]
    return matrix.indices[matrix.indptr[rows] + steps.astype(np.intp)]
