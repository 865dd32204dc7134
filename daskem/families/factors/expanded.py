"""All components' log-densities from two matrix products, with a bound on their rounding errors.

The squared distance (x − μ)·Ψ⁻¹·(x − μ)ᵀ − ‖(x − μ)·P‖² expands into terms in x and in x², which
cost (q + 2)·d multiplications a pair. But those terms cancel, and the more so the further a
component lies from the origin. The results therefore serve as estimates, and their error bounds
tell which pairs must be computed again.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from daskem.families.factors.components import Components
from daskem.kernels.arrays import Array, working_dtype

_TILE_CELLS = 1 << 17  # of the products of a tile, which should stay in the cache
_MIN_TILE_ROWS = 512  # with fewer, BLAS spends much of its time on packing the coefficients
# The origin lies nearest to the narrowest components. But precisions count only up to this
# quantile, or a few collapsed components would draw it away from all the others.
_CAP_QUANTILE = 0.95


@dataclass(frozen=True)
class Expansion:
    """The coefficients of K factor analysers' squared distances, in float32 or float64."""

    origin: Array  # (d,)
    scales: Array  # (d,), by which the columns' units come to lie within float32's range
    #: Of (x, 1), ((1 + q)·K, d + 1): the terms that are added as they are, then those to square.
    linear: Array
    quadratic: Array  # of x², (K, d)
    centre_terms: Array  # each mean's own term in x², (K, 1)

    @classmethod
    def of(cls, components: Components, dtype: type) -> Self:
        """Expand about the point that makes the cancelling terms smallest, column by column."""
        means, precisions = components.params.means, components.precisions
        with np.errstate(all="ignore"):  # what overflows is computed again
            cap = np.sort(precisions, axis=0)[int(_CAP_QUANTILE * (len(means) - 1))]
            origin = np.average(means, axis=0, weights=np.minimum(precisions / cap, 1))
            # An origin that float32 can hold is subtracted from such rows without a conversion.
            rounded = origin.astype(np.float32)
            is_close = (rounded - origin) ** 2 * precisions.max(axis=0) < 1
            origin = rounded if is_close.all() else origin
            scales = 2.0 ** np.round(np.log2(precisions).mean(axis=0) / 2)
            centred = means - origin
            centre_terms = (centred**2 * precisions).sum(axis=1, keepdims=True)
            projections = components.projections.transpose(2, 0, 1)
            slopes = np.concatenate([-2 * (centred * precisions)[None], projections])
            offsets = np.vstack([centre_terms.T, -(projections * centred).sum(axis=2)])
            linear = np.dstack([slopes / scales, offsets]).reshape(offsets.size, -1)
            return cls(
                origin=origin,
                scales=scales.astype(dtype),
                linear=linear.astype(dtype),
                quadratic=(precisions / scales**2).astype(dtype),
                centre_terms=centre_terms.astype(dtype),
            )

    def distances(self, rows: Array) -> tuple[Array, Array]:
        """Estimate the squared distances, (K, n), and bound their errors.

        Both may be infinite or NaN, where something overflows or a row holds NaN.
        """
        k, d = self.quadratic.shape
        dtype = self.linear.dtype
        distances, errors = np.empty((2, k, len(rows)), dtype)
        # The errors of a sum's d terms have either sign, so they grow as the root of d.
        relative_error = np.finfo(dtype).eps * (16 + 4 * d**0.5)
        step = max(_TILE_CELLS // max(self.linear.shape), _MIN_TILE_ROWS)
        buffer = np.ones((min(step, len(rows)), d + 1), dtype)
        squares = np.empty((len(buffer), d), dtype)
        widest = np.result_type(dtype, working_dtype(rows.dtype), self.origin)
        with np.errstate(all="ignore"):
            for start in range(0, len(rows), step):
                tile = slice(start, start + step)
                n = len(rows[tile])
                x = buffer[:n, :d]
                np.subtract(rows[tile], self.origin, out=x, dtype=widest, casting="same_kind")
                x *= self.scales
                sizes = np.dot(self.quadratic, np.square(x, out=squares[:n]).T)
                terms = np.dot(self.linear, buffer[:n].T).reshape(-1, k, n)
                terms[0] -= np.einsum("qkn,qkn->kn", terms[1:], terms[1:])
                np.add(sizes, terms[0], out=distances[:, tile])
                sizes += self.centre_terms
                np.multiply(sizes, relative_error, out=errors[:, tile])
        return distances, errors
