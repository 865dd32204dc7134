"""The fixed binary tree in which partial results are added."""

from collections.abc import Iterable
from functools import reduce
from itertools import pairwise
from typing import Any, TypeVar

Result = TypeVar("Result")


def even_spans(n_rows: int, max_rows: int) -> list[tuple[int, int]]:
    """Cut rows into nearly equal (start, stop) runs of at most `max_rows`.

    Their number is a power of two, so that they share out evenly among tasks.
    """
    n_halvings = (max(n_rows - 1, 0) // max_rows).bit_length()
    n_spans = min(2**n_halvings, max(n_rows, 1))
    return list(pairwise(n_rows * i // n_spans for i in range(n_spans + 1)))


def tree_sum(values: Iterable[Any]) -> Any:
    """Add values in a fixed binary tree, holding only a logarithmic number of them.

    Summing runs of 2ʲ values, and then their sums, is the very same tree. So tasks can each take
    such a run, of any length, without changing a bit of the total.
    """
    subtotals: list[Any] = []  # of ever shorter runs, one for each binary 1 in the count so far
    for count, value in enumerate(values, 1):
        while count % 2 == 0:
            value = subtotals.pop() + value
            count //= 2
        subtotals.append(value)
    total = subtotals.pop()
    while subtotals:
        total = subtotals.pop() + total
    return total


def add_optional(first: Any, second: Any) -> Any:
    """Add two results, either of which may be None for want of rows."""
    if first is None:
        return second
    return first if second is None else first + second


def sum_optional(results: Iterable[Result]) -> Result | None:
    """Add results one after the other, or return None if there are none."""
    return reduce(add_optional, results, None)
