"""The record in which rows travel, from the input to the sample and the E-step."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
from xxhash import xxh3_64

from daskem.core.invalid_values import InvalidMarks
from daskem.core.roles import ROLES, ColumnRoles, role_named
from daskem.kernels.arrays import AnyArray, Array, concatenate, is_sparse, namespace, to_host

#: What a family's methods are given as rows: an array of the values, or `Rows` if the family has
#: `row_roles`. Each family declares the one that it takes.
FamilyInput: TypeAlias = Any


@dataclass(frozen=True, eq=False)
class Rows:
    """Some rows: the values that the family models, and an array for each role that they have."""

    #: (n, d), in the input's own type. They may be sparse, or on a GPU.
    values: AnyArray
    #: By the names in `core.roles`, each (n,) or (n, p).
    roles: Mapping[str, Array] = field(default_factory=dict)
    #: The number of the first row in the whole table. Only consecutive rows can be numbered by it.
    first_row: int = 0
    #: The text that each hash among the values stands for.
    texts: Mapping[float, str] = field(default_factory=dict)
    #: Above this a weight is no frequency, since the type it was given in holds no fraction there.
    max_frequency: float = math.inf
    #: Where invalid values have been taken out, or None if none has.
    invalid: InvalidMarks | None = None

    @property
    def weights(self) -> Array | None:
        """Each row's weight, (n,), or None if all weigh 1."""
        return self.roles.get("sample_weight")

    @property
    def labels(self) -> Array | None:
        """Each row's known component or −1, (n,), or None if no labels were given."""
        return self.roles.get("labels")

    @property
    def column_arrays(self) -> dict[str, Array]:
        """The arrays, (n, p), of the roles that hold columns of the input, such as predictors."""
        arrays = self.roles.items()
        return {name: a for name, a in arrays if a.ndim == 2 and not role_named(name).is_copy}

    def joined_columns(self) -> AnyArray:
        """Return the values, followed by the columns of any roles such as predictors."""
        arrays = self.column_arrays
        return np.hstack([self.values, *arrays.values()]) if arrays else self.values

    def weights_or_ones(self) -> Array:
        """Return each row's weight, (n,), on the device that holds the values."""
        weights = self.weights
        return namespace(self.values).ones(len(self)) if weights is None else weights

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: slice | Array) -> "Rows":
        """Return the rows that a slice, a mask or an array of positions picks."""
        roles = {name: array[index] for name, array in self.roles.items()}
        offset = (index.start or 0) if isinstance(index, slice) else 0
        return Rows(
            values=self.values[index],
            roles=roles,
            first_row=self.first_row + offset,
            texts=self.texts,
            max_frequency=self.max_frequency,
            invalid=self.invalid and self.invalid[index],
        )

    def select(self, mask: Array) -> "Rows":
        """Return the rows that a mask selects, without a copy if it selects all."""
        return self if mask.all() else self[mask]

    def leaf(self, start: int, stop: int) -> "Rows":
        """Return the rows from `start` to `stop`, with each role converted to the type it needs."""
        roles = {
            name: role_named(name).convert(array[start:stop])
            for name, array in self.roles.items()
            if role_named(name).dtype is not None
        }
        return Rows(
            values=self.values[start:stop],
            roles=roles,
            first_row=self.first_row + start,
            texts=self.texts,
            max_frequency=min(self.max_frequency, _max_frequency(self.weights)),
            invalid=self.invalid and self.invalid[start:stop],
        )

    @staticmethod
    def join(parts: Sequence["Rows"]) -> "Rows":
        """Return the rows of all parts, one part after the other. They must have the same roles."""
        first = parts[0]
        if len(parts) == 1:
            return first
        return replace(
            first,
            values=concatenate([part.values for part in parts]),
            roles={name: concatenate([part.roles[name] for part in parts]) for name in first.roles},
            texts={key: text for part in parts for key, text in part.texts.items()},
            invalid=InvalidMarks.join([part.invalid for part in parts], list(map(len, parts))),
        )

    def map(self, function: Callable[[Array], Array]) -> "Rows":
        """Apply a function, such as a move to another device, to the values and to each role."""
        roles = {name: function(array) for name, array in self.roles.items()}
        return self._with(function(self.values), roles)

    def with_values(self, values: Array) -> "Rows":
        """Return the same rows with other values."""
        return self._with(values, self.roles)

    def with_roles(self, **changes: Array | None) -> "Rows":
        """Return the same rows with these roles set, or removed where None is given."""
        roles = {**self.roles, **changes}
        return self._with(self.values, {name: a for name, a in roles.items() if a is not None})

    def _with(self, values: Array, roles: Mapping[str, Array]) -> "Rows":
        """Return the same rows with these arrays. Each leaf calls this, and `replace` is slow."""
        return Rows(values, roles, self.first_row, self.texts, self.max_frequency, self.invalid)

    def split_columns(self, column_roles: ColumnRoles | None) -> "Rows":
        """Move the columns at these positions from the values to their roles, and drop the rest."""
        if column_roles is None:
            return self
        # Unlike indexing, `take` gives C order, which every pass would otherwise have to restore.
        roles = {name: self.values.take(js, axis=1) for name, js in column_roles.roles.items()}
        return self.with_values(self.values.take(column_roles.values, axis=1)).with_roles(**roles)

    def view(self, row_roles: Sequence[str]) -> FamilyInput:
        """Return what a family with these `row_roles` takes: `Rows`, or else the bare values."""
        if not row_roles:
            return self.values
        return Rows(self.values, {name: self.roles[name] for name in row_roles})

    def digest(self) -> int:
        """Return a hash of the user's data, before any preprocessing. Checkpoints store it."""
        values = self.roles.get("raw_hashes", self.values)
        hashed = [name for name, role in ROLES.items() if role.is_hashed and name in self.roles]
        return hash_arrays(values, *(self.roles[name] for name in hashed))

    def __sizeof__(self) -> int:
        """Tell a Dask worker what holding these rows costs."""
        return sum(int(array.nbytes) for array in (self.values, *self.roles.values()))


def _max_frequency(weights: Array | None) -> float:
    """Return the size above which these weights' type has no fractions, or else infinity.

    Such a weight is whole without being a count. Areas and volumes get that large in float32, but
    not in float64.
    """
    if weights is None or weights.dtype.kind != "f" or weights.dtype.itemsize >= 8:
        return math.inf
    return 2.0 ** (np.finfo(weights.dtype).nmant + 1)


def hash_arrays(*arrays: AnyArray) -> int:
    """Return one hash of the values of dense or sparse arrays, whatever their layout."""
    hashed = xxh3_64()
    for array in arrays:
        parts = getattr(array, "hashed_arrays", [array])  # as the members of groups have
        for part in [array.data, array.indices, array.indptr] if is_sparse(array) else parts:
            hashed.update(np.ascontiguousarray(to_host(part)).reshape(-1).view(np.uint8).data)
    return hashed.intdigest()
