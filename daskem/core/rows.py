"""The unit of data, and the fixed tree in which results are added."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from xxhash import xxh3_64

from daskem.kernels.arrays import Array, is_sparse, namespace, to_host


@dataclass(frozen=True)
class Rows:
    rows: Array  # (n, d), in the input's own type
    weights: Array | None  # (n,)
    first_row: int
    labels: Array | None = None  # (n,)
    texts: Mapping[float, str] = field(default_factory=dict)  # for the keys of text in `rows`
    others: tuple[Array, ...] = ()  # each (n,): variables that are no part of the model
    raw_hashes: Array | None = None  # (n,), of the rows before their preprocessing, if any
    largest_count: float = np.inf  # up to which the weights' own type holds every whole number

    def leaf(self, start: int, stop: int) -> "Rows":
        # A copy has the same layout wherever the chunk has been, so its sum keeps its bits.
        weights, labels, *others = (
            None if array is None else array[start:stop].astype("float64")
            for array in self._arrays[1:]
        )
        if labels is not None:
            labels[np.isnan(labels)] = -1
        rows, first_row = self.rows[start:stop], self.first_row + start
        largest = min(self.largest_count, _largest_count(self.weights))
        return Rows(
            rows, weights, first_row, labels, self.texts, tuple(others), largest_count=largest
        )

    def moved(self, move: Callable[[Array], Array]) -> "Rows":
        """Return the chunk with `move` applied to each of its arrays."""
        rows, weights, labels, *others = (None if a is None else move(a) for a in self._arrays)
        return replace(self, rows=rows, weights=weights, labels=labels, others=tuple(others))

    def counts(self, excluded: Array | None) -> Array:
        """Mark the rows of positive weight that are not void."""
        counts = namespace(self.rows).ones(len(self.rows), bool) if excluded is None else ~excluded
        return counts if self.weights is None else counts & (self.weights > 0)

    def select(self, mask: Array | bool) -> "Rows":
        """Return the marked rows, which no longer know their numbers."""
        return self if mask is True or np.all(mask) else self.moved(lambda array: array[mask])

    def digest(self) -> int:
        """Return a hash of the values before any preprocessing. Checkpoints store it."""
        rows = self.rows if self.raw_hashes is None else self.raw_hashes
        return hash_arrays(rows, self.weights, self.labels)

    @property
    def _arrays(self) -> tuple[Array, ...]:
        return self.rows, self.weights, self.labels, *self.others

    def __sizeof__(self) -> int:
        """Tell a Dask worker what holding this costs."""
        return sum(int(array.nbytes) for array in self._arrays if array is not None)


def _largest_count(weights: Array | None) -> float:
    """Areas and volumes outgrow the fractions of float32, but not those of float64."""
    if weights is None or weights.dtype.kind != "f" or weights.dtype.itemsize >= 8:
        return np.inf
    return 2.0 ** (np.finfo(weights.dtype).nmant + 1)


def hash_arrays(*arrays: Array | None) -> int:
    """Return one hash of the values of dense or sparse arrays, whatever their layout."""
    hashed = xxh3_64()
    for array in (array for array in arrays if array is not None):
        for part in [array.data, array.indices, array.indptr] if is_sparse(array) else [array]:
            hashed.update(np.ascontiguousarray(to_host(part)).reshape(-1).view(np.uint8).data)
    return hashed.intdigest()
