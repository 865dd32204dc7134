"""Quadratic forms, the log-densities of Gaussians and k-means, and the ways to rewrite them."""

from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any

import numpy as np

from daskem.errors import DataError, format_count
from daskem.kernels.arrays import Array, working_dtype

# Squares of lengths in this range, and sums of them, are far from float32's limits.
_FLOAT32_LENGTHS = (1e-12, 1e12)
# Nearly dependent columns shear the factor, and the scatter's error grows with the shear's square.
_MAX_FLOAT32_SHEAR = 100.0
# By the bytes of a float. Expanded squares of this size, in units of the resolution, err by 1e-5 in
# float32 and 1e-11 in float64.
_MAX_EXPANDED_SQUARE = {4: 128.0, 8: 5e4}


@dataclass(frozen=True)
class RawMoments:
    """Sums of φ, φ·c and φ·c·cᵀ over rows, with c = x − centre. All on the host, in float64."""

    centres: Array  # (K, d)
    count: Array  # (K,)
    first: Array  # (K, d)
    second: Array  # (K, d, d), or its diagonals (K, d), or for a shared factor its sum (1, d, d)
    #: Whether the centres are the means already, so that `first` is 0.
    is_central: bool = False

    @classmethod
    def about_means(cls, count: Array, means: Array, scatter: Array) -> "RawMoments":
        """Return the moments of a kernel that has found the means itself."""
        return cls(means, count, np.broadcast_to(0.0, means.shape), scatter, is_central=True)


@dataclass(frozen=True)
class Quadratic:
    """K functions q_k(x) = offset_k − ‖(x − centre_k) · factor_k‖²."""

    centres: Array  # (K, d)
    factors: Array  # (K, d, d) upper triangular, or (K, d) for diagonal matrices
    offsets: Array  # (K,)
    resolution: float = 1.0  # the scale of the differences in q that matter
    #: (K, d), of the rows near each centre. Only with them can a full form be expanded.
    variances: Array | Any = None

    def __post_init__(self) -> None:
        # The kernels do not check their indices.
        k, d = self.centres.shape
        if self.factors.shape not in ((k, d), (k, d, d)) or self.offsets.shape != (k,):
            raise ValueError(f"Factors {self.factors.shape} do not match centres {(k, d)}.")

    @classmethod
    def euclidean(cls, centres: Array, resolution: float = 1.0) -> "Quadratic":
        """Return the forms −‖x − centre_k‖²."""
        return cls(centres, np.ones_like(centres), np.zeros(len(centres)), resolution)

    def check_columns(self, rows: Array) -> None:
        """Raise `DataError` unless the rows have as many columns as the centres."""
        if rows.shape[1] != self.centres.shape[1]:
            raise DataError(
                f"X has {format_count(rows.shape[1], 'column')}, but the model has "
                f"{self.centres.shape[1]}. Pass the columns that the model was fitted to."
            )

    @property
    def is_diagonal(self) -> bool:
        """Whether the factors are diagonal matrices."""
        return bool(self.factors.ndim == 2)

    @property
    def is_shared(self) -> bool:
        """Whether the factors are one full matrix, broadcast."""
        return not self.is_diagonal and len(self.factors) > 1 and self.factors.strides[0] == 0

    @cached_property
    def is_euclidean(self) -> bool:
        """Whether every factor is the identity, as in k-means."""
        return self.is_diagonal and bool((self.factors == 1).all())

    def precision(self, rows: Array) -> np.dtype:
        """Return the rows' working precision, or float64 where float32 would not do."""
        dtype = working_dtype(rows.dtype)
        return dtype if dtype == np.float64 or self.suits_float32.all() else np.dtype(np.float64)

    @cached_property
    def suits_float32(self) -> Array:
        """Whether float32 will do for each form, (K,), or for all if they share a factor, (1,)."""
        low, high = _FLOAT32_LENGTHS
        factors = self.factors[:1] if self.is_shared else self.factors
        scales = factors if self.is_diagonal else np.diagonal(factors, axis1=1, axis2=2)
        suits = (low < scales) & (scales < high) & (low < np.abs(self.centres).max() < high)
        if not self.is_diagonal:
            suits &= np.abs(factors).max(axis=2) < _MAX_FLOAT32_SHEAR * scales
        return suits.all(axis=1)

    def take(self, components: Array) -> "Quadratic":
        """Return the forms of some of the components."""
        return Quadratic(
            self.centres[components], self.factors[components], self.offsets[components]
        )

    def round_centres(self, dtype: np.dtype) -> tuple[Array, Array]:
        """Return the centres in `dtype`, and the shifts that make up for their rounding.

        (x − centre) · factor = (x − rounded) · factor + shift. Without the shift, a float32 centre
        near 1e6 would be off by up to 0.03.
        """
        rounded = self.centres.astype(dtype)
        errors = rounded - self.centres
        if not errors.any():
            return rounded, errors
        if self.is_diagonal:
            return rounded, errors * self.factors
        return rounded, (errors[:, None, :] @ self.factors)[:, 0]

    def expand(self, dtype: np.dtype) -> "Expanded | None":
        """Multiply the squares out about the mean of the centres, for kernels in this precision.

        Return None if some term would be so large that too many digits cancel.
        """
        if not self.is_diagonal and self.variances is None:
            return None
        origin = self.centres.mean(axis=0).astype(dtype)
        expanded = self.expand_about(origin)
        squares = (self.centres - origin) ** 2 + (0.0 if self.is_diagonal else self.variances)
        terms = squares * expanded.precision_diagonals
        return expanded if self._keeps_digits(terms.sum(axis=1), dtype) else None

    def expand_about(self, origin: Array) -> "Expanded":
        """Multiply the squares out about an origin, (d,), however many digits that cancels."""
        relative = self.centres - origin
        if self.is_diagonal:
            precisions = self.factors**2
            linear = precisions * relative
            quadratic = -precisions
        else:
            precisions = self.factors @ self.factors.mT.copy()
            linear = np.einsum("kij,kj->ki", precisions, relative)
            cells, multiples = _lower_triangle(len(origin))
            quadratic = precisions.reshape(len(linear), -1).take(cells, axis=1) * multiples
        return Expanded(
            origin=origin,
            coefficients=np.concatenate([2 * linear, quadratic], axis=1),
            offsets=self.offsets - np.einsum("ki,ki->k", linear, relative),
            is_diagonal=self.is_diagonal,
        )

    def split_shared(self, precision: np.dtype) -> "TiedForm | None":
        """Write forms that share a factor as one form at the mean of the centres plus K linear.

        The result is in this precision if that keeps enough digits, and else in float64. Return
        None if the factors differ, or if the centres are too far apart for either.
        """
        if not self.is_shared:
            return None
        factor = self.factors[0]
        for dtype in dict.fromkeys([precision, np.dtype(np.float64)]):
            origin = self.centres.mean(axis=0).astype(dtype)
            relative = self.centres - origin
            whitened = relative @ factor
            squares = (whitened**2).sum(axis=1)
            terms = squares
            if dtype == np.float32:  # which cannot afford what a shear adds to them
                terms = np.maximum(squares, relative**2 @ (factor**2).sum(axis=1))
            if self._keeps_digits(terms, dtype):
                return TiedForm(
                    origin=origin,
                    shared=Quadratic(origin[None].astype(np.float64), factor[None], np.zeros(1)),
                    slopes=2 * whitened @ factor.T,
                    offsets=self.offsets - squares,
                )
        return None

    def _keeps_digits(self, terms: Array, dtype: np.dtype) -> bool:
        """Return whether terms of these sizes can cancel in `dtype` and leave enough digits."""
        return bool(terms.max() < _MAX_EXPANDED_SQUARE[dtype.itemsize] * self.resolution)


@dataclass(frozen=True)
class TiedForm:
    """K forms with one factor, as q_k(x) = shared(x) + offset_k + slopes_k · (x − origin)."""

    origin: Array  # (d,), in the precision in which to compute
    shared: Quadratic  # a single form, centred on the origin
    slopes: Array  # (K, d)
    offsets: Array  # (K,)


@dataclass(frozen=True)
class Expanded:
    """K forms as q_k(x) = offset_k + coefficients_k · features(x).

    With c = x − origin, the features are c and then m products c_i·c_j.
    """

    origin: Array  # (d,), in the precision in which to compute
    coefficients: Array  # (K, d + m)
    offsets: Array  # (K,)
    is_diagonal: bool = True  # then the products are the squares, and otherwise the lower triangle

    @property
    def pairs(self) -> Array:
        """The two columns of each product, (m, 2)."""
        return product_columns(len(self.origin), self.is_diagonal)

    @property
    def precision_diagonals(self) -> Array:
        """The diagonal of each form's matrix, (K, d)."""
        i, j = self.pairs.T
        return -self.coefficients[:, len(self.origin) + np.flatnonzero(i == j)]

    def read_moments(self, count: Array, sums: Array) -> RawMoments:
        """Return the moments about the origin, given Σφ, (K,), and Σφ·features, (K, d + m).

        Both may be longer on any axis, and the rest is ignored.
        """
        k = len(self.offsets)
        centres = np.broadcast_to(self.origin.astype(np.float64), (k, len(self.origin)))
        return moments_of_features(centres, count[:k], sums[:k], self.is_diagonal)


def moments_of_features(centres: Array, count: Array, sums: Array, is_diagonal: bool) -> RawMoments:
    """Return the moments in Σφ, (K,), and in Σφ·features, with the features of `Expanded`."""
    d = centres.shape[-1]
    products = sums[:, d:]
    second = products[:, :d] if is_diagonal else products.take(_triangle_indices(d), 1)
    return RawMoments(centres, count, sums[:, :d], second)


@cache
def product_columns(d: int, is_diagonal: bool) -> Array:
    """Return the (i, j) of the diagonal or of the lower triangle of a d × d matrix, (m, 2)."""
    indices = np.diag_indices(d) if is_diagonal else np.tril_indices(d)
    return np.array(np.column_stack(indices), order="C")


@lru_cache(8)
def _lower_triangle(d: int) -> tuple[Array, Array]:
    """Return the lower triangle's cells in a flattened matrix P, and their factors in −x·P·x."""
    i, j = product_columns(d, is_diagonal=False).T
    return i * d + j, (i == j) - 2.0


@lru_cache(8)
def _triangle_indices(d: int) -> Array:
    """Return where each cell of a symmetric matrix is in its lower triangle, read row by row."""
    low, high = np.sort(np.indices((d, d)), axis=0)
    return high * (high + 1) // 2 + low
