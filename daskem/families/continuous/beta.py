"""Independent proportions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv, betaln

from daskem.core.parameters import Domain, Positive
from daskem.core.statistics.base import Sums
from daskem.families.base import Fixed, keep_fixed
from daskem.families.columnwise import Columnwise
from daskem.families.continuous.concentration import (
    concentration_gains,
    describe_collapse,
    dirichlet_concentrations,
    mark_collapsed,
)
from daskem.kernels.arrays import Array

#: The means of the proportions that float16 rounds to 0 and to 1. They stand in for those two.
FLOAT16_ZERO = 2.0**-26
FLOAT16_ONE = 1 - 2.0**-13


@dataclass(frozen=True)
class BetaParams:
    """The parameters of `Beta`."""

    alphas: Array  # (K, d)
    betas: Array  # (K, d)


@dataclass(frozen=True)
class Beta(Columnwise[BetaParams]):
    """Independent beta distributions, for proportions strictly between 0 and 1.

    The density of each column is proportional to x^(α − 1)·(1 − x)^(β − 1). The fields are `alphas`
    and `betas`, each of shape (K, d).
    """

    params_type = BetaParams
    support = "values strictly between 0 and 1"
    devices = ("cpu",)
    _n_blocks = 2

    def sufficient(self, rows: Array) -> Array:
        """Return T(x) = (ln x, ln(1 − x)), (n, 2d). An exact 0 or 1 of float16 is moved inwards."""
        rows = np.where(rows == 0, FLOAT16_ZERO, rows)
        rows = np.where(rows == 1, FLOAT16_ONE, rows)
        return np.concatenate([np.log(rows), np.log1p(-rows)], axis=1)

    def _column_log_partition(self, eta: Array) -> Array:
        """Return each column's ln B(α, β), (K, d)."""
        return betaln(*np.split(eta + 1, 2, axis=1))

    def natural(self, params: BetaParams) -> Array:
        """Return η = (α − 1, β − 1), (K, 2d)."""
        return np.hstack([params.alphas, params.betas]) - 1

    def from_mean(self, mean: Array) -> BetaParams:
        """Return the α and β under which ln x and ln(1 − x) have these means."""
        return self._estimate(mean, None, {})

    def _estimate(self, mean: Array, params: BetaParams | None, fixed: Fixed) -> BetaParams:
        """Return the α and β that fit these means of T best, given any that are fixed."""
        # Each column is a Dirichlet distribution of x and 1 − x.
        mean_logs = np.stack(np.split(mean, 2, axis=1), axis=2)
        free = np.full(mean_logs.shape[:2], np.nan)
        held = np.stack(
            [keep_fixed(name, free, params, fixed) for name in ("alphas", "betas")], axis=2
        )
        alphas, betas = np.moveaxis(dirichlet_concentrations(mean_logs, held), 2, 0).copy()
        return BetaParams(alphas, betas)

    def outside_support(self, rows: Array) -> Array:
        """Return a mask of the values outside (0, 1). In float16, rounding may give 0 and 1."""
        if rows.dtype == np.float16:
            return (rows < 0) | (rows > 1)
        return (rows <= 0) | (rows >= 1)

    def sample(self, params: BetaParams, labels: Array, rng: np.random.Generator) -> Array:
        """Draw a row from each component in `labels`, strictly between 0 and 1."""
        rows = rng.beta(params.alphas[labels], params.betas[labels])
        return np.clip(rows, np.finfo(float).tiny, np.nextafter(1, 0))

    def _quantiles(self, params: BetaParams, shares: Array) -> Array:
        """Return the values below which these shares lie, strictly between 0 and 1."""
        values = betaincinv(params.alphas, params.betas, shares)
        return np.clip(values, np.finfo(float).tiny, np.nextafter(1, 0))

    def domains(self) -> dict[str, Domain]:
        """Return the domains of α and β, which are positive."""
        return {"alphas": Positive(), "betas": Positive()}

    def typical(self, params: BetaParams) -> Array:
        """Return each component's mean α / (α + β), (K, d)."""
        return params.alphas / (params.alphas + params.betas)

    def diagnose(self, params: BetaParams, stats: Sums, columns: Sequence[str]) -> list[str]:
        """Return a warning's text if some α + β has run to its limit."""
        return describe_collapse(params.alphas + params.betas, self.typical(params), columns)

    def mark_at_limits(self, params: BetaParams) -> dict[str, Array]:
        """Mark all fields of the components that have collapsed."""
        return dict.fromkeys(vars(params), mark_collapsed(params.alphas + params.betas))

    def collapse_gains(self, params: BetaParams, stats: Sums, thin: Array, n_columns: int) -> Array:
        """Return the log-density that a row owes to a collapsed or `thin` component, (K,)."""
        return concentration_gains(params.alphas + params.betas, thin)
