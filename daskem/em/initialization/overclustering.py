"""A start for components with many parameters: from too many, merged, and then stepwise EM.

k-means spends its clusters on where the rows are, and not on their shapes. After a few steps with
more, the statistics tell which of them one component can stand for.

Such components also cling to the rows that they were fitted to, which makes EM slow. Steps on
quarters of the sample in turn judge each row by the others, and move over twice as far in a pass.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeAlias

import numpy as np

from daskem.core.statistics import Statistics
from daskem.em.driver import Sweep
from daskem.em.initialization.merging import merge_components
from daskem.em.initialization.seeding import Starts
from daskem.families import capabilities
from daskem.model.mixture import Model
from daskem.model.size import ModelSize
from daskem.passes.weighted_sample import WeightedSample

#: Prepares passes over some rows.
Opener: TypeAlias = Callable[[WeightedSample], AbstractContextManager[Sweep]]

_FEWEST_PARAMETERS = 50  # of a component
_SURPLUS, _PASSES_WITH_SURPLUS, _MOST_PASSES = 1.5, 2, 12
_PARTS, _RATE = 4, 0.6
_SETTLED = 0.002  # a pass's gain for each parameter, where the sampling noise is about ½
# In multiples of the rows that pin a component down. With fewer, the steps' noise starves some.
_MEAN_ROWS, _LEAST_ROWS = 15, 3


@dataclass(frozen=True)
class Reached:
    model: Model
    stats: Statistics  # that it was made from, for rows of mean weight 1
    score: float


def suits(starts: Starts, size: ModelSize) -> bool:
    seeding = starts.seeding
    needed = _MEAN_ROWS * _SURPLUS * seeding.n_components * size.fewest_rows
    rich = capabilities.is_mergeable(seeding.family) and size.each >= _FEWEST_PARAMETERS
    return rich and not seeding.rule.prunes and len(starts.drawn.rows) >= needed


def overcluster_and_merge(
    starts: Starts, restart: int, size: ModelSize, opener: Opener
) -> tuple[Model, bool]:
    """Return the start, and whether it has settled. Raise `ValueError` if a component collapses."""
    drawn, k = starts.drawn, starts.seeding.n_components
    heft, places = drawn.weights.mean(), np.arange(len(drawn.rows))
    with ExitStack() as stack:
        parts = (drawn.subsample(places[i::_PARTS], 1 / _PARTS) for i in range(_PARTS))
        sweeps = [stack.enter_context(opener(part)) for part in parts]
        model = starts.with_more(restart, round(_SURPLUS * k))
        *_, wide = islice(_passes(model, sweeps, heft), _PASSES_WITH_SURPLUS)
        stats, score = heft * merge_components(wide.model, wide.stats, k), -np.inf
        model = wide.model.m_step(stats.count, stats)
        for reached in islice(_passes(model, sweeps, heft), _MOST_PASSES):
            if not reached.stats.count.min() >= _LEAST_ROWS * size.fewest_rows:
                return model, False
            if reached.score - score < _SETTLED * size.n_parameters:
                break
            model, score = reached.model, reached.score
    return reached.model, True


def _passes(model: Model, sweeps: Sequence[Sweep], heft: float) -> Iterator[Reached]:
    stats: Any = None
    while True:
        score = 0.0
        for sweep in sweeps:
            (found,) = sweep([model])
            stats = found.stats if stats is None else (1 - _RATE) * stats + _RATE * found.stats
            model, score = model.m_step(stats.count, stats), score + found.score / len(sweeps)
        yield Reached(model, 1 / heft * stats, score / heft)
