"""Steps that transform the rows before a fit. Pass them to any estimator as `preprocess`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np

from daskem.core.checks import check_positive, check_setting, read_array
from daskem.core.columns.schema import Schema
from daskem.core.invalid_values import OMIT_OR_FILL, InvalidValues
from daskem.core.statistics.moments import Moments, column_moments
from daskem.errors import ArgumentError, DataError, format_count
from daskem.kernels.arrays import AnyArray, Array, Learned, is_sparse, map_stored

__all__ = ["PCA", "Normalize", "Standardize"]

_MAX_PCA_COLUMNS = 1 << 14  # at which the covariance matrix takes 2 GiB


class Step(ABC):
    """A transformation of the rows, which arrive on the host as float64."""

    #: Whether fitting the step needs a pass over the rows.
    learns: ClassVar[bool] = True
    #: Whether the step takes rows as a `scipy.sparse.csr_array`.
    takes_sparse: ClassVar[bool] = False
    #: Whether the step takes rows with missing values, which then stay missing.
    takes_missing: ClassVar[bool] = False

    @property
    def has_known_width(self) -> bool:
        """Whether the number of columns that the step makes is known before it is fitted."""
        return True

    @property
    def discards(self) -> bool:
        """Whether the fitted step drops directions in which a row could be an anomaly."""
        return False

    @abstractmethod
    def apply(self, rows: Array) -> Array:
        """Return the transformed rows. The step must be fitted."""

    @abstractmethod
    def undo(self, rows: Array) -> Array:
        """Return the nearest original rows that the step would transform into these."""

    def schema(self, given: Schema) -> Schema:
        """Return the columns that the step makes of the given ones, or raise if it cannot."""
        if given.text:
            given.refuse_bad_cell(min(given.text))
            raise DataError(
                f"Column {given.names[min(given.text)]!r} holds text, but {type(self).__name__} "
                "needs numbers. Drop it, or leave the preprocessing out."
            )
        given.check(type(self).__name__, self.takes_sparse)
        return given

    def invalid_values(self, rows: Array, missing: Array | None) -> InvalidValues | None:
        """Describe any values that the step refuses. `missing` marks the NaNs, if there are any."""
        return None if self.takes_missing else _incomplete_rows(type(self).__name__, missing)

    def survey(self, rows: Array, weights: Array) -> Any:
        """Return what fitting the step needs of these rows, in a form that adds with `+`."""
        return None

    def bind(self, survey: Any, columns: Sequence[str]) -> Self:
        """Return the fitted step, given the survey of all rows. Errors name the `columns`."""
        return self

    def check(self, n_columns: int) -> None:
        """Raise `ArgumentError` unless the step's fitted arrays suit `n_columns` columns."""
        return None

    def residual_scores(self, rows: Array) -> Array:
        """Return the log-density of what the step discards of each row, (n,), up to a constant."""
        return np.zeros(len(rows))


@dataclass(frozen=True)
class Standardize(Step):
    """A step that scales each column to a mean of 0 and a variance of 1.

    Pass it to an estimator as `preprocess`. The estimator fits it in one read of the data, with any
    sample weights, and keeps the fitted step in `preprocess_`. Missing values stay missing.

    Attributes
    ----------
    mean : array, (d,)
        The weighted mean of each column, which the step subtracts.
    scale : array, (d,)
        The weighted standard deviation of each column, by which the step divides. It is 1 for a
        constant column.
    """

    mean: Learned = field(default=None, kw_only=True, repr=False, compare=False)
    scale: Learned = field(default=None, kw_only=True, repr=False, compare=False)

    takes_missing = True

    def apply(self, rows: Array) -> Array:
        """Return (x − mean) / scale."""
        return (rows - self.mean) / self.scale

    def undo(self, rows: Array) -> Array:
        """Return x · scale + mean."""
        return rows * self.scale + self.mean

    def survey(self, rows: Array, weights: Array) -> Moments:
        """Return the weighted moments of each column's observed values."""
        return column_moments(rows, weights[:, None])

    def bind(self, survey: Moments, columns: Sequence[str]) -> Self:
        """Return the step with its `mean` and `scale`. Raise for a column without any value."""
        empty = survey.count == 0
        if empty.any():
            column = columns[empty.argmax()]
            raise DataError(f"Column {column} has only missing values, or invalid ones. Drop it.")
        mean = survey.mean[:, 0]
        deviations = np.sqrt(np.maximum(survey.variances[:, 0], 0))
        varies = deviations > 4 * np.spacing(np.abs(mean))  # by more than rounding
        return replace(self, mean=mean, scale=np.where(varies, deviations, 1.0))

    def check(self, n_columns: int) -> None:
        """Raise `ArgumentError` unless there is a mean and a positive scale for each column."""
        read_array("mean", self.mean, (n_columns,))
        check_positive("scale", read_array("scale", self.scale, (n_columns,)))


@dataclass(frozen=True)
class PCA(Step):
    """A step that replaces the columns with their first principal components.

    Pass it to an estimator as `preprocess`. The estimator fits it in one read of the data, with any
    sample weights, and keeps the fitted step in `preprocess_`. A row with a missing value raises an
    error, unless the estimator has `missing="omit"`.

    Parameters
    ----------
    n_components : int, or float between 0 and 1
        The number of principal components to keep. A fraction keeps as many as it takes to explain
        that share of the variance.
    whiten : bool
        Whether to scale each principal component to a variance of 1.

    Attributes
    ----------
    mean : array, (d,)
        The weighted mean of each column, which the step subtracts first.
    components : array, (n, d)
        The direction of each of the n principal components. Each has length 1, and its sign is
        chosen so that its largest entry is positive.
    explained_variance : array, (n,)
        The variance of the rows along each of those directions.
    explained_variance_ratio : array, (n,)
        The same variances, as shares of the total variance.
    """

    n_components: float
    whiten: bool = False
    mean: Learned = field(default=None, kw_only=True, repr=False, compare=False)
    components: Learned = field(default=None, kw_only=True, repr=False, compare=False)
    explained_variance: Learned = field(default=None, kw_only=True, repr=False, compare=False)
    explained_variance_ratio: Learned = field(default=None, kw_only=True, repr=False, compare=False)
    #: A squared residual up to this many times the usual one adds nothing to the anomaly score.
    residual_allowance: float = field(default=0.0, kw_only=True, repr=False, compare=False)

    def __post_init__(self) -> None:
        n = self.n_components
        is_count = isinstance(n, Integral) and not isinstance(n, bool) and n >= 1
        is_share = isinstance(n, Real) and 0 < float(n) < 1
        if not (is_count or is_share):
            raise ArgumentError(
                "PCA needs a number of components, or a share of the variance between 0 and 1, "
                f"but got {n!r}."
            )

    @property
    def has_known_width(self) -> bool:
        """Whether `n_components` is a number of components, and not a share of the variance."""
        return self.n_components >= 1

    @property
    def discards(self) -> bool:
        """Whether there are fewer principal components than columns."""
        return len(self.components) < len(self.mean)

    def apply(self, rows: Array) -> Array:
        """Return the centred rows' projections onto the principal components, whitened if asked."""
        return np.dot(rows - self.mean, self.components.T) / self._scales

    def undo(self, rows: Array) -> Array:
        """Return the points in the original columns that have these projections."""
        return np.dot(rows * self._scales, self.components) + self.mean

    def schema(self, given: Schema) -> Schema:
        """Return the columns "pc1", "pc2" and so on. Raise if X has too few columns or too many."""
        d = len(super().schema(given).names)
        if d > _MAX_PCA_COLUMNS:
            raise ArgumentError(
                f"PCA takes up to {_MAX_PCA_COLUMNS:,} columns, but X has {d:,}. Select fewer "
                "columns."
            )
        if self.n_components > d:
            raise ArgumentError(
                f"PCA cannot find {self.n_components} components in {format_count(d, 'column')}. "
                "Ask for fewer."
            )
        n = max(int(self.n_components), 1) if self.components is None else len(self.components)
        return Schema(tuple(f"pc{j + 1}" for j in range(n)))

    def survey(self, rows: Array, weights: Array) -> Moments:
        """Return the weighted mean and scatter of these rows."""
        return Moments.of(rows, weights[:, None], diagonal=False)

    def bind(self, survey: Moments, columns: Sequence[str]) -> Self:
        """Return the step with the leading eigenvectors of the covariance of all rows."""
        variances, axes = np.linalg.eigh(survey.scatter[0] / survey.count[0])
        variances, axes = variances[::-1], axes.T[::-1]
        rounding = len(variances) * np.spacing(variances[0])
        variances = np.where(variances > rounding, variances, 0.0)
        shares = variances / (variances.sum() or 1.0)
        if self.n_components >= 1:
            n = int(self.n_components)
        else:
            n = min(int(np.searchsorted(shares.cumsum(), self.n_components)) + 1, len(shares))
        largest_entries = axes[np.arange(n), np.abs(axes[:n]).argmax(axis=1)]
        return replace(
            self,
            mean=survey.mean[0],
            components=np.ascontiguousarray(axes[:n] * np.sign(largest_entries)[:, None]),
            explained_variance=variances[:n],
            explained_variance_ratio=shares[:n],
        )

    def check(self, n_columns: int) -> None:
        """Raise `ArgumentError` unless the fitted arrays are finite and suit `n_columns`."""
        n = len(self.components)
        read_array("mean", self.mean, (n_columns,))
        read_array("components", self.components, (n, n_columns))
        read_array("explained_variance", self.explained_variance, (n,))
        read_array("explained_variance_ratio", self.explained_variance_ratio, (n,))
        check_setting("residual_allowance", self.residual_allowance, 0)

    def residual_scores(self, rows: Array) -> Array:
        """Score each row's residual as spherical normal, as probabilistic PCA does."""
        return self._residual_scores(rows, self)

    def apply_without(self, survey: Moments, rows: Array) -> tuple[Array, Array]:
        """Return the projections and residual scores of rows under a PCA that has not seen them.

        That PCA is fitted to the `survey` of other rows. Its components are rotated onto this
        one's, so that the results of the two compare.
        """
        other = replace(self, n_components=len(self.components)).bind(survey, ())
        left, _, right = np.linalg.svd(other.components @ self.components.T)
        projected = np.dot(rows - self.mean, other.components.T @ left @ right) / self._scales
        return projected, self._residual_scores(rows, other)

    @property
    def _scales(self) -> Array | float:
        """What the projections are divided by: their deviations if they are whitened, or else 1."""
        variances = self.explained_variance
        return np.sqrt(np.where(variances > 0, variances, 1.0)) if self.whiten else 1.0

    def _residual_scores(self, rows: Array, projection: "PCA") -> Array:
        """Return the log-density of what `projection` discards, at this PCA's residual variance."""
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
    """A step that scales each row to length 1, so that only its direction matters.

    Pass it to an estimator as `preprocess`. It accepts sparse rows. It cannot scale a row of zeros
    or a row with a missing value. The lengths are lost, so `original_means` and `sample` cannot
    restore them.
    """

    learns = False
    takes_sparse = True

    def apply(self, rows: Array) -> Array:
        """Return each row divided by its length."""
        return unit_rows(rows)

    def undo(self, rows: Array) -> Array:
        """Return the rows as they are, since their lengths are lost."""
        return rows

    def invalid_values(self, rows: Array, missing: Array | None) -> InvalidValues | None:
        """Describe any rows that have no direction: those that are incomplete or all zero."""
        return rows_without_direction("Normalize", rows, missing)


def transform_rows(steps: Sequence[Step], rows: Array) -> Array:
    """Transform rows by each of some fitted steps in turn."""
    for step in steps:
        rows = step.apply(rows)
    return rows


def inverse_transform_rows(steps: Sequence[Step], rows: Array) -> Array:
    """Map rows that some fitted steps have transformed back to the original columns."""
    for step in reversed(steps):
        rows = step.undo(rows)
    return rows


def unit_rows(rows: AnyArray) -> Array:
    """Divide float32 or float64 rows by their lengths. A row of zeros stays so."""
    if is_sparse(rows):
        lengths = np.sqrt((rows * rows).sum(axis=1)).repeat(np.diff(rows.indptr))
        return map_stored(lambda values: values / np.where(lengths == 0, 1, lengths), rows)
    with np.errstate(over="ignore"):
        lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    if not ((lengths > 1e-15) & (lengths < 1e15)).all():  # some squares may be out of range
        largest = np.abs(rows).max(axis=1, keepdims=True)
        rows = rows / np.where(largest == 0, 1, largest)
        lengths = np.maximum(np.sqrt(np.einsum("ij,ij->i", rows, rows)), 1)
    return rows / lengths[:, None]


def rows_without_direction(
    name: str, rows: AnyArray, missing: Array | None
) -> InvalidValues | None:
    """Describe any rows that are incomplete or all zero. `name` says what refuses them."""
    if incomplete := _incomplete_rows(name, missing):
        return incomplete
    zero = (rows != 0).sum(axis=1) == 0 if is_sparse(rows) else ~rows.any(axis=1)
    if not zero.any():
        return None
    remedy = "Drop it, or fill it with NaN to leave it out."
    return InvalidValues(zero, f"{name} needs a nonzero value in each row", remedy)


def _incomplete_rows(name: str, missing: Array | None) -> InvalidValues | None:
    """Describe the missing values, if any are marked. `name` says what refuses them."""
    if missing is None or not missing.any():
        return None
    return InvalidValues(missing, f"{name} needs rows without missing values", OMIT_OR_FILL)


def schema_after(steps: Sequence[Step], schema: Schema) -> Schema:
    """Return the columns that some steps, one after the other, make of these."""
    for step in steps:
        schema = step.schema(schema)
    return schema


def read_steps(value: Any) -> list[Step]:
    """Return the `preprocess` argument, which is None, a step or several, as a list of steps."""
    if value is None:
        return []
    steps = list(value) if isinstance(value, list | tuple) else [value]
    for step in steps:
        if not isinstance(step, Step):
            raise ArgumentError(
                "preprocess must be steps from daskem.preprocessing, such as "
                f"[Standardize(), PCA(5)], but holds {step!r}."
            )
    return steps
