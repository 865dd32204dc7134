"""Users' own families, parameters and statistics, whose code no file holds."""

import sys
from collections.abc import Iterator, Mapping
from copy import copy
from itertools import cycle
from typing import Any

from daskem.families import capabilities
from daskem.families.base import Family


def families_in(value: Any) -> Iterator[Family[Any, Any]]:
    """Yield every family in a value: itself, its members, or those in a list or a dict."""
    if isinstance(value, Family):
        yield value
        yield from families_in(capabilities.members(value))
    elif isinstance(value, Mapping):
        yield from families_in(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from families_in(item)


def is_custom(family: Family[Any, Any]) -> bool:
    """Tell whether a family's class is the user's own, and not one of daskem's."""
    return not type(family).__module__.startswith("daskem.")


class CustomClasses:
    """The user's own classes that a file may name: some families, and the classes beside them."""

    def __init__(self, families: Any = ()) -> None:
        """Take the user's own from among these families and their members."""
        self.instances = [family for family in families_in(families) if is_custom(family)]
        self.families = {type(family).__name__: family for family in self.instances}

    def find_owner(self, name: str, value: Any) -> int | None:
        """Return the position of the instance whose attribute `name` is this very value, if any."""
        owns = [vars(family).get(name) is value for family in self.instances]
        return owns.index(True) if any(owns) else None

    def find_class(self, name: str) -> type | None:
        """Return the class of this name among the families, their parameters and their modules.

        Nothing is imported, and a class that such a module has only imported does not count.
        """
        for family in self.families.values():
            for cls in (type(family), getattr(family, "params_type", None)):
                if cls is not None and cls.__name__ == name:
                    return cls
            module = type(family).__module__
            cls = getattr(sys.modules.get(module), "__dict__", {}).get(name)
            if isinstance(cls, type) and cls.__module__ == module:
                return cls
        return None

    def restore_family(self, name: str, attributes: Mapping[str, Any]) -> Family[Any, Any]:
        """Return a copy of the family of this name, with its stored attributes.

        The copy keeps what no file can hold, such as functions.
        """
        family = copy(self._template(name))
        for key, value in attributes.items():
            was_tuple = isinstance(value, list) and isinstance(vars(family).get(key), tuple)
            vars(family)[key] = tuple(value) if was_tuple else value
        return family

    def restore_value(self, name: str, attributes: Mapping[str, Any]) -> Any:
        """Return parameters or statistics of the class of this name, with their stored attributes.

        The constructor is not called: it may take other arguments, and a file must run no code.
        """
        cls = self.find_class(name)
        if cls is None:
            raise LookupError(f"no class {name} is defined beside the family")
        value: Any = object.__new__(cls)
        vars(value).update(attributes)
        return value

    def _template(self, name: str) -> Family[Any, Any]:
        """Return the user's family from which the next stored one of this name is restored."""
        return self.families[name]


class ModelFamilies(CustomClasses):
    """The user's own families in one model, in which several parts may have the same class.

    Such parts may hold different functions, so each is restored from its own family, in order.
    """

    def __init__(self, families: Any) -> None:
        """Take the model's family, or a list of the user's own among its parts."""
        super().__init__(families)
        self._in_turn = {
            name: cycle([part for part in self.instances if type(part).__name__ == name])
            for name in self.families
        }

    def _template(self, name: str) -> Family[Any, Any]:
        """Return the user's next family of this name, in the order of the model's parts."""
        return next(self._in_turn[name])
