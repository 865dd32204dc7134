"""Exponential families of independent columns, where a missing value just drops its terms."""

from abc import abstractmethod
from dataclasses import fields

import numpy as np

from daskem.core.parameters import Shape
from daskem.core.statistics.base import Sums
from daskem.families import capabilities
from daskem.families.base import Fixed, Params
from daskem.families.capabilities import SeedingHints, Uniforms
from daskem.families.counts import root_shares
from daskem.families.exponential_family import ExponentialFamily, inner_products, keep_fixed_fields
from daskem.families.imputing import fill_with_means, fill_with_quantiles
from daskem.kernels.arrays import Array, has_missing, is_sparse, to_device_of, to_host


class Columnwise(ExponentialFamily[Params]):
    """An exponential family that treats each column alike. Every field is (K, d).

    T and η are one or more blocks of d columns, and T of NaN is NaN. The statistics are Σφ·T over
    the observed values, followed by each column's Σφ over its observed values.
    """

    marginalizes = True
    _n_blocks = 1  # how many sufficient statistics a column has

    def _column_log_base(self, rows: Array) -> Array | None:
        """Return each value's ln h, (n, d), or None if that is always 0."""
        return None

    @abstractmethod
    def _column_log_partition(self, eta: Array) -> Array:
        """Return each column's A, (K, d)."""

    def _quantiles(self, params: Params, shares: Array) -> Array:
        """Return the values below which these shares lie, for parameters of the same shape.

        A family that needs more than its parameters for that overrides `sample_missing` instead.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define its quantiles.")

    def log_base(self, rows: Array) -> Array:
        """Return ln h(x), (n,), summed over the columns."""
        base = self._column_log_base(rows)
        return super().log_base(rows) if base is None else base.sum(axis=1)

    def log_partition(self, eta: Array) -> Array:
        """Return A(η), (K,), summed over the columns."""
        return self._column_log_partition(eta).sum(axis=1)

    def shapes(self, n_components: int, n_columns: int) -> dict[str, Shape]:
        """Return (K, d) for every field of the parameters."""
        return {field.name: (n_components, n_columns) for field in fields(self.params_type)}

    def log_density(self, params: Params, rows: Array) -> Array:
        """Return the log-density of each row's observed values under each component, (n, K)."""
        if not has_missing(rows):
            return super().log_density(params, rows)
        x = to_host(rows).astype(np.float64)
        eta = self._eta(params)
        values, observed = self._observed_sufficient(x)
        density = inner_products(values, eta) - np.dot(observed, self._column_log_partition(eta).T)
        if (base := self._column_log_base(x)) is not None:
            density += np.nansum(base, axis=1)[:, None]
        return to_device_of(rows, density)

    def statistics(self, params: Params, rows: Array, resp: Array) -> Sums:
        """Return Σφ·T over the observed values, followed by each column's Σφ over them."""
        if not has_missing(rows):
            return super().statistics(params, rows, resp)
        values, observed = self._observed_sufficient(to_host(rows).astype(np.float64))
        return Sums.of(np.hstack([values, observed]), to_host(resp))

    # The two overrides change nothing for complete rows, so the fused E-steps still hold.
    summarize = ExponentialFamily.summarize
    summarize_batch = ExponentialFamily.summarize_batch

    def maximize(self, params: Params, stats: Sums, fixed: Fixed) -> Params:
        """Fit each column to its observed values. Without any, a component keeps what it had."""
        *totals, counts = np.split(stats.total, self._n_blocks + 1, axis=1)
        prior_total, prior_count = self._pseudo_counts(self._n_blocks * counts.shape[1])
        with np.errstate(all="ignore"):
            mean = (np.hstack(totals) + prior_total) / np.tile(counts + prior_count, self._n_blocks)
            new = vars(self._estimate(mean, params, fixed))
        # Where a component has seen nothing of a column, it keeps what it had.
        seen = np.all([counts > 0, *map(np.isfinite, new.values())], axis=0)
        merged = {name: np.where(seen, new[name], old) for name, old in vars(params).items()}
        return keep_fixed_fields(self.params_type(**merged), params, fixed)

    def impute(self, params: Params, rows: Array, resp: Array) -> Array:
        """Return the rows with each NaN replaced by its expectation under `resp`, (n, K)."""
        means = capabilities.typical(self, params)
        assert means is not None
        return fill_with_means(rows, resp, means)

    def sample_missing(
        self, params: Params, rows: Array, labels: Array, uniforms: Uniforms
    ) -> Array:
        """Return the rows with each NaN drawn from its row's component in `labels`."""
        return fill_with_quantiles(self._quantiles, params, rows, labels, uniforms)

    def seeding_hints(self) -> SeedingHints:
        """Let the search also seed sparse rows without their lengths."""
        return SeedingHints(other_coordinates=_sparse_coordinates)

    def _complete_statistics(self, sums: Sums) -> Sums:
        """Return the sums of complete rows, with the whole count appended for each column."""
        n_columns = sums.total.shape[1] // self._n_blocks
        counts = np.repeat(sums.count[:, None], n_columns, axis=1)
        return Sums(sums.count, np.hstack([sums.total, counts]))

    def _observed_sufficient(self, rows: Array) -> tuple[Array, Array]:
        """Return T(x) with 0 for each missing value, and a (n, d) array of 1 for each other."""
        values = self.sufficient(rows)
        missing = np.isnan(values).reshape(len(rows), self._n_blocks, -1).any(axis=1)
        values = np.where(np.tile(missing, self._n_blocks), 0.0, values)
        return values, (~missing).astype(np.float64)


def _sparse_coordinates(points: Array, sample: Array) -> list[Array]:
    """Return one more space for k-means if rows are sparse: the roots of their counts' shares.

    That drops the rows' lengths, which say little of their clusters.
    """
    return [root_shares(points)] if is_sparse(points) else []
