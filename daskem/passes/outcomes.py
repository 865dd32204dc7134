"""The two reductions of the BCH method: the sums behind its estimates, and behind their errors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from daskem.core.groups import Members
from daskem.core.rows import Rows
from daskem.core.statistics.base import JoinedTotals
from daskem.core.tree import sum_optional
from daskem.kernels.arrays import Array, is_sparse, to_host
from daskem.model.bch import CorrectedMeans
from daskem.model.mixture import Model
from daskem.passes.describe import counted_tiles, responsibilities
from daskem.passes.validation import RowValidator
from daskem.passes.variables import VariableReader

_N_PROBED_ROWS = 32  # which rule out most columns as copies of an outcome


@dataclass(frozen=True)
class OutcomeTile:
    """A few rows or groups that count, as the BCH method sees them."""

    rows: Rows
    resp: Array  # φ, (n, K)
    assignments: Array  # a, (n, K)
    variables: Array  # (n, outcomes), numbers or the positions of levels
    n_levels: Sequence[int]

    def outcomes(self) -> Iterator[Array]:
        """Yield each outcome as a 1 followed by its columns, (n, 1 + m), or 0 where missing."""
        for column, n_levels in zip(self.variables.T[:, :, None], self.n_levels, strict=True):
            values = column == np.arange(n_levels) if n_levels else np.nan_to_num(column)
            yield np.hstack([~np.isnan(column), values], dtype=np.float64)


@dataclass(frozen=True, eq=False)
class OutcomeReader:
    """Cuts rows into tiles with their responsibilities and their outcomes."""

    model: Model
    validator: RowValidator
    variables: VariableReader

    def tiles(self, rows: Rows, width: int = 1) -> Iterator[OutcomeTile]:
        """Yield the rows that count, in tiles that leave room for `width` results in each row."""
        n_levels = self.variables.n_levels
        width = max(width, self.model.n_components * max(1, *n_levels))
        for tile, kept in counted_tiles(rows, self.validator.missing, width):
            some = in_float64(tile)
            variables = self.variables.read(some, kept)
            resp = responsibilities(self.model, some, kept, self.validator)
            some = some.select(kept)
            assignments = resp
            if self.model.has_covariates:
                # A covariate may affect an outcome directly, so it must not decide the assignment.
                _, assignments = self.model.without_covariates().posterior(some)
            yield OutcomeTile(some, resp, assignments, variables, n_levels)


def in_float64(rows: Rows) -> Rows:
    """Return the rows on the host, in a precision that allows differences of their densities."""
    rows = rows.map(to_host)
    return rows.with_values(rows.values.astype(np.float64, copy=False))


@dataclass(frozen=True)
class AssignedSums:
    """The weighted sums from which the estimates follow."""

    cross_counts: Array  # Σ w a·φᵀ, (K, K)
    outcomes: JoinedTotals  # for each outcome Σ w a·(1, y) over its known rows, (K, 1 + m)
    is_copy: Array  # (outcomes, columns), whether a known outcome always equals a model's column

    def __add__(self, other: Self) -> Self:
        return type(self)(
            cross_counts=self.cross_counts + other.cross_counts,
            outcomes=self.outcomes + other.outcomes,
            is_copy=self.is_copy & other.is_copy,
        )


@dataclass(frozen=True, eq=False)
class SumAssigned:
    """The reduction that checks the rows, and gives their `AssignedSums`."""

    label: ClassVar[str] = "outcomes"
    reader: OutcomeReader

    def __call__(self, rows: Rows) -> AssignedSums | None:
        """Return the sums of these rows, or None if none counts."""
        self.reader.validator(rows)
        return sum_optional(map(_sum_assigned, self.reader.tiles(rows)))


def _sum_assigned(tile: OutcomeTile) -> AssignedSums:
    """Return the sums of a few rows."""
    weighted = tile.assignments.T * tile.rows.weights_or_ones()
    outcomes = JoinedTotals(tuple(weighted @ outcome for outcome in tile.outcomes()))
    variables, values = tile.variables, tile.rows.values
    if "members" in tile.rows.roles:  # a group's own values are only placeholders
        members = Members.of(tile.rows)
        variables, values = members.repeat(variables), members.rows.values
    is_copy = np.array([_mark_copies(y, values) for y in variables.T])
    return AssignedSums(weighted @ tile.resp, outcomes, is_copy)


def _mark_copies(outcome: Array, values: Array) -> Array:
    """Return a mask, (d,), of the dense columns that equal an outcome wherever that is known."""
    if is_sparse(values):
        return np.zeros(values.shape[1], bool)
    known = np.flatnonzero(~np.isnan(outcome))
    probed = known[:_N_PROBED_ROWS]
    is_copy = (values[probed] == outcome[probed, None]).all(axis=0)
    is_copy[is_copy] = (values[:, is_copy][known] == outcome[known, None]).all(axis=0)
    return is_copy


@dataclass(frozen=True, eq=False)
class Correction:
    """The estimates of all outcomes, with what it takes to find each row's influence on them."""

    reader: OutcomeReader
    inverse: Array  # of Σ w a·φᵀ, (K, K), with zeros for any empty component
    estimates: Sequence[CorrectedMeans]
    frequencies: bool  # whether a row of weight w is w independent rows

    def bch_weights(self, tile: OutcomeTile) -> Array:
        """Return what each row counts for in each component's mean, (n, K). It may be negative."""
        return tile.assignments @ self.inverse.T

    def variance_weights(self, tile: OutcomeTile) -> Array:
        """Return what each row counts for in a variance, (n,): w if it is a frequency, else w²."""
        weights = tile.rows.weights_or_ones()
        return weights if self.frequencies else weights**2

    def influences(self, tile: OutcomeTile) -> Iterator[Array]:
        """Yield the rows' influences on each outcome's estimates, (n, K·m)."""
        bch_weights = self.bch_weights(tile)
        for estimate, outcome in zip(self.estimates, tile.outcomes(), strict=True):
            yield estimate.influences(outcome, tile.resp, bch_weights)


@dataclass(frozen=True)
class InfluenceSums:
    """The variances that the estimates would have if the model's parameters were known."""

    covariances: JoinedTotals  # for each outcome, (K·m, K·m)
    share_variances: Array  # (outcomes, K), of the shares of the rows whose outcome is known

    def __add__(self, other: Self) -> Self:
        share_variances = self.share_variances + other.share_variances
        return type(self)(self.covariances + other.covariances, share_variances)


@dataclass(frozen=True, eq=False)
class SumInfluences:
    """The reduction that gives the `InfluenceSums` of rows that have been checked."""

    label: ClassVar[str] = "outcomes"
    correction: Correction

    def __call__(self, rows: Rows) -> InfluenceSums | None:
        """Return the sums of these rows, or None if none counts."""
        return sum_optional(map(self._sum_tile, self.correction.reader.tiles(rows)))

    def _sum_tile(self, tile: OutcomeTile) -> InfluenceSums:
        """Return the sums of a few rows."""
        correction = self.correction
        weights, bch_weights = correction.variance_weights(tile), correction.bch_weights(tile)
        covariances = tuple((each.T * weights) @ each for each in correction.influences(tile))
        share_variances = [
            weights @ estimate.share_influences(outcome, tile.resp, bch_weights) ** 2
            for estimate, outcome in zip(correction.estimates, tile.outcomes(), strict=True)
        ]
        return InfluenceSums(JoinedTotals(covariances), np.array(share_variances))
