"""The classification log-likelihood, in which each row counts only for its likeliest component."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from daskem.core.rows import Rows
from daskem.core.statistics import Several
from daskem.families.base import given_labels
from daskem.kernels.arrays import Array, namespace, tiles
from daskem.kernels.threads import pass_cache
from daskem.model.mixture import Model
from daskem.passes.validation import RowValidator


@dataclass(frozen=True, eq=False)
class Classification:
    """Return each model's Σw and Σw·max_k ln π_k p(x | θ_k)."""

    label: ClassVar[str] = "score"
    models: Sequence[Model]
    validator: RowValidator

    def __call__(self, chunk: Rows) -> Several:
        self.validator(chunk)
        counts = chunk.counts(self.validator.excluded(chunk.rows))
        with pass_cache({}):
            return Several(
                tuple(
                    _classification(model, chunk, counts, self.validator) for model in self.models
                )
            )


def _classification(
    model: Model, chunk: Rows, counts: Array, validator: RowValidator
) -> Array | None:
    xp, total = namespace(chunk.rows), np.zeros(2)
    weights = counts * (1.0 if chunk.weights is None else chunk.weights)
    for tile in tiles(chunk.rows, model.n_components):
        with np.errstate(all="ignore"):
            joint = model.joint(model.family.tile(chunk.rows[tile]))
        if chunk.labels is not None:
            joint = given_labels(joint, chunk.labels[tile])
        top = xp.where(counts[tile], joint.max(axis=1), 0.0)
        validator.possible(model, top, chunk.leaf(tile.start, tile.stop))
        total += float(weights[tile].sum()), float((weights[tile] * top).sum())
    return total if total[0] > 0 else None
