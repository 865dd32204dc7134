"""The family of factor analysers (Ghahramani and Hinton, 1996)."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np
from scipy.special import ndtri

from daskem.core import arguments
from daskem.core.columns.schema import Schema
from daskem.core.parameters import Domain, Positive, Shape
from daskem.core.sample import ClusteredSample
from daskem.core.statistics.base import average
from daskem.core.statistics.e_step_result import BatchResult, EStepResult
from daskem.core.statistics.ranges import Ranges
from daskem.errors import ArgumentError
from daskem.families.base import Family, Fixed, keep_fixed
from daskem.families.capabilities import NEAR_LIMIT, SeedingHints, Uniforms, check_numeric_columns
from daskem.families.elliptical.base import FLOOR
from daskem.families.factors import on_pairs
from daskem.families.factors.components import Components, FactorParams
from daskem.families.factors.diagnosis import describe_problems, mark_heywood_cases
from daskem.families.factors.moments import FactorMoments
from daskem.families.factors.start import principal_factors
from daskem.families.imputing import fill_with_residuals
from daskem.kernels import Batch, pair_kernels
from daskem.kernels.arrays import Array, Learned
from daskem.kernels.pairs import Pairs
from daskem.kernels.threads import cached

# The least noise variance, as a share of what the factors explain. With less, the q × q matrices
# of rows with missing values would be singular in float64.
_MIN_NOISE_SHARE = 1e-12
# Rows with less than these shares of a component's largest responsibility are left out.
_NEGLIGIBLE_RESP = 1e-18
_NEGLIGIBLE_STARTING_RESP = 1e-6
# Up to so many columns for each factor, a whitened start costs no more than a few E-steps.
_MAX_WHITENED_COLUMNS_PER_FACTOR = 8


class Loadings(Domain):
    """Matrices of loadings, (K, q, d), which any rotation of the q factors leaves as good."""

    def n_free(self, shape: Shape) -> int:
        """Return the number of free parameters, which is at most that of the correlations."""
        k, q, d = shape
        return k * min(q * d - q * (q - 1) // 2, d * (d - 1) // 2)


@dataclass(frozen=True)
class FactorAnalyzer(Family[FactorParams, FactorMoments]):
    """Normal distributions whose columns are correlated through a few hidden factors.

    The fields are `means` (K, d), `loadings` (K, n_factors, d) and `noise_variances` (K, d).
    Component k has the covariance `loadings[k].T @ loadings[k] + diag(noise_variances[k])`. That
    matrix is never formed, so time and memory grow only in proportion to the number of columns.

    Parameters
    ----------
    n_factors : int
        The number of factors in each component. It must be less than the number of columns.
    """

    n_factors: int = 1
    #: Each column's variance in the narrowest starting cluster; `bind` fills it in.
    spread: Learned = field(default=None, kw_only=True, repr=False, compare=False)

    params_type = FactorParams
    marginalizes = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "n_factors", arguments.integer("n_factors", self.n_factors, 1))

    def shapes(self, n_components: int, n_columns: int) -> dict[str, Shape]:
        """Return the shapes of `means`, `loadings` and `noise_variances`."""
        return {
            "means": (n_components, n_columns),
            "loadings": (n_components, self.n_factors, n_columns),
            "noise_variances": (n_components, n_columns),
        }

    def domains(self) -> dict[str, Domain]:
        """Return the domains of the loadings and of the noise variances."""
        return {"loadings": Loadings(), "noise_variances": Positive()}

    def log_density(self, params: FactorParams, rows: Array) -> Array:
        """Return ln N(x | μ_k, Λ_kᵀ·Λ_k + Ψ_k), (n, K). Missing values are marginalised out."""
        return on_pairs.all_log_densities(params, rows)

    def statistics(self, params: FactorParams, rows: Array, resp: Array) -> FactorMoments:
        """Return each component's expected moments of its factors, residuals and values."""
        held = on_pairs.pairs_above(resp, _NEGLIGIBLE_RESP)
        return self.statistics_at(params, rows, held, resp[held.rows, held.components])

    def maximize(self, params: FactorParams, stats: FactorMoments, fixed: Fixed) -> FactorParams:
        """Regress the values on the factors, by parameter-expanded EM (Liu, Rubin and Wu, 1998).

        That also estimates the factors' mean and covariance, and moves them into the means and the
        loadings. Plain EM takes as many steps to do so as the factors outweigh the noise.
        """
        if "means" in fixed:  # then the regression must pass through z = 0, r = 0 and x = μ
            pivots = np.zeros_like(stats.mean)
            stats.split(pivots)[2][:] = params.means
            stats = stats.about(np.where(fixed["means"][:, None], pivots, stats.mean))
        loadings, noise = stats.regress()
        loadings = keep_fixed("loadings", loadings, params, fixed)
        if "loadings" in fixed:
            noise = np.where(fixed["loadings"][:, None], average(stats.scatter, stats.count), noise)
        noise = keep_fixed("noise_variances", self._floored(noise, loadings), params, fixed)
        return FactorParams(stats.split(stats.mean)[2].copy(), loadings, noise)

    def backtrack(self, old: FactorParams, new: FactorParams) -> FactorParams:
        """Keep the new parameters: the M-step never descends, so a shorter one gains nothing."""
        return new

    def initial(self, rows: Array, resp: Array) -> FactorParams:
        """Return the mean and the principal factors of each starting cluster."""
        is_member = resp >= _NEGLIGIBLE_STARTING_RESP * resp.max(axis=0)
        members = map(np.flatnonzero, is_member.T)
        return self._start((rows[own], resp[own, k] + 1e-300) for k, own in enumerate(members))

    def initial_from_labels(self, sample: ClusteredSample) -> FactorParams:
        """Return the same for a partition, with each cluster's weights scaled to a mean of 1."""
        order = np.argsort(sample.labels, kind="stable")
        members = np.split(order, np.bincount(sample.labels).cumsum()[:-1])
        rows, weights = sample.rows, sample.weights
        return self._start((rows[own], weights[own] / weights[own].mean()) for own in members)

    def sample(self, params: FactorParams, labels: Array, rng: np.random.Generator) -> Array:
        """Draw a row from each component in `labels`."""
        _, q, d = params.loadings.shape
        normals = rng.standard_normal((len(labels), q + d))
        return params.means[labels] + self._deviations(params, labels, normals)

    def _deviations(self, params: FactorParams, labels: Array, normals: Array) -> Array:
        """Turn standard normal factors and noise, (n, q + d), into deviations from the means."""
        factors, noise = np.split(normals, [self.n_factors], axis=1)
        rows = noise * np.sqrt(params.noise_variances)[labels]
        for factor in range(self.n_factors):
            rows += factors[:, [factor]] * params.loadings[labels, factor]
        return rows

    def factor_scores(self, params: FactorParams, rows: Array, labels: Array) -> Array:
        """Return the expected values of each row's factors, of shape (n, n_factors).

        Parameters
        ----------
        params : dataclass
            The `params_` of a fitted model.
        rows : array, (n, d)
            Rows in memory, with the columns in the order of the fit. They may hold NaN.
        labels : int or array, (n,)
            The component to use for each row, or one component for all rows. A row gets NaN if
            its label is not the number of a component.
        """
        if hasattr(rows, "columns"):
            raise ArgumentError(
                "factor_scores cannot match columns by name. Pass an array in the order of the "
                "fit, such as table[model.feature_names_in_].to_numpy()."
            )
        rows, (k, d) = np.asarray(rows, np.float64), params.means.shape
        if rows.shape[1:] != (d,) or np.shape(labels) not in ((), rows.shape[:1]):
            raise ArgumentError(
                f"factor_scores needs rows of shape (n, {d}), and one label or n of them, but got "
                f"the shapes {rows.shape} and {np.shape(labels)}."
            )
        components = Components.of(params)
        own = Pairs.where(np.arange(k)[:, None] == np.broadcast_to(labels, len(rows)))
        scores = np.full((len(rows), self.n_factors), np.nan)
        for k, tile, values in on_pairs.tiles(own, rows):
            scores[own.rows[tile]] = components.posterior(k, values).factors
        return scores

    def impute(self, params: FactorParams, rows: Array, resp: Array) -> Array:
        """Return the rows with each NaN replaced by its expectation under `resp`, (n, K)."""
        components = cached(Components.of, params)
        is_missing = np.isnan(rows)
        held = Pairs.where(~(resp.T <= _NEGLIGIBLE_RESP) & is_missing.any(axis=1))
        expected = np.zeros(rows.shape)
        for k, tile, values in on_pairs.tiles(held, rows):
            means = params.means[k] + components.posterior(k, values).factors @ params.loadings[k]
            expected[held.rows[tile]] += resp[held.rows[tile], k, None] * means
        return np.where(is_missing, expected, rows)

    def sample_missing(
        self, params: FactorParams, rows: Array, labels: Array, uniforms: Uniforms
    ) -> Array:
        """Return the rows with each NaN drawn given the others, under its component in `labels`."""
        k, q, d = params.loadings.shape
        deviations = self._deviations(params, labels, ndtri(uniforms(q + d)))
        return fill_with_residuals(partial(self.impute, params), rows, deviations, labels, k)

    def summarize(
        self, params: FactorParams, log_weights: Array, rows: Array, weights: Array | None
    ) -> EStepResult:
        """Run the whole E-step of complete rows, on only the pairs that are not negligible."""
        return on_pairs.e_step(params, log_weights, Batch(rows, weights)).e_step

    def summarize_batch(
        self, params: FactorParams, log_weights: Array, batch: Batch
    ) -> BatchResult:
        """Run that E-step as a part of a larger model."""
        return on_pairs.e_step(params, log_weights, batch)

    def log_density_at(self, params: FactorParams, rows: Array, pairs: Pairs) -> Array:
        """Return `log_density` for chosen pairs, (m,), to within a few hundredths of a nat."""
        return pair_kernels().estimate_factors(cached(Components.of, params).form, rows, pairs)

    def statistics_at(
        self, params: FactorParams, rows: Array, pairs: Pairs, resp: Array
    ) -> FactorMoments:
        """Return each component's expected moments over its own pairs."""
        return on_pairs.moments(cached(Components.of, params), rows, pairs, resp)

    def top_log_densities(
        self, params: FactorParams, log_weights: Array, rows: Array, m: int
    ) -> Array:
        """Return `log_density`, but −∞ where that changes no score and none of a row's top m."""
        return on_pairs.top_log_densities(params, log_weights, rows, m)

    def for_columns(self, schema: Schema) -> Self:
        """Check that the columns are numbers, and more than the factors."""
        check_numeric_columns(self, schema)
        if (d := len(schema.names)) <= self.n_factors:
            raise ArgumentError(
                f"FactorAnalyzer needs more columns than factors, but has n_factors="
                f"{self.n_factors} and n_features={d}. Use fewer factors, or Gaussian."
            )
        return self

    def survey(self, rows: Array, weights: Array | None) -> Ranges:
        """Return the ranges of the columns."""
        return Ranges.of(rows)

    def bind(self, survey: Ranges, sample: ClusteredSample) -> Self:
        """Set the floor of the noise variances from each column's own spread."""
        return replace(self, spread=sample.floor_spread(survey, diagonal=True))

    def seeding_hints(self) -> SeedingHints:
        """Tell the search that `means` are centres, and to whiten the columns only if few."""
        max_columns = _MAX_WHITENED_COLUMNS_PER_FACTOR * (self.n_factors + 1)
        return SeedingHints(
            centre_field="means",
            scale_free=True,
            correlated_blocks=lambda rows: [rows] if rows.shape[1] <= max_columns else [],
        )

    def diagnose(
        self, params: FactorParams, stats: FactorMoments, columns: Sequence[str]
    ) -> list[str]:
        """Describe the noise variances that have collapsed to the floor, and Heywood cases."""
        floor = self._floored(np.zeros(1), params.loadings)
        return describe_problems(params, stats.count, floor, columns)

    def mark_at_limits(self, params: FactorParams) -> dict[str, Array]:
        """Mark all fields of the collapsed components, and the noise variances of Heywood cases."""
        is_heywood = mark_heywood_cases(params)
        floor = self._floored(np.zeros(1), params.loadings)
        is_flat = (params.noise_variances <= NEAR_LIMIT * floor) & ~is_heywood
        is_collapsed = is_flat.any(axis=1, keepdims=True)
        masks = dict.fromkeys(vars(params), is_collapsed)
        return masks | {"noise_variances": is_collapsed | is_heywood}

    @property
    def _scale(self) -> Array:
        """The spread, with 1 for a constant column, to which any floor gives the same labels."""
        return np.where(self.spread > 0, self.spread, 1.0)

    def _floored(self, noise: Array, loadings: Array) -> Array:
        """Return the noise variances, (K, d), lifted to the lowest that these loadings allow."""
        explained = np.einsum("kqj,kqj->kj", loadings, loadings)
        return np.maximum(noise, np.maximum(FLOOR * self._scale, _MIN_NOISE_SHARE * explained))

    def _start(self, clusters: Iterable[tuple[Array, Array]]) -> FactorParams:
        """Return a component for each cluster, which is given as its rows and their weights."""
        starts = [principal_factors(*cluster, self.n_factors, self._scale) for cluster in clusters]
        means, loadings, noise = map(np.array, zip(*starts, strict=True))
        return FactorParams(means, loadings, self._floored(noise, loadings))
