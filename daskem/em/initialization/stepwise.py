"""Stepwise EM (Cappé and Moulines, 2009) on the sample, for models that are too large to race.

It takes an M-step after each quarter of the sample, and so moves about three times as far in a pass
as plain EM does. It also judges each row mostly by the others, whereas under plain EM a component
with many parameters clings to the rows that it was fitted to.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, TypeAlias

import numpy as np

from daskem.core.statistics.base import Statistics
from daskem.core.statistics.e_step_result import EStepResult
from daskem.core.tree import tree_sum
from daskem.em.driver import RunESteps
from daskem.em.initialization.partitions.labels import rank_within_cluster
from daskem.em.initialization.starts import Starts
from daskem.families.base import has_exact_m_step
from daskem.kernels.arrays import is_sparse
from daskem.model.mixture import Model
from daskem.model.size import ModelSize
from daskem.passes.samples.weighted import WeightedSample

#: Prepares passes over a sample, for as long as its context lasts.
OpenSample: TypeAlias = Callable[[WeightedSample], AbstractContextManager[RunESteps]]

_N_BATCHES = 4  # with more, each would hold too few rows of a component
_STEP_SIZE = 0.6  # a batch's share of the blend, so that little of it is over a pass old
_MIN_GAIN_PER_PARAMETER = 0.002  # for a pass to be worth another; sampling noise is about 0.5
#: The rows that a component needs, in multiples of the fewest that determine it. With less, the
#: noise of the batches starves it.
MIN_SIZE = 3

_MIN_FLOAT32_WORK = 1e9  # rows × parameters; less would not earn back compiling other kernels
_PROBES_PER_CLUSTER = 8
_MAX_ROUNDING_EFFECT = 0.01  # nats, by which rounding a row to float32 may change its score


@dataclass(frozen=True)
class StepwiseState:
    """Where stepwise EM stands. All statistics are weighted to stand for all rows of the data."""

    model: Model
    #: The statistics of which the model is the M-step. A start has none.
    stats: Any = None
    #: The E-steps of the last pass's batches, the oldest first.
    results: tuple[EStepResult, ...] = ()

    @property
    def log_likelihood(self) -> float:
        """What the models of the last pass scored, each on its batch."""
        return float(np.mean([result.score for result in self.results] or -np.inf))


def blend_stepwise(state: StepwiseState) -> Statistics:
    """Blend the latest batch into the earlier statistics. The noise helps EM past poor optima."""
    latest: Statistics = state.results[-1].stats
    return latest if state.stats is None else (1 - _STEP_SIZE) * state.stats + _STEP_SIZE * latest


def blend_incrementally(state: StepwiseState) -> Statistics:
    """Average all batches, as in Neal and Hinton (1998). This ends where plain EM would."""
    total: Statistics = tree_sum(result.stats for result in state.results)
    return 1 / len(state.results) * total


@dataclass(frozen=True)
class StepwiseEM:
    """Runs EM on the batches of one sample, with an M-step after each."""

    batches: Sequence[RunESteps]
    #: The mean weight of the sample's rows.
    row_weight: float
    size: ModelSize

    def passes(
        self, state: StepwiseState, blend: Callable[[StepwiseState], Statistics] = blend_stepwise
    ) -> Iterator[StepwiseState]:
        """Yield the state after each pass, and end with the first that gains next to nothing."""
        min_gain = _MIN_GAIN_PER_PARAMETER * self.size.n_parameters * self.row_weight
        while True:
            last_log_likelihood = state.log_likelihood
            for run_e_steps in self.batches:
                results = *state.results, *run_e_steps([state.model])
                state = replace(state, results=results[-len(self.batches) :])
                state = self.m_step(state, blend(state))
            yield state
            if state.log_likelihood - last_log_likelihood < min_gain:
                return

    def m_step(self, state: StepwiseState, stats: Statistics) -> StepwiseState:
        """Return the state with these statistics and their M-step.

        A component with too few sampled rows keeps its parameters, and at least one row's weight.
        It would otherwise collapse or vanish, and the rest of the data could not bring it back.
        """
        is_thin = stats.count < self.size.min_rows * self.row_weight
        model = state.model.m_step(np.where(is_thin, 0.0, stats.count), stats)
        weights = model.rule.maximize(np.maximum(stats.count, is_thin * self.row_weight))
        return replace(state, model=replace(model, weights=weights), stats=stats)


def improve_stepwise(
    starts: Starts, model: Model, *, size: ModelSize, open_sample: OpenSample, max_passes: int
) -> Model:
    """Return a start after some passes over the sample, or as it is if stepwise EM cannot serve."""
    with open_stepwise_em(starts, model, size, open_sample) as em:
        # The first M-step sees all batches, since one alone holds no row of a small component.
        results = tuple(run_e_steps([model])[0] for run_e_steps in em.batches)
        if not has_exact_m_step(model.family, results[0].stats):
            return model
        state = StepwiseState(model, results=results)
        state = em.m_step(state, blend_incrementally(state))
        *_, state = islice(em.passes(state), max_passes - 1)
        state = em.m_step(state, blend_incrementally(state))  # which has less noise
    if not np.isfinite(state.log_likelihood):
        return model
    return state.model.hedged(state.stats, 1 / len(starts.sample.rows))


@contextmanager
def open_stepwise_em(
    starts: Starts, model: Model, size: ModelSize, open_sample: OpenSample
) -> Iterator[StepwiseEM]:
    """Prepare stepwise EM on the sample of some starts, for models much like this one."""
    sample = starts.sample
    if len(sample.rows) * size.n_parameters >= _MIN_FLOAT32_WORK:
        sample = _in_float32_if_safe(starts, model)
    with ExitStack() as stack:
        batches = [stack.enter_context(open_sample(batch)) for batch in _batches(sample)]
        yield StepwiseEM(batches, sample.weights.mean(), size)


def _batches(sample: WeightedSample) -> Iterator[WeightedSample]:
    """Split the sample's rows into batches, each of which is weighted to stand for all rows."""
    for first in range(_N_BATCHES):
        yield sample.subsample(np.arange(first, len(sample.rows), _N_BATCHES), 1 / _N_BATCHES)


def _in_float32_if_safe(starts: Starts, model: Model) -> WeightedSample:
    """Return the sample in float32, which is twice as fast, unless the model can tell it apart.

    It can where a cluster is narrow beside its distance from 0, or where values stand for text.
    """
    sample = starts.sample
    if is_sparse(sample.rows.values):
        return sample
    rounded = sample.with_values(sample.rows.values.astype(np.float32))
    if np.isinf(rounded.rows.values).any():
        return sample
    probes = np.flatnonzero(rank_within_cluster(starts.first_labels) < _PROBES_PER_CLUSTER)
    exact = sample.rows[probes]
    changed = exact.with_values(rounded.rows.values[probes].astype(np.float64))
    if np.array_equal(exact.values, changed.values, equal_nan=True):
        return rounded
    effects = np.abs(model.likeliest(changed)[1] - model.likeliest(exact)[1])
    return rounded if effects.max() < _MAX_ROUNDING_EFFECT else sample
