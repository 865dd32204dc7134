"""Many EM steps for one pass, with the sample standing in for all rows.

A pass at θ₀ gives the statistics s(θ₀) of all rows, and so shows the error of the sample's, ŝ(θ₀).
At a nearby θ the error is about the same, so s(θ) ≈ s(θ₀) + ŝ(θ) − ŝ(θ₀). This is a control
variate, and EM on such estimates has the fixed points of exact EM.

Where the likelihood is nearly flat, the sample's noise would lead that EM astray. So it is damped:
the change ŝ(θ) − ŝ(θ₀) is multiplied by 1 − 1 / depth. The fixed point of the damped steps lies
about `depth` plain steps ahead, and Anderson's method finds it in far fewer.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Self

import numpy as np

from daskem.core.statistics.base import Statistics
from daskem.em.iteration.extrapolation import anderson_direction, convergence_rate
from daskem.kernels.arrays import Array
from daskem.model.mixture import Model
from daskem.passes.samples.weighted import WeightedSample

MIN_DEPTH = 2  # a single step on the sample gains too little to risk a pass on it
#: A step this long, in `Statistics.to_vectors`, leaves a saddle far enough for EM to gain again.
ESCAPE_LENGTH = 0.003
# With m rows for p parameters, the sample's error in EM's rate of convergence is about √(p / m).
# The damping must be of that order, so the depth is a multiple of √(m / p).
_DEPTH_FACTOR = 3
_MIN_ROWS_PER_PARAMETER = 20  # with fewer, the sample's noise outweighs what it foresees
_AMPLE_ROWS_PER_PARAMETER = 2000  # more would save passes only where EM is extremely slow

_SHARE_OF_PASS = 0.5  # the most rows that the steps after a pass may read, as a share of all
_MIN_E_STEPS = 3  # with fewer, extrapolating from the passes alone does as well
_USUAL_E_STEPS = 8  # what overlapping clusters need, and so what a larger sample must allow
_MAX_E_STEPS = 30
# The client alone reads the sample, however large the cluster, and every checkpoint holds it.
_MAX_ROWS = 1 << 17
_MAX_CELLS = 1 << 21
_MIN_ENLARGEMENT = 1.5  # a sample that is hardly larger is not worth drawing

_MAX_STEPS_KEPT = 10
# The longest extrapolation, in residuals, starts modestly and grows each time that it binds.
_FIRST_MAX_LENGTH = 4.0
_GROWTH_FACTOR = 3
# The look-ahead is of no use if its first step is under this share of the pass's, or is rounding.
_MIN_RELATIVE_STEP = 0.01
_MIN_STEP = 1e-6
_TOLERANCE = 0.03  # solving further gains nothing, since the sample's own error is larger
# Before a run ends, the sample is searched further, and down to rounding.
_EXPLORING_DEPTH_FACTOR = 3
_MIN_EXPLORING_STEP = 1e-12


def larger_sample_size(n_sampled: int, *, n_rows: int, n_columns: int, n_parameters: int) -> int:
    """Return the size of a sample that is worth drawing in place of one of `n_sampled` rows, or 0.

    The size does not depend on the model, so that the candidates of a search share their draw.
    """
    size = min(int(_SHARE_OF_PASS * n_rows / _USUAL_E_STEPS), _MAX_CELLS // n_columns, _MAX_ROWS)
    is_needed = n_sampled < _AMPLE_ROWS_PER_PARAMETER * n_parameters
    is_enough = size >= max(_MIN_ENLARGEMENT * n_sampled, _MIN_ROWS_PER_PARAMETER * n_parameters)
    return size if is_needed and is_enough else 0


@dataclass(frozen=True)
class _Step:
    """One step towards the fixed point of the damped problem."""

    #: Where it ends.
    stats: Statistics
    #: How far that is from the statistics of the pass.
    distance: float
    #: The length of the residual where it began, as a share of the first.
    residual: float
    #: The `convergence_rate` of undamped EM there, or infinity if the way leaves the valid models.
    rate: float


@dataclass(frozen=True)
class SampleLookahead:
    """Solves a bias-corrected problem on the sample between passes. Without a sample it is idle.

    It saves passes where clusters overlap and the rows are many times the sample's.
    """

    sample: WeightedSample | None = None
    #: How many plain EM steps ahead the sample can be trusted.
    depth: int = 0
    #: The most steps to take on the sample after a pass.
    max_e_steps: int = _MAX_E_STEPS

    @classmethod
    def of(cls, sample: WeightedSample, n_rows: int, n_parameters: int) -> Self:
        """Return a lookahead that costs half a pass at most, or an idle one if it would not pay."""
        rows_per_parameter = len(sample.rows) / n_parameters
        max_e_steps = min(int(_SHARE_OF_PASS * n_rows / len(sample.rows)), _MAX_E_STEPS)
        if rows_per_parameter < _MIN_ROWS_PER_PARAMETER or max_e_steps < _MIN_E_STEPS:
            return cls()
        return cls(sample, int(_DEPTH_FACTOR * math.sqrt(rows_per_parameter)), max_e_steps)

    @np.errstate(all="ignore")
    def predict(
        self, model: Model, stats: Statistics, *, last_stats: Statistics | None, depth: int
    ) -> Statistics:
        """Estimate the statistics of all rows about `depth` EM steps on, or else return `stats`.

        `stats` are the E-step of `model` on all rows. `model` is the M-step of `last_stats`, which
        a start does not have.
        """
        steps = self._steps(model, stats, last_stats, depth=depth, min_step=_MIN_STEP)
        for step in islice(steps, self.max_e_steps):
            stats = step.stats
            if step.residual < _TOLERANCE:
                break
        return stats

    @np.errstate(all="ignore")
    def explore(
        self, model: Model, stats: Statistics, *, last_stats: Statistics | None, depth: int
    ) -> tuple[Statistics, bool]:
        """Look further than `predict`, and also return whether EM is unstable there.

        It is at a saddle, and where it heads for a collapse or the removal of a component. The
        steps away from a saddle are tiny at first, so once one is seen, more are taken.
        """
        max_rate = 1 + 1 / self.depth  # up to which the sample's noise may be to blame
        steps = self._steps(
            model,
            stats,
            last_stats,
            depth=_EXPLORING_DEPTH_FACTOR * depth,
            min_step=_MIN_EXPLORING_STEP,
            max_damped_rate=max_rate,
        )
        is_unstable = False
        for n_steps, step in enumerate(islice(steps, _MAX_E_STEPS), start=1):
            stats = step.stats
            is_unstable = is_unstable or step.rate > max_rate
            is_far_enough = (
                step.distance > ESCAPE_LENGTH if is_unstable else n_steps >= self.max_e_steps
            )
            if is_far_enough:
                break
        return stats, is_unstable

    def _steps(
        self,
        model: Model,
        stats: Statistics,
        last_stats: Statistics | None,
        *,
        depth: int,
        min_step: float,
        max_damped_rate: float = math.inf,
    ) -> Iterator[_Step]:
        """Yield Anderson steps on the damped problem. If one is not valid, end with the one before.

        There are none if the first would be shorter than `min_step`, or add next to nothing.
        """
        if self.sample is None or depth < MIN_DEPTH:
            return
        sample_stats = self.sample.e_step(model).stats
        exact, sampled, last = stats.to_vectors([stats, sample_stats, last_stats or sample_stats])
        min_step += _MIN_RELATIVE_STEP * float(np.linalg.norm(exact - last))

        step = _Step(stats, distance=0.0, residual=1.0, rate=0.0)
        points = [exact]  # the statistics tried so far, as vectors
        changes: list[Array] = []  # ŝ(θ) − ŝ(θ₀) at the M-step of each
        max_length = _FIRST_MAX_LENGTH
        model = model.m_step(stats.count, stats)
        while True:
            changes.append(stats.to_vectors([self.sample.e_step(model).stats])[0] - sampled)
            first_step = np.linalg.norm(changes[0])
            if first_step <= min_step:
                return
            if not np.isfinite(changes[-1]).all():
                break
            inputs = np.array(points[-_MAX_STEPS_KEPT:])
            undamped = np.array(changes[-_MAX_STEPS_KEPT:])
            # Above a rate of 1, the fixed point lies downhill. As in the method of Levenberg and
            # Marquardt, the damping is then raised until the steps converge again.
            rate = convergence_rate(inputs, undamped)
            outputs = exact + (1 - 1 / depth) / np.clip(rate, 1, max_damped_rate) * undamped
            residuals = outputs - inputs

            direction, length = anderson_direction(outputs, residuals, may_overshoot=True)
            choices = [outputs[-1]]
            if length > 0:
                choices.insert(0, outputs[-1] + min(max_length / length, 1) * direction)
            if length > max_length:
                max_length = min(_GROWTH_FACTOR * max_length, depth)
            if (valid := _first_valid(choices, model, stats)) is None:
                break
            point, next_stats, model = valid
            points.append(point)
            distance, residual = np.linalg.norm([point - exact, residuals[-1]], axis=1)
            step = _Step(next_stats, distance, residual / first_step, rate)
            yield step
        yield replace(step, rate=math.inf)


def _first_valid(
    points: list[Array], model: Model, units: Statistics
) -> tuple[Array, Statistics, Model] | None:
    """Return the first of some `units.to_vectors` that is valid, with its statistics and M-step."""
    for point in points:
        stats = units.from_vector(point)
        if stats is not None and (next_model := model.tentative_m_step(stats)) is not None:
            return point, stats, next_model
    return None
