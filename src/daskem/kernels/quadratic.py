"""What the Gaussian kernels take and return."""

from dataclasses import dataclass
from functools import cached_property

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
    """Diagonal forms as q_k(x) = offset_k + coefficient_k · (c, c²), with c = x − origin."""

    origin: Array  # (d,)
    coefficients: Array  # (K, 2d)
    offsets: Array  # (K,)

    def moments(self, count: Array, sums: Array) -> "RawMoments":
        """Read Σφ and Σφ·(c, c²), which may be padded at the end of each axis."""
        k, d = len(self.offsets), len(self.origin)
        centres = np.broadcast_to(self.origin.astype(np.float64), (k, d))
        return RawMoments(centres, count[:k], sums[:k, :d], sums[:k, d : 2 * d])


@dataclass(frozen=True)
class Quadratic:
    """K functions q_k(x) = offset_k − ‖(x − centre_k) · factor_k‖²."""

    centres: Array  # (K, d)
    factors: Array  # (K, d, d) upper triangular, or (K, d) for diagonal matrices
    offsets: Array  # (K,)
    resolution: float = 1.0  # the scale of the differences in q that matter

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

    def precision(self, rows: Array) -> np.dtype:
        """Return the rows' working precision, or float64 where float32 would not do."""
        dtype = working_dtype(rows.dtype)
        return dtype if dtype == np.float64 or self._suits_float32 else np.dtype(np.float64)

    @cached_property
    def _suits_float32(self) -> bool:
        low, high = _FLOAT32_LENGTHS
        scales = self.factors if self.diagonal else np.diagonal(self.factors, axis1=1, axis2=2)
        if not (low < scales.min() <= scales.max() < high):
            return False
        if not (low < np.abs(self.centres).max() < high):
            return False
        return self.diagonal or (np.abs(self.factors).max(axis=2) < _FLOAT32_SHEAR * scales).all()

    def expanded(self, dtype: np.dtype) -> Expanded | None:
        """Expand the squares, if the form is diagonal and every centre is near their mean."""
        if not self.diagonal:
            return None
        origin = self.centres.mean(axis=0).astype(dtype)
        whitened = (self.centres - origin) * self.factors
        squares = (whitened**2).sum(axis=1)
        if not squares.max() < _EXPANDABLE[dtype.itemsize] * self.resolution:
            return None
        coefficients = np.hstack([2 * whitened * self.factors, -(self.factors**2)])
        return Expanded(origin, coefficients, self.offsets - squares)

    def rounded(self, dtype: np.dtype) -> tuple[Array, Array]:
        """Return the centres in `dtype`, and the shifts that make up for their rounding.

        (x − centre) · factor = (x − rounded) · factor + shift. Without the shift, a float32 centre
        near 1e6 would be off by up to 0.03.
        """
        rounded = self.centres.astype(dtype)
        lost = rounded - self.centres
        if self.diagonal:
            return rounded, lost * self.factors
        return rounded, (lost[:, None, :] @ self.factors)[:, 0]


@dataclass(frozen=True)
class RawMoments:
    """Sums of φ, φ·c and φ·c·cᵀ over rows, with c = x − centre. All on the host, in float64."""

    centres: Array  # (K, d)
    count: Array  # (K,)
    first: Array  # (K, d)
    second: Array  # (K, d, d), or its diagonals (K, d)
