"""A start for components with many parameters: fit too many, merge them, and run stepwise EM.

k-means spends its clusters on where the rows are, and not on their shapes. After a few steps with
surplus components, their statistics tell which of them one component can stand for.

Such components also cling to the rows that they were fitted to, which makes EM slow. Stepwise EM,
on quarters of the sample in turn, judges each row by the others, and moves over twice as far in a
pass. Both are needed for many full covariances on dozens of columns, where a race costs too much.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeAlias

import numpy as np

from daskem.core.statistics.base import Statistics
from daskem.em.driver import RunESteps
from daskem.em.initialization.merging import merge_components
from daskem.em.initialization.starts import Starts
from daskem.families import capabilities
from daskem.model.mixture import Model
from daskem.model.size import ModelSize
from daskem.passes.samples.weighted import WeightedSample

#: Prepares passes over a sample, for as long as its context lasts.
OpenSample: TypeAlias = Callable[[WeightedSample], AbstractContextManager[RunESteps]]

_MIN_PARAMETERS = 50  # of a component; simpler ones are cheap enough to race
_SURPLUS_FACTOR = 1.5  # times K components; each more makes the first passes dearer
_PASSES_WITH_SURPLUS = 2  # which are enough to give the components their shapes
_MAX_PASSES = 12  # after the merge; EM on all rows does the rest
_N_BATCHES = 4  # with more, each would hold too few rows of a component
_STEP_SIZE = 0.6  # a batch's share of the blend, so that little of it is over a pass old
_MIN_GAIN_PER_PARAMETER = 0.002  # for a pass to be worth another; sampling noise is about 0.5
# The sizes that components need, in multiples of the fewest rows that determine one. With less,
# the noise of the batches starves some of them.
_MIN_MEAN_SIZE = 15
_MIN_SIZE = 3


@dataclass(frozen=True)
class MergedStart:
    """The starting model that `overcluster_and_merge` found, and whether its EM ran to the end."""

    model: Model
    #: Whether stepwise EM ran to its end. It gives up if a component is left with too few rows.
    is_finished: bool


@dataclass(frozen=True)
class _StepwiseState:
    """Where stepwise EM stands after a pass. Its sums are those of rows with a mean weight of 1."""

    model: Model
    stats: Statistics  # of which the model is the M-step
    log_likelihood: float


def can_overcluster(starts: Starts, size: ModelSize) -> bool:
    """Return whether components are large and mergeable, and the sample can fit extra ones."""
    seeding = starts.seeding
    min_rows = _MIN_MEAN_SIZE * _SURPLUS_FACTOR * seeding.n_components * size.min_rows
    return (
        capabilities.is_mergeable(seeding.family)
        and size.per_component >= _MIN_PARAMETERS
        and not seeding.rule.prunes  # such a rule has a surplus already, and does its own merging
        and len(starts.sample.rows) >= min_rows
    )


def overcluster_and_merge(
    starts: Starts, restart: int, size: ModelSize, open_sample: OpenSample
) -> MergedStart:
    """Fit surplus components, merge them, and fit again. Raise `ValueError` if one collapses."""
    sample = starts.sample
    k = starts.seeding.n_components
    mean_weight = sample.weights.mean()
    with ExitStack() as stack:
        batches = [stack.enter_context(open_sample(batch)) for batch in _batches(sample)]
        model = starts.with_n_components(restart, round(_SURPLUS_FACTOR * k))
        *_, surplus = islice(_stepwise_em(model, batches, mean_weight), _PASSES_WITH_SURPLUS)
        stats = mean_weight * merge_components(surplus.model, surplus.stats, k)
        model = surplus.model.m_step(stats.count, stats)

        log_likelihood = -np.inf
        for state in islice(_stepwise_em(model, batches, mean_weight), _MAX_PASSES):
            if not state.stats.count.min() >= _MIN_SIZE * size.min_rows:  # or if it is NaN
                return MergedStart(model, is_finished=False)
            model = state.model
            if state.log_likelihood - log_likelihood < _MIN_GAIN_PER_PARAMETER * size.n_parameters:
                break
            log_likelihood = state.log_likelihood
    return MergedStart(model, is_finished=True)


def _batches(sample: WeightedSample) -> Iterator[WeightedSample]:
    """Split the sample's rows into batches, each of which is weighted to stand for all rows."""
    for first in range(_N_BATCHES):
        yield sample.subsample(np.arange(first, len(sample.rows), _N_BATCHES), 1 / _N_BATCHES)


def _stepwise_em(
    model: Model, batches: Sequence[RunESteps], mean_weight: float
) -> Iterator[_StepwiseState]:
    """Blend in each batch's statistics and take an M-step, forever. Yield after each whole pass."""
    stats: Any = None
    while True:
        log_likelihood = 0.0
        for run_e_steps in batches:
            (result,) = run_e_steps([model])
            if stats is None:
                stats = result.stats
            else:
                stats = (1 - _STEP_SIZE) * stats + _STEP_SIZE * result.stats
            model = model.m_step(stats.count, stats)
            log_likelihood += result.score / len(batches)
        yield _StepwiseState(model, 1 / mean_weight * stats, log_likelihood / mean_weight)
