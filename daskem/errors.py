"""The errors and warnings of daskem."""

from collections.abc import Callable, Iterable
from typing import Any

from daskem.redaction import redact

__all__ = [
    "ArgumentError",
    "CheckpointError",
    "ClusterError",
    "DaskemError",
    "DataError",
    "DegenerateFitWarning",
    "FillValueError",
    "GridEdgeWarning",
    "InputWarning",
    "InvalidValuesWarning",
    "ModelFileError",
    "StandardErrorWarning",
]

_MAX_LISTED_ITEMS = 30  # a message about a wide table must still fit on a screen


class DaskemError(ValueError):
    """A fault that the caller can mend. The message gives its place, its value and the remedy."""

    def __init__(self, *args: object) -> None:
        super().__init__(*(redact(arg) if isinstance(arg, str) else arg for arg in args))


class ArgumentError(DaskemError):
    """A setting or a starting value is not valid."""


class DataError(DaskemError):
    """The rows or their weights cannot be used."""


class FillValueError(DataError):
    """A value such as −9999, which seems to stand for missing data, took several components."""


class ModelFileError(DaskemError):
    """A model cannot be written to, or read from, a file."""


class CheckpointError(ModelFileError):
    """A checkpoint is damaged, or belongs to other data or settings."""

    @classmethod
    def of_other(cls, path: str, other_fit: str) -> "CheckpointError":
        """Return the error for a checkpoint that belongs to another fit, such as "other data"."""
        return cls(
            f"{path} is the checkpoint of {other_fit}. Delete it to start again, or name another."
        )


class ClusterError(DaskemError):
    """The scheduler or its workers are out of reach, or cannot run daskem."""


class InputWarning(UserWarning):
    """Part of the input is left out or absent, and the message names it."""


class InvalidValuesWarning(InputWarning):
    """Invalid values were taken as missing or left out, and the message counts them by column."""


class DegenerateFitWarning(UserWarning):
    """The fit has an empty, collapsed or merged component or a flat column, or is not unique."""


class StandardErrorWarning(UserWarning):
    """Some estimates have no standard error, or the errors are less sure than usual."""


class GridEdgeWarning(UserWarning):
    """The best candidate lies at an end of its grid, so a better one may lie beyond."""


def format_list(items: Iterable[Any], to_text: Callable[[Any], str] = repr) -> str:
    """Join items with commas for a message. A long list ends in "and 70 more"."""
    items = list(items)
    text = ", ".join(map(to_text, items[:_MAX_LISTED_ITEMS]))
    n_more = len(items) - _MAX_LISTED_ITEMS
    return f"{text} and {n_more:,} more" if n_more > 0 else text


def format_count(n: int, noun: str, plural: str = "s") -> str:
    """Return a phrase such as "1 row" or "2,000 rows". `plural` is the noun's ending."""
    return f"1 {noun}" if n == 1 else f"{n:,} {noun}{plural}"


def format_components(numbers: Iterable[Any], noun: str = "Component") -> str:
    """Name one or more components, as in "Component 2" or "Components 0, 1 and 2"."""
    *others, last = numbers = list(numbers)
    if len(numbers) > _MAX_LISTED_ITEMS:
        return f"{noun}s {format_list(numbers, str)}"
    return f"{noun}s {format_list(others, str)} and {last}" if others else f"{noun} {last}"
