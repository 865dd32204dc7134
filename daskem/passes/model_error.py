"""What the error in a model's own parameters adds to the error of its corrected outcomes.

That takes derivatives with respect to the parameters, which no family provides. So the first pass
takes one EM step under each of many random, tiny changes of the rows' weights. Those models span
the directions in which an estimate can move, and they keep all of its constraints. The second pass
takes differences along those directions. The result does not depend on which they are.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from daskem.core.rows import Rows
from daskem.core.statistics.base import JoinedTotals
from daskem.core.tree import sum_optional
from daskem.kernels.arrays import Array
from daskem.model.e_step import plain_e_step
from daskem.model.estimates import density_of
from daskem.model.mixture import Model
from daskem.passes.missing import is_counted
from daskem.passes.outcomes import Correction, OutcomeTile, in_float64

# The most that a weight changes, as a share of itself. The differences then keep about 7 digits
# from rounding, and 5 from curvature.
_STEP = 1e-4
_MIN_INFORMATION = 1e-8  # as a share of the most; a direction with less is on a boundary
_SPARE_DIRECTIONS = 8  # with only as many as the parameters, some would be nearly dependent
_STREAM = 0x6A697474  # arbitrary, so that no `default_rng` of the user's gives the same numbers


@dataclass(frozen=True, eq=False)
class JitteredESteps:
    """The reduction that gives an E-step of checked rows, and then many under jittered weights."""

    label: ClassVar[str] = "outcomes"
    model: Model
    missing: str
    n_parameters: int

    def __call__(self, rows: Rows) -> JoinedTotals | None:
        """Return the `EStepResult` of each, or None if none of these rows counts."""
        rng = np.random.default_rng([_STREAM, rows.first_row])
        rows = in_float64(rows.select(is_counted(rows, self.missing)))
        if not len(rows):
            return None
        with np.errstate(all="ignore"):
            results = [plain_e_step(self.model, rows)]
            for _ in range(self.n_parameters + _SPARE_DIRECTIONS):
                weights = rows.weights_or_ones() * (1 + rng.uniform(-_STEP, _STEP, len(rows)))
                results.append(plain_e_step(self.model, rows.with_roles(sample_weight=weights)))
        return JoinedTotals(tuple(results))

    def nearby_densities(self, total: JoinedTotals) -> list[Model]:
        """Return the density after each E-step's M-step. The others are compared with the first."""
        models = (self.model.m_step(result.counts, result.stats) for result in total.parts)
        return [density for density in map(density_of, models) if density is not None]


@dataclass(frozen=True)
class ModelErrorSums:
    """Sums of the rows' scores s, which are the slopes of ln p(x) along B directions."""

    information: Array  # Σ w s·sᵀ, (B, B)
    score_covariance: Array  # the same with w² for weights that are no frequencies
    resp_slopes: Array  # Σ w b_k ∂φ_j, (K, K, B)
    cross_covariances: JoinedTotals  # for each outcome, of its influences and s, (K·m, B)

    def __add__(self, other: Self) -> Self:
        return type(self)(
            information=self.information + other.information,
            score_covariance=self.score_covariance + other.score_covariance,
            resp_slopes=self.resp_slopes + other.resp_slopes,
            cross_covariances=self.cross_covariances + other.cross_covariances,
        )

    def covariances(self, correction: Correction, *, rank: int, size_ratio: float) -> list[Array]:
        """Return what the model's error adds to each outcome's covariance, (K·m, K·m).

        The model has `rank` parameters, and the rows are `size_ratio` times as many as it was
        fitted to. The fewer of the two sets are taken to be among the others.
        """
        values, vectors = np.linalg.eigh(self.information)
        is_free = values > _MIN_INFORMATION * values[-1]
        is_free[:-rank] = False
        inverse = (vectors[:, is_free] / values[is_free]) @ vectors[:, is_free].T
        added = []
        for estimate, cross in zip(correction.estimates, self.cross_covariances.parts, strict=True):
            per_score = estimate.slopes(self.resp_slopes) @ inverse
            shared = min(size_ratio, 1) * per_score @ cross.T
            own = size_ratio * per_score @ self.score_covariance @ per_score.T
            added.append(own + shared + shared.T)
        return added


@dataclass(frozen=True, eq=False)
class SumModelError:
    """The reduction that gives the `ModelErrorSums` of rows that have been checked."""

    label: ClassVar[str] = "outcomes"
    correction: Correction
    #: From `nearby_densities`.
    densities: Sequence[Model]

    def __call__(self, rows: Rows) -> ModelErrorSums | None:
        """Return the sums of these rows, or None if none counts."""
        tiles = self.correction.reader.tiles(rows, width=len(self.densities))
        with np.errstate(all="ignore"):
            return sum_optional(map(self._sum_tile, tiles))

    def _sum_tile(self, tile: OutcomeTile) -> ModelErrorSums:
        """Return the sums of a few rows."""
        weights = tile.rows.weights_or_ones()
        weighted_bch = self.correction.bch_weights(tile).T * weights
        first, *others = self.densities
        first_logs, first_resp = first.posterior(tile.rows)
        differences, resp_slopes = [], []
        for density in others:
            logs, resp = density.posterior(tile.rows)
            differences.append(logs - first_logs)
            resp_slopes.append(weighted_bch @ (resp - first_resp))
        scores = np.column_stack(differences)
        weighted_scores = scores * self.correction.variance_weights(tile)[:, None]
        crosses = tuple(each.T @ weighted_scores for each in self.correction.influences(tile))
        return ModelErrorSums(
            information=(scores.T * weights) @ scores,
            score_covariance=scores.T @ weighted_scores,
            resp_slopes=np.stack(resp_slopes, axis=-1),
            cross_covariances=JoinedTotals(crosses),
        )
