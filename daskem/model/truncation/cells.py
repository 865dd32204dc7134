"""A tree that divides the space of the rows into cells of about equally many rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from daskem.kernels import pair_kernels
from daskem.kernels.arrays import Array

_POINTS_PER_CELL = 16  # more would hardly make the cells more even
_POINTS_PER_AXIS = 256  # of a node, from which its principal axis is estimated
_POWER_STEPS = 3


@dataclass(frozen=True)
class CellTree:
    """A complete binary tree whose leaves are the cells. Node i has the children 2i + 1 and 2i + 2.

    Each node splits its points at their median along their principal axis (Sproull, 1991).
    """

    normals: Array  # of each node's hyperplane, (cells − 1, d)
    thresholds: Array  # (cells − 1,)

    @classmethod
    def of(cls, points: Array, units: Array, depth: int) -> Self:
        """Divide some points, (n, d), into 2^depth cells that are compact in these units, (d,)."""
        rng = np.random.default_rng(0)
        n_points = min(len(points) >> depth, _POINTS_PER_CELL) << depth
        points = points[rng.permutation(len(points))[:n_points]]
        origin = np.median(points[:_POINTS_PER_AXIS], axis=0)
        # Far outliers are clipped, so that their squares neither overflow nor turn the axes.
        scaled = ((points - origin) / units).clip(-1, 1).astype(np.float32)
        nodes = scaled[None]  # (nodes, points of each, d)
        axes, medians = [], []
        for _ in range(depth):
            axis = _principal_axes(nodes[:, :: max(nodes.shape[1] // _POINTS_PER_AXIS, 1)], rng)
            positions = (nodes @ axis)[:, :, 0]
            axes.append(axis[:, :, 0])
            medians.append(np.median(positions, axis=1))
            order = positions.argsort(axis=1, kind="stable")
            nodes = nodes[np.arange(len(nodes))[:, None], order]
            nodes = nodes.reshape(2 * len(nodes), -1, len(units))
        normals = np.concatenate(axes) / units
        return cls(normals, np.concatenate(medians) + normals @ origin)

    @property
    def n_cells(self) -> int:
        """The number of cells, which is a power of two."""
        return len(self.normals) + 1

    def find_cells(self, points: Array) -> Array:
        """Return the cell of each point, (n,). Cells with close numbers tend to be neighbours."""
        cells: Array = pair_kernels().find_leaves(points, self.normals, self.thresholds)
        return cells


def _principal_axes(nodes: Array, rng: np.random.Generator) -> Array:
    """Estimate the principal axes, (nodes, d, 1), of points, (nodes, n, d), by power iteration."""
    centred = nodes - nodes.mean(axis=1, keepdims=True)
    axes = rng.standard_normal((len(nodes), nodes.shape[2], 1), np.float32)
    for _ in range(_POWER_STEPS):
        # With only the signs of the projections, a few far points cannot decide the axis.
        axes = centred.mT @ np.sign(centred @ axes)
    return axes
