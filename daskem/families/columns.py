"""Which columns of X a family, and each family inside it, takes, and which of them hold levels.

These functions also work before `for_columns`, while a family names its columns as the user did.
"""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

from daskem.core.columns.schema import Schema
from daskem.errors import ArgumentError
from daskem.families import capabilities
from daskem.families.capabilities import AnyFamily


def named_columns(family: AnyFamily) -> list[Any]:
    """Return the labels or positions of the columns that a family gives to its members."""
    return [column for columns, _ in _column_groups(family) for column in columns]


def categorical_columns(family: AnyFamily) -> list[Any]:
    """Return the label or position of each column that the family takes as categorical.

    A family that takes all its columns so gives [0], since it does not know how many there are.
    """
    if capabilities.column_levels(family) is not None:
        return [0]
    groups = [columns for columns, member in _column_groups(family) if categorical_columns(member)]
    return [column for columns in groups for column in columns]


def categorical_levels(family: AnyFamily, schema: Schema) -> dict[int, Sequence[Any]]:
    """Return the levels of each categorical column, by position. Unknown levels are empty."""
    n_columns = len(schema.names)
    levels = capabilities.column_levels(family)
    if levels is not None:
        return dict(zip(range(n_columns), levels or [()] * n_columns, strict=False))
    return {
        positions[j]: levels
        for positions, member in _column_groups_by_position(family, schema)
        for j, levels in categorical_levels(member, schema.take(positions)).items()
    }


def chosen_columns(family: AnyFamily, schema: Schema) -> set[int]:
    """Return the positions of the columns that the user chose, with a family or with levels."""
    all_columns = set(range(len(schema.names)))
    if len(capabilities.column_levels(family) or ()) == len(all_columns):
        return all_columns
    if capabilities.column_roles(family) is not None:
        return all_columns  # the family itself ignores those that it does not name
    if any(isinstance(column, Integral) for column in named_columns(family)):
        return all_columns  # to leave a column out would move the positions
    return {j for positions, _ in _column_groups_by_position(family, schema) for j in positions}


def whole_columns(family: AnyFamily, schema: Schema) -> set[int]:
    """Return the positions of the columns whose values are all whole numbers."""
    if family.has_whole_values:
        return set(range(len(schema.names)))
    return {
        positions[j]
        for positions, member in _column_groups_by_position(family, schema)
        for j in whole_columns(member, schema.take(positions))
    }


def member_schemas(family: AnyFamily, schema: Schema) -> dict[str, tuple[AnyFamily, Schema]]:
    """Return each member with its columns, by its prefix. `for_columns` must have been called."""
    composition = capabilities.composition(family)
    if composition is None:
        return {}
    groups = composition.columns or [range(len(schema.names))] * len(composition.members)
    pairs = zip(composition.members.items(), groups, strict=True)
    return {prefix: (member, schema.take(group)) for (prefix, member), group in pairs}


def _column_groups(family: AnyFamily) -> list[tuple[Sequence[Any], AnyFamily]]:
    """Return each member with its group of columns, or [] unless the members divide the columns."""
    composition = capabilities.composition(family)
    if composition is None or composition.columns is None:
        return []
    return list(zip(composition.columns, composition.members.values(), strict=True))


def _column_groups_by_position(
    family: AnyFamily, schema: Schema
) -> list[tuple[list[int], AnyFamily]]:
    """Return the positions of each member's columns with that member, if the schema has them."""
    parts = _column_groups(family)
    try:
        groups = schema.find_groups([columns for columns, _ in parts]) if parts else []
    except ArgumentError:  # the columns may be those after preprocessing; if not, the fit says so
        return []
    return [(group, member) for group, (_, member) in zip(groups, parts, strict=True)]
