"""What the Gaussian kernels take and return."""

from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

import numpy as np

from daskem.errors import DataError
from daskem.kernels.arrays import Array, working_dtype

# Squares of lengths in this range, and sums of them, are far from float32's limits.
_FLOAT32_LENGTHS = (1e-12, 1e12)
# Nearly dependent columns shear the factor, and the scatter's error grows with the shear's square.
_FLOAT32_SHEAR = 100.0


# Expanded squares of this size, in units of the resolution, err by 1e-5 in float32 and 1e-11 in
# float64. By the size of the type, in bytes.
_EXPANDABLE = {4: 128.0, 8: 5e4}


@dataclass(frozen=True)
class Expanded:
    """Forms as q_k(x) = offset_k + coefficient_k · (c, some c_i·c_j), with c = x − origin."""

    origin: Array  # (d,)
    coefficients: Array  # (K, d + m)
    offsets: Array  # (K,)
    diagonal: bool = True  # then the products are the squares, and otherwise the lower triangle

    @property
    def pairs(self) -> Array:
        """The two columns of each product, (m, 2)."""
        return _pairs(len(self.origin), self.diagonal)

    def moments(self, count: Array, sums: Array) -> "RawMoments":
        """Read Σφ and the sums beside each coefficient, perhaps padded at the end of each axis."""
        k, d = len(self.offsets), len(self.origin)
        centres = np.broadcast_to(self.origin.astype(np.float64), (k, d))
        second = (
            sums[:k, d : 2 * d] if self.diagonal else sums[:k].take(d + places_in_triangle(d), 1)
        )
        return RawMoments(centres, count[:k], sums[:k, :d], second)


@cache
def _pairs(d: int, diagonal: bool) -> Array:
    return np.array(
        np.column_stack(np.diag_indices(d) if diagonal else np.tril_indices(d)), order="C"
    )


@lru_cache(8)
def places_in_triangle(d: int) -> Array:
    """Return where each cell of a symmetric matrix is in its lower triangle, read row by row."""
    low, high = np.sort(np.indices((d, d)), axis=0)
    return high * (high + 1) // 2 + low


@dataclass(frozen=True)
class Quadratic:
    """K functions q_k(x) = offset_k − ‖(x − centre_k) · factor_k‖²."""

    centres: Array  # (K, d)
    factors: Array  # (K, d, d) upper triangular, or (K, d) for diagonal matrices
    offsets: Array  # (K,)
    resolution: float = 1.0  # the scale of the differences in q that matter
    #: (K, d), of the rows near each centre. Only with them can a full form be expanded.
    variances: Array = None

    def __post_init__(self) -> None:
        # The kernels do not check their indices.
        k, d = self.centres.shape
        if self.factors.shape not in ((k, d), (k, d, d)) or self.offsets.shape != (k,):
            raise ValueError(f"Factors {self.factors.shape} do not match centres {(k, d)}.")

    def check(self, rows: Array) -> None:
        if rows.shape[1] != self.centres.shape[1]:
            raise DataError(
                f"X has {rows.shape[1]} columns, but the model has {self.centres.shape[1]}. "
                "Pass the columns that it describes."
            )

    @property
    def diagonal(self) -> bool:
        return bool(self.factors.ndim == 2)

    @property
    def shared(self) -> bool:
        """Whether the factors are one full matrix, broadcast."""
        return not self.diagonal and len(self.factors) > 1 and self.factors.strides[0] == 0

    def precision(self, rows: Array) -> np.dtype:
        """Return the rows' working precision, or float64 where float32 would not do."""
        dtype = working_dtype(rows.dtype)
        return dtype if dtype == np.float64 or self.in_float32.all() else np.dtype(np.float64)

    @cached_property
    def in_float32(self) -> Array:
        """Mark the forms for which float32 will do, or give one mark for shared factors."""
        low, high = _FLOAT32_LENGTHS
        factors = self.factors[:1] if self.shared else self.factors
        scales = factors if self.diagonal else np.diagonal(factors, axis1=1, axis2=2)
        suited = (low < scales) & (scales < high) & (low < np.abs(self.centres).max() < high)
        if not self.diagonal:
            suited &= np.abs(factors).max(axis=2) < _FLOAT32_SHEAR * scales
        return suited.all(axis=1)

    def take(self, components: Array) -> "Quadratic":
        return Quadratic(*(each[components] for each in (self.centres, self.factors, self.offsets)))

    def expanded(self, dtype: np.dtype) -> Expanded | None:
        """Expand the squares, if no term would be so large that too many digits cancel."""
        if not self.diagonal and self.variances is None:
            return None
        origin = self.centres.mean(axis=0).astype(dtype)
        gaps = self.centres - origin
        if self.diagonal:
            precisions = self.factors**2
            sizes, pulls, products = precisions * gaps**2, precisions * gaps, -precisions
        else:
            precisions, (i, j) = self.factors @ self.factors.mT, _pairs(len(origin), False).T
            sizes = np.diagonal(precisions, axis1=1, axis2=2) * (gaps**2 + self.variances)
            pulls, products = (
                (precisions @ gaps[:, :, None])[:, :, 0],
                precisions[:, i, j] * ((i == j) - 2),
            )
        if not sizes.sum(axis=1).max() < _EXPANDABLE[dtype.itemsize] * self.resolution:
            return None
        offsets = self.offsets - (pulls * gaps).sum(axis=1)
        return Expanded(origin, np.hstack([2 * pulls, products]), offsets, self.diagonal)

    def split(self, precision: np.dtype) -> "tuple[Quadratic, Expanded] | None":
        """Write shared forms as one at the origin plus K linear ones, if the centres are near."""
        if not self.shared:
            return None
        factor = self.factors[0]
        for dtype in dict.fromkeys([precision, np.dtype(np.float64)]):
            origin = self.centres.mean(axis=0).astype(dtype)
            whitened = (gaps := self.centres - origin) @ factor
            sizes = squares = (whitened**2).sum(axis=1)
            if dtype == np.float32:  # which cannot afford what a shear adds to that
                sizes = np.maximum(squares, gaps**2 @ (factor**2).sum(axis=1))
            if sizes.max() < _EXPANDABLE[dtype.itemsize] * self.resolution:
                common = Quadratic(origin[None].astype(np.float64), factor[None], np.zeros(1))
                return common, Expanded(origin, 2 * whitened @ factor.T, self.offsets - squares)
        return None

    def rounded(self, dtype: np.dtype) -> tuple[Array, Array]:
        """Return the centres in `dtype`, and the shifts that make up for their rounding.

        (x − centre) · factor = (x − rounded) · factor + shift. Without the shift, a float32 centre
        near 1e6 would be off by up to 0.03.
        """
        rounded = self.centres.astype(dtype)
        lost = rounded - self.centres
        if not lost.any():
            return rounded, lost
        if self.diagonal:
            return rounded, lost * self.factors
        return rounded, (lost[:, None, :] @ self.factors)[:, 0]


@dataclass(frozen=True)
class RawMoments:
    """Sums of φ, φ·c and φ·c·cᵀ over rows, with c = x − centre. All on the host, in float64."""

    centres: Array  # (K, d)
    count: Array  # (K,)
    first: Array  # (K, d)
    second: Array  # (K, d, d), or its diagonals (K, d), or for a shared factor its sum (1, d, d)
