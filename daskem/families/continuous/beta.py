"""Independent proportions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import betaln

from daskem.core.checks import SHORT_OF_ONE, UNDERFLOW, check_positive
from daskem.core.statistics import Sums
from daskem.families.base import Fixed, hold
from daskem.families.columnwise import Columnwise
from daskem.kernels.arrays import Array
from daskem.kernels.special import collapsed, concentrations, sharpness_gains


@dataclass(frozen=True)
class BetaParams:
    alphas: Array  # (K, d)
    betas: Array  # (K, d)


@dataclass(frozen=True)
class Beta(Columnwise[BetaParams]):
    """Each column has a density ∝ x^(α − 1)·(1 − x)^(β − 1). Fields: `alphas` and `betas`."""

    params_type = BetaParams
    support = "values strictly between 0 and 1"
    positive = True
    devices = ("cpu",)
    n_statistics = 2

    def sufficient(self, rows: Array) -> Array:
        rows = np.where(rows == 0, UNDERFLOW, np.where(rows == 1, 1 - SHORT_OF_ONE, rows))
        return np.concatenate([np.log(rows), np.log1p(-rows)], axis=1)

    def column_partition(self, eta: Array) -> Array:
        return betaln(*np.split(eta + 1, 2, axis=1))

    def natural(self, params: BetaParams) -> Array:
        return np.hstack([params.alphas, params.betas]) - 1

    def from_mean(self, mean: Array) -> BetaParams:
        return self.estimate(mean, None, {})

    def estimate(self, mean: Array, params: BetaParams | None, fixed: Fixed) -> BetaParams:
        logs = np.stack(np.split(mean, 2, axis=1), axis=2)
        free = np.full(logs.shape[:2], np.nan)
        held = np.stack([hold(name, free, params, fixed) for name in ("alphas", "betas")], axis=2)
        return BetaParams(*np.moveaxis(concentrations(logs, held), 2, 0).copy())

    def check(self, fields: Mapping[str, Array]) -> None:
        check_positive(fields, "alphas", "betas")

    def outside_support(self, rows: Array) -> Array:
        if rows.dtype == np.float16:
            return (rows < 0) | (rows > 1)
        return (rows <= 0) | (rows >= 1)

    def sample(self, params: BetaParams, labels: Array, rng: np.random.Generator) -> Array:
        rows = rng.beta(params.alphas[labels], params.betas[labels])
        return np.clip(rows, np.finfo(float).tiny, np.nextafter(1, 0))

    def typical(self, params: BetaParams) -> Array:
        return params.alphas / (params.alphas + params.betas)

    def collapse_gains(self, params: BetaParams, stats: Sums, thin: Array, n_columns: int) -> Array:
        return sharpness_gains(params.alphas + params.betas, thin)

    def diagnose(self, params: BetaParams, stats: Sums, columns: Sequence[str]) -> list[str]:
        return collapsed(params.alphas + params.betas)
