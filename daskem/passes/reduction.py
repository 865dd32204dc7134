"""The interface of what a pass computes. A pass is a list of reductions that share one read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from daskem.core.rows import Rows
from daskem.core.tree import add_optional
from daskem.errors import DaskemError
from daskem.kernels.threads import pass_cache


class Reduction(Protocol):
    """A function of some rows whose results add up to the result for all rows.

    It must be hashable, since equal reductions in one pass run only once. It may also have a method
    `repeat_if_inexact(total, dtype)`, which returns a more exact reduction to run instead, or None.
    One that raises `DataError` for any row of density 0 may say so with `refuses_impossible`.
    """

    @property
    def label(self) -> str:
        """What its tasks are called on Dask's dashboard."""

    def __call__(self, rows: Rows) -> Any:
        """Return a value that adds with `+`, or None if none of these rows counts."""


@dataclass(frozen=True)
class Failure:
    """An error in place of a result or a state, so that the work beside it can go on."""

    error: DaskemError


def apply_reductions(
    reductions: Sequence[Reduction], rows: Rows, catch_errors: bool = False
) -> tuple[Any, ...]:
    """Return each reduction's result for these rows. A caught error becomes a `Failure`."""

    def apply(reduction: Reduction) -> Any:
        """Return one reduction's result, or its failure."""
        try:
            return reduction(rows)
        except DaskemError as error:
            if not catch_errors:
                raise
            return Failure(error.with_traceback(None))

    with pass_cache({}):  # so that the reductions share what they derive from these rows
        return tuple(map(apply, reductions))


def add_results(first: Any, second: Any) -> Any:
    """Add one reduction's results for two sets of rows. A `Failure` of either is that of both."""
    if isinstance(first, Failure):
        return first
    return second if isinstance(second, Failure) else add_optional(first, second)


def refuses_impossible_rows(reduction: Reduction) -> bool:
    """Return whether a reduction is sure to raise `DataError` for a row of density 0."""
    return getattr(reduction, "refuses_impossible", False)


def repeat_if_inexact(reduction: Any, total: Any, dtype: np.dtype) -> Reduction | None:
    """Return a more exact reduction, if this one finds that its total has lost too many digits.

    `dtype` is the precision in which the rows were computed.
    """
    if total is None or isinstance(total, Failure) or not hasattr(reduction, "repeat_if_inexact"):
        return None
    replacement: Reduction | None = reduction.repeat_if_inexact(total, dtype)
    return replacement
