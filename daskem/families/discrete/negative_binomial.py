"""Independent counts that vary more than Poisson counts do."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import betainc, betaln, digamma, xlogy, zeta

from daskem.core.checks import check_setting
from daskem.core.parameters import Domain, Interval, Positive, Shape
from daskem.core.statistics.base import Sums
from daskem.core.statistics.moments import Moments
from daskem.families.base import Family, Fixed, keep_fixed
from daskem.families.capabilities import NEAR_LIMIT, SeedingHints, Uniforms
from daskem.families.counts import COUNT_SUPPORT, invert_count_cdf, mark_non_counts
from daskem.families.discrete.poisson import Poisson
from daskem.families.imputing import fill_with_means, fill_with_quantiles
from daskem.kernels.arrays import Array, SparseRows

#: Below this, the likelihood's slope is lost in rounding.
MIN_DISPERSION = 1e-6
_START_DISPERSIONS = 0.01, 100  # the range of a start, from which a few Newton steps reach any


@dataclass(frozen=True)
class NegativeBinomialParams:
    """The parameters of `NegativeBinomial`."""

    means: Array  # (K, d)
    dispersions: Array  # (K, d)


@dataclass(frozen=True)
class NegativeBinomial(Family[NegativeBinomialParams, Any]):
    """Independent counts that vary more than Poisson counts do.

    A column with the mean μ has the variance μ + dispersion · μ². The fields are `means` and
    `dispersions`, each of shape (K, d). The dispersions have no closed-form estimate, so each
    M-step improves them by Newton's method.

    Parameters
    ----------
    dispersion : float, optional
        Holds all dispersions at this value. By default they are estimated.
    """

    dispersion: float | None = None

    params_type = NegativeBinomialParams
    support = COUNT_SUPPORT
    has_whole_values = True
    marginalizes = True

    def __post_init__(self) -> None:
        if self.dispersion is not None:
            check_setting("dispersion", self.dispersion, MIN_DISPERSION)

    def initial(self, rows: Array, resp: Array) -> NegativeBinomialParams:
        """Return each cluster's means, with the given dispersion or those of its variances."""
        means = Poisson().initial(rows, resp).rates
        if self.dispersion:
            return NegativeBinomialParams(means, np.full_like(means, self.dispersion))
        dispersions = (Moments.of(rows, resp, diagonal=True).variances - means) / means**2
        return NegativeBinomialParams(means, dispersions.clip(*_START_DISPERSIONS))

    def log_density(self, params: NegativeBinomialParams, rows: Array) -> Array:
        """Return ln p(x | θ_k), (n, K), computed once for each distinct value of a column."""
        density = np.zeros((len(rows), len(params.means)))
        for j, column in enumerate(rows.T):
            x, inverse = _distinct_values(column)
            mean = params.means[:, j]
            size = 1 / params.dispersions[:, j]
            table = xlogy(x, mean / (mean + size)) - size * np.log1p(mean / size)
            table -= np.log(x + size) + betaln(size, x + 1)
            density += np.nan_to_num(table, nan=0.0, neginf=-np.inf)[inverse]
        return density

    def statistics(self, params: NegativeBinomialParams, rows: Array, resp: Array) -> Any:
        """Sum 1, x and, for an estimated size, the first two derivatives of ln Γ(x + r) / Γ(r).

        The derivatives depend on r, so they come as a plain array, (K, 4, d), and not as `Sums`.
        """
        n_terms = 2 if self.dispersion else 4
        sums = np.zeros((len(params.means), n_terms, rows.shape[1]))
        for j, column in enumerate(rows.T):
            x, inverse = _distinct_values(column)
            rows_of_value = SparseRows((np.ones(len(rows)), (inverse, np.arange(len(rows)))))
            masses = rows_of_value @ resp
            terms = [np.where(np.isnan(x), np.nan, 1.0), x]
            if not self.dispersion:
                size = 1 / params.dispersions[:, j]
                terms += [digamma(x + size) - digamma(size), zeta(2, x + size) - zeta(2, size)]
            sums[:, :, j] = np.transpose([np.nansum(masses * term, axis=0) for term in terms])
        return Sums(resp.sum(axis=0), sums.reshape(len(sums), -1)) if self.dispersion else sums

    def maximize(
        self, params: NegativeBinomialParams, stats: Any, fixed: Fixed
    ) -> NegativeBinomialParams:
        """Return the exact means and, unless it is given, each dispersion after one Newton step."""
        k, d = params.means.shape
        sums = stats.total.reshape(k, 2, d) if self.dispersion else stats
        counts, totals = sums[:, 0], sums[:, 1]
        means = np.divide(totals, counts, out=params.means.copy(), where=counts > 0)
        means = keep_fixed("means", means, params, fixed)
        if self.dispersion:
            return replace(params, means=means)
        step = _log_size_step(sums, means, sizes=1 / params.dispersions)
        dispersions = np.maximum(params.dispersions * np.exp(-step), MIN_DISPERSION)
        return NegativeBinomialParams(means, keep_fixed("dispersions", dispersions, params, fixed))

    def backtrack(
        self, old: NegativeBinomialParams, new: NegativeBinomialParams
    ) -> NegativeBinomialParams:
        """Shorten only the step of the dispersions, since that of the means is exact."""
        return replace(new, dispersions=(old.dispersions + new.dispersions) / 2)

    def hedged(
        self, params: NegativeBinomialParams, stats: Any, share: float
    ) -> NegativeBinomialParams:
        """Return the parameters with each mean kept above zero, so that any count is possible."""
        return replace(params, means=np.maximum(params.means, share / 100))

    def shapes(self, n_components: int, n_columns: int) -> dict[str, Shape]:
        """Return the shapes of `means` and, unless the dispersion is given, of `dispersions`."""
        names = ["means"] if self.dispersion else ["means", "dispersions"]
        return dict.fromkeys(names, (n_components, n_columns))

    def outside_support(self, rows: Array) -> Array:
        """Return a mask of the values that are not counts."""
        return mark_non_counts(rows)

    def sample(
        self, params: NegativeBinomialParams, labels: Array, rng: np.random.Generator
    ) -> Array:
        """Draw a row from each component in `labels`, as Poisson counts with gamma rates."""
        dispersions = params.dispersions[labels]
        return rng.poisson(rng.gamma(1 / dispersions, dispersions * params.means[labels]))

    def impute(self, params: NegativeBinomialParams, rows: Array, resp: Array) -> Array:
        """Return the rows with each NaN replaced by its expectation under `resp`, (n, K)."""
        return fill_with_means(rows, resp, params.means)

    def sample_missing(
        self, params: NegativeBinomialParams, rows: Array, labels: Array, uniforms: Uniforms
    ) -> Array:
        """Return the rows with each NaN drawn from its row's component in `labels`."""
        return fill_with_quantiles(_quantiles, params, rows, labels, uniforms)

    def domains(self) -> dict[str, Domain]:
        """Return the domains: means of at least 0, and positive dispersions."""
        return {"means": Interval(0), "dispersions": Positive()}

    def mark_at_limits(self, params: NegativeBinomialParams) -> dict[str, Array]:
        """Mark the dispersions that are as low as they can be, where the counts are Poisson."""
        return {"dispersions": params.dispersions < MIN_DISPERSION * NEAR_LIMIT}

    def coordinates(self, points: Array, sample: Array) -> Array:
        """Return ln(1 + x), for k-means."""
        return np.log1p(points)

    def seeding_hints(self) -> SeedingHints:
        """Tell the search that `means` holds the components' centres."""
        return SeedingHints(centre_field="means")


def to_quadratic(params: NegativeBinomialParams, sums: Array) -> Array:
    """Turn the statistics, (K, 4, d), into ones that can be averaged and extrapolated.

    In place of the derivatives at the current r, they hold the quadratic approximation in ln r of
    Σφ·ln Γ(x + r) / Γ(r): its slope at r = 1, and its curvature.
    """
    counts, totals, first, second = sums.transpose(1, 0, 2)
    sizes = 1 / params.dispersions
    curvatures = sizes * first + sizes**2 * second
    return np.stack([counts, totals, sizes * first - curvatures * np.log(sizes), curvatures], 1)


def from_quadratic(params: NegativeBinomialParams, sums: Array) -> Array:
    """Return the statistics, (K, 4, d), that the result of `to_quadratic` gives at these r."""
    counts, totals, slopes_at_one, curvatures = sums.transpose(1, 0, 2)
    sizes = 1 / params.dispersions
    slopes = slopes_at_one + curvatures * np.log(sizes)
    return np.stack([counts, totals, slopes / sizes, (curvatures - slopes) / sizes**2], 1)


def _quantiles(params: NegativeBinomialParams, shares: Array) -> Array:
    """Return the least counts up to which these shares lie, for parameters of the same shape."""
    sizes = 1 / params.dispersions
    probs = sizes / (sizes + params.means)
    return invert_count_cdf(lambda x: betainc(sizes, x + 1, probs), shares, params.means)


def _distinct_values(column: Array) -> tuple[Array, Array]:
    """Return a column's distinct values, (m, 1), and each row's position among them, (n,)."""
    values, inverse = np.unique(column.astype(np.float64), return_inverse=True)
    return values[:, None], inverse


def _log_size_step(sums: Array, means: Array, sizes: Array) -> Array:
    """Return Newton's step in ln r, (K, d), cut to a length of 1. `sums` are the statistics."""
    counts, totals, first, second = sums.transpose(1, 0, 2)
    surplus = (counts * means - totals) / (sizes + means)
    slope = sizes * (first - counts * np.log1p(means / sizes) + surplus)
    curvature = slope + sizes**2 * (second + (counts * means / sizes - surplus) / (sizes + means))
    return slope / np.maximum(np.maximum(-curvature, np.abs(slope)), 1e-300)
