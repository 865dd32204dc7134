"""EM for many runs at once, on the components of all of them.

It is accelerated by momentum (Nesterov, 1983) on the responsibilities, which takes a few array
operations for all runs, and suits any family. A run whose likelihood falls loses its momentum
(O'Donoghue and Candès, 2015).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from daskem.core.rows import FamilyInput
from daskem.core.segments import Segments
from daskem.core.statistics.e_step_result import EStepResult
from daskem.em.initialization.seeding import initial_params
from daskem.em.initialization.stacked.stacks import Stack, stack_of
from daskem.em.iteration.plain import EMState
from daskem.families.capabilities import AnyFamily
from daskem.kernels.arrays import Array
from daskem.kernels.plain.elementary import exp_in_place
from daskem.model.mixture import Model, as_family_input
from daskem.model.weight_rules import Free
from daskem.passes.samples.weighted import WeightedSample

_MIN_KEPT_SHARE = 0.25  # of a responsibility, which momentum would otherwise take below zero
_MOMENTUM_DELAY = 2  # after t steps uphill, the momentum is t / (t + this)


@dataclass(frozen=True)
class StackedRuns:
    """Where R runs of C components in all stand after an E-step on n rows."""

    #: Which components belong to each run.
    segments: Segments
    params: Any
    weights: Array  # (C,)
    #: The statistics of which `params` are the M-step. A start has none.
    stats: Any
    #: The responsibilities, times the rows' weights, (C, n), and those of the step before.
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

    @classmethod
    def of(cls, family: AnyFamily, k: int, sample: WeightedSample) -> Self | None:
        """Return EM for runs of about k components, or None if the family's cannot be stacked."""
        stack = stack_of(family, k, sample.rows)
        if stack is None:
            return None
        return cls(family, stack, as_family_input(family, sample.rows), sample.weights)

    def start(self, resps: Sequence[Array]) -> StackedRuns:
        """Return a run for each of these responsibilities, (n, K), whose K may differ."""
        segments = Segments([each.shape[1] for each in resps])
        resp = np.concatenate([each.T for each in resps])
        weights = segments.shares(resp @ self.row_weights)
        unit_weights = self.row_weights / self.row_weights.mean()
        params = initial_params(self.stack.family_of(segments), self.rows, unit_weights, resp.T)
        objectives, resp = self._e_step(segments, params, weights)
        zeros = np.zeros(len(segments))
        return StackedRuns(
            segments=segments,
            params=params,
            weights=weights,
            stats=None,
            resp=resp,
            last_resp=resp,
            objectives=objectives,
            gains=zeros,
            recent_changes=zeros,
            n_uphill=zeros,
        )

    def iterate(self, runs: StackedRuns, n_steps: int) -> StackedRuns:
        """Return the runs after some more steps. Raise `ValueError` if any of them fails."""
        family = self.stack.family_of(runs.segments)
        for _ in range(n_steps):
            runs = self._step(family, runs)
        if not np.isfinite(runs.objectives).all():
            raise ValueError("The likelihood of a run is not finite.")
        return runs

    def take(self, runs: StackedRuns, kept: Array) -> StackedRuns:
        """Return only the runs at these positions, without their statistics."""
        components = runs.segments.entries(kept)
        return StackedRuns(
            segments=Segments(runs.segments.sizes[kept]),
            params=self.stack.take(runs.params, components),
            weights=runs.weights[components],
            stats=None,
            resp=runs.resp[components],
            last_resp=runs.last_resp[components],
            objectives=runs.objectives[kept],
            gains=runs.gains[kept],
            recent_changes=runs.recent_changes[kept],
            n_uphill=runs.n_uphill[kept],
        )

    def unstack(self, runs: StackedRuns, position: int) -> EMState:
        """Return one of the runs, which must just have taken a step, as a run that has ended."""
        components = runs.segments.slices[position]
        params, stats = self.stack.unstack(runs.params, runs.stats, components)
        model = Model(self.family, params, Free(), runs.weights[components])
        weight = float(self.row_weights.sum())
        objective = float(runs.objectives[position])
        result = EStepResult(weight, weight * objective, runs.resp[components].sum(axis=1), stats)
        return EMState(model, None, result, history=(objective,), scores=(objective,))

    def _step(self, family: Any, runs: StackedRuns) -> StackedRuns:
        """Return the runs after one more M-step and E-step."""
        segments = runs.segments
        resp = runs.resp - runs.last_resp
        resp *= segments.repeat(runs.n_uphill / (runs.n_uphill + _MOMENTUM_DELAY))[:, None]
        resp += runs.resp
        np.maximum(resp, _MIN_KEPT_SHARE * runs.resp, out=resp)
        stats = family.statistics(runs.params, self.rows, resp.T)
        params = family.maximize(runs.params, stats, {})
        weights = segments.shares(stats.count)
        objectives, resp = self._e_step(segments, params, weights)
        gains = objectives - runs.objectives
        return StackedRuns(
            segments=segments,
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

    def _e_step(self, segments: Segments, params: Any, weights: Array) -> tuple[Array, Array]:
        """Return each run's log-likelihood per row, (R,), and weighted responsibilities."""
        log_densities = self.stack.family.log_density(params, self.rows).T
        joint = np.add(log_densities, np.log(weights)[:, None], order="C")
        largest = segments.max(joint)
        joint -= segments.repeat(largest)
        resp = exp_in_place(joint)
        mass = segments.sum(resp)
        resp *= segments.repeat(self.row_weights / mass)
        return (largest + np.log(mass)) @ self.row_weights / self.row_weights.sum(), resp
