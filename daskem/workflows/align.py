"""Compare two models whose columns are in different orders, or whose levels differ in type."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskem.core.schema import level_code
from daskem.core.spellings import Lookup
from daskem.engine.blocks import translated
from daskem.errors import ArgumentError, DataError
from daskem.kernels.arrays import Array
from daskem.model.alignment import Side
from daskem.preprocessing import Step
from daskem.workflows.tables.columns import match_labels, model_labels, model_levels


@dataclass(frozen=True)
class _Translation(Step):
    """Turns the rows of one model into those of its reference."""

    positions: list[int]  # of each of the reference's columns among the model's
    keys: Mapping[int, Mapping[float, float]]  # for the reference's columns: the keys that differ

    def apply(self, rows: Array) -> Array:
        rows = rows[:, self.positions]
        for j, keys in self.keys.items():
            rows[:, j] = translated(rows[:, j], keys)
        return rows

    def undo(self, rows: Array) -> Array:
        rows = rows.copy()
        for j, keys in self.keys.items():
            rows[:, j] = translated(rows[:, j], {new: old for old, new in keys.items()})
        return rows[:, np.argsort(self.positions)]


def reference_side(estimator: Any, reference: Any) -> Side:
    """Return the reference's model, with a first step that takes rows as the estimator has them."""
    side = reference._side()
    positions = _reference_columns(estimator, reference)
    own_levels, keys = model_levels(estimator), {}
    for j, levels in model_levels(reference).items():
        lookup = Lookup(levels)
        matches = {level: lookup.find(level) for level in own_levels.get(positions[j], ())}
        pairs = ((level, levels[found[0]]) for level, found in matches.items() if len(found) == 1)
        if changed := {level_code(old): level_code(new) for old, new in pairs if old != new}:
            keys[j] = changed
    if not keys and positions == sorted(positions):
        return side
    return replace(side, steps=[_Translation(positions, keys), *side.steps])


def _reference_columns(estimator: Any, reference: Any) -> list[int]:
    """Return the position of each of the reference's columns among the estimator's."""
    own, theirs = (model_labels(each) for each in (estimator, reference))
    d = estimator._n_inputs()
    if d == reference._n_inputs():
        with suppress(DataError):
            return match_labels(theirs, own) or list(range(d))
    raise ArgumentError(
        f"The model has the columns {(own or list(range(d)))[:20]}, and the reference "
        f"{(theirs or list(range(reference._n_inputs())))[:20]}. Fit both to the same."
    )
