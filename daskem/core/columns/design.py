"""Design matrices: how a regression's predictors, or the weights' covariates, become numbers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from daskem.core.columns.levels import level_code
from daskem.core.least_squares import MIN_EIGENVALUE, inverse_deviations
from daskem.errors import DataError, format_list
from daskem.kernels.arrays import Array, Learned

#: The most columns that a design matrix may have. Each component sums their products in pairs.
MAX_TERMS = 1000
_MIN_LOADING = 1e-6  # a term with a smaller squared loading plays no part in an eigenvector
# A coefficient has no finite estimate if it is this large, and its standard error is twice that.
# It is a change in log-odds or log-rate, for one standard deviation or for one level.
_UNBOUNDED_EFFECT = 5.0
#: A coefficient that lies this many standard errors from 0 is finite, however large it is.
MIN_SIGNIFICANT_Z = 2.0
# A larger standard error reflects only the floor of the weights of rows that are certain.
_MAX_REAL_ERROR = 300.0
# Times the median deviation, that a spread is. For normal values that is two standard deviations.
_SPREAD_FACTOR = 3.0


@dataclass(frozen=True)
class Design:
    """Some columns of X, and the terms that they become in a design matrix.

    A column of numbers is one term. A categorical column gives a term of 0 and 1 for each of its
    levels but the first, which is the baseline.
    """

    names: Sequence[Any]
    #: For each column, its levels, or None if it holds numbers. They are empty until known.
    levels: Sequence[Sequence[Any] | None]
    #: The terms' means, (p,), and covariance, (p, p), in the training rows. `measured` sets them.
    means: Learned = field(default=None, repr=False, compare=False)
    covariance: Learned = field(default=None, repr=False, compare=False)
    #: Each column's spread, (columns,), which no far value sways. `with_spreads` sets them.
    spreads: Learned = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        levels = (None if column is None else tuple(column) for column in self.levels)
        object.__setattr__(self, "names", tuple(self.names))
        object.__setattr__(self, "levels", tuple(levels))

    @classmethod
    def of(cls, names: Sequence[Any], categorical: Sequence[Any] = ()) -> Self:
        """Return the design of some columns, of which some have levels that are not yet known."""
        return cls(names, [() if name in categorical else None for name in names])

    @cached_property
    def known_levels(self) -> dict[int, Sequence[Any]]:
        """The levels of each categorical column, by its position among these columns."""
        return {j: levels for j, levels in enumerate(self.levels) if levels is not None}

    @cached_property
    def term_levels(self) -> list[tuple[int, Any]]:
        """For each term, its column's position and the level that it indicates, or else None."""
        return [
            (j, level)
            for j, levels in enumerate(self.levels)
            for level in ([None] if levels is None else levels[1:])
        ]

    @property
    def terms(self) -> list[Any]:
        """The name of each term: that of its column, or for a level such as "site[north]"."""
        names = self.names
        return [
            names[j] if level is None else f"{names[j]}[{level}]" for j, level in self.term_levels
        ]

    @cached_property
    def term_columns(self) -> Array:
        """The position of each term's column, (p,)."""
        return np.array([j for j, _ in self.term_levels], np.intp)

    @cached_property
    def _term_codes(self) -> Array:
        """The number that stands for each term's level in rows, or NaN if it has none, (p,)."""
        return np.array([np.nan if x is None else level_code(x) for _, x in self.term_levels])

    def matrix(self, columns: Array) -> Array:
        """Return the design matrix, (n, p), of some rows of the columns. It has no intercept."""
        if not self.known_levels:
            return columns
        taken = columns[:, self.term_columns]
        return np.where(np.isnan(self._term_codes), taken, taken == self._term_codes)

    def number_levels(self, columns: Array) -> Array:
        """Return the columns with each level as its position among its own, and NaN for none."""
        numbered = columns.copy()
        for j, levels in self.known_levels.items():
            codes = np.array(list(map(level_code, levels)))
            order = np.argsort(codes)
            nearest = order[np.minimum(codes[order].searchsorted(columns[:, j]), len(codes) - 1)]
            numbered[:, j] = np.where(codes[nearest] == columns[:, j], nearest, np.nan)
        return numbered

    def measured(self, means: Array, covariance: Array, noun: str) -> Self:
        """Return the design with its terms' moments. Refuse terms that cannot be told apart.

        `noun` is what the message calls a column, such as "predictor".
        """
        scales = inverse_deviations(covariance.diagonal(), means)
        if not scales.all():
            constant = self.terms[int(scales.argmin())]
            raise DataError(
                f"The {noun} {constant!r} is constant, and so collinear with the intercept. "
                "Drop it."
            )
        if (is_collinear := mark_collinear(means, covariance)).any():
            raise DataError(
                f"The {noun}s {self.list_columns(is_collinear)} are collinear: one is a "
                "linear function of the others, so their coefficients cannot be told apart. Drop "
                "one of them. If they are indicators of all levels, drop one level. If they are "
                "powers of a column, centre that first."
            )
        return replace(self, means=means, covariance=covariance)

    def with_spreads(self, samples: Iterable[Array]) -> Self:
        """Return the design with its columns' spreads, given some values of each column.

        Only distinct values count, so a code such as 99999 is one value in however many rows.
        """
        distinct = map(np.unique, samples)
        deviations = [np.median(np.abs(x - np.median(x))) for x in distinct]
        return replace(self, spreads=_SPREAD_FACTOR * np.array(deviations))

    def mark_unbounded(self, coefficients: Array, variances: Array) -> Array:
        """Return a mask of the coefficients, (..., p), that are heading for infinity.

        Such a coefficient is huge, and yet its sampling variance makes it insignificant (Hauck and
        Donner, 1977). That happens where a term separates the outcomes.
        """
        units = np.sqrt(self.covariance.diagonal())
        if self.spreads is not None:  # a few far values would make any effect look huge
            spreads = self.spreads[self.term_columns]
            units = np.where(spreads > 0, np.minimum(units, spreads), units)
        units = np.where(np.isnan(self._term_codes), units, 1.0)
        effects, squared_errors = np.abs(coefficients) * units, variances * units**2
        # A very skewed column has so large a deviation that any real effect is huge by that unit.
        max_errors = (effects / MIN_SIGNIFICANT_Z).clip(2 * _UNBOUNDED_EFFECT, _MAX_REAL_ERROR)
        return (effects > _UNBOUNDED_EFFECT) & ~(squared_errors < max_errors**2)

    def list_columns(self, is_marked: Array) -> str:
        """Return the names of the columns of the terms that a mask, (p,), marks, for a message."""
        return format_list([self.names[j] for j in np.unique(self.term_columns[is_marked])])


def mark_collinear(means: Array, covariance: Array) -> Array:
    """Return a mask, (p,), of the terms that are constant, or linear functions of each other."""
    scales = inverse_deviations(covariance.diagonal(), means)
    eigenvalues, eigenvectors = np.linalg.eigh(covariance * scales[:, None] * scales)
    return (eigenvectors[:, eigenvalues < MIN_EIGENVALUE] ** 2).sum(axis=1) > _MIN_LOADING
