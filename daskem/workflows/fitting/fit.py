"""Fit a model to a table by EM."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from daskem.em.driver import drive
from daskem.em.fit import Fit, FitState
from daskem.em.results import FitResult, is_overfitted
from daskem.engine.reduction.runner import PassRunner
from daskem.inputs.input_table import InputTable
from daskem.model.fitted import FittedModel
from daskem.storage.model_record import SavedModel
from daskem.workflows.checkpoint.base import WarmStart
from daskem.workflows.fitting.plan import FitContext, FitPlan, status_of
from daskem.workflows.fitting.results import (
    calibrate_on_sample,
    fit_warnings,
    recount_missing,
    run_last_passes,
    to_calibrated_model,
    to_fitted_model,
    with_findings,
)
from daskem.workflows.fitting.warm_start import hedged_seeding, seeding_from
from daskem.workflows.tables.known_labels import check_label_count


def fit_model(
    plan: FitPlan,
    table: InputTable,
    context: FitContext,
    *,
    start: FittedModel | None,
    on_interrupt: Callable[[FittedModel], None],
) -> tuple[FittedModel, list[Warning]]:
    """Return the model that EM fits to a table, and what the user should be warned of.

    `start` is the model that a warm start begins at. After Ctrl-C, `on_interrupt` is given the best
    model so far, if there is one.
    """
    table = plan.in_groups(table, context.options)
    fit = _build_fit(plan, table, context, start=start)
    with context.open_runner(table, [fit]) as runner:
        context.checkpoint.resume(runner, [fit.seed])
        state = drive_fit(
            plan, fit, table=table, runner=runner, context=context, on_interrupt=on_interrupt
        )
    fitted = to_calibrated_model(fit, state, table, n_passes=runner.n_passes)
    try:
        fitted = recount_missing(fitted, table, context.options)
        fitted = run_last_passes(fitted, table, context.options)
    except KeyboardInterrupt:
        on_interrupt(fitted)
        raise
    warnings = fit_warnings(plan, state, table)
    return with_findings(fitted, warnings), warnings


def drive_fit(
    plan: FitPlan,
    fit: Fit,
    *,
    table: InputTable,
    runner: PassRunner,
    context: FitContext,
    on_interrupt: Callable[[FittedModel], None] = lambda _: None,
) -> FitState:
    """Drive a fit from its start, or from its checkpoint, and return its last state.

    The state after each pass is saved and shown. After Ctrl-C, `on_interrupt` gets the best model.
    """

    def best_model(state: FitState) -> SavedModel | None:
        """Return the best model of a state, as a checkpoint holds it for `daskem.load`."""
        if state.best is None:
            return None
        fitted = to_fitted_model(fit, state, table, n_passes=runner.n_passes)
        is_running = not all(run.has_ended for run in state.runs)
        n_observations = FitResult(state).effective_size
        # Cross-fitting takes ten M-steps, which is too much for every pass.
        if not (is_running and is_overfitted(fitted.model, table.n_columns, n_observations)):
            fitted = calibrate_on_sample(fitted, state, table)
        if not is_running:
            fitted = with_findings(fitted, fit_warnings(plan, state, table))
        return plan.to_saved(fitted)

    state = context.checkpoint.restore_or_compute("fit", partial(fit.start, runner.n_rows))
    states = drive(fit, runner.run, state)
    try:
        context.show(runner, status_of(state.best))
        for state in states:
            context.checkpoint.save("fit", state, runner, best_model)
            context.show(runner, status_of(state.best))
    except KeyboardInterrupt:
        if state.best is not None:
            on_interrupt(to_calibrated_model(fit, state, table, n_passes=runner.n_passes))
        raise
    runner.verify_checkpoint()
    return state


def _build_fit(
    plan: FitPlan, table: InputTable, context: FitContext, *, start: FittedModel | None
) -> Fit:
    """Return the plan's `Fit`, from any warm `start` and with the seed of any checkpoint.

    This also attaches the checkpoint, which raises if it belongs to another fit.
    """
    checkpoint = context.checkpoint
    last_fit = None
    if start is not None:
        plan = replace(plan, seeding=seeding_from(start.model, plan.seeding, table.n_columns))
        record = start.record
        last_fit = (
            WarmStart(record.converged, record.history) if record else WarmStart(False, np.empty(0))
        )
    fit = plan.make_fit(table, context.options)
    check_label_count(table.component_names, plan.seeding.n_components)
    checkpoint.attach(table, [fit], last_fit)
    if start is not None:
        fit = replace(fit, seeding=hedged_seeding(start, fit.seeding, table))
    return replace(fit, seed=checkpoint.seeds[0]) if checkpoint.seeds else fit
