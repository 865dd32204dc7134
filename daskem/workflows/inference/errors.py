"""Compute the standard errors of a fitted model on the rows that it was fitted to."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from daskem.core.statistics.e_step_result import EStepResult
from daskem.engine.schedulers import Cache
from daskem.errors import ArgumentError, format_components, format_count, format_list
from daskem.inputs.input_table import InputTable
from daskem.kernels.arrays import Array
from daskem.model.fitted import FittedModel
from daskem.model.inference.coordinates import Coordinates
from daskem.model.inference.field_errors import FieldErrors, field_errors
from daskem.model.inference.identification import mark_unidentifiable
from daskem.model.inference.information import Information, LouisSums
from daskem.model.inference.smoothness import mark_rough
from daskem.model.inference.uncertainty import NOT_AT_MAXIMUM, Uncertainty
from daskem.passes.e_step import EStep
from daskem.passes.information import SumInformation
from daskem.passes.reweighting import Resample
from daskem.passes.sample_weights import WeightTotals, rescale
from daskem.passes.survey import SumWeights
from daskem.workflows.evaluation import Evaluator, RunOptions
from daskem.workflows.inference.bootstrap import FAILURES, Replicates, run_bootstrap
from daskem.workflows.inference.passes import open_passes
from daskem.workflows.inference.results import StandardErrors

METHODS = ("hessian", "sandwich", "bootstrap")

_MAX_UNIT_PASSES = 6  # each can mend the unit of a coordinate by four orders of magnitude
_MAX_QUIET_DISTANCE = 0.5  # from the maximum, in standard errors; it costs 3 points of coverage


@dataclass(frozen=True)
class ErrorRequest:
    """Which standard errors to compute. Only the bootstrap reads more than the method."""

    method: str
    n_replicates: int
    seed: int
    cache: Cache


@dataclass(frozen=True)
class _Measured:
    """The information and the E-step of the rows as they are, without any resampling."""

    coordinates: Coordinates
    information: Information
    sums: LouisSums
    e_step: EStepResult  # with the weights scaled to count observations
    weights: WeightTotals
    n_passes: int


def standard_errors(
    fitted: FittedModel,
    coordinates: Coordinates,
    table: InputTable,
    options: RunOptions,
    *,
    request: ErrorRequest,
    columns: Sequence[str],
) -> StandardErrors:
    """Return the errors of a model with these coordinates, and what to warn of."""
    _check_training(fitted, table, request)
    evaluator = Evaluator(fitted.model, table, replace(options, device="cpu"))
    measured = _measure(evaluator, coordinates, request.method, np.zeros(coordinates.size, bool))
    is_rough = mark_rough(measured.coordinates, measured.sums.roughness)
    if is_rough.any():  # the units were chosen by second differences that mean nothing
        again = _measure(evaluator, coordinates, request.method, is_rough)
        measured = replace(again, n_passes=measured.n_passes + again.n_passes)
    scale = measured.weights.scale(effective_size=None)
    uncertainty = Uncertainty.of(
        measured.coordinates, measured.information, is_robust=request.method != "hessian"
    )
    # Estimates on a boundary can hide that a model is not identified.
    needs_check = uncertainty.boundary.size and "labels" not in table.roles
    fields = field_errors(
        measured.coordinates,
        uncertainty,
        information=measured.information,
        sums=measured.sums,
        e_step=measured.e_step,
        scale=scale,
        unidentifiable=mark_unidentifiable(fitted.model, columns) if needs_check else {},
        rough_coordinates=is_rough & (request.method != "bootstrap"),
    )
    problems = _describe_size(fitted, measured.weights) + _describe_flags(fields)
    if uncertainty.distance > _MAX_QUIET_DISTANCE:
        problems.append(
            f"The estimates lie up to {uncertainty.distance:.1f} standard errors from the maximum "
            "of the likelihood of these rows, and the intervals are off by that much. "
            f"{NOT_AT_MAXIMUM}"
        )
    if request.method != "bootstrap":
        return StandardErrors(fields, request.method, problems, n_passes=measured.n_passes)

    resamples = [
        Resample(request.seed, number, measured.weights.frequencies, scale)
        for number in range(request.n_replicates)
    ]
    replicates = run_bootstrap(
        evaluator,
        resamples,
        columns=columns,
        e_step=measured.e_step,
        flagged={each.field.name: each.is_flagged for each in fields},
        cache=request.cache,
    )
    return StandardErrors(
        [each.with_replicates(replicates.values[each.field.name]) for each in fields],
        request.method,
        problems + _describe_replicates(fields, replicates, request.n_replicates),
        n_passes=measured.n_passes + replicates.n_passes,
    )


def _check_training(fitted: FittedModel, table: InputTable, request: ErrorRequest) -> None:
    """Raise `ArgumentError` if the model's training rules out these errors. No row is read."""
    if fitted.record is None and request.method == "bootstrap":
        raise ArgumentError(
            "The bootstrap repeats a fit, but this model did not come from one. Call fit."
        )
    if fitted.record and fitted.record.label_scores and "labels" not in table.roles:
        raise ArgumentError(
            "The model was fitted with known labels, on which its errors depend. Pass the same "
            "labels."
        )


def _measure(
    evaluator: Evaluator, coordinates: Coordinates, method: str, is_rough: Array
) -> _Measured:
    """Sum the information in one pass, or in a few if some coordinates need other units.

    `is_rough`, (P,), marks the coordinates that are known to have no second derivative.
    """
    validator = evaluator.validator
    n_moves = 2 * (coordinates.n_slots + len(coordinates.pairs)) + coordinates.size + 1
    with open_passes(evaluator, n_e_steps=n_moves, cache=False) as runner:
        for n_left in reversed(range(_MAX_UNIT_PASSES)):
            e_step, weights, sums = evaluator.run(
                runner,
                EStep(evaluator.model, validator),  # which also checks the rows
                SumWeights(validator.missing),
                SumInformation(coordinates, validator.missing),
            )
            if method == "hessian" and not weights.frequencies:
                raise ArgumentError(
                    "sample_weight holds fractions, and for such survey weights the Hessian gives "
                    "errors that are too small. Use method='sandwich' or 'bootstrap'."
                )
            scale = weights.scale(effective_size=None)
            e_step = rescale(e_step, scale)
            with np.errstate(all="ignore"):
                information = Information.of(
                    coordinates,
                    sums,
                    n=weights.n_observations,
                    scale=scale,
                    is_survey=not weights.frequencies,
                ).with_expected(is_rough)
            n_rows = e_step.counts * evaluator.table.rows_per_unit
            rescaled = coordinates.rescaled(information.complete, n_rows)
            if rescaled is None or not n_left:
                break
            coordinates = rescaled
    return _Measured(coordinates, information, sums, e_step, weights, runner.n_passes)


def _describe_size(fitted: FittedModel, weights: WeightTotals) -> list[str]:
    """Say so if the rows count for more or fewer observations than those of the fit did.

    Such rows can have the same maximum, as when equal weights are left out.
    """
    n = weights.n_observations
    if fitted.record is None or math.isclose(n, fitted.record.effective_size, rel_tol=1e-6):
        return []
    return [
        f"The model was fitted to {fitted.record.effective_size:,.0f} observations, but these rows "
        f"amount to {n:,.0f}, and the errors are computed for that number. Pass the rows and the "
        "sample_weight of the fit."
    ]


def _list_marked(fields: Sequence[FieldErrors], masks: Sequence[Array]) -> str:
    """List the fields that have marked entries, each with the components of those."""
    names = []
    for each, mask in zip(fields, masks, strict=True):
        if rows := np.flatnonzero(mask.reshape(len(mask), mask[0].size).any(axis=1)).tolist():
            names.append(
                each.field.name
                + ("" if each.field.is_common else f" of {format_components(rows, 'component')}")
            )
    return format_list(names, str)


def _describe_flags(fields: Sequence[FieldErrors]) -> list[str]:
    """Name the estimates that lie on a boundary, are not identified, or are not smooth."""
    problems = []
    if names := _list_marked(fields, [each.is_on_boundary for each in fields]):
        problems.append(
            f"Some estimates lie on a boundary, and get NaN for their errors: {names}. The "
            "result's on_boundary marks them. The other errors treat those estimates as known."
        )
    if names := _list_marked(fields, [each.is_unidentified for each in fields]):
        problems.append(
            f"Some estimates are not identified by these rows, and get NaN for their errors: "
            f"{names}. The result's not_identified marks them. Other values fit about as well. "
            "Usual causes are too many components, a level or an event that few rows have, and a "
            "factor analyser's loadings, which can be rotated."
        )
    if names := _list_marked(fields, [each.is_rough for each in fields]):
        problems.append(
            "The family's log-density is not smooth in some estimates, which get NaN for their "
            f"errors: {names}. The result's not_smooth marks them. The Hessian and the sandwich "
            "need second derivatives, so use method='bootstrap'."
        )
    return problems


def _describe_replicates(
    fields: Sequence[FieldErrors], replicates: Replicates, n_replicates: int
) -> list[str]:
    """Count the replicates that failed or did not converge, and name errors that a few inflate."""
    problems = []
    if replicates.n_failed:
        problems.append(
            f"{replicates.n_failed} of {format_count(n_replicates, 'replicate')} had to be left "
            f"out, since {FAILURES}. The errors of small components and of rare levels may be too "
            "low."
        )
    if replicates.n_unconverged:
        problems.append(
            f"{replicates.n_unconverged} of {format_count(n_replicates, 'replicate')} did not "
            "converge, so the errors may be too low. The likelihood is very flat: use fewer "
            "components."
        )
    masks = [each.mark_inflated(replicates.values[each.field.name]) for each in fields]
    if names := _list_marked(fields, masks):
        problems.append(
            f"A few replicates lie far from the others, and make up most of some errors: {names}. "
            "They may have reached another maximum or a boundary. Use intervals(percentile=True)."
        )
    return problems
