"""Directions: rows of length 1."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import gammaln, ive, logsumexp

from daskem.core.columns.schema import Schema
from daskem.core.parameters import NORM_TOLERANCE, Domain, Interval, Shape, Sphere
from daskem.core.statistics.base import Sums
from daskem.errors import DataError
from daskem.families.base import Fixed, keep_fixed
from daskem.families.capabilities import SeedingHints, check_numeric_columns
from daskem.families.continuous.concentration import (
    MAX_CONCENTRATION,
    bisect_concentration,
    concentration_gains,
    describe_collapse,
    mark_collapsed,
)
from daskem.families.exponential_family import ExponentialFamily
from daskem.kernels.arrays import Array

_MIN_LOG_CONCENTRATION = -30.0  # at which the density is uniform to 13 digits


@dataclass(frozen=True)
class VonMisesFisherParams:
    """The parameters of `VonMisesFisher`."""

    means: Array  # (K, d), of length 1
    concentrations: Array  # (K,)


@dataclass(frozen=True)
class VonMisesFisher(ExponentialFamily[VonMisesFisherParams]):
    """Von Mises–Fisher distributions, for directions. Every row must have a length of 1.

    The density of a row is proportional to exp(κ μ·x). The field `means`, of shape (K, d), holds
    the mean directions μ. The field `concentrations`, of shape (K,), holds κ, which is larger for a
    tighter cluster.
    """

    params_type = VonMisesFisherParams
    support = "rows of length 1 (use Normalize() or --normalize)"
    takes_sparse = True
    devices = ("cpu",)

    def sufficient(self, rows: Array) -> Array:
        """Return T(x) = x, (n, d), after scaling each row to a length of exactly 1."""
        return _directions(rows)  # κ would magnify the input's rounding

    def log_partition(self, eta: Array) -> Array:
        """Return the logarithm of the normalising constant at κ = ‖η‖, (K,)."""
        d = eta.shape[1]
        kappa = _lengths(eta)
        return d / 2 * np.log(2 * np.pi) + kappa + _log_scaled_bessel(d / 2 - 1, kappa)

    def natural(self, params: VonMisesFisherParams) -> Array:
        """Return η = κ μ, (K, d)."""
        return _directions(params.means) * params.concentrations[:, None]

    def from_mean(self, mean: Array) -> VonMisesFisherParams:
        """Return the directions and concentrations under which x has these means."""
        return self._estimate(mean, None, {})

    def _estimate(
        self, mean: Array, params: VonMisesFisherParams | None, fixed: Fixed
    ) -> VonMisesFisherParams:
        """Return the direction of each mean unless it is fixed, and its best κ by bisection."""
        k, d = mean.shape
        any_direction = np.eye(1, d)  # rows that cancel give κ = 0, and no direction
        means = _directions(np.where(_lengths(mean)[:, None] > 0, mean, any_direction))
        means = keep_fixed("means", means, params, fixed)
        mean_cosines = (mean * _directions(means)).sum(axis=1)
        order = d / 2 - 1

        def is_too_low(kappa: Array) -> Array:
            """Return a mask of each κ whose mean cosine, I_{d/2} / I_{d/2−1}, is too low."""
            log_ratios = _log_scaled_bessel(order + 1, kappa) - _log_scaled_bessel(order, kappa)
            return kappa * np.exp(log_ratios) < mean_cosines

        concentrations = bisect_concentration(is_too_low, np.full(k, _MIN_LOG_CONCENTRATION))
        return VonMisesFisherParams(means, concentrations)

    def shapes(self, n_components: int, n_columns: int) -> dict[str, Shape]:
        """Return the shapes of `means` and `concentrations`."""
        return {"means": (n_components, n_columns), "concentrations": (n_components,)}

    def outside_support(self, rows: Array) -> Array:
        """Return a mask of the rows whose length is not 1."""
        return abs(_lengths(rows.astype(np.float64)) - 1) > NORM_TOLERANCE

    def sample(
        self, params: VonMisesFisherParams, labels: Array, rng: np.random.Generator
    ) -> Array:
        """Draw each row's cosine with its mean, and then a uniform direction across that mean."""
        means = _directions(params.means)[labels]
        cosines = _sample_cosines(params.concentrations[labels], means.shape[1], rng)
        across = rng.standard_normal(means.shape)
        across = _directions(across - means * (across * means).sum(axis=1, keepdims=True))
        return cosines[:, None] * means + np.sqrt(1 - cosines**2)[:, None] * across

    def domains(self) -> dict[str, Domain]:
        """Return the domains: means of length 1, and concentrations from 0 to their limit."""
        # The bisection works in logarithms, so it can pass its limit by rounding.
        return {"concentrations": Interval(0, MAX_CONCENTRATION * 1.001), "means": Sphere()}

    def for_columns(self, schema: Schema) -> Self:
        """Return the family, or raise unless there are at least two columns, all of numbers."""
        if len(schema.names) < 2:
            raise DataError(
                "VonMisesFisher needs at least 2 columns. Give an angle as cos and sin."
            )
        check_numeric_columns(self, schema)
        return self

    def seeding_hints(self) -> SeedingHints:
        """Tell the search that `means` holds the components' centres."""
        return SeedingHints(centre_field="means")

    def diagnose(
        self, params: VonMisesFisherParams, stats: Sums, columns: Sequence[str]
    ) -> list[str]:
        """Return a warning's text if some κ has run to its limit."""
        return describe_collapse(params.concentrations)

    def mark_at_limits(self, params: VonMisesFisherParams) -> dict[str, Array]:
        """Mark all fields of the components that have collapsed."""
        return dict.fromkeys(vars(params), mark_collapsed(params.concentrations))

    def collapse_gains(
        self, params: VonMisesFisherParams, stats: Sums, thin: Array, n_columns: int
    ) -> Array:
        """Return the log-density that a row owes to a collapsed or `thin` component, (K,)."""
        return (n_columns - 1) * concentration_gains(params.concentrations[:, None], thin)


def _lengths(rows: Array) -> Array:
    """Return the Euclidean length of each dense or sparse row, (n,)."""
    return np.sqrt((rows * rows).sum(axis=1))


def _directions(rows: Array) -> Array:
    """Divide each dense or sparse row by its length."""
    return rows / _lengths(rows)[:, None]


def _sample_cosines(kappa: Array, n_columns: int, rng: np.random.Generator) -> Array:
    """Draw μ·x for each concentration, by Wood's (1994) rejection sampler and in his notation."""
    m = n_columns - 1
    b = m / (2 * kappa + np.sqrt(4 * kappa**2 + m**2))
    mode = (1 - b) / (1 + b)
    cosines = np.empty(len(kappa))
    todo = np.arange(len(kappa))
    while len(todo):
        z = rng.beta(m / 2, m / 2, len(todo))
        w = (1 - (1 + b[todo]) * z) / (1 - (1 - b[todo]) * z)
        cosines[todo] = w
        x0 = mode[todo]
        log_acceptance = kappa[todo] * (w - x0) + m * np.log((1 - x0 * w) / (1 - x0**2))
        todo = todo[log_acceptance < -rng.exponential(size=len(todo))]
    return cosines


def _log_scaled_bessel(order: float, kappa: Array) -> Array:
    """Return ln(I_order(κ) · e^−κ / κ^order), which is finite for every κ ≥ 0."""
    scaled = ive(order, kappa)
    direct = (scaled > 1e-250) & (kappa > 1e-3)
    result = np.empty(len(kappa))
    result[direct] = np.log(scaled[direct]) - order * np.log(kappa[direct])
    # Elsewhere Bessel's function underflows, so its power series is summed in logarithms, over
    # the terms around the largest one.
    x = np.maximum(kappa[~direct, None], 1e-300)
    largest = (np.hypot(order, x) - order) // 2
    half_width = int(10 * np.sqrt(np.nan_to_num(largest).max(initial=0)) + 20)
    j = np.maximum(largest - half_width, 0) + np.arange(2 * half_width)
    terms = 2 * j * np.log(x / 2) - gammaln(j + 1) - gammaln(order + j + 1)
    result[~direct] = logsumexp(terms, axis=1) - order * np.log(2) - x[:, 0]
    return result
