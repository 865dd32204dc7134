"""A bounded, weighted sample that depends on the rows' numbers and not on their chunks.

This is priority sampling (Duffield, Lund and Thorup, 2007). Each row's ticket is a uniform hash of
its number, divided by its weight, and the lowest tickets win.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from daskem.engine.chunks import Chunk
from daskem.kernels.arrays import Array, namespace, to_host


@dataclass(frozen=True)
class Lottery:
    size: int
    n_rows: int
    seed: int

    def uniforms(self, first_row: int, n: int) -> Array:
        """Return one number in [0, 1) for each row. The generator jumps straight to the first."""
        return np.random.Generator(np.random.PCG64(self.seed).advance(first_row)).random(n)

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

    @classmethod
    def of(cls, chunk: Chunk, lottery: Lottery) -> Self:
        tickets = lottery.uniforms(chunk.first_row, len(chunk.rows))
        if chunk.weights is None:
            entered = np.flatnonzero(tickets < lottery.highest_winner)
            weights = np.ones(len(entered))
        else:
            weights = to_host(chunk.weights)
            entered = np.flatnonzero(weights > 0)
            weights = weights[entered]
        tickets = tickets[entered] / weights
        won = _lowest(tickets, lottery.size + 1)
        rows = to_host(chunk.rows[namespace(chunk.rows).asarray(entered[won])])
        return cls(lottery.size, tickets[won], rows, weights[won])

    def __add__(self, other: Self) -> "Draw":
        tickets = np.concatenate([self.tickets, other.tickets])
        won = _lowest(tickets, self.size + 1)
        rows = np.concatenate([self.rows, other.rows])[won]
        return Draw(
            self.size, tickets[won], rows, np.concatenate([self.weights, other.weights])[won]
        )

    def sample(self) -> tuple[Array, Array]:
        """Return the rows as float64, and weights under which they stand for all rows."""
        rows = self.rows.astype(np.float64, order="C")
        if len(rows) <= self.size:
            return rows, self.weights
        won = _lowest(self.tickets, self.size)
        return rows[won], np.maximum(self.weights[won], 1 / self.tickets.max())


def _lowest(tickets: Array, n: int) -> Array:
    return np.arange(len(tickets)) if len(tickets) <= n else np.sort(tickets.argpartition(n)[:n])
