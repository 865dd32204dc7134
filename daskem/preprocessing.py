"""Maps of rows that come before a family. Like one, a step takes what it needs from a survey."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np

from daskem.core.checks import check_positive, check_setting, read_array
from daskem.core.invalid_values import InvalidValues
from daskem.core.moments import Moments, column_moments
from daskem.core.schema import Schema
from daskem.errors import ArgumentError, DataError
from daskem.kernels.arrays import Array, is_sparse, map_stored

__all__ = ["PCA", "Normalize", "Standardize"]

_MOST_COLUMNS = 1 << 14  # of a PCA, whose covariance then takes 2 GiB


class Step(ABC):
    """Rows arrive on the host as float64."""

    #: Whether it needs a pass over the rows.
    learns: ClassVar[bool] = True
    takes_sparse: ClassVar[bool] = False

    @property
    def sized(self) -> bool:
        """Whether its `header` is known before it is fitted."""
        return True

    @abstractmethod
    def apply(self, rows: Array) -> Array: ...

    @abstractmethod
    def undo(self, rows: Array) -> Array:
        """Return the nearest rows that `apply` would turn into these."""

    def schema(self, given: Schema) -> Schema:
        """Return the columns that it makes of such columns, or refuse them."""
        if given.text:
            raise DataError(
                f"Column {given.names[min(given.text)]!r} holds text, but {type(self).__name__} "
                "needs numbers. Drop it, or leave the preprocessing out."
            )
        given.check(type(self).__name__, self.takes_sparse)
        return given

    def invalid_values(self, rows: Array, gaps: Array | None) -> InvalidValues | None:
        return whole_rows(type(self).__name__, gaps)

    def survey(self, rows: Array, weights: Array) -> Any:
        """Return facts about these rows that merge with `+`."""
        return None

    def bind(self, survey: Any, columns: Sequence[str]) -> Self:
        return self

    def check(self, n_columns: int) -> None:
        """Raise `ArgumentError` unless it is fitted to so many columns."""
        return None

    @property
    def discards(self) -> bool:
        """Whether the fitted step drops directions in which a row could be an anomaly."""
        return False

    def residual_scores(self, rows: Array) -> Array:
        """Return the log-density of what it discards of each row, (n,), up to a constant."""
        return np.zeros(len(rows))


@dataclass(frozen=True)
class Standardize(Step):
    """Subtract each column's weighted `mean`, and divide by its standard deviation, the `scale`.

    Gaps stay gaps. A constant column has a scale of 1.
    """

    mean: Array = field(default=None, kw_only=True, repr=False, compare=False)
    scale: Array = field(default=None, kw_only=True, repr=False, compare=False)

    def invalid_values(self, rows: Array, gaps: Array | None) -> InvalidValues | None:
        return None

    def survey(self, rows: Array, weights: Array) -> Moments:
        return column_moments(rows, weights[:, None])

    def bind(self, survey: Moments, columns: Sequence[str]) -> Self:
        if (blank := survey.count == 0).any():
            raise DataError(f"Column {columns[blank.argmax()]} has only missing values. Drop it.")
        mean, deviations = survey.mean[:, 0], np.sqrt(np.maximum(survey.variances[:, 0], 0))
        varies = deviations > 4 * np.spacing(np.abs(mean))
        return replace(self, mean=mean, scale=np.where(varies, deviations, 1.0))

    def apply(self, rows: Array) -> Array:
        return (rows - self.mean) / self.scale

    def undo(self, rows: Array) -> Array:
        return rows * self.scale + self.mean

    def check(self, n_columns: int) -> None:
        found = {name: read_array(name, value, (n_columns,)) for name, value in vars(self).items()}
        check_positive(found, "scale")


@dataclass(frozen=True)
class PCA(Step):
    """Project onto the weighted principal components.

    Parameters
    ----------
    n_components : int, or float between 0 and 1
        How many to keep, or the share of the variance that they must explain.
    whiten : bool
        Give each a variance of 1.

    Attributes
    ----------
    mean : array, (d,)
    components : array, (n, d)
        Of length 1, with their largest entry positive.
    explained_variance, explained_variance_ratio : array, (n,)
    """

    n_components: float
    whiten: bool = False
    mean: Array = field(default=None, kw_only=True, repr=False, compare=False)
    components: Array = field(default=None, kw_only=True, repr=False, compare=False)
    explained_variance: Array = field(default=None, kw_only=True, repr=False, compare=False)
    explained_variance_ratio: Array = field(default=None, kw_only=True, repr=False, compare=False)
    #: A squared residual up to so many times the usual one adds nothing to the anomaly score.
    residual_allowance: float = field(default=0.0, kw_only=True, repr=False, compare=False)

    def __post_init__(self) -> None:
        n = self.n_components
        valid = n >= 1 if isinstance(n, Integral) else isinstance(n, Real) and 0 < float(n) < 1
        if isinstance(n, bool) or not valid:
            raise ArgumentError(
                "PCA needs a number of components, or a share of the variance between 0 and 1, "
                f"but got {n!r}."
            )

    @property
    def sized(self) -> bool:
        return self.n_components >= 1

    def schema(self, given: Schema) -> Schema:
        d = len(super().schema(given).names)
        if d > _MOST_COLUMNS:
            raise ArgumentError(f"PCA takes up to {_MOST_COLUMNS:,} columns, but X has {d:,}.")
        if self.n_components > d:
            raise ArgumentError(
                f"PCA cannot find {self.n_components} components in {d} columns. Ask for fewer."
            )
        n = max(int(self.n_components), 1) if self.components is None else len(self.components)
        return Schema(tuple(f"pc{j + 1}" for j in range(n)))

    def survey(self, rows: Array, weights: Array) -> Moments:
        return Moments.of(rows, weights[:, None], diagonal=False)

    def bind(self, survey: Moments, columns: Sequence[str]) -> Self:
        values, vectors = np.linalg.eigh(survey.scatter[0] / survey.count[0])
        values, vectors = values[::-1], vectors.T[::-1]
        values = np.where(values > len(values) * np.spacing(values[0]), values, 0.0)
        shares, n = values / (values.sum() or 1.0), self.n_components
        n = int(n) or min(int(np.searchsorted(shares.cumsum(), n)) + 1, len(values))
        largest = vectors[np.arange(n), np.abs(vectors[:n]).argmax(axis=1)]
        return replace(
            self,
            mean=survey.mean[0],
            components=np.ascontiguousarray(vectors[:n] * np.sign(largest)[:, None]),
            explained_variance=values[:n],
            explained_variance_ratio=shares[:n],
        )

    @property
    def _units(self) -> Array:
        variances = self.explained_variance
        return np.sqrt(np.where(variances > 0, variances, 1.0)) if self.whiten else 1.0

    def apply(self, rows: Array) -> Array:
        return np.dot(rows - self.mean, self.components.T) / self._units

    def undo(self, rows: Array) -> Array:
        return np.dot(rows * self._units, self.components) + self.mean

    def check(self, n_columns: int) -> None:
        n = len(self.components)
        read_array("mean", self.mean, (n_columns,))
        read_array("components", self.components, (n, n_columns))
        read_array("explained_variance", self.explained_variance, (n,))
        read_array("explained_variance_ratio", self.explained_variance_ratio, (n,))
        check_setting("residual_allowance", self.residual_allowance, 0)

    @property
    def discards(self) -> bool:
        return len(self.components) < len(self.mean)

    def residual_scores(self, rows: Array) -> Array:
        """Take the residual as spherical normal, as probabilistic PCA does."""
        return self._residual_scores(rows, self)

    def apply_without(self, survey: Moments, rows: Array) -> tuple[Array, Array]:
        """Return `apply` and `residual_scores` as a PCA of other rows, with this survey, has them.

        Its components are rotated onto this one's, so that the results of the two compare.
        """
        other = replace(self, n_components=len(self.components)).bind(survey, ())
        left, _, right = np.linalg.svd(other.components @ self.components.T)
        projected = np.dot(rows - self.mean, other.components.T @ left @ right) / self._units
        return projected, self._residual_scores(rows, other)

    def _residual_scores(self, rows: Array, projection: "PCA") -> Array:
        n_discarded = len(self.mean) - len(self.components)
        if not n_discarded:
            return np.zeros(len(rows))
        residuals = rows - projection.mean
        residuals -= np.dot(np.dot(residuals, projection.components.T), projection.components)
        with np.errstate(over="ignore"):
            ratios = np.einsum("ij,ij->i", residuals, residuals) / self._discarded_variance
            return -n_discarded / 2 * np.maximum(ratios - self.residual_allowance, 0)

    @property
    def _discarded_variance(self) -> float:
        """The training rows' mean squared residual, or a floor if they lie within the plane."""
        kept = self.explained_variance[self.explained_variance > 0]
        if not len(kept):
            return 1.0
        total = kept[0] / self.explained_variance_ratio[0]
        return float(max(total - kept.sum(), 1e-6 * kept[-1], 1e-14 * total))


@dataclass(frozen=True)
class Normalize(Step):
    """Divide each row by its length. Undoing it changes nothing."""

    learns = False
    takes_sparse = True

    def invalid_values(self, rows: Array, gaps: Array | None) -> InvalidValues | None:
        return directionless("Normalize", rows, gaps)

    def apply(self, rows: Array) -> Array:
        return unit_rows(rows)

    def undo(self, rows: Array) -> Array:
        return rows


def applied(steps: Sequence[Step], rows: Array) -> Array:
    return reduce(lambda rows, step: step.apply(rows), steps, rows)


def undone(steps: Sequence[Step], rows: Array) -> Array:
    return reduce(lambda rows, step: step.undo(rows), reversed(steps), rows)


def whole_rows(name: str, gaps: Array | None) -> InvalidValues | None:
    if gaps is None or not gaps.any():
        return None
    remedy = "Use missing='omit' to leave such rows out, or fill them in."
    return InvalidValues(gaps, f"{name} needs rows without missing values", remedy)


def directionless(name: str, rows: Array, gaps: Array | None) -> InvalidValues | None:
    if found := whole_rows(name, gaps):
        return found
    zeros = (rows != 0).sum(axis=1) == 0 if is_sparse(rows) else ~rows.any(axis=1)
    remedy = "Drop it, or fill it with NaN to leave it out."
    return (
        InvalidValues(zeros, f"{name} needs a direction in each row", remedy)
        if zeros.any()
        else None
    )


def unit_rows(rows: Array) -> Array:
    """Divide float32 or float64 rows by their lengths. A row of zeros stays so."""
    if is_sparse(rows):
        lengths = np.sqrt((rows * rows).sum(axis=1)).repeat(np.diff(rows.indptr))
        return map_stored(lambda values: values / np.where(lengths == 0, 1, lengths), rows)
    with np.errstate(over="ignore"):
        lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    if not ((lengths > 1e-15) & (lengths < 1e15)).all():  # some squares may be out of range
        sizes = np.abs(rows).max(axis=1, keepdims=True)
        rows = rows / np.where(sizes == 0, 1, sizes)
        lengths = np.maximum(np.sqrt(np.einsum("ij,ij->i", rows, rows)), 1)
    return rows / lengths[:, None]
