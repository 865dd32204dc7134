"""The state of a fit as a plain record, and back, to the bit."""

import sys
from collections.abc import Iterable, Mapping
from copy import copy
from typing import Any

import numpy as np

from daskem import errors
from daskem.errors import CheckpointError
from daskem.families.base import Family
from daskem.kernels.arrays import SparseRows
from daskem.storage.names import BY_CLASS, BY_TAG
from daskem.storage.records import with_members


class States:
    def __init__(self, families: Iterable[Family[Any, Any]]) -> None:
        """A user's own classes are looked for beside these families, and are never imported."""
        own = [each for each in with_members(families) if not _is_ours(type(each))]
        self.own_families = sorted({type(each).__name__ for each in own})
        self._families = {f"own.{type(each).__name__}": each for each in own}
        beside = [cls for each in own for cls in _neighbours(type(each))]
        self._own_classes = {f"own.{cls.__name__}": cls for cls in beside}
        self._own_tags = {cls: tag for tag, cls in self._own_classes.items()}

    def flatten(self, value: Any) -> Any:
        match value:
            case np.generic():
                return {"$number": [value.dtype.str, value.item()]}
            case None | int() | float() | str() | np.ndarray():
                return value
            case list():
                return list(map(self.flatten, value))
            case tuple() if not hasattr(value, "_fields"):
                return {"$tuple": list(map(self.flatten, value))}
            case Mapping():
                return {"$map": [list(map(self.flatten, item)) for item in value.items()]}
            case errors.DaskemError():
                kind = next(c for c in type(value).__mro__ if c.__name__ in errors.__all__)
                return {"$error": [kind.__name__, str(value)]}
            case SparseRows():
                return {"$sparse": [value.data, value.indices, value.indptr, value.shape]}
        if stored := BY_CLASS.get(type(value)):
            values = stored.values_of(value).items()
            return {"$object": stored.tag, "fields": {k: self.flatten(v) for k, v in values}}
        if (name := self._own_tags.get(type(value))) is None or not hasattr(value, "__dict__"):
            raise CheckpointError(
                f"A checkpoint cannot hold a {type(value).__name__}. Make it a dataclass of "
                "arrays, defined in the family's own module."
            )
        fields = {}
        for key, item in vars(value).items():
            try:
                fields[key] = self.flatten(item)
            except CheckpointError:
                if name not in self._families:  # whose code the user passes in again
                    raise
        return {"$object": name, "fields": fields}

    def restore(self, value: Any) -> Any:
        match value:
            case list():
                return list(map(self.restore, value))
            case {"$number": [dtype, number]}:
                return np.dtype(dtype).type(number)
            case {"$tuple": items}:
                return tuple(self.restore(items))
            case {"$map": items}:
                return dict(self.restore(items))
            case {"$error": [kind, message]}:
                return getattr(errors, kind)(message)
            case {"$sparse": [*parts, shape]}:
                return SparseRows(tuple(parts), shape=shape)
            case {"$object": name, "fields": fields}:
                values = {key: self.restore(item) for key, item in fields.items()}
                if name in BY_TAG:
                    return BY_TAG[name].build(values)
                # A user's class may have any constructor, so only its attributes are set.
                given = self._families.get(name)
                made = object.__new__(self._own_classes[name]) if given is None else copy(given)
                vars(made).update(values)
                return made
        return value


def _is_ours(cls: type) -> bool:
    return cls.__module__.startswith("daskem.")


def _neighbours(cls: type) -> list[type]:
    found = getattr(sys.modules.get(cls.__module__), "__dict__", {}).values()
    near = [each for each in found if isinstance(each, type) and each.__module__ == cls.__module__]
    return [each for each in (*near, cls, getattr(cls, "params_type", cls)) if not _is_ours(each)]
