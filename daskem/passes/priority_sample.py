"""A bounded, weighted sample that depends on the rows' numbers and not on their chunks.

This is priority sampling (Duffield, Lund and Thorup, 2007). Each row's ticket is a uniform hash of
its number, divided by its claim, which is usually its weight. The lowest tickets win.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from daskem.core.rows import Rows
from daskem.kernels.arrays import Array, concatenate, namespace, to_host


def uniforms(seed: int, stream: int, first_row: int, n: int) -> Array:
    """Return one number in [0, 1) for each row. The generator jumps straight to the first."""
    # Simulated rows often come from `default_rng` of this very seed. With the same numbers as
    # tickets, the sample would hold one cluster only.
    bits = np.random.PCG64(np.random.SeedSequence(seed, spawn_key=(0x7469636B + stream,)))
    return np.random.Generator(bits.advance(first_row)).random(n)


@dataclass(frozen=True)
class SampleSpec:
    size: int
    n_rows: int
    seed: int

    @property
    def highest_winner(self) -> float:
        """Without weights, no higher ticket is needed, but for a chance under e⁻⁴⁰."""
        return float(self.size + 10 * np.sqrt(self.size) + 50) / self.n_rows


@dataclass(frozen=True)
class PrioritySample:
    """The `size` + 1 lowest tickets so far, in the order of their rows."""

    size: int
    keys: Array
    importances: Array  # what the tickets were divided by
    numbers: Array
    rows: Array
    weights: Array
    labels: Array

    @classmethod
    def of(cls, chunk: Rows, spec: SampleSpec, entered: Array, importances: Array = None) -> Self:
        """Draw among the `entered` rows, by their claims or else by their weights."""
        keys = uniforms(spec.seed, 0, chunk.first_row, len(chunk.rows))
        weights = np.ones(len(keys)) if chunk.weights is None else to_host(chunk.weights)
        if importances is None and chunk.weights is None:
            entered = entered & (keys < spec.highest_winner)
        places, importances = (
            np.flatnonzero(entered),
            weights if importances is None else importances,
        )
        places = places[_lowest(keys[places] / importances[places], spec.size + 1)]
        labels = np.full(len(places), -1) if chunk.labels is None else to_host(chunk.labels)[places]
        return cls(
            spec.size,
            keys[places] / importances[places],
            importances[places],
            chunk.first_row + places,
            to_host(chunk.rows[namespace(chunk.rows).asarray(places)]),
            weights[places],
            labels.astype(np.intp),
        )

    def __add__(self, other: Self) -> "PrioritySample":
        won = _lowest(np.concatenate([self.keys, other.keys]), self.size + 1)
        pairs = ([getattr(self, f.name), getattr(other, f.name)] for f in fields(self)[1:])
        return PrioritySample(self.size, *(concatenate(pair)[won] for pair in pairs))

    @property
    def chances(self) -> Array:
        """Each row's chance of being drawn, and 0 for the one that only marks the threshold."""
        if len(self.keys) <= self.size:
            return np.ones(len(self.keys))
        chances = np.minimum(self.importances * self.keys.max(), 1.0)
        chances[self.keys.argmax()] = 0.0
        return chances


def merge_samples(draws: Sequence[PrioritySample]) -> tuple[Array, Array, Array, Array]:
    """Return the rows as float64, weights under which they stand for all, their own, and labels.

    The draws share each row's uniform number, so its chance is the highest of those that hold it.
    """
    names = "numbers", "chances", "rows", "weights", "labels"
    numbers, chances, rows, weights, labels = (
        concatenate([getattr(draw, name) for draw in draws]) for name in names
    )
    order = np.lexsort([-chances, numbers])
    won = order[np.unique(numbers[order], return_index=True)[1]]
    won = won[chances[won] > 0]
    rows = rows[won].astype(np.float64).copy()  # in C's order, whatever the input's
    return rows, weights[won] / chances[won], weights[won], labels[won]


def _lowest(keys: Array, n: int) -> Array:
    return np.arange(len(keys)) if len(keys) <= n else np.sort(keys.argpartition(n)[:n])
