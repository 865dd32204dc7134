"""The checks that given parameters share, and what a support allows for rounding."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from daskem.errors import ArgumentError
from daskem.kernels.arrays import Array

#: Of the sum or length of a row that was scaled to 1 in bfloat16, or printed.
ROUNDING = 8e-3
#: How far from 0 and from 1 the values lie, on average, that float16 rounds to them.
UNDERFLOW, SHORT_OF_ONE = 2.0**-26, 2.0**-13


def read_array(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    """Return a finite float64 copy."""
    try:
        if np.iscomplexobj(value):  # NumPy would drop the imaginary parts
            raise TypeError("they are complex")
        values = np.array(value, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"{name} must be numbers of shape {shape}, but: {error}.") from None
    if values.shape != shape:
        raise ArgumentError(
            f"{name} must have shape {shape}, not {values.shape}. Match it to the "
            "number of components and the columns of X."
        )
    check_bounds({name: values}, name, -math.inf, math.inf)
    return values


def check_bounds(fields: Mapping[str, Array], name: str, low: float, high: float) -> None:
    """Raise if the field is present and has an entry that is not finite and in [low, high]."""
    values = np.asarray(fields.get(name, ()))
    outside = np.argwhere(~(np.isfinite(values) & (values >= low) & (values <= high)))
    if len(outside):
        place = outside[0].tolist()
        wanted = "finite" if low == -np.inf else f"finite and in [{low}, {high}]"
        raise ArgumentError(
            f"{name} must be {wanted}, but {name}{place} is {values[*place]}. Correct that entry."
        )


def check_positive(fields: Mapping[str, Array], *names: str) -> None:
    for name in names:
        check_bounds(fields, name, 0, np.inf)
        if len(zeros := np.argwhere(np.asarray(fields.get(name, ())) == 0)):
            raise ArgumentError(f"{name}{zeros[0].tolist()} is 0. Make it positive.")


def check_shares(name: str, shares: Array) -> None:
    """Raise unless each row of `shares` holds probabilities that sum to 1."""
    check_bounds({name: shares}, name, 0, 1)
    sums = shares.sum(axis=1)
    if abs(sums[k := np.abs(sums - 1).argmax()] - 1) > 1e-6:
        raise ArgumentError(f"{name}[{k}] must sum to 1, but sums to {sums[k]}. Divide by that.")


def check_setting(
    name: str, value: Any, least: float, *, above: bool = False, other: str = ""
) -> None:
    """Raise unless a setting is a finite number of at least `least`.

    `other` names what the caller accepts besides, for the message.
    """
    number = isinstance(value, Real) and not isinstance(value, bool)
    if not number or not least <= float(value) < math.inf or (above and value == least):
        wanted = f"a finite number {'>' if above else '≥'} {least:g}" + (other and f" or {other}")
        raise ArgumentError(f"{name} must be {wanted}, but got {value!r}.")
