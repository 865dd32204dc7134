"""Number a model's components as an earlier model does, whatever the order of their columns."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from daskem.core.columns.levels import level_code
from daskem.core.columns.spellings import Lookup
from daskem.engine.blocks import translate_values
from daskem.errors import ArgumentError, DataError
from daskem.families.capabilities import column_roles
from daskem.kernels.arrays import Array
from daskem.kernels.blas import single_threaded_blas
from daskem.model.alignment import Alignment, find_alignment, reorder_components
from daskem.model.fitted import FittedModel, ModelInputs
from daskem.model.mixture import Model
from daskem.model.weight_rules import PartlyFixed
from daskem.preprocessing import Step
from daskem.workflows.tables.column_labels import match_labels
from daskem.workflows.tables.matching import input_levels


def align(fitted: FittedModel, reference: FittedModel) -> tuple[FittedModel, Alignment]:
    """Return the model with its components in the reference's order, and how they match.

    If they are in that order already, the model returned is `fitted` itself.
    """
    with single_threaded_blas():
        alignment = find_alignment(fitted, _adapt_reference(fitted, reference))
        if np.array_equal(alignment.order, np.arange(fitted.n_components)):
            return fitted, alignment
        _check_fixed_components_stay(fitted.model, alignment.order)
        return reorder_components(fitted, alignment.order), alignment


@dataclass(frozen=True)
class _Translation(Step):
    """Turns the rows of one model into those of its reference."""

    positions: list[int]  # of each of the reference's columns among the model's
    #: For the reference's categorical columns: its code for each of the model's that differs.
    codes: Mapping[int, Mapping[float, float]]

    def apply(self, rows: Array) -> Array:
        """Return the model's rows in the reference's order of columns, with its level codes."""
        rows = rows[:, self.positions]
        for j, codes in self.codes.items():
            rows[:, j] = translate_values(rows[:, j], codes)
        return rows

    def undo(self, rows: Array) -> Array:
        """Return the reference's rows in the model's order of columns, with its level codes."""
        rows = rows.copy()
        for j, codes in self.codes.items():
            rows[:, j] = translate_values(rows[:, j], {new: old for old, new in codes.items()})
        return rows[:, np.argsort(self.positions)]


def _adapt_reference(fitted: FittedModel, reference: FittedModel) -> FittedModel:
    """Return the reference, with a first step that lets it take rows laid out for `fitted`."""
    positions = _reference_columns(fitted.inputs, reference.inputs)
    named = column_roles(reference.model.family)
    if named and all(isinstance(column, str) for column in named.all_columns):
        return reference  # its parameters follow those names, wherever the columns lie
    model_levels = input_levels(fitted)
    codes: dict[int, dict[float, float]] = {}
    for j, levels in input_levels(reference).items():
        lookup = Lookup(levels)
        for level in model_levels.get(positions[j], ()):
            matches = lookup.find(level)
            if len(matches) == 1 and levels[matches[0]] != level:
                codes.setdefault(j, {})[level_code(level)] = level_code(levels[matches[0]])
    if not codes and positions == sorted(positions):
        return reference
    steps = (_Translation(positions, codes), *reference.inputs.steps)
    return replace(reference, inputs=replace(reference.inputs, steps=steps))


def _reference_columns(inputs: ModelInputs, reference: ModelInputs) -> list[int]:
    """Return the position of each of the reference's columns among the model's."""
    if inputs.n_columns == reference.n_columns:
        with suppress(DataError):
            return match_labels(reference.labels, inputs.labels) or list(range(inputs.n_columns))
    ours, theirs = (list(each.labels or range(each.n_columns))[:20] for each in (inputs, reference))
    raise ArgumentError(
        f"The model has the columns {ours}, and the reference {theirs}. Fit both to the same."
    )


def _check_fixed_components_stay(model: Model, order: Array) -> None:
    """Raise if this order would give the number of a fixed component to one that is not."""
    masks = list(model.fixed.values())
    if isinstance(model.rule, PartlyFixed):
        masks.append(model.rule.mask)
    if any((mask[order] != mask[: len(order)]).any() for mask in masks):
        raise ArgumentError(
            "fixed holds components by their numbers, which would change. Set it to None first."
        )
