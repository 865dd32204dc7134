"""The kernels of the reduction: the survey that opens a fit, and the E-step."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from daskem.em.model import Model
from daskem.engine.checks import Inspector, check_possible
from daskem.engine.chunks import Chunk
from daskem.engine.draw import Draw, Lottery
from daskem.errors import DataError
from daskem.kernels.arrays import Array, namespace, tiles


@dataclass(frozen=True)
class Each:
    """Several results of one pass, which add up separately. None stands for no rows."""

    values: tuple[Any, ...]

    def __add__(self, other: Self) -> "Each":
        pairs = zip(self.values, other.values, strict=True)
        return Each(tuple(b if a is None else a if b is None else a + b for a, b in pairs))


def _counted(chunk: Chunk) -> tuple[Array, Array | None]:
    """Return the rows of positive weight. The others count nowhere, whatever they hold."""
    if chunk.weights is None or (positive := chunk.weights > 0).all():
        return chunk.rows, chunk.weights
    return chunk.rows[positive], chunk.weights[positive]


@dataclass(frozen=True)
class Survey:
    """Check every value; return the rows that count, the family's survey and a `Draw`."""

    inspect: Inspector
    lottery: Lottery

    def __call__(self, chunk: Chunk) -> Each:
        self.inspect(chunk)
        rows, _ = _counted(chunk)
        facts = self.inspect.family.survey(rows) if len(rows) else None
        return Each((len(rows), facts, Draw.of(chunk, self.lottery)))


@dataclass(frozen=True)
class EStep:
    """Return each model's `Summary`. All of them share the read."""

    models: Sequence[Model]
    inspect: Inspector
    surveyed: bool = False  # then values are checked again only if something goes wrong

    def __call__(self, chunk: Chunk) -> Each:
        if not self.surveyed:
            self.inspect(chunk)
        rows, weights = _counted(chunk)
        if not len(rows):
            return Each((None,) * len(self.models))
        with np.errstate(all="ignore"):
            summaries = tuple(model.e_step(rows, weights) for model in self.models)
        for model, summary in zip(self.models, summaries, strict=True):
            if not np.isfinite(summary.score) and not model.tentative:
                self.inspect(chunk)
                _classification(model, chunk)  # names the row, if one is to blame
                raise DataError(
                    f"The likelihood of the rows from {chunk.first_row} on overflows. "
                    "Rescale X or sample_weight."
                )
        return Each(summaries)


@dataclass(frozen=True)
class Classification:
    """Return each model's Σw and Σw·max_k ln π_k p(x | θ_k)."""

    models: Sequence[Model]
    inspect: Inspector

    def __call__(self, chunk: Chunk) -> Each:
        self.inspect(chunk)
        return Each(tuple(_classification(model, chunk) for model in self.models))


def _classification(model: Model, chunk: Chunk) -> Array | None:
    xp, total = namespace(chunk.rows), np.zeros(2)
    weights = xp.ones(len(chunk.rows)) if chunk.weights is None else chunk.weights
    for tile in tiles(chunk.rows, model.n_components):
        top = xp.where(weights[tile] > 0, model.joint(chunk.rows[tile].copy()).max(axis=1), 0.0)
        check_possible(top, chunk.first_row + tile.start)
        total += float(weights[tile].sum()), float((weights[tile] * top).sum())
    return total if total[0] > 0 else None
