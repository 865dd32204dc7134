"""A few rows with their squares multiplied out, for when very many forms meet the same rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from daskem.kernels.arrays import Array
from daskem.kernels.quadratic import Quadratic, RawMoments


@dataclass(frozen=True)
class ExpandedRows:
    """Rows as the features 1, c and c·cᵀ, with c = x − origin, in which every form is linear.

    Evaluating forms then takes one matrix product, and so does summing moments. Digits cancel for a
    form that is narrow and far from the origin, which `largest_square` lets the caller rule out.
    """

    origin: Array  # (d,)
    #: (1 + d + d², n), or (1 + 2d, n) with only the diagonal of c·cᵀ.
    features: Array
    is_diagonal: bool

    @classmethod
    def of(cls, rows: Array, diagonal: bool) -> Self:
        """Expand complete rows, (n, d), about their mean."""
        origin = rows.mean(axis=0)
        centred = (rows - origin).T
        squares = centred**2 if diagonal else (centred[:, None] * centred).reshape(-1, len(rows))
        return cls(origin, np.vstack([np.ones(len(rows)), centred, squares]), diagonal)

    def largest_square(self, variances: Array | float) -> float:
        """Return the rows' largest squared distance from the origin, under these variances."""
        centred = self.features[1 : 1 + len(self.origin)].T
        return float((centred**2 / variances).sum(axis=1).max())

    def evaluate(self, form: Quadratic) -> Array:
        """Return each form's value at each row, (n, K)."""
        relative = form.centres - self.origin
        if self.is_diagonal:
            precisions = form.factors**2
            linear = precisions * relative
        else:
            precisions = form.factors @ form.factors.mT.copy()
            linear = np.einsum("kij,kj->ki", precisions, relative)
        constants = form.offsets - np.einsum("ki,ki->k", linear, relative)
        blocks = constants[:, None], 2 * linear, -precisions.reshape(len(linear), -1)
        return np.dot(np.concatenate(blocks, axis=1), self.features).T

    def moments(self, resp: Array) -> RawMoments:
        """Return the rows' moments about the origin under `resp`, (n, K)."""
        d = len(self.origin)
        sums = np.dot(resp.T, self.features.T)
        second = sums[:, 1 + d :]
        if not self.is_diagonal:
            second = second.reshape(-1, d, d)
            second = (second + second.mT) / 2  # the two triangles may be rounded differently
        return RawMoments(self.origin, sums[:, 0], sums[:, 1 : 1 + d], second)
