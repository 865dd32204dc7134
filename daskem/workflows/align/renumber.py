"""Put a model's components in the order of their counterparts in a reference."""

import numpy as np

from daskem.errors import ArgumentError
from daskem.kernels.arrays import Array
from daskem.kernels.blas import single_threaded_blas
from daskem.model.alignment import Alignment, find_alignment, reorder_components
from daskem.model.fitted import FittedModel
from daskem.model.mixture import Model
from daskem.model.weight_rules import PartlyFixed
from daskem.workflows.align.comparable import comparable_models
from daskem.workflows.align.shared_columns import SharedColumns


def align(fitted: FittedModel, reference: FittedModel) -> tuple[FittedModel, Alignment]:
    """Return the model with its components in the reference's order, and how they match.

    If they are in that order already, the model returned is `fitted` itself.
    """
    ours, theirs = fitted.of_lone_rows(), reference.of_lone_rows()
    shared = SharedColumns.of(ours.inputs, theirs.inputs)
    names = ours.inputs.names_of(shared.in_model)
    with single_threaded_blas():
        alignment = find_alignment(*comparable_models(ours, theirs, shared), columns=names)
        if np.array_equal(alignment.order, np.arange(fitted.n_components)):
            return fitted, alignment
        _check_fixed_components_stay(fitted.model, alignment.order)
        return reorder_components(fitted, alignment.order), alignment


def _check_fixed_components_stay(model: Model, order: Array) -> None:
    """Raise if this order would give the number of a fixed component to one that is not."""
    masks = list(model.fixed.values())
    if isinstance(model.rule, PartlyFixed):
        masks.append(model.rule.mask)
    if any((mask[order] != mask[: len(order)]).any() for mask in masks):
        raise ArgumentError(
            "fixed refers to components by their numbers, which aligning would change. Set fixed "
            "to None first."
        )
