"""What a fit asks of its checkpoint."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from daskem.em.fit import Fit
from daskem.engine.compat import is_shuffled
from daskem.engine.reduction.runner import PassRunner
from daskem.inputs.input_table import FittedSteps, InputTable
from daskem.inputs.row_order import sort_partitions
from daskem.kernels.arrays import Array
from daskem.storage.model_record import SavedModel
from daskem.workflows.preprocessing.fit import StepFitter

Value = TypeVar("Value")


@dataclass(frozen=True)
class WarmStart:
    """How the earlier fit ended, from whose model a warm start begins."""

    converged: bool
    history: Array  # its objective after each iteration


class Checkpoint:
    """Keeps the state of a fit from one run to the next. A fit calls the methods in this order.

    The state has *stages*, each with a name: the preprocessing "steps", a search's "weights" and
    "candidates", and the "fit". A method raises `CheckpointError` if it finds that the last run
    had other settings or other data.

    This base class stores nothing, and serves a fit without a file: every run is a first run.
    """

    #: The seeds of the last run, which this one must use too. A first run finds none.
    seeds: Sequence[int] = ()
    #: The rows in each chunk as the last run counted them, or None in a first run.
    blocks: Sequence[int] | None = None

    def fix_row_order(self, table: InputTable) -> InputTable:
        """Return the table with its rows in an order that is the same in each pass and each run."""
        if table.origin.frame is not None and is_shuffled(table.origin.frame):
            return sort_partitions(table)
        return table

    def fitted_steps(self, fitter: StepFitter) -> FittedSteps:
        """Return the preprocessing steps as the last run fitted them, or else fit them now."""
        return fitter.fit()

    def attach(
        self, table: InputTable, fits: Sequence[Fit], start: WarmStart | None = None
    ) -> None:
        """Tie the checkpoint to a table and the fits planned for it, before any row is read."""

    def resume(self, runner: PassRunner, seeds: Sequence[int]) -> None:
        """Make the runner count on from the last run's passes and expect its rows."""

    def restore_or_compute(self, stage: str, compute: Callable[[], Value]) -> Value:
        """Return the state of a stage as the last run left it, or else the result of `compute`."""
        return compute()

    def save(
        self,
        stage: str,
        state: Value,
        runner: PassRunner,
        best_model: Callable[[Value], SavedModel | None] = lambda _: None,
    ) -> None:
        """Store the state of a stage after a pass, with the best model that the state holds."""
