"""Checks of users' arguments.

Each function returns the value in the form that the rest of daskem takes, or raises an
`ArgumentError` that calls the argument `name`. Where a function takes `other`, that text names what
the caller accepts besides, for the message.
"""

from collections.abc import Collection, Iterable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from daskem.core.checks import check_bounds, check_setting, read_array
from daskem.errors import ArgumentError
from daskem.kernels.arrays import Array


def integer(name: str, value: Any, least: int) -> int:
    """Return an integer that is at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ArgumentError(f"{name} must be an integer ≥ {least}, but got {value!r}.")
    return int(value)


def number(name: str, value: Any, *, positive: bool = False, other: str = "") -> float:
    """Return a finite number that is at least 0, or if `positive` above 0."""
    check_setting(name, value, 0, above=positive, other=other)
    return float(value)


def share(name: str, value: Any, other: str = "") -> float:
    """Return a number that is above 0 and at most 1."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) <= 1:
        options = f"{other} or " if other else ""
        raise ArgumentError(f"{name} must be {options}above 0 and at most 1, but got {value!r}.")
    return float(value)


def effective_size(value: Any) -> float | None:
    """Return the number of observations that the user wants the rows to count as, if any."""
    if value is None:
        return None
    if number("effective_size", value, other="None") < 2:
        raise ArgumentError(f"effective_size must be at least 2 rows, but got {value!r}.")
    return float(value)


def is_verbose(value: Any) -> bool:
    """Return whether the `verbose` argument, which is a flag or a level, asks for progress."""
    return value is True or integer("verbose", value or 0, 0) > 0


def is_auto(value: Any) -> bool:
    """Return whether a value of any type is the text "auto"."""
    return isinstance(value, str) and value == "auto"


def number_or_auto(name: str, value: Any) -> float | None:
    """Return a finite number that is at least 0, or None for "auto"."""
    return None if is_auto(value) else number(name, value, other="'auto'")


def choice(name: str, value: Any, options: Collection[Any]) -> Any:
    """Return a text or a flag that is among the options."""
    if not isinstance(value, str | bool | np.bool_) or value not in options:
        listed = ", ".join(map(repr, options))
        raise ArgumentError(f"{name} must be one of {listed}, but got {value!r}.")
    return value


def flag(name: str, value: Any) -> bool:
    """Return True or False, and refuse any other value."""
    return bool(choice(name, value, (True, False)))


def names(name: str, value: Any) -> list[Any]:
    """Return the names of some columns as a list. The value may be None, one name or several."""
    if value is None:
        return []
    listed = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(item, str | Integral | tuple) for item in listed):
        raise ArgumentError(f"{name} must be a column's name or a list of them, but got {value!r}.")
    return listed


def seed(random_state: Any) -> int:
    """Resolve `random_state` to the one integer that every random choice derives from."""
    if random_state is None:  # as in scikit-learn, `np.random.seed` then makes a fit repeatable
        return int(np.random.randint(2**32, dtype=np.int64))  # noqa: NPY002
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**32))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**32, dtype=np.int64))
    if isinstance(random_state, Integral) and int(random_state) >= 0:
        return int(random_state)
    raise ArgumentError(
        "random_state must be None, an integer ≥ 0, a RandomState or a Generator, "
        f"but got {random_state!r}."
    )


def proportions(name: str, value: Any, n_components: int) -> Array:
    """Return shares that sum to 1, (K,)."""
    values = read_array(name, value, (n_components,))
    check_bounds(name, values, low=0, high=1)
    if abs(values.sum() - 1) > 1e-6:
        raise ArgumentError(
            f"{name} must sum to 1, but sums to {values.sum()}. Divide it by its sum."
        )
    return values


def masks(name: str, value: Any, keys: Collection[str], k: int) -> dict[str, Array]:
    """Read a dict that selects components for each key, and return a mask, (K,), for each key.

    A value is True for all components, a list of their numbers, or a mask. A key that selects none
    is dropped.
    """
    by_key = {}
    for key, chosen in mapping(name, value, keys).items():
        given = np.asarray(chosen)
        if given.dtype == bool and given.shape in ((), (k,)):
            by_key[key] = np.broadcast_to(given, k)
        elif given.dtype.kind in "iuf" and given.ndim < 2 and np.isin(given, range(k)).all():
            by_key[key] = np.isin(range(k), given)
        else:
            raise ArgumentError(
                f"{name}[{key!r}] must be True or a list of components from 0 to {k - 1}, "
                f"but got {chosen!r}."
            )
    return {key: mask for key, mask in by_key.items() if mask.any()}


def mapping(name: str, value: Any, keys: Collection[str]) -> Mapping[str, Any]:
    """Return a dict whose keys are among `keys`. None gives an empty one."""
    if value is not None and not (isinstance(value, Mapping) and value.keys() <= set(keys)):
        given = f"keys {list(value)}" if isinstance(value, Mapping) else type(value).__name__
        raise ArgumentError(f"{name} must be a dict with keys among {list(keys)}, but got {given}.")
    return value or {}
