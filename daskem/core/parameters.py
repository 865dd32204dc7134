"""Descriptions of a family's parameters: the shape of each field, and the values it may hold."""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from daskem.core.checks import check_bounds, check_positive, read_array
from daskem.errors import ArgumentError
from daskem.kernels.arrays import Array

Shape: TypeAlias = tuple[int, ...]

#: How far from 1 a row's sum or length may be. This allows for bfloat16, and for printed values.
NORM_TOLERANCE = 8e-3
_PROBABILITY_TOLERANCE = 1e-6  # of the sum of given probabilities, which may be float32


class Domain:
    """The values that a field of the parameters may hold. This base class allows real numbers."""

    #: Whether the components have some of the field's numbers in common.
    shared = False

    def read(self, label: str, value: Any, shape: Shape) -> Any:
        """Convert a user's value to the form that a family uses. Errors call the value `label`."""
        return read_array(label, value, shape)

    def check(self, name: str, value: Any) -> None:
        """Raise `ArgumentError` if a value of the right shape lies outside the domain."""

    def n_free(self, shape: Shape) -> int:
        """Return how many free parameters a value of this shape holds."""
        return math.prod(shape)

    def derive(self, name: str, value: Any) -> dict[str, Any]:
        """Return the fields that must be set again when this one changes, such as its factors."""
        return {}


@dataclass(frozen=True)
class Interval(Domain):
    """Finite numbers from `low` to `high`, both included."""

    low: float
    high: float = np.inf

    def check(self, name: str, value: Array) -> None:
        """Raise `ArgumentError` unless every entry is finite and from `low` to `high`."""
        check_bounds(name, value, low=self.low, high=self.high)


class Positive(Domain):
    """Finite numbers above zero."""

    def check(self, name: str, value: Array) -> None:
        """Raise `ArgumentError` unless every entry is finite and above zero."""
        check_positive(name, value)


class Simplex(Domain):
    """Matrices, (K, m), each of whose rows holds probabilities that sum to 1."""

    def check(self, name: str, value: Array) -> None:
        """Raise `ArgumentError` unless each row holds probabilities that sum to 1."""
        check_bounds(name, value, low=0, high=1)
        sums = value.sum(axis=1)
        worst = np.abs(sums - 1).argmax()
        if abs(sums[worst] - 1) > _PROBABILITY_TOLERANCE:
            raise ArgumentError(
                f"{name}[{worst}] must sum to 1, but sums to {sums[worst]}. Divide it by its sum."
            )

    def n_free(self, shape: Shape) -> int:
        """Return the number of free parameters: one less than its length for each row."""
        n_rows, n_columns = shape
        return n_rows * (n_columns - 1)


class Sphere(Domain):
    """Matrices, (K, d), each of whose rows has length 1."""

    def check(self, name: str, value: Array) -> None:
        """Raise `ArgumentError` unless each row has length 1."""
        wrong = np.abs(np.linalg.norm(value, axis=1) - 1) > NORM_TOLERANCE
        if wrong.any():
            raise ArgumentError(
                f"{name}[{wrong.argmax()}] must have length 1. Divide it by its length."
            )

    def n_free(self, shape: Shape) -> int:
        """Return the number of free parameters: one less than its length for each row."""
        n_rows, n_columns = shape
        return n_rows * (n_columns - 1)


@dataclass(frozen=True)
class Parameter:
    """One field of a family's parameters, for a given number of components and columns."""

    shape: Shape
    domain: Domain

    @property
    def n_free(self) -> int:
        """The number of free parameters that the field holds."""
        return self.domain.n_free(self.shape)

    def read(self, label: str, value: Any) -> Any:
        """Convert a user's value to the form that a family uses. Errors call the value `label`."""
        return self.domain.read(label, value, self.shape)
