"""The distances and moments of k-means for sparse rows, at a cost that follows their nonzeros."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from daskem.core.statistics.base import average
from daskem.core.statistics.moments import Moments
from daskem.kernels.arrays import AnyArray, Array

# A column is far from zero if a centre's square in it is this many times a usual squared distance.
# Expanding smaller squares still leaves ten digits.
_FAR_SQUARE = 1e6
_MAX_FAR_COLUMNS = 64  # so that the rows stay sparse even if they all lie on their centres
_ROUNDING = 1e-13  # a difference of raw moments below this share of them is no scatter


@dataclass(frozen=True)
class SparseCentres:
    """Centres laid out for sparse rows, with ‖x − μ‖² expanded to ‖x‖² − 2 x·μ + ‖μ‖².

    That would cancel all digits in a column far from zero, such as a time. The few such columns are
    therefore taken out of the rows, and subtracted as dense ones are.
    """

    far_columns: Array  # (m,)
    far_centres: Array  # (K, m)
    is_near: Array  # (d,), 0 for the far columns and 1 for the others
    slopes: Array  # (d, K), −2 μ in the near columns
    squares: Array  # (K,), ‖μ‖² in the near columns

    @classmethod
    def of(cls, centres: Array, variance: float) -> Self:
        """Lay out centres, (K, d), about which a column has this variance on average."""
        d = centres.shape[1]
        sizes = np.abs(centres).max(axis=0)
        far = np.flatnonzero(sizes**2 > _FAR_SQUARE * variance * d)
        far = far[np.argsort(-sizes[far], kind="stable")[:_MAX_FAR_COLUMNS]]
        is_near = np.ones(d)
        is_near[far] = 0.0
        slopes = np.multiply(centres.T, -2 * is_near[:, None], order="C")
        return cls(far, centres[:, far], is_near, slopes, np.einsum("jk,jk->k", slopes, slopes) / 4)

    def squared_distances(self, rows: AnyArray) -> Array:
        """Return ‖x − μ_k‖², (n, K), in float64."""
        rows = csr_array(rows, dtype=np.float64)
        distances = rows @ self.slopes
        distances += self.squares
        distances += (rows.multiply(rows) @ self.is_near)[:, None]
        np.maximum(distances, 0.0, out=distances)
        if len(self.far_columns):
            distances += cdist(rows[:, self.far_columns].toarray(), self.far_centres, "sqeuclidean")
        return distances

    def moments(self, rows: AnyArray, resp: Array, *, is_hard: bool) -> Moments:
        """Return the rows' diagonal moments under responsibilities, (n, K), which may be hard."""
        rows = csr_array(rows, dtype=np.float64)
        count = resp.sum(axis=0)
        if is_hard:
            members = csr_array(resp.T)
            total, second = ((members @ each).toarray() for each in (rows, rows.multiply(rows)))
        else:
            total, second = (np.ascontiguousarray(resp.T @ x) for x in (rows, rows.multiply(rows)))
        mean = average(total, count)
        scatter = second - mean * total
        scatter[scatter < _ROUNDING * second] = 0.0
        if len(self.far_columns):
            far = Moments.of(rows[:, self.far_columns].toarray(), resp, diagonal=True)
            mean[:, self.far_columns], scatter[:, self.far_columns] = far.mean, far.scatter
        return Moments(count, mean, scatter)
