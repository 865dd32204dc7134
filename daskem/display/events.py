"""The plain records that tell a display how a running fit stands."""

import math
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

RUNNING = "running"

# An event goes to the scheduler after each pass, so it holds no more than a small chart can show.
_MAX_CURVE_POINTS = 400
_MAX_WEIGHTS = 64


@dataclass(frozen=True)
class FitStatus:
    """What a fit reports of itself after a pass."""

    description: str  # such as "finding a start"
    iteration: int = 0
    objective: float = math.nan  # per row
    weights: Sequence[float] = ()
    final_state: str = "finished"  # the state to show, should this be the last pass


@dataclass(frozen=True)
class ProgressEvent:
    """All that a display shows of a fit at one moment. Its size is bounded."""

    title: str
    fit_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    start_time: float = field(default_factory=time.time)
    state: str = RUNNING
    description: str = "reading"
    iteration: int = 0
    n_passes: int = 0
    n_rows: int = 0
    elapsed_seconds: float = 0.0
    rows_per_second: float = 0.0  # in the last pass; 0 before the first
    curve: Sequence[tuple[int, float]] = ()  # (pass, objective)
    weights: Sequence[tuple[int, float]] = ()  # (component, weight), of the heaviest ones
    n_components: int = 0

    @property
    def is_running(self) -> bool:
        """Whether the fit has not ended yet."""
        return self.state == RUNNING

    def after_pass(self, n_passes: int, status: FitStatus) -> Self:
        """Return the next event of the fit. A curve that is full loses every other point."""
        curve = list(self.curve if len(self.curve) < _MAX_CURVE_POINTS else self.curve[::2])
        if math.isfinite(status.objective):
            curve.append((n_passes, float(status.objective)))
        weights = [float(weight) for weight in status.weights]
        heaviest = sorted(range(len(weights)), key=lambda k: -weights[k])[:_MAX_WEIGHTS]
        return replace(
            self,
            description=status.description,
            iteration=status.iteration,
            n_passes=n_passes,
            curve=curve,
            weights=[(k, weights[k]) for k in sorted(heaviest)],
            n_components=len(weights),
        )
