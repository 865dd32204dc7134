"""Plain EM, and the state of a run that every variant of it shares."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from daskem.core.statistics.e_step_result import EStepResult
from daskem.em.iteration.stopping import PlateauRule, StoppingRule
from daskem.families import capabilities
from daskem.kernels.arrays import Array
from daskem.model.mixture import Model
from daskem.model.truncation.shortlists import Shortlists


@dataclass(frozen=True)
class EMState:
    """Where one run of EM, from one start, stands between two passes."""

    #: The latest model that was accepted.
    model: Model
    #: The model whose E-step the next pass computes, or None once the run has ended.
    candidate: Model | None
    #: The E-step of `model`, or None before the first pass.
    e_step_result: EStepResult | None = None
    #: The objective per row, at the start and after each iteration.
    history: tuple[float, ...] = ()
    #: The log-likelihood per row at the same times, which is the objective without the priors.
    scores: tuple[float, ...] = ()
    converged: bool = False
    #: What a strategy that wraps plain EM remembers: an `AndersonState` or a `BacktrackState`.
    wrapper_state: Any = None
    #: The components that the next E-step evaluates in each cell, or None if it is exact.
    shortlists: Shortlists | None = None
    #: How many of the first objectives and scores are lower bounds, from truncated E-steps.
    n_truncated: int = 0

    @classmethod
    def start(cls, model: Model, shortlists: Shortlists | None = None) -> Self:
        """Return the state of a run that starts from this model."""
        return cls(model, candidate=model, shortlists=shortlists)

    @property
    def n_iter(self) -> int:
        """The number of iterations so far, which does not count the E-step of the start."""
        return len(self.history) - 1

    @property
    def has_ended(self) -> bool:
        """Whether the run needs no further pass, converged or not."""
        return self.candidate is None

    @property
    def counts(self) -> Array:
        """The weight of the rows that each component of `model` holds, (K,)."""
        assert self.e_step_result is not None
        return self.e_step_result.counts

    @property
    def stats(self) -> Any:
        """The family's sufficient statistics under `model`."""
        assert self.e_step_result is not None
        return self.e_step_result.stats

    @property
    def weight(self) -> float:
        """The total weight of the rows, which without weights is their number."""
        assert self.e_step_result is not None
        return self.e_step_result.weight

    def accept(self, result: EStepResult) -> Self:
        """Make the candidate the model, given its E-step, and record its objective."""
        assert self.candidate is not None
        return replace(
            self,
            model=self.candidate,
            e_step_result=result,
            history=(*self.history, self.candidate.objective(result)),
            scores=(*self.scores, result.score / result.weight),
        )


@dataclass(frozen=True)
class PlainEM:
    """Textbook EM: an E-step and an M-step in turn, until the stopping rule holds."""

    stopping_rule: StoppingRule
    max_iter: int
    #: Iterations to run after the rule holds. scikit-learn sees each gain one late, so it has 1.
    lag: int = 0

    def propose(self, run: EMState) -> Sequence[Model]:
        """Ask for the E-step of the candidate."""
        return [] if run.candidate is None else [run.candidate]

    def advance(self, run: EMState, results: Sequence[EStepResult]) -> EMState:
        """Accept the candidate, and unless the run ends there, take the M-step."""
        run = self.end_if_due(run.accept(results[0]))
        return run if run.has_ended else self.m_step(run)

    def m_step(self, run: EMState) -> EMState:
        """Take the M-step from the accepted model, and make its result the next candidate."""
        return replace(run, candidate=run.model.m_step(run.counts, run.stats))

    def end_if_due(self, run: EMState) -> EMState:
        """End the run if it has converged, or has used up its iterations."""
        if self._has_converged(run, self.lag):
            return replace(run, candidate=None, converged=True)
        if run.n_iter >= self.max_iter:
            return replace(run, candidate=None, converged=self._has_converged(run, lag=0))
        return run

    def has_levelled_off(self, run: EMState) -> bool:
        """Return whether a run may end before its rule holds, if the sample foresees no gain.

        Only `tol="auto"` allows that, since a number is a promise about the last step itself.
        """
        if not isinstance(self.stopping_rule, PlateauRule):
            return False
        unit = capabilities.score_unit(run.model.family)
        return self.stopping_rule.has_levelled_off(run.history, run.weight, unit)

    def _has_converged(self, run: EMState, lag: int) -> bool:
        """Return whether the stopping rule held `lag` iterations ago."""
        end = len(run.history) - lag
        return self.stopping_rule(
            history=run.history[:end],
            scores=run.scores[:end],
            n_rows=run.weight,
            unit=capabilities.score_unit(run.model.family),
        )
