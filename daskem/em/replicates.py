"""A replicate of the bootstrap: a run of EM from the fitted model, on resampled rows."""

from collections.abc import Sequence
from dataclasses import dataclass

from daskem.core.statistics.e_step_result import EStepResult
from daskem.em.driver import Strategy
from daskem.em.iteration.plain import EMState
from daskem.errors import DataError
from daskem.passes.e_step import EStep
from daskem.passes.reweighting import Resample, Resampled
from daskem.passes.validation import RowValidator


@dataclass(frozen=True)
class Replicate:
    """Turns the models that a run of EM proposes into E-steps on one resample of validated rows."""

    strategy: Strategy[EMState]
    resample: Resample
    validator: RowValidator

    def propose(self, run: EMState) -> Sequence[Resampled]:
        """Ask for the E-step of the run's candidate on the resample."""
        e_steps = (
            EStep(model, self.validator, is_validated=True, precedes_m_step=True)
            for model in self.strategy.propose(run)
        )
        return [Resampled(e_step, self.resample) for e_step in e_steps]

    def advance(self, run: EMState, results: Sequence[EStepResult | None]) -> EMState:
        """Return the run's next state. Raise `DataError` if the resample is empty."""
        if results[0] is None:
            raise DataError("The resample has no rows.")
        return self.strategy.advance(run, results)
