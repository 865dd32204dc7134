"""Open the passes of standard errors, which cost far more for each row than an E-step does."""

from contextlib import AbstractContextManager
from dataclasses import replace

from daskem.engine.reduction.runner import PassRunner, open_runner
from daskem.engine.schedulers import Cache
from daskem.model.size import work_per_row
from daskem.workflows.evaluation import Evaluator


def open_passes(
    evaluator: Evaluator, *, n_e_steps: int, cache: Cache
) -> AbstractContextManager[PassRunner]:
    """Plan passes over an evaluator's table, each of which costs as much as so many E-steps."""
    model, table = evaluator.model, evaluator.table
    k, d = model.n_components, table.n_columns
    return open_runner(
        table,
        row_work=n_e_steps * work_per_row(model.family, k, d) * table.width // d,
        cache=cache,
        device=evaluator.device,
        screen=evaluator.screen and replace(evaluator.screen, model=model),
        n_components=k,
    )
