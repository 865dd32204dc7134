"""The roles that an array beside the values can have, such as weights or known labels.

A new role is one line in `ROLES`, and the code that reads it. Everything that cuts, moves, samples
or stores rows carries all roles along without knowing what they mean.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from daskem.core.columns.design import Design
from daskem.core.columns.schema import Schema
from daskem.core.invalid_values import InvalidValues
from daskem.errors import DataError
from daskem.kernels.arrays import Array, to_host

#: The square of a larger number, summed over many rows, could overflow float64.
MAX_MAGNITUDE = 1e150


@dataclass(frozen=True)
class Role:
    """How the array of one role is shaped, converted, hashed and checked."""

    #: Whether it only repeats the input. Any other role that has columns, (n, p), is checked like
    #: the values, and follows the same rule for missing values.
    is_copy: bool = False
    #: The type in which reductions get it. None if they do not get it at all.
    dtype: type | None = np.float64
    #: What replaces a NaN, if anything does.
    unknown: float | None = None
    #: Whether it is part of the data's identity, by which a checkpoint knows its input.
    is_hashed: bool = False
    #: Raises `DataError` for a bad entry. It gets the array, a function that names the row at a
    #: position, and the number of components.
    check: Callable[[Array, Callable[[int], str], int], None] | None = None
    #: For a role that has columns: returns a mask of its finite values that are invalid.
    outside_support: Callable[[Array], Array] | None = None
    #: What that demands of the values, for error messages.
    support: str = ""
    #: What those messages call the values, if not by the name of the role, and what they advise.
    noun: str = ""
    remedy: str = "Correct the value."

    def convert(self, array: Array) -> Array:
        """Return a copy of the array as reductions take it."""
        # A copy has the same layout wherever the rows have been, so their sums keep their bits.
        converted = array.astype(self.dtype, order="C")
        if self.unknown is not None:
            converted[np.isnan(converted)] = self.unknown
        return converted


def _check_weights(weights: Array, name_row: Callable[[int], str], n_components: int) -> None:
    """Raise `DataError` for the first weight that is negative, NaN or too large."""
    is_bad = ~((weights >= 0) & (weights < MAX_MAGNITUDE))
    if not is_bad.any():
        return
    row = int(is_bad.argmax())
    weight = float(weights[row])
    problem = "infinite or too large"
    if np.isnan(weight):
        problem = "NaN"
    elif weight < 0:
        problem = "negative"
    raise DataError(
        f"sample_weight is {problem} ({weight}) at {name_row(row)}. Weights must be finite and at "
        "least 0; use 0 to leave a row out."
    )


def _check_labels(labels: Array, name_row: Callable[[int], str], n_components: int) -> None:
    """Raise `DataError` for the first label that is neither a component's number nor −1."""
    labels = to_host(labels)
    is_bad = ~np.isin(labels, np.arange(-1, n_components))
    if is_bad.any():
        row = int(is_bad.argmax())
        raise DataError(
            f"labels holds {labels[row]:g} at {name_row(row)}. Give a component's number from 0 "
            f"to {n_components - 1}, or −1 or NaN where it is unknown."
        )


def _mark_bad_trials(trials: Array) -> Array:
    """Return a mask of the numbers of trials that are negative or not whole."""
    return (trials < 0) | (trials != np.floor(trials))


def _mark_bad_indicators(indicators: Array) -> Array:
    """Return a mask of the indicators that are neither 0 nor 1."""
    return (indicators != 0) & (indicators != 1)


#: Checkpoints store the names of the hashed roles, and a hash of their arrays in this order.
ROLES = {
    "sample_weight": Role(is_hashed=True, check=_check_weights),
    "labels": Role(unknown=-1, is_hashed=True, check=_check_labels),
    "predictors": Role(is_hashed=True),
    "offset": Role(is_hashed=True),
    "trials": Role(is_hashed=True, outside_support=_mark_bad_trials, support="whole numbers ≥ 0"),
    "covariates": Role(is_hashed=True),
    "observed": Role(
        is_hashed=True,
        outside_support=_mark_bad_indicators,
        support="1 for an event, or 0 for a censored time",
        noun="values of observed",
        remedy="Correct the value. If the column holds 1 and 2, as is usual in R, subtract 1.",
    ),
    # The column that tells the groups apart, and for a row that stands for a group, its `Members`.
    "groups": Role(),
    "members": Role(is_hashed=True),
    # For such a row, the `Members` whose roles are the variables that are no part of the model.
    "variables": Role(),
    # The log-density of what preprocessing discarded of each row, as a PCA does.
    "residual_scores": Role(),
    # The rows before such preprocessing, in whose columns drift is measured.
    "input_values": Role(is_copy=True),
    # Hashes of the values before preprocessing, whose last digits depend on the processor.
    "raw_hashes": Role(dtype=None),
}

_VARIABLE = Role()


def role_named(name: str) -> Role:
    """Return the role of this name. Any other name is a variable that is no part of the model."""
    return ROLES.get(name, _VARIABLE)


def invalid_in_role(name: str, columns: Array, design: Design | None) -> InvalidValues | None:
    """Describe any finite values in a role's columns, (n, p), that it or its design refuses."""
    role = role_named(name)
    if design is not None and design.known_levels:
        is_bad = np.isnan(design.number_levels(columns))
        demand = f"The {name} must have levels that the model knows"
        remedy = "Correct the value, or fit the model to rows that hold it."
    elif role.outside_support is not None:
        is_bad = role.outside_support(columns)
        demand, remedy = f"The {role.noun or name} must be {role.support}", role.remedy
    else:
        return None
    is_bad &= np.isfinite(columns)
    return InvalidValues(is_bad, demand, remedy) if is_bad.any() else None


@dataclass(frozen=True)
class ColumnRoles:
    """Which of the input's columns are the values that a family models, and which fill its roles.

    A family gives names or positions. A table holds positions.
    """

    values: tuple[Any, ...]
    roles: Mapping[str, tuple[Any, ...]]
    #: For each role that may have categorical columns, how those become a design matrix.
    designs: Mapping[str, Design] = field(default_factory=dict)

    @property
    def all_columns(self) -> list[Any]:
        """The columns of the values, followed by those of each role."""
        return [*self.values, *(column for columns in self.roles.values() for column in columns)]

    def modelled_schema(self, schema: Schema) -> Schema:
        """Return the schema of the values, which also holds the designs of the other columns."""
        modelled = replace(schema.take(self.values), designs=self.designs)
        # A family refers to the columns of an array by their positions in the whole array.
        return (
            modelled
            if isinstance(schema.names[0], str)
            else replace(modelled, labels=modelled.headings)
        )

    def levels(self, of_values: Mapping[int, Sequence[Any]]) -> dict[int, Sequence[Any]]:
        """Return the levels of the designs, and those given for the values, by input position."""
        levels = {self.values[j]: known for j, known in of_values.items()}
        levels |= dict.fromkeys(self.roles.get("groups", ()), ())  # any values, read exactly
        for role, design in self.designs.items():
            levels |= {self.roles[role][j]: known for j, known in design.known_levels.items()}
        return levels
