"""Independent counts that vary more than Poisson counts do."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import betaln, digamma, xlogy, zeta

from daskem.core.checks import check_bounds, check_positive, check_setting
from daskem.core.moments import Moments
from daskem.core.statistics import Sums
from daskem.families.base import Family, Fixed, hold
from daskem.families.discrete.poisson import Poisson
from daskem.kernels.arrays import Array, SparseRows
from daskem.kernels.special import not_counts

_LEAST_DISPERSION = 1e-6  # beyond this, the likelihood's slope is lost in rounding


@dataclass(frozen=True)
class NegativeBinomialParams:
    means: Array  # (K, d)
    dispersions: Array  # (K, d)


@dataclass(frozen=True)
class NegativeBinomial(Family[NegativeBinomialParams, Any]):
    """Each column is a count with variance μ + dispersion · μ². Fields: `means` and `dispersions`.

    The size r = 1 / dispersion has no finite sufficient statistic, so it takes Newton steps.

    Parameters
    ----------
    dispersion : float, optional
        Holds all dispersions at this value. By default they are estimated.
    """

    dispersion: float | None = None

    params_type = NegativeBinomialParams
    centre_field = "means"
    support = "whole numbers ≥ 0 and up to 1e12"
    marginalizes = True

    def __post_init__(self) -> None:
        if self.dispersion is not None:
            check_setting("dispersion", self.dispersion, _LEAST_DISPERSION)

    def initial(self, rows: Array, resp: Array) -> NegativeBinomialParams:
        means = Poisson().initial(rows, resp).rates
        excess = (Moments.of(rows, resp, diagonal=True).variances - means) / means**2
        dispersions = (
            np.full_like(means, self.dispersion) if self.dispersion else excess.clip(0.01, 100)
        )
        return NegativeBinomialParams(means, dispersions)

    def log_density(self, params: NegativeBinomialParams, rows: Array) -> Array:
        density = np.zeros((len(rows), len(params.means)))
        for j, x, places in _distinct(rows):
            mean, size = params.means[:, j], 1 / params.dispersions[:, j]
            table = xlogy(x, mean / (mean + size)) - size * np.log1p(mean / size)
            table -= np.log(x + size) + betaln(size, x + 1)
            density += np.nan_to_num(table, nan=0.0, neginf=-np.inf)[places]
        return density

    def statistics(self, params: NegativeBinomialParams, rows: Array, resp: Array) -> Any:
        """Sum 1, x and, for an estimated size, the first two derivatives of ln Γ(x + r) / Γ(r)."""
        sums = np.zeros((len(params.means), 2 if self.dispersion else 4, rows.shape[1]))
        for j, x, places in _distinct(rows):
            ones = np.ones(len(rows)), (places, np.arange(len(rows)))
            masses, size = SparseRows(ones) @ resp, 1 / params.dispersions[:, j]
            terms = [x * 0 + 1, x]
            if not self.dispersion:
                terms += [digamma(x + size) - digamma(size), zeta(2, x + size) - zeta(2, size)]
            sums[:, :, j] = np.transpose([np.nansum(masses * term, axis=0) for term in terms])
        return Sums(resp.sum(axis=0), sums.reshape(len(sums), -1)) if self.dispersion else sums

    def maximize(
        self, params: NegativeBinomialParams, stats: Any, fixed: Fixed
    ) -> NegativeBinomialParams:
        k, d = params.means.shape
        sums = stats.total.reshape(k, 2, d) if self.dispersion else stats
        n, total, *derivatives = sums.transpose(1, 0, 2)
        means = np.divide(total, n, out=params.means.copy(), where=n > 0)
        means = hold("means", means, params, fixed)
        if self.dispersion:
            return replace(params, means=means)
        r = 1 / params.dispersions
        surplus = (n * means - total) / (r + means)
        slope = r * (derivatives[0] - n * np.log1p(means / r) + surplus)  # along ln r
        bend = slope + r**2 * (derivatives[1] + (n * means / r - surplus) / (r + means))
        step = slope / np.maximum(np.maximum(-bend, np.abs(slope)), 1e-300)  # at most 1
        dispersions = np.maximum(params.dispersions * np.exp(-step), _LEAST_DISPERSION)
        return NegativeBinomialParams(means, hold("dispersions", dispersions, params, fixed))

    def backtrack(
        self, old: NegativeBinomialParams, new: NegativeBinomialParams
    ) -> NegativeBinomialParams:
        return replace(new, dispersions=(old.dispersions + new.dispersions) / 2)

    def hedged(
        self, params: NegativeBinomialParams, stats: Any, share: float
    ) -> NegativeBinomialParams:
        return replace(params, means=np.maximum(params.means, share / 100))

    def shapes(self, n_components: int, n_columns: int) -> dict[str, tuple[int, ...]]:
        names = ["means"] if self.dispersion else ["means", "dispersions"]
        return dict.fromkeys(names, (n_components, n_columns))

    def check(self, fields: Mapping[str, Array]) -> None:
        check_bounds(fields, "means", 0, np.inf)
        check_positive(fields, "dispersions")

    def outside_support(self, rows: Array) -> Array:
        return not_counts(rows)

    def sample(
        self, params: NegativeBinomialParams, labels: Array, rng: np.random.Generator
    ) -> Array:
        dispersions = params.dispersions[labels]
        return rng.poisson(rng.gamma(1 / dispersions, dispersions * params.means[labels]))

    def coordinates(self, points: Array, sample: Array) -> Array:
        return np.log1p(points)


def _distinct(rows: Array) -> Iterator[tuple[int, Array, Array]]:
    """Yield each column's position, its distinct values as a column, and each row's among them."""
    for j, column in enumerate(rows.T):
        values, places = np.unique(column.astype(np.float64), return_inverse=True)
        yield j, values[:, None], places
