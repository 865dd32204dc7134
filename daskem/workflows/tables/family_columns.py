"""What the user's `family` argument says about the columns of X."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

from daskem.core.schema import Schema
from daskem.errors import ArgumentError
from daskem.families import Categorical, Product, capabilities
from daskem.inputs.levels import Levels


def chosen_columns(family: Any, schema: Schema) -> set[int]:
    """Return the columns that the user chose, by giving each a family or its levels."""
    everything = set(range(len(schema.names)))
    if isinstance(family, Categorical) and len(family.levels or ()) == len(everything):
        return everything
    if capabilities.column_roles(family) is not None:
        return everything  # it ignores the columns that it does not name
    if not isinstance(family, Product):
        return set()
    if any(isinstance(column, Integral) for own, _ in family.parts for column in own):
        return everything  # to leave a column out would move the positions
    return {j for positions in _parts_in(family, schema) for j in positions}


def categorical_levels(family: Any, schema: Schema) -> Levels:
    """Return the position of each categorical column, with its levels if they are known."""
    if isinstance(family, Categorical):
        levels = family.levels or [()] * len(schema.names)
        return dict(zip(range(len(schema.names)), levels, strict=False))
    if not isinstance(family, Product):
        return {}
    return {
        positions[j]: levels
        for positions, part in zip(
            _parts_in(family, schema), capabilities.members(family), strict=False
        )
        for j, levels in categorical_levels(part, schema.take(positions)).items()
    }


def categorical_columns(family: Any) -> Iterator[Any]:
    """Yield each categorical column's name or position. A whole family of them gives only 0."""
    if isinstance(family, Categorical):
        yield 0
    elif isinstance(family, Product):
        for columns, part in family.parts:
            if any(True for _ in categorical_columns(part)):
                yield from columns


def _parts_in(family: Product, schema: Schema) -> list[list[int]]:
    """Return the positions of each part's columns, or nothing if the schema lacks some."""
    try:
        return family.positions_in(schema)
    except ArgumentError:  # its columns may be those after preprocessing; if not, the fit says so
        return []
