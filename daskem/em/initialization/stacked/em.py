"""EM for many runs at once, on the components of all of them.

It is accelerated by momentum (Nesterov, 1983) on the responsibilities, which takes a few array
operations for all runs, and suits any family. A run whose likelihood falls loses its momentum
(O'Donoghue and Candès, 2015).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from daskem.core.rows import FamilyInput
from daskem.core.statistics.e_step_result import EStepResult
from daskem.em.initialization.seeding import initial_params
from daskem.em.initialization.stacked.stacks import Stack
from daskem.em.iteration.plain import EMState
from daskem.families.capabilities import AnyFamily
from daskem.kernels.arrays import Array
from daskem.kernels.plain.elementary import exp_in_place
from daskem.model.mixture import Model
from daskem.model.weight_rules import Free

_MIN_KEPT_SHARE = 0.25  # of a responsibility, which momentum would otherwise take below zero
_MOMENTUM_DELAY = 2  # after t steps uphill, the momentum is t / (t + this)


@dataclass(frozen=True)
class StackedRuns:
    """Where R runs of K components stand after an E-step on n rows."""

    params: Any  # of all R·K components
    weights: Array  # (R, K)
    #: The statistics of which `params` are the M-step. A start has none.
    stats: Any
    #: The responsibilities, times the rows' weights, (R, K, n), and those of the step before.
    resp: Array
    last_resp: Array
    #: The log-likelihood per row, (R,), and what the last step added to it.
    objectives: Array
    gains: Array
    #: The mean size of the last two steps' changes to it, (R,).
    recent_changes: Array
    #: How many steps in a row have raised the likelihood, (R,).
    n_uphill: Array


@dataclass(frozen=True)
class StackedEM:
    """Iterates runs with free weights, and with no prior, on some complete rows."""

    family: AnyFamily  # of each run
    stack: Stack
    rows: FamilyInput
    row_weights: Array  # (n,)

    def start(self, resp: Array) -> StackedRuns:
        """Return the runs whose components start from these responsibilities, (R, K, n)."""
        n_runs, _, n = resp.shape
        counts = resp @ self.row_weights
        weights = counts / counts.sum(axis=1, keepdims=True)
        unit_weights = self.row_weights / self.row_weights.mean()
        params = initial_params(self.stack.family, self.rows, unit_weights, resp.reshape(-1, n).T)
        objectives, resp = self._e_step(params, weights)
        zeros = np.zeros(n_runs)
        return StackedRuns(params, weights, None, resp, resp, objectives, zeros, zeros, zeros)

    def step(self, runs: StackedRuns) -> StackedRuns:
        """Return the runs after one more M-step and E-step."""
        family = self.stack.family
        resp = runs.resp - runs.last_resp
        resp *= (runs.n_uphill / (runs.n_uphill + _MOMENTUM_DELAY))[:, None, None]
        resp += runs.resp
        np.maximum(resp, _MIN_KEPT_SHARE * runs.resp, out=resp)
        stats = family.statistics(runs.params, self.rows, resp.reshape(-1, resp.shape[2]).T)
        params = family.maximize(runs.params, stats, {})
        counts = stats.count.reshape(runs.weights.shape)
        weights = counts / counts.sum(axis=1, keepdims=True)
        objectives, resp = self._e_step(params, weights)
        gains = objectives - runs.objectives
        return StackedRuns(
            params=params,
            weights=weights,
            stats=stats,
            resp=resp,
            last_resp=runs.resp,
            objectives=objectives,
            gains=gains,
            recent_changes=(np.abs(runs.gains) + np.abs(gains)) / 2,
            n_uphill=(runs.n_uphill + 1) * (gains > 0),
        )

    def take(self, runs: StackedRuns, kept: Array) -> StackedRuns:
        """Return only the runs at these positions, without their statistics."""
        return StackedRuns(
            params=self.stack.take(runs.params, kept),
            weights=runs.weights[kept],
            stats=None,
            resp=runs.resp[kept],
            last_resp=runs.last_resp[kept],
            objectives=runs.objectives[kept],
            gains=runs.gains[kept],
            recent_changes=runs.recent_changes[kept],
            n_uphill=runs.n_uphill[kept],
        )

    def unstack(self, runs: StackedRuns, position: int) -> EMState:
        """Return one of the runs, which must just have taken a step, as a run that has ended."""
        params, stats = self.stack.unstack(runs.params, runs.stats, position)
        model = Model(self.family, params, Free(), runs.weights[position])
        weight = float(self.row_weights.sum())
        objective = float(runs.objectives[position])
        result = EStepResult(weight, weight * objective, runs.resp[position].sum(axis=1), stats)
        return EMState(model, None, result, history=(objective,), scores=(objective,))

    def _e_step(self, params: Any, weights: Array) -> tuple[Array, Array]:
        """Return each run's log-likelihood per row, (R,), and weighted responsibilities."""
        log_densities = self.stack.family.log_density(params, self.rows).T
        joint = np.add(log_densities, np.log(weights).reshape(-1, 1), order="C")
        joint = joint.reshape(*weights.shape, -1)
        largest = joint.max(axis=1, keepdims=True)
        joint -= largest
        resp = exp_in_place(joint)
        mass = resp.sum(axis=1, keepdims=True)
        resp *= self.row_weights / mass
        scores = (largest + np.log(mass))[:, 0]
        return scores @ self.row_weights / self.row_weights.sum(), resp
