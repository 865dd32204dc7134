"""Independent positive amounts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaincinv, gammaln

from daskem.core.parameters import Domain, Positive
from daskem.core.statistics.base import Sums
from daskem.families.base import Fixed, keep_fixed
from daskem.families.capabilities import SeedingHints
from daskem.families.columnwise import Columnwise
from daskem.families.continuous.concentration import (
    concentration_gains,
    describe_collapse,
    gamma_shape,
    mark_collapsed,
)
from daskem.kernels.arrays import Array
from daskem.kernels.special import inverse_digamma


@dataclass(frozen=True)
class GammaParams:
    """The parameters of `Gamma`."""

    shapes: Array  # (K, d)
    scales: Array  # (K, d)


@dataclass(frozen=True)
class Gamma(Columnwise[GammaParams]):
    """Independent gamma distributions, for positive and skewed values.

    The density of each column is proportional to x^(shape − 1)·exp(−x / scale). The fields are
    `shapes` and `scales`, each of shape (K, d).
    """

    params_type = GammaParams
    support = "values > 0 (use Hurdle to allow zeros)"
    devices = ("cpu",)
    _n_blocks = 2

    def sufficient(self, rows: Array) -> Array:
        """Return T(x) = (ln x, x), (n, 2d)."""
        return np.concatenate([np.log(rows), rows], axis=1)

    def _column_log_partition(self, eta: Array) -> Array:
        """Return each column's A = ln Γ(shape) + shape · ln scale, (K, d)."""
        powers, slopes = np.split(eta, 2, axis=1)
        return gammaln(powers + 1) - (powers + 1) * np.log(-slopes)

    def natural(self, params: GammaParams) -> Array:
        """Return η = (shape − 1, −1 / scale), (K, 2d)."""
        return np.hstack([params.shapes - 1, -1 / params.scales])

    def from_mean(self, mean: Array) -> GammaParams:
        """Return the shapes and scales under which ln x and x have these means."""
        mean_logs, means = np.split(mean, 2, axis=1)
        shapes = gamma_shape(np.log(means) - mean_logs)
        return GammaParams(shapes, means / shapes)

    def _estimate(self, mean: Array, params: GammaParams, fixed: Fixed) -> GammaParams:
        """Return the shapes and scales that fit these means of T best, given any that are fixed."""
        mean_logs, means = np.split(mean, 2, axis=1)
        shapes = self.from_mean(mean).shapes
        if "scales" in fixed:
            shapes_given_scales = inverse_digamma(mean_logs - np.log(params.scales))
            shapes = np.where(fixed["scales"][:, None], shapes_given_scales, shapes)
        shapes = keep_fixed("shapes", shapes, params, fixed)
        return GammaParams(shapes, means / shapes)

    def outside_support(self, rows: Array) -> Array:
        """Return a mask of the values that are not positive."""
        return rows <= 0

    def sample(self, params: GammaParams, labels: Array, rng: np.random.Generator) -> Array:
        """Draw a row of positive values from each component in `labels`."""
        rows = rng.gamma(params.shapes[labels], params.scales[labels])
        return np.maximum(rows, np.finfo(float).tiny)  # a small shape underflows to 0

    def _quantiles(self, params: GammaParams, shares: Array) -> Array:
        """Return the positive values below which these shares lie."""
        return np.maximum(params.scales * gammaincinv(params.shapes, shares), np.finfo(float).tiny)

    def domains(self) -> dict[str, Domain]:
        """Return the domains of the shapes and the scales, which are positive."""
        return {"shapes": Positive(), "scales": Positive()}

    def coordinates(self, points: Array, sample: Array) -> Array:
        """Return the logarithms of the points, for k-means."""
        return np.log(points)

    def seeding_hints(self) -> SeedingHints:
        """Tell the search that the fit does not depend on the columns' units."""
        return SeedingHints(scale_free=True)

    def typical(self, params: GammaParams) -> Array:
        """Return each component's mean, shape · scale, (K, d)."""
        return params.shapes * params.scales

    def diagnose(self, params: GammaParams, stats: Sums, columns: Sequence[str]) -> list[str]:
        """Return a warning's text if some shape has run to its limit."""
        return describe_collapse(params.shapes, self.typical(params), columns)

    def mark_at_limits(self, params: GammaParams) -> dict[str, Array]:
        """Mark all fields of the components that have collapsed."""
        return dict.fromkeys(vars(params), mark_collapsed(params.shapes))

    def collapse_gains(
        self, params: GammaParams, stats: Sums, thin: Array, n_columns: int
    ) -> Array:
        """Return the log-density that a row owes to a collapsed or `thin` component, (K,)."""
        return concentration_gains(params.shapes, thin)
