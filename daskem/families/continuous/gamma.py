"""Independent positive amounts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from daskem.core.checks import check_positive
from daskem.core.statistics import Sums
from daskem.families.base import Fixed, hold
from daskem.families.columnwise import Columnwise
from daskem.kernels.arrays import Array
from daskem.kernels.special import collapsed, gamma_shape, inverse_digamma, sharpness_gains


@dataclass(frozen=True)
class GammaParams:
    shapes: Array  # (K, d)
    scales: Array  # (K, d)


@dataclass(frozen=True)
class Gamma(Columnwise[GammaParams]):
    """Each column has a density ∝ x^(shape − 1)·exp(−x / scale). Fields: `shapes` and `scales`."""

    params_type = GammaParams
    support = "values > 0 (Hurdle adds a mass at 0)"
    positive = True
    devices = ("cpu",)
    scale_free = True
    n_statistics = 2

    def sufficient(self, rows: Array) -> Array:
        return np.concatenate([np.log(rows), rows], axis=1)

    def column_partition(self, eta: Array) -> Array:
        powers, slopes = np.split(eta, 2, axis=1)
        return gammaln(powers + 1) - (powers + 1) * np.log(-slopes)

    def natural(self, params: GammaParams) -> Array:
        return np.hstack([params.shapes - 1, -1 / params.scales])

    def from_mean(self, mean: Array) -> GammaParams:
        logs, means = np.split(mean, 2, axis=1)
        shapes = gamma_shape(np.log(means) - logs)
        return GammaParams(shapes, means / shapes)

    def estimate(self, mean: Array, params: GammaParams, fixed: Fixed) -> GammaParams:
        (logs, means), shapes = np.split(mean, 2, axis=1), self.from_mean(mean).shapes
        if "scales" in fixed:
            given = inverse_digamma(logs - np.log(params.scales))
            shapes = np.where(fixed["scales"][:, None], given, shapes)
        shapes = hold("shapes", shapes, params, fixed)
        return GammaParams(shapes, means / shapes)

    def check(self, fields: Mapping[str, Array]) -> None:
        check_positive(fields, "shapes", "scales")

    def outside_support(self, rows: Array) -> Array:
        return rows <= 0

    def sample(self, params: GammaParams, labels: Array, rng: np.random.Generator) -> Array:
        rows = rng.gamma(params.shapes[labels], params.scales[labels])
        return np.maximum(rows, np.finfo(float).tiny)  # a small shape underflows to 0

    def typical(self, params: GammaParams) -> Array:
        return params.shapes * params.scales

    def coordinates(self, points: Array, sample: Array) -> Array:
        return np.log(points)

    def collapse_gains(
        self, params: GammaParams, stats: Sums, thin: Array, n_columns: int
    ) -> Array:
        return sharpness_gains(params.shapes, thin)

    def diagnose(self, params: GammaParams, stats: Sums, columns: Sequence[str]) -> list[str]:
        return collapsed(params.shapes)
