"""The plain records that tell a display how a running fit stands."""

import math
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from daskem.display.curves import Curve, thin

RUNNING = "running"
STALLED = "stalled"

_STALLED_AFTER_SECONDS = 30  # longer than it usually takes to read a chunk, or to compile kernels
_MAX_WEIGHTS = 64  # an event goes to the scheduler, so it holds no more than a small chart shows

#: What a share is a share of, by the label of the step's tasks. All other steps are passes.
_WHOLE_OF_STEP = {
    "keep": "the rows cached",
    "search": "this step of the search for a start",
    "groups": "the grouping of the rows",
    **dict.fromkeys(["count", "scan", "totals", "files", "integers"], "this scan of the input"),
}


@dataclass(frozen=True)
class FitStatus:
    """What a fit reports of itself after a pass. It holds no value, name or path of the data."""

    description: str  # such as "finding a start"
    iteration: int = 0
    objective: float = math.nan  # per row
    weights: Sequence[float] = ()
    final_state: str = "finished"  # the state to show, should this be the last pass
    #: Whose objective and weights these are, if there are several models. A new one starts a curve.
    subject: str = ""


@dataclass(frozen=True)
class ProgressEvent:
    """All that a display shows of a fit at one moment. Its size is bounded."""

    title: str  # the estimator's class
    name: str = ""  # which the user gave
    fit_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    start_time: float = field(default_factory=time.time)
    end_time: float | None = None
    state: str = RUNNING
    description: str = "reading"
    winner: str = ""  # the sentence that names the winner of a search
    iteration: int = 0
    n_passes: int = 0  # that have ended
    n_rows: int = 0
    elapsed_seconds: float = 0.0
    silent_seconds: float = 0.0  # since the fit last did any work
    step: str = ""  # the label of the tasks that are running, or "" between steps
    share_done: float = 0.0  # of that step
    rows_per_second: float = 0.0  # in the last pass; 0 before the first
    subject: str = ""
    curve: Curve = ()
    curve_unit: str = "pass"  # what its horizontal axis counts
    weights: Sequence[tuple[int, float]] = ()  # (component, weight), of the heaviest ones
    n_components: int = 0

    @property
    def is_running(self) -> bool:
        """Whether the fit has not ended yet."""
        return self.state == RUNNING

    @property
    def is_stalled(self) -> bool:
        """Whether the fit has not ended, but has long shown no sign of work."""
        return self.is_running and self.silent_seconds >= _STALLED_AFTER_SECONDS

    @property
    def shown_state(self) -> str:
        """The state as a display words it."""
        return STALLED if self.is_stalled else self.state

    @property
    def step_progress(self) -> str:
        """How far the current step has got, as in "40% of this pass"."""
        if not self.step:
            return "between passes" if self.n_passes else "before the first pass"
        return f"{int(100 * self.share_done)}% of {_WHOLE_OF_STEP.get(self.step, 'this pass')}"

    def after_pass(self, n_passes: int, status: FitStatus) -> Self:
        """Return the next event of the fit."""
        curve = self.curve if status.subject == self.subject else ()
        if math.isfinite(status.objective):
            curve = thin([*curve, (n_passes, float(status.objective))])
        weights = [float(weight) for weight in status.weights]
        heaviest = sorted(range(len(weights)), key=lambda k: -weights[k])[:_MAX_WEIGHTS]
        return replace(
            self,
            description=status.description,
            iteration=status.iteration,
            n_passes=n_passes,
            subject=status.subject,
            curve=curve,
            weights=[(k, weights[k]) for k in sorted(heaviest)],
            n_components=len(weights),
        )

    def with_winner(self, winner: str, status: FitStatus, history: Sequence[float]) -> Self:
        """Return the event of a search that has a winner, with its objective at each iteration."""
        curve = [(i, float(value)) for i, value in enumerate(history) if math.isfinite(value)]
        event = self.after_pass(self.n_passes, status)
        return replace(event, winner=winner, curve=thin(curve), curve_unit="iteration")

    def after_silence(self, seconds: float) -> Self:
        """Return how a running fit stands if nothing was heard for so long after this event."""
        if not self.is_running:
            return self
        return replace(
            self,
            elapsed_seconds=self.elapsed_seconds + seconds,
            silent_seconds=self.silent_seconds + seconds,
        )
