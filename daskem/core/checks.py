"""Checks of the numbers and arrays that a user gives to a family, a prior or a step."""

import math
from numbers import Real
from typing import Any

import numpy as np

from daskem.errors import ArgumentError
from daskem.kernels.arrays import Array, is_sparse


def read_array(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    """Return a float64 copy of a value. Raise unless it is finite and has the given shape."""
    try:
        if np.iscomplexobj(value):  # NumPy would drop the imaginary parts
            raise TypeError("they are complex")
        values = np.array(value.toarray() if is_sparse(value) else value, np.float64, order="C")
    except (TypeError, ValueError) as error:
        reason = str(error).rstrip(".")
        raise ArgumentError(
            f"{name} must be numbers of shape {shape}, but cannot be converted ({reason})."
        ) from None
    if values.shape != shape:
        raise ArgumentError(
            f"{name} must have shape {shape}, not {values.shape}. Match it to the "
            "number of components and the columns of X."
        )
    check_bounds(name, values, low=-math.inf, high=math.inf)
    return values


def check_bounds(name: str, values: Array, *, low: float, high: float) -> None:
    """Raise unless every entry of an array is finite and in [low, high]."""
    values = np.asarray(values)
    outside = np.argwhere(~(np.isfinite(values) & (values >= low) & (values <= high)))
    if len(outside):
        index = outside[0].tolist()
        wanted = "finite" if low == -np.inf else f"finite and in [{low}, {high}]"
        raise ArgumentError(
            f"{name} must be {wanted}, but {name}{index} is {values[*index]}. Correct that entry."
        )


def check_positive(name: str, values: Array) -> None:
    """Raise unless every entry of an array is finite and above zero."""
    check_bounds(name, values, low=0, high=np.inf)
    zeros = np.argwhere(np.asarray(values) == 0)
    if len(zeros):
        raise ArgumentError(f"{name}{zeros[0].tolist()} is 0. Make it positive.")


def check_setting(
    name: str, value: Any, least: float, *, above: bool = False, other: str = ""
) -> None:
    """Raise unless a setting is a finite number of at least `least`, or with `above`, over it.

    `other` names what the caller accepts besides, for the message.
    """
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if is_number and least <= float(value) < math.inf and not (above and value == least):
        return
    wanted = f"a finite number {'>' if above else '≥'} {least:g}"
    if other:
        wanted += f" or {other}"
    raise ArgumentError(f"{name} must be {wanted}, but got {value!r}.")
