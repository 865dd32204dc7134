"""How a running fit stands, as the plain record that every display is given."""

import math
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

RUNNING = "running"
_MOST_POINTS, _MOST_WEIGHTS = 400, 64


@dataclass(frozen=True)
class FitStatus:
    words: str
    step: int = 0
    objective: float = math.nan  # per row
    weights: Sequence[float] = ()
    ending: str = "finished"  # should this be the last pass


@dataclass(frozen=True)
class ProgressEvent:
    """Its size is bounded, since it goes to the scheduler after a pass."""

    title: str
    key: str = field(default_factory=lambda: uuid.uuid4().hex)
    began: float = field(default_factory=time.time)
    state: str = RUNNING
    words: str = "reading"
    step: int = 0
    n_passes: int = 0
    n_rows: int = 0
    seconds: float = 0.0
    speed: float = 0.0  # rows a second in the last pass; 0 before the first
    curve: Sequence[tuple[int, float]] = ()  # the objective by pass
    weights: Sequence[tuple[int, float]] = ()  # of the heaviest components, by their numbers
    n_components: int = 0

    def after(self, n_passes: int, standing: FitStatus) -> Self:
        curve = self.curve if len(self.curve) < _MOST_POINTS else self.curve[::2]
        point = [(n_passes, float(standing.objective))] * math.isfinite(standing.objective)
        ranked = sorted(enumerate(map(float, standing.weights)), key=lambda pair: -pair[1])
        return replace(
            self,
            words=standing.words,
            step=standing.step,
            n_passes=n_passes,
            curve=[*curve, *point],
            weights=sorted(ranked[:_MOST_WEIGHTS]),
            n_components=len(ranked),
        )
