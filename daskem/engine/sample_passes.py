"""Passes over the bounded sample, on which starts are compared."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from daskem.core.rows import Rows
from daskem.em.driver import Sweep
from daskem.engine.devices.cpu import Device
from daskem.engine.reduction.runner import open_runner
from daskem.engine.schedulers import Threads
from daskem.families.base import EStepResult
from daskem.inputs.tables import as_table
from daskem.kernels.arrays import has_missing
from daskem.model.mixture import Model
from daskem.passes.e_step import EStep
from daskem.passes.validation import RowValidator
from daskem.passes.weighted_sample import WeightedSample

_WORTH_SENDING = 1 << 30  # multiplications in one model's pass over the sample


@contextmanager
def open_sample(
    drawn: WeightedSample, validator: RowValidator, row_work: int, device: Device | None = None
) -> Iterator[Sweep]:
    """Plan passes over the sample: on the workers' `device` if it is large, and otherwise here."""
    weights = None if (drawn.weights == 1).all() else drawn.weights
    labels = drawn.labels if (drawn.labels >= 0).any() else None
    table = as_table(drawn.rows, weights, labels)
    complete, local = not has_missing(drawn.rows), Device()
    with ExitStack() as stack:
        if device is not None and len(drawn.rows) * row_work >= _WORTH_SENDING:
            data = stack.enter_context(open_runner(table, row_work, True, device))
        elif len(drawn.rows) > local.leaf_rows(table.width):
            data = stack.enter_context(open_runner(table, row_work, False, local, Threads()))
        else:  # a graph for one leaf would take as long as its E-step
            data = None
        leaf = Rows(drawn.rows, weights, 0, labels).leaf(0, len(drawn.rows))

        def sweep(models: Sequence[Model]) -> Sequence[EStepResult]:
            e_step = EStep(
                [replace(model, tentative=True) for model in models], validator, True, complete
            )
            return (data.reduce(e_step, "search") if data else e_step(leaf)).parts

        yield sweep
