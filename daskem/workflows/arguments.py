"""Checks of users' settings. Each returns the value in the form that the rest of daskem takes."""

import math
from collections.abc import Collection, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from daskem.core.checks import check_bounds, check_setting, read_array
from daskem.errors import ArgumentError
from daskem.families.base import Family
from daskem.kernels.arrays import Array
from daskem.preprocessing import Step

_MOST_PARAMETERS = 1 << 28  # 2 GiB of float64, and every thread holds several such


def integer(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ArgumentError(f"{name} must be an integer ≥ {least}, but got {value!r}.")
    return int(value)


def number(name: str, value: Any, *, positive: bool = False, other: str = "") -> float:
    check_setting(name, value, 0, above=positive, other=other)
    return float(value)


def share(name: str, value: Any, other: str = "") -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) <= 1:
        options = f"{other} or " if other else ""
        raise ArgumentError(f"{name} must be {options}above 0 and at most 1, but got {value!r}.")
    return float(value)


def effective_size(value: Any) -> float | None:
    if value is not None and number("effective_size", value, other="None") < 2:
        raise ArgumentError(f"effective_size must be at least 2 rows, but got {value!r}.")
    return None if value is None else float(value)


def verbosity(value: Any) -> bool:
    return value is True or integer("verbose", value or 0, 0) > 0


def number_or_auto(name: str, value: Any) -> float | None:
    auto = isinstance(value, str) and value == "auto"
    return None if auto else number(name, value, other="'auto'")


def choice(name: str, value: Any, options: Collection[Any]) -> Any:
    if not isinstance(value, str | bool | np.bool_) or value not in options:
        listed = ", ".join(map(repr, options))
        raise ArgumentError(f"{name} must be one of {listed}, but got {value!r}.")
    return value


def flag(name: str, value: Any) -> bool:
    return bool(choice(name, value, (True, False)))


def seed(random_state: Any) -> int:
    """Resolve `random_state` to the one integer that every random choice derives from."""
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**32))
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int(check_random_state(random_state).randint(2**32, dtype=np.int64))
    if isinstance(random_state, Integral) and int(random_state) >= 0:
        return int(random_state)
    raise ArgumentError(
        "random_state must be None, an integer ≥ 0, a RandomState or a Generator, "
        f"but got {random_state!r}."
    )


def steps(value: Any) -> list[Step]:
    found = [] if value is None else value if isinstance(value, list | tuple) else [value]
    if odd := [step for step in found if not isinstance(step, Step)]:
        raise ArgumentError(
            "preprocess must be steps from daskem.preprocessing, such as [Standardize(), PCA(5)], "
            f"but holds {odd[0]!r}."
        )
    return list(found)


def proportions(name: str, value: Any, n_components: int) -> Array:
    values = read_array(name, value, (n_components,))
    check_bounds({name: values}, name, 0, 1)
    if abs(values.sum() - 1) > 1e-6:
        raise ArgumentError(f"{name} must sum to 1, but sums to {values.sum()}. Divide by that.")
    return values


def masks(name: str, value: Any, keys: Collection[str], k: int) -> dict[str, Array]:
    """Read {key: True, or components by number or as a mask} as masks, (K,)."""
    found = {}
    for key, chosen in mapping(name, value, keys).items():
        given = np.asarray(chosen)
        if given.dtype == bool and given.shape in ((), (k,)):
            found[key] = np.broadcast_to(given, k)
        elif given.dtype.kind in "iuf" and given.ndim < 2 and np.isin(given, range(k)).all():
            found[key] = np.isin(range(k), given)
        else:
            raise ArgumentError(
                f"{name}[{key!r}] must be True or a list of components from 0 to {k - 1}, "
                f"but got {chosen!r}."
            )
    return {key: mask for key, mask in found.items() if mask.any()}


def mapping(name: str, value: Any, keys: Collection[str]) -> Mapping[str, Any]:
    if value is not None and not (isinstance(value, Mapping) and value.keys() <= set(keys)):
        found = f"keys {list(value)}" if isinstance(value, Mapping) else type(value).__name__
        raise ArgumentError(f"{name} must be a dict with keys among {list(keys)}, but got {found}.")
    return value or {}


def check_size(family: Family[Any, Any], n_components: int, n_columns: int) -> int:
    """Return about how many numbers one model's statistics hold. Refuse too many."""
    shapes, least = family.shapes(n_components, n_columns).values(), n_components * n_columns
    # Gaps and very distant clusters still take a copy of a shared matrix for each component.
    sizes = [
        math.prod(shape) * (1 if shape[0] == n_components else n_components) for shape in shapes
    ]
    size = max(sum(sizes), least)
    if size > _MOST_PARAMETERS:
        raise ArgumentError(
            f"{n_components} components on {n_columns} columns need {size * 8 / 2**30:,.1f} GiB "
            f"for each copy of their statistics; the limit is {_MOST_PARAMETERS * 8 // 2**30} GiB. "
            "Use fewer components, fewer columns (as with PCA), or diagonal covariances."
        )
    return max(sum(map(math.prod, shapes)), least)
