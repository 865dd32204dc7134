"""A family's parameters as named fields, which is how users give them and files store them.

A composite family prefixes its members' fields, as in "0.rates". If a member's parameters are a
bare array, the prefix alone names them.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from daskem.core.parameters import Domain, Parameter
from daskem.errors import ArgumentError, ModelFileError
from daskem.families import capabilities
from daskem.families.base import Fixed
from daskem.families.capabilities import AnyFamily

_BARE = ""  # the name of parameters that are one array, and so have no fields


def parameters(family: AnyFamily, n_components: int, n_columns: int) -> dict[str, Parameter]:
    """Describe each field that the family estimates, and that a user may give as a start."""
    domains = capabilities.domains(family)
    shapes = family.shapes(n_components, n_columns)
    return {name: Parameter(shape, domains.get(name, Domain())) for name, shape in shapes.items()}


def check_fields(family: AnyFamily, fields: Mapping[str, Any]) -> None:
    """Raise `ArgumentError` if one of these well-shaped fields lies outside its domain."""
    for name, domain in capabilities.domains(family).items():
        if name in fields:
            domain.check(name, fields[name])


def check_fixed(family: AnyFamily, fixed: Fixed) -> None:
    """Raise `ArgumentError` if a field that the components share is fixed for only some of them.

    The masks must leave out any noise component.
    """
    for name, domain in capabilities.domains(family).items():
        if domain.shared and len(set(fixed.get(name, ()))) > 1:
            raise ArgumentError(
                f"With this structure the components share parts of their {name}. In fixed, list "
                "either all the components or none."
            )


def fields_of(family: AnyFamily, params: Any) -> dict[str, Any]:
    """Return a family's parameters by name. A bare array has no fields."""
    composition = capabilities.composition(family)
    if composition is None:
        return dict(getattr(params, "__dict__", {}))
    pairs = zip(composition.members.values(), composition.unpack(params), strict=True)
    per_member = [fields_of(member, part) or {_BARE: part} for member, part in pairs]
    return add_prefixes(composition.members, per_member)


def build_params(family: AnyFamily, fields: Mapping[str, Any]) -> Any:
    """Return a family's parameters, given all of their fields by name."""
    if _BARE in fields:
        return fields[_BARE]
    if composition := capabilities.composition(family):
        per_member = split_by_prefix(composition.members, fields)
        return composition.pack(list(map(build_params, composition.members.values(), per_member)))
    if not hasattr(family, "params_type"):
        raise ModelFileError(
            f"{type(family).__name__} does not name the class of its parameters, so they could "
            "not be loaded. Set its `params_type`."
        )
    return family.params_type(**fields)


def with_fields(family: AnyFamily, params: Any, fields: Mapping[str, Any]) -> Any:
    """Return the parameters with some fields replaced, and with all derived fields up to date."""
    if _BARE in fields:
        return fields[_BARE]
    if composition := capabilities.composition(family):
        members = composition.members
        per_member = split_by_prefix(members, fields)
        parts = map(with_fields, members.values(), composition.unpack(params), per_member)
        return composition.pack(list(parts))
    changes = dict(fields)
    current = fields_of(family, params) | changes
    for name, domain in capabilities.domains(family).items():
        if name in current:
            changes |= domain.derive(name, current[name])
    return replace(params, **changes) if changes else params


def add_prefixes(
    prefixes: Iterable[str], per_member: Iterable[Mapping[str, Any]]
) -> dict[str, Any]:
    """Merge one mapping for each member of a composite, with its prefix before each name."""
    pairs = zip(prefixes, per_member, strict=True)
    return {prefix + name: value for prefix, named in pairs for name, value in named.items()}


def split_by_prefix(prefixes: Iterable[str], named: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return, for each prefix, the entries whose names start with it, under the rest of those."""
    return [
        {name.removeprefix(prefix): named[name] for name in named if name.startswith(prefix)}
        for prefix in prefixes
    ]
