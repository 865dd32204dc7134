"""Positive amounts whose logarithms are normal."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from daskem.core.matrices import diagonals
from daskem.core.moments import Moments
from daskem.core.sample import ClusteredSample
from daskem.core.statistics import Several
from daskem.families.base import EStepResult
from daskem.families.elliptical.base import GaussianParams
from daskem.families.elliptical.gaussian import Gaussian
from daskem.kernels.arrays import Array


@dataclass(frozen=True)
class LogNormal(Gaussian):
    """`Gaussian`, with its arguments and fields, for ln x. By default columns are independent."""

    covariance: str = "diag"

    centre_field = None
    support = "values > 0 (Hurdle adds a mass at 0)"
    positive = True
    devices = ("cpu",)

    def log_density(self, params: GaussianParams, rows: Array) -> Array:
        logs = _logs(rows)
        return super().log_density(params, logs) - np.nansum(logs, axis=1)[:, None]

    def statistics(self, params: GaussianParams, rows: Array, resp: Array) -> Moments:
        return super().statistics(params, _logs(rows), resp)

    def summarize(
        self, params: GaussianParams, log_weights: Array, rows: Array, weights: Array | None
    ) -> EStepResult | None:
        logs, normal = _logs(rows), Gaussian(self.covariance)
        summary, jacobians = normal.summarize(params, log_weights, logs, weights), logs.sum(axis=1)
        if summary is None:
            return None
        total = (jacobians if weights is None else jacobians * weights).sum()
        return replace(summary, score=summary.score - float(total))

    def initial(self, rows: Array, resp: Array) -> GaussianParams:
        return super().initial(_logs(rows), resp)

    def survey(self, rows: Array, weights: Array | None) -> Several:
        return super().survey(_logs(rows), weights)

    def bind(self, survey: Several, sample: ClusteredSample) -> Self:
        return super().bind(survey, replace(sample, rows=_logs(sample.rows)))

    def coordinates(self, points: Array, sample: Array) -> Array:
        return _logs(points)

    def correlated_blocks(self, rows: Array) -> list[Array]:
        return super().correlated_blocks(_logs(rows))

    def outside_support(self, rows: Array) -> Array:
        return rows <= 0

    def sample(self, params: GaussianParams, labels: Array, rng: np.random.Generator) -> Array:
        return np.exp(super().sample(params, labels, rng))

    def typical(self, params: GaussianParams) -> Array:
        return np.exp(params.means + diagonals(self.structure.stack(params.covariances)) / 2)


def _logs(rows: Array) -> Array:
    return np.log(rows.astype(np.float64, order="C"))
