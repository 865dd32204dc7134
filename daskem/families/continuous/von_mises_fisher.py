"""Directions: rows of length 1."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import gammaln, ive, logsumexp

from daskem.core.checks import ROUNDING, check_bounds
from daskem.core.schema import Schema
from daskem.core.statistics import Sums
from daskem.errors import ArgumentError, DataError
from daskem.families.base import Fixed, hold
from daskem.families.exponential_family import ExponentialFamily
from daskem.kernels.arrays import Array
from daskem.kernels.special import SHARPEST, collapsed, sharpness, sharpness_gains


@dataclass(frozen=True)
class VonMisesFisherParams:
    means: Array  # (K, d), of length 1
    concentrations: Array  # (K,)


@dataclass(frozen=True)
class VonMisesFisher(ExponentialFamily[VonMisesFisherParams]):
    """A row has a density ∝ exp(κ μ·x) on the sphere. Fields: `means` and `concentrations`."""

    params_type = VonMisesFisherParams
    centre_field = "means"
    support = "rows that, as after Normalize() or --normalize, have length 1"
    takes_sparse = True
    devices = ("cpu",)

    def for_columns(self, schema: Schema) -> Self:
        if len(schema.names) < 2:
            raise DataError(
                "VonMisesFisher needs at least 2 columns. Give an angle as cos and sin."
            )
        return super().for_columns(schema)

    def sufficient(self, rows: Array) -> Array:
        return rows / _lengths(rows)[:, None]  # κ would magnify the input's rounding

    def log_partition(self, eta: Array) -> Array:
        d, kappa = eta.shape[1], _lengths(eta)
        return d / 2 * np.log(2 * np.pi) + kappa + _log_bessel(d / 2 - 1, kappa)

    def natural(self, params: VonMisesFisherParams) -> Array:
        return self.sufficient(params.means) * params.concentrations[:, None]

    def from_mean(self, mean: Array) -> VonMisesFisherParams:
        return self.estimate(mean, None, {})

    def estimate(
        self, mean: Array, params: VonMisesFisherParams | None, fixed: Fixed
    ) -> VonMisesFisherParams:
        anywhere = np.eye(1, mean.shape[1])  # rows that cancel give κ = 0, and no direction
        means = self.sufficient(np.where(_lengths(mean)[:, None] > 0, mean, anywhere))
        means = hold("means", means, params, fixed)
        order, target = mean.shape[1] / 2 - 1, (mean * self.sufficient(means)).sum(axis=1)

        def short(kappa: Array) -> Array:
            """Whether I_{d/2}(κ) / I_{d/2−1}(κ) is still under μ·mean."""
            logs = _log_bessel(order + 1, kappa) - _log_bessel(order, kappa)
            return kappa * np.exp(logs) < target

        return VonMisesFisherParams(means, sharpness(short, np.full(len(mean), -30.0)))

    def shapes(self, n_components: int, n_columns: int) -> dict[str, tuple[int, ...]]:
        return {"means": (n_components, n_columns), "concentrations": (n_components,)}

    def free_counts(self, n_components: int, n_columns: int) -> dict[str, int]:
        return {"means": n_components * (n_columns - 1), "concentrations": n_components}

    def check(self, fields: Mapping[str, Array]) -> None:
        check_bounds(fields, "concentrations", 0, SHARPEST * 1.001)
        if "means" in fields and (bad := self.outside_support(fields["means"])).any():
            raise ArgumentError(
                f"means[{bad.argmax()}] must have length 1. Divide it by its length."
            )

    def outside_support(self, rows: Array) -> Array:
        return abs(_lengths(rows.astype(np.float64)) - 1) > ROUNDING

    def sample(
        self, params: VonMisesFisherParams, labels: Array, rng: np.random.Generator
    ) -> Array:
        """Wood's (1994) rejection sampler for the cosine, and any direction across."""
        means, kappa = self.sufficient(params.means)[labels], params.concentrations[labels]
        m = means.shape[1] - 1
        b = m / (2 * kappa + np.sqrt(4 * kappa**2 + m**2))
        mode, cosines, waiting = (1 - b) / (1 + b), np.empty(len(labels)), np.arange(len(labels))
        while len(i := waiting):
            z = rng.beta(m / 2, m / 2, len(i))
            cosines[i] = w = (1 - (1 + b[i]) * z) / (1 - (1 - b[i]) * z)
            odds = kappa[i] * (w - mode[i]) + m * np.log((1 - mode[i] * w) / (1 - mode[i] ** 2))
            waiting = i[odds < -rng.exponential(size=len(i))]
        across = rng.standard_normal(means.shape)
        across = self.sufficient(across - means * (across * means).sum(axis=1, keepdims=True))
        return cosines[:, None] * means + np.sqrt(1 - cosines**2)[:, None] * across

    def collapse_gains(
        self, params: VonMisesFisherParams, stats: Sums, thin: Array, n_columns: int
    ) -> Array:
        return (n_columns - 1) * sharpness_gains(params.concentrations[:, None], thin)

    def diagnose(
        self, params: VonMisesFisherParams, stats: Sums, columns: Sequence[str]
    ) -> list[str]:
        return collapsed(params.concentrations)


def _lengths(rows: Array) -> Array:
    return np.sqrt((rows * rows).sum(axis=1))


def _log_bessel(order: float, kappa: Array) -> Array:
    """Return ln(I_order(κ) · e^−κ / κ^order), which is finite for every κ ≥ 0."""
    scaled = ive(order, kappa)
    direct = (scaled > 1e-250) & (kappa > 1e-3)
    out = np.empty(len(kappa))
    out[direct] = np.log(scaled[direct]) - order * np.log(kappa[direct])
    # Elsewhere Bessel's function underflows, so its power series is summed in logarithms.
    x = np.maximum(kappa[~direct, None], 1e-300)
    peak = (np.hypot(order, x) - order) // 2
    reach = int(10 * np.sqrt(np.nan_to_num(peak).max(initial=0)) + 20)
    j = np.maximum(peak - reach, 0) + np.arange(2 * reach)
    terms = 2 * j * np.log(x / 2) - gammaln(j + 1) - gammaln(order + j + 1)
    out[~direct] = logsumexp(terms, axis=1) - order * np.log(2) - x[:, 0]
    return out
