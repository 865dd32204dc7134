"""Anderson's (1965) acceleration on the statistics, so it needs no family's help.

An M-step and then an E-step map statistics to statistics. The last few such steps give a linear
model of that map, and a leap goes to the model's fixed point.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from daskem.core.e_step_result import EStepResult
from daskem.core.statistics import Statistics
from daskem.em.iteration.lookahead import SampleLookahead
from daskem.em.iteration.plain import EMState, PlainEM
from daskem.kernels.arrays import Array
from daskem.model.mixture import Model

_REMEMBERED = 5  # steps
_SHORTEST = 0.05  # lengths are in plain steps, and measured from where the plain step ends


@dataclass(frozen=True)
class AndersonState:
    depth: int  # of the preview
    steps: tuple[tuple[Statistics, Statistics], ...] = ()  # what went in, and what came out
    source: Statistics | None = None  # what the candidate was made from
    length: float = 0.0  # of the candidate's leap; 0 if it makes none
    reach: float = 4.0  # the longest leap allowed


@dataclass(frozen=True)
class AndersonEM:
    """Preview and leap wherever possible. Keep such a guess only if the objective rises."""

    plain: PlainEM
    lookahead: SampleLookahead

    def propose(self, run: EMState) -> Sequence[Model]:
        return self.plain.propose(run)

    def advance(self, run: EMState, summaries: Sequence[EStepResult]) -> EMState:
        trail, stats = run.memory or AndersonState(self.lookahead.depth), summaries[0].stats
        guessed = bool(run.history and run.candidate and run.candidate.tentative)
        accepted = run.accept(summaries[0])
        if guessed and not run.history[-1] <= accepted.history[-1] < np.inf:
            return self._retreat(run, trail)

        run = self.plain.stopped(accepted)
        if run.converged and guessed and run.n_iter < self.plain.max_iter:
            # A guess can gain little by overshooting, so a plain step has the last word.
            return self._plain(replace(run, converged=False), trail)
        if run.candidate is None:
            return run
        ahead = self.lookahead(run.model, trail.source, stats, trail.depth)
        steps = () if trail.source is None else (*trail.steps, (trail.source, ahead))
        reach = trail.reach * (3 if trail.length == trail.reach else 1)
        trail = AndersonState(trail.depth, steps[-_REMEMBERED:], ahead, reach=reach)
        if len(steps) > 1 and (leaping := _leap(run, trail)):
            return leaping
        return (ahead is not stats and _guess(run, trail, ahead)) or self._plain(run, trail)

    def _retreat(self, run: EMState, trail: AndersonState) -> EMState:
        """Give up the leap, or if there was none, the preview."""
        if not trail.length:
            return self._plain(run, AndersonState(trail.depth // 4))
        reach = max(trail.length / 4, 1.0)
        trail = replace(trail, steps=trail.steps[-1:], reach=reach, length=0.0)
        return (trail.depth > 1 and _guess(run, trail, trail.steps[-1][1])) or self._plain(
            run, trail
        )

    def _plain(self, run: EMState, trail: AndersonState) -> EMState:
        assert run.summary is not None
        trail = replace(trail, source=run.summary.stats, length=0.0)
        return self.plain.step(replace(run, memory=trail))


def _guess(run: EMState, trail: AndersonState, source: Statistics) -> EMState | None:
    """Make the M-step of these statistics the candidate, if it is valid."""
    if (guess := run.model.guess(source)) is None:
        return None
    return replace(run, candidate=guess, memory=replace(trail, source=source))


def _leap(run: EMState, trail: AndersonState) -> EMState | None:
    """Make a leap the candidate, shortened until it is valid."""
    latest = trail.steps[-1][1]
    starts, results = zip(*trail.steps, strict=True)
    with np.errstate(all="ignore"):
        vectors = latest.to_vectors([*starts, *results])
        sources, ends = vectors[: len(starts)], vectors[len(starts) :]
        heading, distance = _heading(ends, np.subtract(ends, sources, out=sources))
    length = min(distance, trail.reach)
    while length > _SHORTEST:
        target = latest.from_vector(ends[-1] + length / distance * heading)
        if target is not None and (leaping := _guess(run, replace(trail, length=length), target)):
            return leaping
        length /= 2
    return None


def _heading(ends: Array, moves: Array) -> tuple[Array, float]:
    """Return the way from the latest statistics to the fixed point, and its length in steps."""
    move, changes = moves[-1], moves[:-1] - moves[-1]
    gram, step = changes @ changes.T, math.sqrt(move @ move)
    sizes = np.sqrt(gram.diagonal())
    if not (step > 0 and 0 < sizes.min() <= sizes.max() < np.inf):
        return move, 0.0
    gram = gram / sizes / sizes[:, None] + 1e-12 * np.eye(len(sizes))
    mix = np.linalg.solve(gram, changes @ move / sizes) / sizes
    heading = mix @ np.subtract(ends[-1], ends[:-1], out=changes)
    # A fixed point that lies behind is a saddle, and the way up leads away from it.
    heading *= np.sign(heading @ move)
    return heading, math.sqrt(heading @ heading) / step
