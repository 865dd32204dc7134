"""Exponential families whose columns are independent, so that a gap just drops its terms."""

from abc import abstractmethod
from dataclasses import fields

import numpy as np

from daskem.core.sample import root_shares
from daskem.core.statistics import Sums
from daskem.families.base import Fixed, Params
from daskem.families.exponential_family import ExponentialFamily, linear
from daskem.kernels.arrays import Array, has_missing, is_sparse, to_device_of, to_host


class Columnwise(ExponentialFamily[Params]):
    """Every field is (K, d). T and η are `n_statistics` blocks of d columns, and T of NaN is NaN.

    The statistics are Σφ·T over the observed values, and then each column's Σφ over those.
    """

    marginalizes = True
    n_statistics = 1

    def column_base(self, rows: Array) -> Array | None:
        """Return each value's ln h, (n, d), unless it is 0."""
        return None

    @abstractmethod
    def column_partition(self, eta: Array) -> Array:
        """Return each column's A, (K, d)."""

    def log_base(self, rows: Array) -> Array:
        base = self.column_base(rows)
        return super().log_base(rows) if base is None else base.sum(axis=1)

    def log_partition(self, eta: Array) -> Array:
        return self.column_partition(eta).sum(axis=1)

    def shapes(self, n_components: int, n_columns: int) -> dict[str, tuple[int, ...]]:
        return {field.name: (n_components, n_columns) for field in fields(self.params_type)}

    def log_density(self, params: Params, rows: Array) -> Array:
        if not has_missing(rows):
            return super().log_density(params, rows)
        x, eta = to_host(rows).astype(np.float64), self._eta(params)
        values, observed = self._observed(x)
        density = linear(values, eta) - np.dot(observed, self.column_partition(eta).T)
        if (base := self.column_base(x)) is not None:
            density += np.nansum(base, axis=1)[:, None]
        return to_device_of(rows, density)

    def statistics(self, params: Params, rows: Array, resp: Array) -> Sums:
        if not has_missing(rows):
            return super().statistics(params, rows, resp)
        return Sums.of(np.hstack(self._observed(to_host(rows).astype(np.float64))), to_host(resp))

    def maximize(self, params: Params, stats: Sums, fixed: Fixed) -> Params:
        *totals, counts = np.split(stats.total, self.n_statistics + 1, axis=1)
        total, count = self.pseudo_counts(self.n_statistics * counts.shape[1])
        with np.errstate(all="ignore"):
            mean = (np.hstack(totals) + total) / np.tile(counts + count, self.n_statistics)
            new = self.fields(self.estimate(mean, params, fixed))
        # Where a component has seen nothing of a column, it keeps what it had.
        seen = np.all([counts > 0, *map(np.isfinite, new.values())], axis=0)
        kept = {name: np.where(seen, new[name], old) for name, old in self.fields(params).items()}
        return self._held(self.build(kept), params, fixed)

    def other_coordinates(self, points: Array, sample: Array) -> list[Array]:
        """Sparse rows differ most in their length, which says little of their cluster."""
        if not is_sparse(points):
            return []
        return [root_shares(points)]

    def _of_complete(self, sums: Sums) -> Sums:
        counts = np.repeat(sums.count[:, None], sums.total.shape[1] // self.n_statistics, axis=1)
        return Sums(sums.count, np.hstack([sums.total, counts]))

    def _observed(self, rows: Array) -> tuple[Array, Array]:
        values = self.sufficient(rows)
        gaps = np.isnan(values).reshape(len(rows), self.n_statistics, -1).any(axis=1)
        return np.where(np.tile(gaps, self.n_statistics), 0.0, values), 1.0 * ~gaps
