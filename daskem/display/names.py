"""The names by which users tell their fits apart."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from daskem.errors import ArgumentError

_MAX_LENGTH = 100

_current_name: ContextVar[str] = ContextVar("fit_name", default="")


@contextmanager
def fit_name(name: str) -> Iterator[None]:
    """Give a name to the fits that this thread runs within a `with` block.

    The name is shown with a fit's progress and on the dashboard. It is not a setting of the
    estimator, so it changes no result and is stored in no model file or checkpoint.

    Parameters
    ----------
    name : str
        One line of at most 100 characters. Everyone who can open the dashboard can read it.
    """
    token = _current_name.set(check_name("The name of a fit", name))
    try:
        yield
    finally:
        _current_name.reset(token)


def check_name(place: str, name: object) -> str:
    """Return a name with single spaces between its words, or raise if no display could show it."""
    words = " ".join(name.split()) if isinstance(name, str) else ""
    if not (0 < len(words) <= _MAX_LENGTH and words.isprintable()):
        raise ArgumentError(
            f"{place} must be text of 1 to {_MAX_LENGTH} printable characters, but got {name!r}."
        )
    return words


def current_name() -> str:
    """Return the name that the innermost `fit_name` gives, or "" if there is none."""
    return _current_name.get()
