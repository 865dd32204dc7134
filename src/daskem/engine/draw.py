"""A bounded, weighted sample that depends on the rows' numbers and not on their chunks.

This is priority sampling (Duffield, Lund and Thorup, 2007). Each row's ticket is a uniform hash of
its number, divided by its weight, and the lowest tickets win.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from daskem.engine.chunks import Chunk
from daskem.kernels.arrays import Array, concatenate, namespace, to_host


@dataclass(frozen=True)
class Lottery:
    size: int
    n_rows: int
    seed: int

    def uniforms(self, first_row: int, n: int) -> Array:
        """Return one number in [0, 1) for each row. The generator jumps straight to the first."""
        return np.random.Generator(np.random.PCG64(self._stream).advance(first_row)).random(n)

    @property
    def _stream(self) -> np.random.SeedSequence:
        # Simulated rows often come from `default_rng` of this very seed. With the same numbers as
        # tickets, the sample would hold one cluster only.
        return np.random.SeedSequence(self.seed, spawn_key=(0x7469636B,))

    @property
    def highest_winner(self) -> float:
        """Without weights, no higher ticket is needed, but for a chance under e⁻⁴⁰."""
        return float(self.size + 10 * np.sqrt(self.size) + 50) / self.n_rows


@dataclass(frozen=True)
class Draw:
    """The `size` + 1 lowest tickets so far, in the order of their rows."""

    size: int
    tickets: Array
    rows: Array
    weights: Array
    labels: Array

    @classmethod
    def of(cls, chunk: Chunk, lottery: Lottery, void: Array | None = None) -> Self:
        tickets = lottery.uniforms(chunk.first_row, len(chunk.rows))
        entered = tickets < lottery.highest_winner if chunk.weights is None else chunk.weights > 0
        entered = np.flatnonzero(to_host(entered if void is None else entered & ~void))
        weights = (
            np.ones(len(entered)) if chunk.weights is None else to_host(chunk.weights)[entered]
        )
        tickets = tickets[entered] / weights
        won = _lowest(tickets, lottery.size + 1)
        rows = to_host(chunk.rows[namespace(chunk.rows).asarray(entered[won])])
        labels = np.zeros(len(won)) if chunk.labels is None else to_host(chunk.labels)[entered[won]]
        return cls(lottery.size, tickets[won], rows, weights[won], labels.astype(np.intp))

    def __add__(self, other: Self) -> "Draw":
        won = _lowest(np.concatenate([self.tickets, other.tickets]), self.size + 1)
        names = "tickets", "rows", "weights", "labels"
        pairs = ([getattr(self, name), getattr(other, name)] for name in names)
        return Draw(self.size, *(concatenate(pair)[won] for pair in pairs))

    def sample(self) -> tuple[Array, Array, Array]:
        """Return the rows as float64, weights under which they stand for all rows, and labels."""
        won = _lowest(self.tickets, self.size)
        least = 1 / self.tickets.max() if len(won) < len(self.tickets) else 0.0
        rows = self.rows[won].astype(np.float64).copy()  # in C's order, whatever the input's
        return rows, np.maximum(self.weights[won], least), self.labels[won]


def _lowest(tickets: Array, n: int) -> Array:
    return np.arange(len(tickets)) if len(tickets) <= n else np.sort(tickets.argpartition(n)[:n])
