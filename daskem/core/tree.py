"""The fixed binary tree in which partial results are added."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any


def even_spans(n_rows: int, most: int) -> list[tuple[int, int]]:
    """Cut rows into 2ʲ nearly equal runs of at most `most`, which share out evenly."""
    n_spans = min(1 << (max(n_rows - 1, 0) // most).bit_length(), max(n_rows, 1))
    return list(pairwise(n_rows * i // n_spans for i in range(n_spans + 1)))


def fold(values: Iterable[Any]) -> Any:
    """Add values in a binary tree, holding only a logarithmic number of them.

    Folding runs of 2ʲ values, and then their results, is the very same tree. So work can be dealt
    out in such runs, of any length, without changing a bit of the sum.
    """
    stack: list[Any] = []
    for count, value in enumerate(values, 1):
        while count % 2 == 0:
            value, count = stack.pop() + value, count // 2
        stack.append(value)
    total = stack.pop()
    while stack:
        total = stack.pop() + total
    return total
