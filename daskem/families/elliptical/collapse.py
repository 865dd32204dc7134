"""Covariances that collapse onto repeated values: finding them, and measuring what they gain.

The log-density that a component's rows gain by its collapse depends on the covariance floor, and
says nothing about the fit. It is measured against one Gaussian for all rows, which is the same for
any number of components. What is left without it is real: a far outlier is no longer in a cluster,
say, or the clusters that a 0/1 column marks are apart in other columns.

A direction is flat if the variance along it is under the floor.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from daskem.core.matrices import (
    eigenvalues,
    floor_eigenvalues,
    in_units,
    inverse_factor,
    is_definite,
)
from daskem.core.statistics.base import average
from daskem.core.statistics.moments import Moments, Pooled
from daskem.errors import format_components
from daskem.families.capabilities import Caveat, SplitByValue
from daskem.families.elliptical.covariance import Structure
from daskem.families.single_values import describe_single_values
from daskem.kernels.arrays import Array

_MIN_LOADING = 1e-3  # a column with a smaller squared loading plays no part in a flat direction
_ZERO = 1e-6  # times the floor, under which a squared mean is reported as 0
_CLEAR_OF_FLOOR = 100  # times the floor, which a constrained fit is well above if it is sound


@dataclass(frozen=True)
class CollapseCheck:
    """Compares the moments from which an M-step makes the covariances with the floor."""

    structure: Structure
    floor: Array  # the least variance: (d,), or (1,) for spherical components
    stats: Moments
    #: The fitted stack. An M-step with no closed form may reach another optimum from elsewhere.
    covariances: Array

    def describe(self, columns: Sequence[str], to_values: Callable[[Array], Array]) -> list[str]:
        """Describe the columns that are flat in every component, and the components beyond that.

        `to_values` turns means into the units of the columns.
        """
        count, scatter = self.stats.count, self.stats.scatter
        is_unconstrained = not self.structure.shared or isinstance(self.stats, Pooled)
        free = average(scatter, self.stats.sum_by_scatter(count))
        if is_definite(free, self.floor) and (
            is_unconstrained or is_definite(self.covariances, _CLEAR_OF_FLOOR * self.floor)
        ):
            return []
        n_common, involved = self._common_flat_directions()
        problems: list[str] = []
        if involved.any():
            names = ", ".join(columns[j] for j in np.flatnonzero(involved).tolist())
            problem = (
                "Within every component, these columns are constant or determine one another: "
                f"{names}. The likelihood then depends on the covariance floor (reg_covar). Drop "
                "the redundant columns, and give a column with few distinct values its own family "
                "in a Product."
            )
            # If the means differ there, each component has instead taken one value for itself.
            kind = Caveat if self._n_flat_overall() >= n_common else SplitByValue
            problems.append(kind(problem))
        collapsed = (self._n_flat() > n_common) & (count > 0)
        if collapsed.any():
            is_single = self._is_single_value() & collapsed[:, None] & ~involved
            # Rounding leaves a trace of the other rows in a mean of 0.
            means = np.where(self.stats.mean**2 < _ZERO * self.floor, 0.0, self.stats.mean)
            places = describe_single_values(is_single, to_values(means), columns)
            problems.append(
                f"{format_components(np.flatnonzero(collapsed))} collapsed onto repeated values or "
                "too few rows, so the likelihood depends on the covariance floor. "
                f"{places}Use fewer components, a simpler covariance type or a numeric reg_covar."
            )
        return problems

    def gains(self, thin: Array) -> Array:
        """Return the log-density that a row of each component gains by its collapse, (K,).

        `thin` marks the components of too few rows, all of whose directions count as flat.
        """
        k, d = self.stats.mean.shape
        floor = self._column_floors
        fitted = in_units(self.covariances, floor)
        fitted = np.broadcast_to(fitted, (k, *fitted.shape[1:]))
        # A sphere has one eigenvalue, which stands for all directions.
        n_flat = np.where(thin, d, self._n_flat() * d // self.covariances.shape[1])
        scaled = replace(
            self.stats,
            mean=self.stats.mean / floor**0.5,
            scatter=in_units(self.stats.scatter, floor),
        )
        # Outliers and single points would set the total covariance by themselves.
        spread_out = n_flat < d
        total = _total_covariance(scaled.take(spread_out) if spread_out.any() else scaled)
        total = floor_eigenvalues(np.ones(d), total)
        return np.array([_gain(*pair, total) for pair in zip(fitted, n_flat, strict=True)])

    @property
    def _column_floors(self) -> Array:
        """The floor of each column, (d,)."""
        return np.broadcast_to(self.floor, self.stats.mean.shape[1])

    def _is_single_value(self) -> Array:
        """Return a mask, (K, d), of the columns in which a component's rows do not vary."""
        if isinstance(self.stats, Pooled):  # which has no scatter for each component
            return np.zeros(self.stats.mean.shape, bool)
        scatter = self.stats.scatter
        squares = scatter if scatter.ndim == 2 else scatter.diagonal(axis1=1, axis2=2)
        return squares <= self.stats.count[:, None] * self._column_floors

    def _n_flat(self) -> Array:
        """Return how many eigenvalues of each covariance would lie under the floor."""
        below_floor = partial(floor_eigenvalues, self.floor / 2)
        stack = self.structure.fit(
            self.stats.count, self.stats.scatter, self.covariances, below_floor
        )
        return (eigenvalues(in_units(stack, self.floor)) <= 1).sum(axis=1)

    def _n_flat_overall(self) -> int:
        """Return in how many directions all rows together are flat."""
        total = in_units(_total_covariance(self.stats), self._column_floors)
        return int((eigenvalues(total) <= 1).sum())

    def _common_flat_directions(self) -> tuple[int, Array]:
        """Count the directions that are flat within all components, and mark their columns."""
        pooled = self.stats.scatter.sum(axis=0, keepdims=True) / self.stats.count.sum()
        pooled = in_units(pooled, self._column_floors)[0]
        if pooled.ndim == 1:
            return int((pooled <= 1).sum()), pooled <= 1
        values, vectors = np.linalg.eigh(pooled)
        flat = vectors[:, values <= 1]
        return flat.shape[1], (flat**2).sum(axis=1) > _MIN_LOADING


def _total_covariance(stats: Moments) -> Array:
    """Return the covariance of all components' rows together, as a stack of one."""
    centre = stats.count @ stats.mean / stats.count.sum()
    return stats.scatter_about(centre).sum(axis=0, keepdims=True) / stats.count.sum()


def _gain(covariance: Array, n_flat: int, total: Array) -> float:
    """Return what a row gains from one covariance's `n_flat` narrowest directions.

    Their variances are compared with those of the `total` covariance, given the other directions.
    """
    if covariance.ndim == 1:
        flat = np.argsort(covariance, kind="stable")[:n_flat]
        ratios = covariance[flat] / total[0, flat]
    else:
        variances, axes = np.linalg.eigh(covariance)
        flat = axes[:, :n_flat] * np.sqrt(np.maximum(variances[:n_flat], 1e-300))
        ratios = np.linalg.svd(inverse_factor(total)[0].T @ flat, compute_uv=False) ** 2
    ratios = np.clip(ratios, 1e-300, 1.0)
    # The rows also lie at the mean, where the usual row lies half a nat lower in each direction.
    return float((1 - ratios - np.log(ratios)).sum() / 2)
