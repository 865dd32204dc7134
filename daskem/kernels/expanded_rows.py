"""A few rows with their squares multiplied out, for when very many forms meet the same rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from daskem.kernels.arrays import Array
from daskem.kernels.quadratic import Quadratic, RawMoments, moments_of_features, product_columns


@dataclass(frozen=True)
class ExpandedRows:
    """Rows as the features 1, c and c·cᵀ, with c = x − origin, in which every form is linear.

    Evaluating forms then takes one matrix product, and so does summing moments. Digits cancel for a
    form that is narrow and far from the origin, which `largest_square` lets the caller rule out.
    """

    origin: Array  # (d,)
    #: (1 + d + m, n): a 1, and then the features of `Expanded`.
    features: Array
    is_diagonal: bool

    @classmethod
    def of(cls, rows: Array, diagonal: bool) -> Self:
        """Expand complete rows, (n, d), about their mean."""
        origin = rows.mean(axis=0)
        centred = (rows - origin).T
        products = centred[product_columns(len(origin), diagonal)].prod(axis=1)
        return cls(origin, np.vstack([np.ones(len(rows)), centred, products]), diagonal)

    def largest_square(self, variances: Array | float) -> float:
        """Return the rows' largest squared distance from the origin, under these variances."""
        centred = self.features[1 : 1 + len(self.origin)].T
        return float((centred**2 / variances).sum(axis=1).max())

    def evaluate(self, form: Quadratic) -> Array:
        """Return each form's value at each row, (n, K)."""
        expanded = form.expand_about(self.origin)
        coefficients = np.concatenate([expanded.offsets[:, None], expanded.coefficients], axis=1)
        return np.dot(coefficients, self.features).T

    def moments(self, resp: Array) -> RawMoments:
        """Return the rows' moments about the origin under `resp`, (n, K)."""
        sums = np.dot(resp.T, self.features.T)
        return moments_of_features(self.origin, sums[:, 0], sums[:, 1:], self.is_diagonal)
