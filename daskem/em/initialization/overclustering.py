"""A start for components with many parameters: fit too many, merge them, and run stepwise EM.

k-means spends its clusters on where the rows are, and not on their shapes. After a few steps with
surplus components, their statistics tell which of them one component can stand for. This is needed
for many full covariances on dozens of columns, where a race costs too much.
"""

from dataclasses import dataclass
from itertools import islice

from daskem.em.initialization.merging import merge_components
from daskem.em.initialization.starts import Starts
from daskem.em.initialization.stepwise import (
    MIN_SIZE,
    OpenSample,
    StepwiseEM,
    StepwiseState,
    blend_incrementally,
    open_stepwise_em,
)
from daskem.families import capabilities
from daskem.model.mixture import Model
from daskem.model.size import ModelSize

_MIN_PARAMETERS = 50  # of a component; simpler ones are cheap enough to race
_SURPLUS_FACTOR = 1.5  # times K components; each more makes the first passes dearer
_PASSES_WITH_SURPLUS = 3  # which are enough to give the components their shapes
_MAX_PASSES = 14  # after the last merge; EM on all rows does the rest
_MAX_INCREMENTAL_PASSES = 4  # they take out the noise of stepwise EM for less than full passes do
_MIN_MEAN_SIZE = 5 * MIN_SIZE  # so that even the smaller components have enough rows


@dataclass(frozen=True)
class MergedStart:
    """The starting model that `overcluster_and_merge` found, and whether its EM ran to the end."""

    model: Model
    #: Whether stepwise EM ran to its end. It gives up if a component is left with too few rows.
    is_finished: bool


def can_overcluster(starts: Starts, size: ModelSize) -> bool:
    """Return whether components are large and mergeable, and the sample can fit extra ones."""
    seeding = starts.seeding
    min_rows = _MIN_MEAN_SIZE * _SURPLUS_FACTOR * seeding.n_components * size.min_rows
    return (
        capabilities.is_mergeable(seeding.family)
        and size.per_component >= _MIN_PARAMETERS
        and not seeding.rule.prunes  # such a rule has a surplus already, and does its own merging
        and not seeding.rule.designs  # whose statistics couple the components
        and len(starts.sample.rows) >= min_rows
    )


def overcluster_and_merge(
    starts: Starts, restart: int, size: ModelSize, open_sample: OpenSample
) -> MergedStart:
    """Fit surplus components, merge them, and fit again. Raise `ValueError` if one collapses."""
    k = starts.seeding.n_components
    model = starts.with_n_components(restart, round(_SURPLUS_FACTOR * k))
    with open_stepwise_em(starts, model, size, open_sample) as em:
        *_, state = islice(em.passes(StepwiseState(model)), _PASSES_WITH_SURPLUS)
        # A pass halfway lets the neighbours of the first merged components adapt.
        halfway = (model.n_components + k) // 2
        state = next(em.passes(_merged(em, state, halfway)))
        state = _merged(em, state, k)

        min_count = MIN_SIZE * size.min_rows * em.row_weight
        for later in islice(em.passes(state), _MAX_PASSES):
            if not later.stats.count.min() >= min_count:  # or if it is NaN
                return MergedStart(state.model, is_finished=False)
            state = later
        if starts.sample.has_all_rows:  # or else this would only fit the sample's noise
            *_, state = islice(em.passes(state, blend_incrementally), _MAX_INCREMENTAL_PASSES)
    return MergedStart(state.model, is_finished=True)


def _merged(em: StepwiseEM, state: StepwiseState, k: int) -> StepwiseState:
    """Return a state with its components merged down to k."""
    stats = em.row_weight * merge_components(state.model, 1 / em.row_weight * state.stats, k)
    return StepwiseState(state.model.m_step(stats.count, stats), stats)
