"""A bounded, weighted sample that depends on the rows' numbers and not on their chunks.

This is priority sampling (Duffield, Lund and Thorup, 2007). Each row's key is a uniform hash of its
number, divided by its importance, which is usually its weight. The lowest keys are kept.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from daskem.core.rows import Rows
from daskem.kernels.arrays import Array, is_sparse, namespace, to_host

# Simulated rows often come from `default_rng` of the fit's own seed. With those same numbers as
# keys, the sample would hold one cluster only. So the streams here start at an arbitrary number.
_FIRST_STREAM = 0x7469636B


def uniforms(seed: int, stream: int, first_row: int, n: int) -> Array:
    """Return a random number in [0, 1) for each of n rows, which depends only on its number."""
    bits = np.random.PCG64(np.random.SeedSequence(seed, spawn_key=(_FIRST_STREAM + stream,)))
    return np.random.Generator(bits.advance(first_row)).random(n)


@dataclass(frozen=True)
class SampleSpec:
    """Which sample to draw: `size` rows out of about `n_rows`, with this seed."""

    size: int
    n_rows: int
    seed: int

    @property
    def max_key(self) -> float:
        """The highest key to keep without weights. A higher is needed with a chance under e⁻⁴⁰."""
        return float(self.size + 10 * np.sqrt(self.size) + 50) / self.n_rows


@dataclass(frozen=True)
class PrioritySample:
    """The rows with the `size` + 1 lowest keys so far, in their order in the table."""

    size: int
    keys: Array  # (n,)
    importances: Array  # (n,), what the keys were divided by
    numbers: Array  # (n,), of the rows in the table
    rows: Rows  # on the host, always with weights and labels

    @classmethod
    def of(
        cls, rows: Rows, spec: SampleSpec, eligible: Array, importances: Array | None = None
    ) -> Self:
        """Draw among the rows marked as `eligible`, by their importances or else their weights."""
        numbers = uniforms(spec.seed, 0, rows.first_row, len(rows))
        if importances is None:
            importances = to_host(rows.weights_or_ones())
            if rows.weights is None:
                eligible = eligible & (numbers < spec.max_key)
        positions = np.flatnonzero(eligible)
        keys = numbers[positions] / importances[positions]
        lowest = _lowest(keys, spec.size + 1)
        positions = positions[lowest]
        return cls(
            size=spec.size,
            keys=keys[lowest],
            importances=importances[positions],
            numbers=rows.first_row + positions,
            rows=_take_to_host(rows, positions),
        )

    def __add__(self, other: Self) -> "PrioritySample":
        """Merge two samples, keeping the `size` + 1 rows with the lowest keys."""
        keys = np.concatenate([self.keys, other.keys])
        lowest = _lowest(keys, self.size + 1)
        return PrioritySample(
            size=self.size,
            keys=keys[lowest],
            importances=np.concatenate([self.importances, other.importances])[lowest],
            numbers=np.concatenate([self.numbers, other.numbers])[lowest],
            rows=Rows.join([self.rows, other.rows])[lowest],
        )

    @property
    def chances(self) -> Array:
        """Each row's chance of being drawn, and 0 for the one that only marks the threshold."""
        if len(self.keys) <= self.size:
            return np.ones(len(self.keys))
        chances = np.minimum(self.importances * self.keys.max(), 1.0)
        chances[self.keys.argmax()] = 0.0
        return chances

    def scale_weights(self, factor: float) -> Self:
        """Return the same draw with each row's weight multiplied by the factor."""
        weights = factor * self.rows.weights_or_ones()
        return replace(self, rows=self.rows.with_roles(sample_weight=weights))


def merge_samples(draws: Sequence[PrioritySample]) -> tuple[Rows, Array]:
    """Return each drawn row once, as float64, and the weights under which they stand for all rows.

    The draws share each row's uniform number, so its chance is the highest of those that hold it.
    """
    numbers = np.concatenate([draw.numbers for draw in draws])
    chances = np.concatenate([draw.chances for draw in draws])
    order = np.lexsort([-chances, numbers])
    kept = order[np.unique(numbers[order], return_index=True)[1]]
    kept = kept[chances[kept] > 0]
    rows = Rows.join([draw.rows for draw in draws])[kept]
    values = rows.values.astype(np.float64, copy=False)
    if not is_sparse(values):
        values = np.ascontiguousarray(values)  # whatever the input's order
    return rows.with_values(values), rows.weights / chances[kept]


def _take_to_host(rows: Rows, positions: Array) -> Rows:
    """Copy the rows at these positions to the host, with weights and integer labels in any case."""
    taken = rows[namespace(rows.values).asarray(positions)].map(to_host)
    labels = np.full(len(taken), -1) if taken.labels is None else taken.labels
    defaults = {"sample_weight": taken.weights_or_ones(), "labels": labels.astype(np.intp)}
    return Rows(taken.values, {**taken.roles, **defaults})


def _lowest(keys: Array, n: int) -> Array:
    """Return the positions of the n lowest keys, in ascending order of position."""
    return np.arange(len(keys)) if len(keys) <= n else np.sort(keys.argpartition(n)[:n])
