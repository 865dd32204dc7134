"""Anderson's (1965) acceleration on the statistics, so it needs no family's help.

An M-step and then an E-step map statistics to statistics. The last few such steps give a linear
model of that map, and a leap goes to the model's fixed point.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from daskem.em.model import Model
from daskem.em.textbook import Run, Textbook
from daskem.errors import DaskemError
from daskem.families.base import Summary
from daskem.families.statistics import Statistics
from daskem.kernels.arrays import Array

_REMEMBERED = 5  # steps
_SHORTEST = 0.05  # lengths are in plain steps, and measured from where the plain step ends


@dataclass(frozen=True)
class Trail:
    steps: tuple[tuple[Statistics, Statistics], ...] = ()  # what went in, and what came out
    source: Statistics | None = None  # what the candidate was made from
    length: float = 0.0  # of the candidate's leap; 0 for a plain step
    reach: float = 4.0  # the longest leap allowed


@dataclass(frozen=True)
class Accelerated:
    """Leap wherever there is a trail to follow. Keep a leap only if the objective rises."""

    plain: Textbook

    def propose(self, run: Run) -> Sequence[Model]:
        return self.plain.propose(run)

    def advance(self, run: Run, summaries: Sequence[Summary]) -> Run:
        trail, stats = run.memory or Trail(), summaries[0].stats
        if trail.length and not run.history[-1] <= run.accept(summaries[0]).history[-1] < np.inf:
            assert run.summary is not None
            trail = Trail(trail.steps[-1:], run.summary.stats, reach=max(trail.length / 4, 1.0))
            return self.plain.step(replace(run, memory=trail))

        run = self.plain.advance(run, summaries)
        steps = () if trail.source is None else (*trail.steps, (trail.source, stats))
        reach = trail.reach * (3 if trail.length == trail.reach else 1)
        onward = Trail(steps[-_REMEMBERED:], stats, reach=reach)
        if run.converged and trail.length and run.n_iter < self.plain.max_iter:
            # A leap can gain little by overshooting, so a plain step has the last word.
            return self.plain.step(replace(run, converged=False, memory=onward))
        if run.candidate is None:
            return run
        return _leap(replace(run, memory=onward)) if len(steps) > 1 else replace(run, memory=onward)


def _leap(run: Run) -> Run:
    """Make a leap the candidate, shortened until it is valid. Failing that, change nothing."""
    trail, latest = run.memory, run.memory.source
    starts, results = zip(*trail.steps, strict=True)
    with np.errstate(all="ignore"):
        sources, ends = np.split(latest.to_vectors([*starts, *results]), 2)
        heading, distance = _heading(ends, ends - sources)
    length = min(distance, trail.reach)
    while length > _SHORTEST:
        target = latest.from_vector(ends[-1] + length / distance * heading)
        if target is not None and (leap := valid_m_step(run.model, target)):
            trail = replace(trail, source=target, length=length)
            return replace(run, candidate=replace(leap, tentative=True), memory=trail)
        length /= 2
    return run


def _heading(ends: Array, moves: Array) -> tuple[Array, float]:
    """Return the way from the latest statistics to the fixed point, and its length in steps."""
    move, changes = moves[-1], moves[:-1] - moves[-1]
    sizes = np.linalg.norm(changes, axis=1)
    if not (move.any() and sizes.all() and np.isfinite(sizes).all()):
        return move, 0.0
    changes /= sizes[:, None]
    mix = np.linalg.solve(changes @ changes.T + 1e-12 * np.eye(len(sizes)), changes @ move) / sizes
    heading = mix @ (ends[-1] - ends[:-1])
    # A fixed point that lies behind is a saddle, and the way up leads away from it.
    heading *= np.sign(heading @ move)
    return heading, float(np.linalg.norm(heading) / np.linalg.norm(move))


def valid_m_step(model: Model, stats: Statistics) -> Model | None:
    try:
        with np.errstate(all="ignore"):
            leap = model.m_step(stats.count, stats)
        model.family.check(model.family.fields(leap.params))
    except DaskemError:
        return None
    # A removed component never returns, so only a plain step may remove one.
    return leap if np.array_equal(leap.weights > 0, model.weights > 0) else None
