"""Random numbers that depend on a seed and on the number of a row, and on no other row."""

import numpy as np

from daskem.kernels.arrays import Array

# The constants of the generator SplitMix64 (Steele, Lea and Flood, 2014).
_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_MULTIPLIERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_N_BITS = 52  # with half a step added, these still fit in a float64


def stream_keys(seed: int, n_streams: int) -> list[int]:
    """Return a key for each of some independent streams. More streams begin with the same ones."""
    keys: list[int] = np.random.SeedSequence(seed).generate_state(n_streams, np.uint64).tolist()
    return keys


class RowUniforms:
    """A generator for each of some rows. A call returns the next m numbers of each, (n, m)."""

    def __init__(self, key: int, row_numbers: Array) -> None:
        self._seeds = _mix(np.uint64(key) + _INCREMENT * row_numbers.astype(np.uint64))
        self._n_drawn = 0

    def __call__(self, m: int) -> Array:
        """Return numbers that are uniform strictly between 0 and 1."""
        steps = np.arange(self._n_drawn + 1, self._n_drawn + m + 1, dtype=np.uint64)
        self._n_drawn += m
        bits = _mix(self._seeds[:, None] + _INCREMENT * steps) >> (64 - _N_BITS)
        return (bits + 0.5) / 2**_N_BITS


def _mix(states: Array) -> Array:
    """Scramble unsigned integers of 64 bits, so that near ones give unrelated results."""
    first, second = _MULTIPLIERS
    states = (states ^ (states >> 30)) * first
    states = (states ^ (states >> 27)) * second
    return states ^ (states >> 31)
