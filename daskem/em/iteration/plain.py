"""Plain EM."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from daskem.core.e_step_result import EStepResult
from daskem.em.iteration.stopping import StoppingRule
from daskem.families import capabilities
from daskem.model.mixture import Model


@dataclass(frozen=True)
class EMState:
    """One climb from one start."""

    model: Model  # the latest accepted one
    candidate: Model | None  # the next to summarise; None once the run has ended
    summary: EStepResult | None = None  # of `model`
    history: tuple[float, ...] = ()  # the objective at the start and after each iteration
    scores: tuple[float, ...] = ()  # the same without the penalties
    converged: bool = False
    memory: Any = None  # belongs to the strategy that wraps plain EM, if any

    @classmethod
    def start(cls, model: Model) -> "EMState":
        return cls(model, candidate=model)

    @property
    def n_iter(self) -> int:
        return len(self.history) - 1

    def accept(self, summary: EStepResult) -> "EMState":
        """Make the candidate the model."""
        assert self.candidate is not None
        history = (*self.history, self.candidate.objective(summary))
        scores = (*self.scores, summary.score / summary.weight)
        return replace(self, model=self.candidate, summary=summary, history=history, scores=scores)


@dataclass(frozen=True)
class PlainEM:
    """E-step, M-step, and again, until the stopping rule holds."""

    stop: StoppingRule
    max_iter: int
    # Iterations to run after that. scikit-learn sees each gain one iteration late, so it has 1.
    lag: int = 0

    def propose(self, run: EMState) -> Sequence[Model]:
        return [] if run.candidate is None else [run.candidate]

    def advance(self, run: EMState, summaries: Sequence[EStepResult]) -> EMState:
        run = self.stopped(run.accept(summaries[0]))
        return run if run.candidate is None else self.step(run)

    def stopped(self, run: EMState) -> EMState:
        """End the run if that is due."""
        if self._settled(run, self.lag):
            return replace(run, candidate=None, converged=True)
        if run.n_iter >= self.max_iter:
            return replace(run, candidate=None, converged=self._settled(run, 0))
        return run

    def step(self, run: EMState) -> EMState:
        """Make the M-step from the accepted model the candidate."""
        assert run.summary is not None
        return replace(run, candidate=run.model.m_step(run.summary.counts, run.summary.stats))

    def _settled(self, run: EMState, ago: int) -> bool:
        assert run.summary is not None
        end, unit = len(run.history) - ago, capabilities.score_unit(run.model.family)
        return self.stop(run.history[:end], run.scores[:end], run.summary.weight, unit)
