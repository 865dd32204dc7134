"""The Poisson bootstrap (Hanley and MacGibbon, 2006), whose replicates share each read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from daskem.core.statistics.e_step_result import EStepResult
from daskem.em.degeneracy import count_problems
from daskem.em.driver import drive_to_end
from daskem.em.iteration.config import EMConfig
from daskem.em.iteration.plain import EMState, PlainEM
from daskem.em.iteration.stopping import PlateauRule
from daskem.em.lockstep import CatchErrors, Lockstep
from daskem.em.replicates import Replicate
from daskem.engine.schedulers import Cache
from daskem.errors import DataError
from daskem.kernels import host_backend
from daskem.kernels.arrays import Array
from daskem.model.estimates import n_free_parameters
from daskem.model.inference.fields import model_fields, weight_fields
from daskem.model.inference.limits import mark_inestimable
from daskem.model.mixture import Model
from daskem.model.weight_rules import PartlyFixed
from daskem.passes.information import Agreement
from daskem.passes.reduction import Failure
from daskem.passes.reweighting import Resample
from daskem.workflows.evaluation import Evaluator
from daskem.workflows.inference.passes import open_passes

#: Why a replicate can fail, for messages.
FAILURES = (
    "a component collapsed or lost all its rows, or a coefficient had no estimate, as when a "
    "resample lacks a rare level or is separated"
)

_MAX_ITER = 500  # of a replicate, as of a fit by default
_MIN_SOUND_SHARE = 0.5  # of the replicates; fewer would show only the well-behaved resamples


@dataclass(frozen=True)
class Replicates:
    """What a bootstrap found."""

    #: Each field's values in the sound replicates, (B, R, ...), by its name.
    values: dict[str, Array]
    n_failed: int
    n_unconverged: int
    n_passes: int


def run_bootstrap(
    evaluator: Evaluator,
    resamples: Sequence[Resample],
    *,
    columns: Sequence[str],
    e_step: EStepResult,
    flagged: Mapping[str, Array],
    cache: Cache,
) -> Replicates:
    """Fit the evaluator's model to each resample.

    `e_step` is its E-step on the rows themselves, and `flagged` has a mask for each field of the
    estimates that get no error anyway.
    """
    model, validator, d = evaluator.model, evaluator.validator, len(columns)
    stopping_rule = PlateauRule.for_model(max(n_free_parameters(model, d), 1), d)
    strategy = EMConfig(PlainEM(stopping_rule, _MAX_ITER), accelerate=True).strategy()
    lockstep = Lockstep([CatchErrors(Replicate(strategy, each, validator)) for each in resamples])
    with (
        open_passes(evaluator, n_e_steps=len(resamples), cache=cache) as runner,
        host_backend(runner.device.host_backend),
    ):
        states = drive_to_end(
            lockstep,
            lambda reductions: runner.run(reductions, catch_errors=True, label="bootstrap"),
            (EMState.start(model),) * len(resamples),
        )
        runs = [
            state
            for state in states
            if _is_sound(state, model, e_step, d) and _has_all_slopes(state, flagged)
        ]
        if len(runs) < max(_MIN_SOUND_SHARE * len(resamples), 2):
            raise DataError(
                f"In {len(resamples) - len(runs)} of {len(resamples)} replicates {FAILURES}. The "
                "bootstrap therefore cannot give errors for this model. Use method='sandwich', "
                "fewer components or a prior, or merge rare levels."
            )
        models = tuple(run.model for run in runs)
        (agreements,) = runner.run([Agreement(model, models, validator.missing)])

    can_move = _mark_exchangeable(model) & ("labels" not in evaluator.table.roles)
    orders = (_matching_order(agreement, can_move) for agreement in agreements)
    fields = [_reordered_fields(*pair, columns) for pair in zip(models, orders, strict=True)]
    return Replicates(
        values={name: np.stack([each[name] for each in fields]) for name in fields[0]},
        n_failed=len(resamples) - len(runs),
        n_unconverged=sum(not run.converged for run in runs),
        n_passes=runner.n_passes,
    )


def _is_sound(run: EMState | Failure, model: Model, e_step: EStepResult, n_columns: int) -> bool:
    """Return whether a replicate ended with no more empty or collapsed components than the fit."""
    if isinstance(run, Failure):
        return False
    k = model.n_regular
    if ((run.counts[:k] <= 0) & (e_step.counts[:k] > 0)).any():
        return False
    n_problems = count_problems(model, e_step.stats, n_columns)
    return count_problems(run.model, run.stats, n_columns) <= n_problems


def _has_all_slopes(run: EMState, flagged: Mapping[str, Array]) -> bool:
    """Return whether a replicate estimates every slope that is to get an error.

    Any other would be 0 or huge, and would make up most of the replicates' deviation.
    """
    masks = mark_inestimable(run.model, run.stats)
    return not any((mask & ~flagged[name]).any() for name, mask in masks.items())


def _mark_exchangeable(model: Model) -> Array:
    """Return a mask, (K,), of the components that nothing but their estimates tells apart."""
    masks = [*model.fixed.values()]
    can_move = np.arange(model.n_components) < model.n_regular
    if isinstance(model.rule, PartlyFixed):
        masks.append(model.rule.mask)
    for is_fixed in masks:
        can_move &= ~is_fixed
    return can_move


def _matching_order(agreement: Array, can_move: Array) -> Array:
    """Return which of a replicate's components holds the rows of each of the model's, (K,)."""
    order, movable = np.arange(len(agreement)), np.flatnonzero(can_move)
    _, matches = linear_sum_assignment(agreement[np.ix_(movable, movable)], maximize=True)
    order[movable] = movable[matches]
    return order


def _reordered_fields(model: Model, order: Array, columns: Sequence[str]) -> dict[str, Array]:
    """Return the values of a replicate's fields, with any switch of its labels undone."""
    values = {
        field.name: field.values if field.is_common else field.values[order[: model.n_regular]]
        for field in model_fields(model, columns)
    }
    # Log-odds are against component 0, so they must be taken again.
    of_weights = weight_fields(replace(model, weights=model.weights[order]))
    return values | {field.name: field.values for field in of_weights}
