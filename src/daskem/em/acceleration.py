"""SQUAREM (Varadhan and Roland, 2008) on the statistics, so it needs no family's help."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from daskem.em.model import Model, field_values
from daskem.em.textbook import Run, Textbook
from daskem.errors import DaskemError
from daskem.families.base import Summary
from daskem.families.statistics import Statistics

_GROWTH = 4.0  # of the longest stride allowed, after a leap of that length
_SHORTEST = 1.25  # a stride of 1 is a plain step


@dataclass(frozen=True)
class Trail:
    stats: tuple[Statistics, ...] = ()  # of the latest plain steps
    stride: float | None = None  # of the candidate, if it is a leap
    longest: float = _GROWTH


@dataclass(frozen=True)
class Accelerated:
    """After every two plain steps, leap along them. Keep the leap only if the objective rises."""

    plain: Textbook

    def propose(self, run: Run) -> Sequence[Model]:
        return self.plain.propose(run)

    def advance(self, run: Run, summaries: Sequence[Summary]) -> Run:
        trail, summary = run.memory or Trail(), summaries[0]
        if trail.stride is not None:
            return self._land(run, summary, trail.stride, trail.longest)
        run = self.plain.advance(run, summaries)
        if run.candidate is None or not isinstance(summary.stats, Statistics):
            return run
        stats = (*trail.stats, summary.stats)
        if len(stats) < 3:
            return replace(run, memory=replace(trail, stats=stats))
        leap, stride = _leap(run.model, stats, trail.longest)
        trail = Trail(stats[-1:], stride, trail.longest)
        return replace(run, candidate=leap or run.candidate, memory=trail)

    def _land(self, run: Run, summary: Summary, stride: float, longest: float) -> Run:
        leapt = run.accept(summary)
        if not leapt.history[-1] >= run.history[-1]:  # NaN fails too
            trail = Trail(run.memory.stats, longest=max(stride / _GROWTH, 2.0))
            return self.plain.step(replace(run, memory=trail))
        if leapt.n_iter >= self.plain.max_iter:
            return replace(leapt, candidate=None)
        trail = Trail((summary.stats,), longest=longest * (_GROWTH if stride == longest else 1))
        return self.plain.step(replace(leapt, memory=trail))


def _leap(
    model: Model, stats: Sequence[Statistics], longest: float
) -> tuple[Model, float] | tuple[None, None]:
    """Extrapolate three statistics to a valid model, shortening the stride as needed."""
    reference = stats[-1]
    first, second, third = map(reference.to_vector, stats)
    step, bend = second - first, third - 2 * second + first
    if not bend.any():
        return None, None
    stride = min(float(np.linalg.norm(step) / np.linalg.norm(bend)), longest)
    while stride >= _SHORTEST:
        target = reference.from_vector(first + 2 * stride * step + stride**2 * bend)
        if target is not None and (leap := _valid_m_step(model, target)):
            return leap, stride
        stride = (stride + 1) / 2
    return None, None


def _valid_m_step(model: Model, stats: Statistics) -> Model | None:
    try:
        with np.errstate(all="ignore"):
            leap = model.m_step(stats.count, stats)
        model.family.check(field_values(leap.params))
    except DaskemError:
        return None
    # A removed component never returns, so only a plain step may remove one.
    return leap if np.array_equal(leap.weights > 0, model.weights > 0) else None
