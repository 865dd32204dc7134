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


@dataclass(frozen=True)
class Quadratic:
    """K functions q_k(x) = offset_k − ‖(x − centre_k) · factor_k‖²."""

    centres: Array  # (K, d)
    factors: Array  # (K, d, d) upper triangular, or (K, d) for diagonal matrices
    offsets: Array  # (K,)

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
