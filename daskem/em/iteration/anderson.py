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
from daskem.em.iteration.lookahead import MIN_DEPTH, SampleLookahead
from daskem.em.iteration.plain import EMState, PlainEM
from daskem.kernels.arrays import Array
from daskem.model.mixture import Model

_MAX_STEPS_KEPT = 5  # older steps describe G where the run no longer is, and cost memory
_MIN_LENGTH = 0.05  # a shorter extrapolation is hardly more than the plain step
# The limit on the length starts modestly, since G is far from linear early in a run. It grows after
# a success at the limit, and shrinks faster after a failure, which costs a whole pass.
_FIRST_MAX_LENGTH = 4.0
_GROWTH_FACTOR = 3
_SHRINK_FACTOR = 4
_RIDGE = 1e-12  # successive steps are nearly parallel, so their Gram matrix is nearly singular


@dataclass(frozen=True)
class AndersonState:
    """What acceleration remembers between passes."""

    #: The most steps that the look-ahead may take.
    lookahead_depth: int
    #: The latest pairs (s, G(s)), oldest first. G includes any look-ahead.
    steps: tuple[tuple[Statistics, Statistics], ...] = ()
    #: The statistics of which the candidate is the M-step. A start has none.
    candidate_stats: Statistics | None = None
    #: The length of the extrapolation that gave the candidate, or 0 if none did.
    length: float = 0.0
    max_length: float = _FIRST_MAX_LENGTH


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
        if run.converged and was_tentative and run.n_iter < self.plain.max_iter:
            # An overshoot can gain little too, so a plain step must confirm the convergence.
            return self._plain_step(replace(run, converged=False), state)
        return run if run.has_ended else self._accelerated_step(run, state)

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
            return self._plain_step(run, AndersonState(state.lookahead_depth // _SHRINK_FACTOR))
        max_length = max(state.length / _SHRINK_FACTOR, 1.0)
        state = replace(state, steps=state.steps[-1:], length=0.0, max_length=max_length)
        _, predicted = state.steps[-1]
        looks_ahead = state.lookahead_depth >= MIN_DEPTH
        if looks_ahead and (looked_ahead := _tentative_step(run, state, predicted)):
            return looked_ahead
        return self._plain_step(run, state)

    def _plain_step(self, run: EMState, state: AndersonState) -> EMState:
        """Make the plain M-step the candidate. It cannot lower the objective."""
        state = replace(state, candidate_stats=run.stats, length=0.0)
        return self.plain.m_step(replace(run, wrapper_state=state))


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
        direction, full_length = _anderson_direction(outputs, residuals)
    length = min(full_length, state.max_length)
    while length > _MIN_LENGTH:
        stats = latest.from_vector(outputs[-1] + length / full_length * direction)
        if stats is not None:
            extrapolated = _tentative_step(run, replace(state, length=length), stats)
            if extrapolated is not None:
                return extrapolated
        length /= 2
    return None


def _anderson_direction(outputs: Array, residuals: Array) -> tuple[Array, float]:
    """Return the vector from the latest output to the estimated fixed point, and its length.

    `outputs` holds G(s) and `residuals` holds G(s) − s, with a row for each step. Least squares
    finds the affine combination of the residuals that is nearest to zero, and the same combination
    of the outputs estimates the fixed point. The length is 0 if there is no estimate.
    """
    residual = residuals[-1]
    differences = residuals[:-1] - residual
    gram = differences @ differences.T
    norms = np.sqrt(gram.diagonal())
    plain_length = math.sqrt(residual @ residual)
    if not (plain_length > 0 and 0 < norms.min() <= norms.max() < np.inf):
        return residual, 0.0
    scaled_gram = gram / norms / norms[:, None] + _RIDGE * np.eye(len(norms))
    coefficients = np.linalg.solve(scaled_gram, differences @ residual / norms) / norms
    direction = coefficients @ np.subtract(outputs[-1], outputs[:-1], out=differences)
    # A fixed point that lies behind is a saddle, and the way uphill leads away from it.
    direction *= np.sign(direction @ residual)
    return direction, math.sqrt(direction @ direction) / plain_length
