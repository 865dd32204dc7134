"""The kernels of the reduction that take models: the E-step, and other sums over rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar

import numpy as np

from daskem.em.model import Model
from daskem.engine.checks import Inspector
from daskem.engine.chunks import Chunk, fold
from daskem.errors import DataError
from daskem.families.base import Summary, given_labels
from daskem.families.moments import column_moments
from daskem.families.statistics import Several
from daskem.kernels.arrays import Array, beside, namespace, tiles, to_host
from daskem.kernels.leaders import softmax
from daskem.kernels.threads import Memo, remembering


@dataclass(frozen=True, eq=False)
class EStep:
    """Return each model's `Summary`. All of them share the read."""

    label: ClassVar[str] = "estep"
    models: Sequence[Model]
    inspect: Inspector
    surveyed: bool = False  # then values are checked again only if something goes wrong
    complete: bool = False  # the survey found no gap
    stepping: bool = False  # an M-step follows
    plain: frozenset[int] = frozenset()  # the models that must do without a fused kernel
    memo: Memo = field(default_factory=dict)

    def __call__(self, chunk: Chunk) -> Several:
        if not self.surveyed:
            self.inspect(chunk)
        usual, special = self._sorted(chunk)
        with np.errstate(all="ignore"), remembering(self.memo):
            summaries = tuple(
                _summary(model, usual, special, i in self.plain)
                for i, model in enumerate(self.models)
            )
        for model, summary in zip(self.models, summaries, strict=True):
            if summary and not np.isfinite(summary.score) and not model.tentative:
                Classification([model], self.inspect)(chunk)  # names the row, if one is to blame
                raise DataError(
                    f"The likelihood of the rows from {chunk.first_row} on overflows. "
                    "Rescale X or sample_weight."
                )
        return Several(summaries)

    def again(self, total: Several, dtype: np.dtype) -> "EStep | None":
        """Return a more exact kernel, if the sum over all rows shows that one is needed."""
        pairs = enumerate(zip(self.models, total.parts, strict=True)) if self.stepping else ()
        plain = frozenset(i for i, (model, found) in pairs if found and model.spoiled(found, dtype))
        return replace(self, plain=plain) if plain else None

    def _sorted(self, chunk: Chunk) -> tuple[Chunk, Chunk | None]:
        """Split the rows that count into those for the fast path, and those with gaps or labels."""
        void = None if self.complete else self.inspect.void(chunk.rows)
        if void is None and chunk.labels is None:
            return chunk.select(chunk.weights is None or chunk.weights > 0), None
        counts = chunk.counts(void)
        special = False if void is None else np.isnan(chunk.rows).any(axis=1)
        special = special if chunk.labels is None else special | (chunk.labels >= 0)
        return chunk.select(counts & np.logical_not(special)), chunk.select(counts & special).moved(
            to_host
        )


def _summary(model: Model, usual: Chunk, special: Chunk | None, plain: bool) -> Summary | None:
    e_step = partial(model.plain_e_step, labels=None) if plain else model.e_step
    parts = [e_step(usual.rows, usual.weights)] if len(usual.rows) else []
    if special is not None and len(special.rows):
        parts.append(model.plain_e_step(special.rows, special.weights, special.labels))
    return fold(parts) if parts else None


@dataclass(frozen=True, eq=False)
class Classification:
    """Return each model's Σw and Σw·max_k ln π_k p(x | θ_k)."""

    label: ClassVar[str] = "score"
    models: Sequence[Model]
    inspect: Inspector

    def __call__(self, chunk: Chunk) -> Several:
        self.inspect(chunk)
        counts = chunk.counts(self.inspect.void(chunk.rows))
        with remembering({}):
            return Several(
                tuple(_classification(model, chunk, counts, self.inspect) for model in self.models)
            )


def _classification(model: Model, chunk: Chunk, counts: Array, inspect: Inspector) -> Array | None:
    xp, total = namespace(chunk.rows), np.zeros(2)
    weights = counts * (1.0 if chunk.weights is None else chunk.weights)
    for tile in tiles(chunk.rows, model.n_components):
        with np.errstate(all="ignore"):
            joint = model.joint(model.family.tile(chunk.rows[tile]))
        if chunk.labels is not None:
            joint = given_labels(joint, chunk.labels[tile])
        top = xp.where(counts[tile], joint.max(axis=1), 0.0)
        inspect.possible(model, top, chunk.leaf(tile.start, tile.stop))
        total += float(weights[tile].sum()), float((weights[tile] * top).sum())
    return total if total[0] > 0 else None


@dataclass(frozen=True, eq=False)
class Describing:
    """Return the `column_moments` of the chunk's other variables in each component."""

    label: ClassVar[str] = "describe"
    model: Model
    inspect: Inspector
    hard: bool
    names: Sequence[str]

    def __call__(self, chunk: Chunk) -> Several:
        self.inspect(chunk)
        model, total = self.model, Several((None,))
        counts = to_host(chunk.counts(self.inspect.void(chunk.rows)))
        weights = np.ones(len(counts)) if chunk.weights is None else to_host(chunk.weights)
        values = np.column_stack(list(map(to_host, chunk.others)))
        if (huge := (np.abs(values) > 1e150) & counts[:, None]).any():
            row, j = np.argwhere(huge)[0]
            place = self.inspect.where(chunk.first_row + row)
            raise DataError(f"{self.names[j]} holds {values[row, j]} at {place}. Make that a NaN.")
        with np.errstate(all="ignore"), remembering({}):
            for tile in tiles(chunk.rows, model.n_components):
                if not (own := counts[tile]).any():
                    continue
                rows, scores = chunk.rows[tile], np.zeros(len(own))
                found = model.posterior(model.family.tile(rows[beside(rows, own)]))
                scores[own], resp = map(to_host, found)
                self.inspect.possible(model, scores, chunk.leaf(tile.start, tile.stop))
                resp = softmax(resp, 0)[1] if self.hard else resp
                resp = resp * weights[tile][own, None]
                total += Several((column_moments(values[tile][own], resp),))
        return total
