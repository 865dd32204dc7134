"""Passes over the bounded sample, on which starts are compared."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from daskem.core.columns.schema import Schema
from daskem.core.rows import Rows
from daskem.core.statistics.e_step_result import EStepResult
from daskem.em.driver import RunESteps
from daskem.em.initialization.restarts import Restarts
from daskem.engine.cancellation import stop_if_cancelled
from daskem.engine.devices.cpu import Device
from daskem.engine.maps.items import map_items
from daskem.engine.reduction.runner import open_runner
from daskem.engine.schedulers import Threads, active_client, m_step_threads
from daskem.engine.table import Table
from daskem.engine.work_meter import note_work
from daskem.kernels.arrays import has_missing, is_sparse
from daskem.model.mixture import Model
from daskem.passes.e_step import EStep
from daskem.passes.reduction import Reduction, apply_reductions
from daskem.passes.samples.weighted import WeightedSample
from daskem.passes.validation import RowValidator

# Multiplications in one model's pass over the sample, from which it pays to send it to the workers.
_MIN_REMOTE_WORK = 1 << 30
# With fewer rows in all, and fewer values in the sample, a fit is so short that sending its search
# to a worker would be felt.
_MIN_ROWS_OF_REMOTE_SEARCH = 1 << 18
_MIN_CELLS_OF_REMOTE_SEARCH = 1 << 21


def find_starts(restarts: Restarts, row_work: int) -> list[Model]:
    """Return the starting model of each restart.

    A search takes hundreds of short passes, and several copies of the sample. So on a cluster each
    search is one task, unless its passes are so long that all workers share them.
    """
    values = restarts.sample.rows.values
    numbers = range(len(restarts))
    is_short = (
        restarts.n_rows < _MIN_ROWS_OF_REMOTE_SEARCH and values.size < _MIN_CELLS_OF_REMOTE_SEARCH
    )
    has_remote_passes = len(values) * row_work >= _MIN_REMOTE_WORK
    if is_short or has_remote_passes or active_client() is None:
        return list(map(restarts.start, numbers))
    return map_items(partial(_search_on_worker, restarts), numbers, label="search")


def _search_on_worker(restarts: Restarts, restart: int) -> Model:
    """Run one search with the threads that it would have on the client. The fit waits for it."""
    with m_step_threads():
        return restarts.start(restart)


@contextmanager
def open_sample(
    sample: WeightedSample, validator: RowValidator, row_work: int, device: Device
) -> Iterator[RunESteps]:
    """Yield a function that runs the E-steps of some models on the sample, in one pass.

    Each row costs a model about `row_work` multiplications. A model that turns out invalid gets a
    score that is not finite, and raises no error.
    """
    rows = sample.rows.with_roles(
        sample_weight=None if (sample.weights == 1).all() else sample.weights,
        labels=sample.labels if (sample.labels >= 0).any() else None,
    )
    is_complete = not has_missing(rows.values)
    with _open_rows(rows, row_work, device) as run_pass:

        def run_e_steps(models: Sequence[Model]) -> Sequence[EStepResult]:
            """Return each model's E-step on the sample."""
            stop_if_cancelled()  # or a worker would go on searching after Ctrl-C
            note_work()
            e_step = partial(EStep, validator=validator, is_validated=True, is_complete=is_complete)
            return run_pass([e_step(replace(model, tentative=True)) for model in models])

        yield run_e_steps


@contextmanager
def _open_rows(
    rows: Rows, row_work: int, device: Device
) -> Iterator[Callable[[Sequence[Reduction]], Sequence[Any]]]:
    """Yield a function that runs a pass: on the workers if the rows are much work, or else here."""
    schema = Schema(tuple(range(rows.values.shape[1])), sparse=is_sparse(rows.values))
    table = Table(rows.values, rows.roles, schema)
    if len(rows) * row_work >= _MIN_REMOTE_WORK:
        opened = open_runner(table, row_work, cache=True, device=device)
    elif len(rows) > Device().leaf_rows(table.width):
        opened = open_runner(table, row_work, cache=False, device=Device(), scheduler=Threads())
    else:  # a graph for one leaf would take as long as its E-step
        yield partial(apply_reductions, rows=rows.leaf(0, len(rows)))
        return
    with opened as runner:
        yield partial(runner.run, label="search")
