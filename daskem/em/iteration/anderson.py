"""Anderson acceleration (Anderson, 1965) of EM, on the statistics, so that it suits any family.

An M-step and then an E-step map statistics s to statistics G(s), and EM seeks a fixed point of G.
The last few steps give a linear model of G, and the extrapolation heads for that model's fixed
point. Its length is limited as in a trust region, and it is kept only if the objective rises.

Lengths are in multiples of the plain EM step, and are measured from where that step ends.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from daskem.core.statistics.base import Statistics
from daskem.core.statistics.e_step_result import EStepResult
from daskem.em.iteration.extrapolation import anderson_direction
from daskem.em.iteration.lookahead import ESCAPE_LENGTH, MIN_DEPTH, SampleLookahead
from daskem.em.iteration.plain import EMState, PlainEM
from daskem.model.mixture import Model

_MAX_STEPS_KEPT = 5  # older steps describe G where the run no longer is, and cost memory
_MIN_LENGTH = 0.05  # a shorter extrapolation is hardly more than the plain step
# The limit on the length starts modestly, since G is far from linear early in a run. It grows after
# a success at the limit, and shrinks faster after a failure, which costs a whole pass.
_FIRST_MAX_LENGTH = 4.0
_GROWTH_FACTOR = 3
_SHRINK_FACTOR = 4
# The look-ahead's depth shrinks after a failure too. It recovers slowly, since the extrapolation
# assumes that G stays the same.
_DEPTH_SHRINK_FACTOR = 3
_DEPTH_GROWTH_FACTOR = 1.3


@dataclass(frozen=True)
class AndersonState:
    """What acceleration remembers between passes."""

    #: How many plain EM steps ahead the look-ahead aims.
    lookahead_depth: int
    #: The latest pairs (s, G(s)), oldest first. G includes any look-ahead.
    steps: tuple[tuple[Statistics, Statistics], ...] = ()
    #: The statistics of which the candidate is the M-step. A start has none.
    candidate_stats: Statistics | None = None
    #: The length of the extrapolation that gave the candidate, or 0 if none did.
    length: float = 0.0
    max_length: float = _FIRST_MAX_LENGTH

    @property
    def looks_ahead(self) -> bool:
        """Whether the run uses the look-ahead."""
        return self.lookahead_depth >= MIN_DEPTH


@dataclass(frozen=True)
class AndersonEM:
    """EM that extrapolates, or else looks ahead on the sample, or else takes the plain step.

    The first two give a *tentative* candidate. If that lowers the objective it is rejected, which
    costs a pass but is no iteration.
    """

    plain: PlainEM
    lookahead: SampleLookahead

    def propose(self, run: EMState) -> Sequence[Model]:
        """Ask for the E-step of the candidate."""
        return self.plain.propose(run)

    def advance(self, run: EMState, results: Sequence[EStepResult]) -> EMState:
        """Accept or reject the candidate, and unless the run ends there, choose the next."""
        state = run.wrapper_state or AndersonState(self.lookahead.depth)
        accepted = run.accept(results[0])
        was_tentative = bool(run.history) and accepted.model.tentative
        if was_tentative and not run.history[-1] <= accepted.history[-1] < np.inf:
            return self._fall_back(run, state)

        run = self.plain.end_if_due(accepted)
        if run.n_iter >= self.plain.max_iter:
            return run
        may_end = run.converged or self.plain.has_levelled_off(run)
        if may_end and (decided := self._decide_on_sample(run, state)):
            return decided
        if run.converged and was_tentative:
            # An overshoot can gain little too, so a plain step must confirm the convergence.
            return self._plain_step(replace(run, converged=False), state)
        if run.converged:
            return run
        if state.looks_ahead:
            depth = math.ceil(_DEPTH_GROWTH_FACTOR * state.lookahead_depth)
            state = replace(state, lookahead_depth=min(depth, self.lookahead.depth))
        return self._accelerated_step(run, state)

    def adopt(self, run: EMState) -> EMState:
        """Return a run that has used another look-ahead or none, ready to go on with this one."""
        if not isinstance(run.wrapper_state, AndersonState):
            return run
        state = replace(run.wrapper_state, lookahead_depth=self.lookahead.depth, steps=())
        return replace(run, wrapper_state=state)

    def _decide_on_sample(self, run: EMState, state: AndersonState) -> EMState | None:
        """End a run that gains little, or lead it off a saddle. Return None if that is unclear.

        The directions that converge last are the flattest. So if the way ahead is shorter than that
        of the last two iterations, it gains less than they did.
        """
        if not (state.looks_ahead and state.steps and state.candidate_stats is not None):
            return None
        ahead, is_unstable = self.lookahead.explore(
            run.model, run.stats, last_stats=state.candidate_stats, depth=state.lookahead_depth
        )
        earlier, _ = state.steps[-2:][0]
        with np.errstate(all="ignore"):
            path = run.stats.to_vectors([earlier, state.candidate_stats, ahead])
            behind_length, ahead_length = np.linalg.norm(np.diff(path, axis=0), axis=1)
        if run.converged and is_unstable and ahead_length > min(behind_length, ESCAPE_LENGTH):
            escaping = AndersonState(state.lookahead_depth)
            return _tentative_step(replace(run, converged=False), escaping, ahead)
        if not is_unstable and ahead_length < behind_length and self.plain.has_levelled_off(run):
            return replace(run, candidate=None, converged=True)
        return None

    def _accelerated_step(self, run: EMState, state: AndersonState) -> EMState:
        """Record the accepted step, and choose the next candidate.

        That is the first valid one of an extrapolation, a lookahead on the sample and the plain
        step.
        """
        predicted = self.lookahead.predict(
            run.model, run.stats, last_stats=state.candidate_stats, depth=state.lookahead_depth
        )
        state = _record_step(state, predicted)
        if len(state.steps) > 1 and (extrapolated := _extrapolate(run, state)):
            return extrapolated
        if predicted is not run.stats and (looked_ahead := _tentative_step(run, state, predicted)):
            return looked_ahead
        return self._plain_step(run, state)

    def _fall_back(self, run: EMState, state: AndersonState) -> EMState:
        """Replace a rejected candidate by a more cautious one, and be more cautious from now on."""
        if state.length == 0:  # the look-ahead itself has failed
            depth = state.lookahead_depth // _DEPTH_SHRINK_FACTOR
            return self._accelerated_step(run, AndersonState(depth))
        max_length = max(state.length / _SHRINK_FACTOR, 1.0)
        state = replace(state, steps=state.steps[-1:], length=0.0, max_length=max_length)
        _, predicted = state.steps[-1]
        if state.looks_ahead and (looked_ahead := _tentative_step(run, state, predicted)):
            return looked_ahead
        return self._plain_step(run, state)

    def _plain_step(self, run: EMState, state: AndersonState) -> EMState:
        """Make the plain M-step the candidate. It cannot lower the objective."""
        state = replace(state, candidate_stats=run.stats, length=0.0)
        return self.plain.m_step(replace(run, wrapper_state=state))


def is_accelerating(run: EMState) -> bool:
    """Return whether a run's candidate is an extrapolation or a look-ahead, as when EM is slow."""
    is_tentative = run.candidate is not None and run.candidate.tentative
    return is_tentative and isinstance(run.wrapper_state, AndersonState)


def _record_step(state: AndersonState, output: Statistics) -> AndersonState:
    """Return the state with the accepted step's pair (s, G(s)), dropping the oldest if need be.

    If that step was as long as the trust region allows, the region grows.
    """
    steps = () if state.candidate_stats is None else (*state.steps, (state.candidate_stats, output))
    max_length = state.max_length
    if state.length == max_length:
        max_length *= _GROWTH_FACTOR
    return AndersonState(state.lookahead_depth, steps[-_MAX_STEPS_KEPT:], max_length=max_length)


def _tentative_step(run: EMState, state: AndersonState, stats: Statistics) -> EMState | None:
    """Make the M-step of estimated statistics the candidate, or return None if it is not valid."""
    candidate = run.model.tentative_m_step(stats)
    if candidate is None:
        return None
    return replace(run, candidate=candidate, wrapper_state=replace(state, candidate_stats=stats))


def _extrapolate(run: EMState, state: AndersonState) -> EMState | None:
    """Make the extrapolation the candidate, halved until it is valid. Return None if none is."""
    input_stats, output_stats = zip(*state.steps, strict=True)
    latest = output_stats[-1]
    with np.errstate(all="ignore"):
        inputs, outputs = np.split(latest.to_vectors([*input_stats, *output_stats]), 2)
        residuals = np.subtract(outputs, inputs, out=inputs)  # in place, since they can be large
        direction, full_length = anderson_direction(
            outputs, residuals, may_overshoot=state.looks_ahead
        )
    length = min(full_length, state.max_length)
    while length > _MIN_LENGTH:
        stats = latest.from_vector(outputs[-1] + length / full_length * direction)
        if stats is not None:
            extrapolated = _tentative_step(run, replace(state, length=length), stats)
            if extrapolated is not None:
                return extrapolated
        length /= 2
    return None
