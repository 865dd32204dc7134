"""Reduce the settings of a search's candidates to the short values that tell them apart."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

from dask.base import tokenize

from daskem.workflows.fitting.ranking import Grid

_MAX_VALUE_LENGTH = 50  # in characters; a longer value is called by its number among the options


def distinguishing_settings(grid: Grid) -> Grid:
    """Return the grid with each object, such as a family, replaced by those parts that vary.

    So two `Product` families that differ only deep inside become `{"covariance": "full"}` and
    `{"covariance": "diag"}`. Different values never get the same description.
    """
    described: list[dict[str, Any]] = [{} for _ in grid]
    for name in dict.fromkeys(name for point in grid for name in point):
        positions = [i for i, point in enumerate(grid) if name in point]
        descriptions = _describe_options(name, [grid[i][name] for i in positions])
        for i, description in zip(positions, descriptions, strict=True):
            # A family's own setting may have the name of one of the estimator's.
            described[i] |= {
                key if key == name or key not in grid[i] else f"{name}__{key}": value
                for key, value in description.items()
            }
    return described


def _describe_options(name: str, values: Sequence[Any]) -> list[dict[str, Any]]:
    """Return what distinguishes each value of one setting from its other values."""
    parts = [dict(_parts_of(value, (name,))) for value in values]
    variants: dict[tuple[Any, ...], set[str]] = {}
    for own in parts:
        for path, part in own.items():
            variants.setdefault(path, set()).add(tokenize(part))
    varying = {path for path, tokens in variants.items() if len(tokens) > 1}
    descriptions = [_by_last_name(own, varying or {(name,)}) for own in parts]
    identities = [tokenize(list(own.items())) for own in parts]
    is_short = all(len(repr(x)) <= _MAX_VALUE_LENGTH for d in descriptions for x in d.values())
    if is_short and len(set(map(repr, descriptions))) == len(set(identities)):
        return descriptions
    options = list(dict.fromkeys(identities))
    return [{name: f"option {options.index(identity) + 1}"} for identity in identities]


def _parts_of(value: Any, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Yield the plain values inside a setting with their paths. An object gives its class."""
    if is_dataclass(value):
        yield path, type(value).__name__
        for field in fields(value):
            if field.repr:
                yield from _parts_of(getattr(value, field.name), (*path, field.name))
    elif isinstance(value, list | tuple) and _holds_objects(value):
        for i, item in enumerate(value):
            yield from _parts_of(item, (*path, i))
    else:
        yield path, value


def _holds_objects(value: Any) -> bool:
    """Return whether a value is a dataclass, or a list or tuple with one somewhere inside."""
    is_sequence = isinstance(value, list | tuple)
    return any(map(_holds_objects, value)) if is_sequence else is_dataclass(value)


def _by_last_name(parts: Mapping[tuple[Any, ...], Any], paths: set[Any]) -> dict[str, Any]:
    """Return the parts at these paths by their field's name, in a list if one name has several."""
    found: dict[str, dict[str, Any]] = {}
    for path, part in parts.items():
        if path in paths:
            name = next(step for step in reversed(path) if isinstance(step, str))
            found.setdefault(name, {})[tokenize(part)] = part
    distinct = {name: list(by_token.values()) for name, by_token in found.items()}
    return {name: values[0] if len(values) == 1 else values for name, values in distinct.items()}
