"""Finding a family's optional methods, without mistaking a user's attribute for one of them."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def find_method(
    family: object, hook: Callable[Concatenate[Any, Arguments], Result]
) -> Callable[Arguments, Result] | None:
    """Return the family's bound method that implements a protocol's `hook`, or else None.

    A field or a property of the same name is passed over, even if it hides an inherited method.
    """
    cls: type = type(family)
    depth = _depth_of_method(cls, hook.__name__)
    if depth is None:
        return None
    return vars(cls.__mro__[depth])[hook.__name__].__get__(family, cls)


def find_shortcut(
    family: object, hook: Callable[Concatenate[Any, Arguments], Result]
) -> Callable[Arguments, Result] | None:
    """Return a method that stands in for `log_density` and `statistics`, if it is still valid.

    The result is None if the family lacks the method, or if it inherits the method from a class
    whose `log_density`, `statistics` or `summarize` it overrides.
    """
    cls: type = type(family)
    return find_method(family, hook) if _is_valid_shortcut(cls, hook.__name__) else None


@lru_cache(4096)
def _is_valid_shortcut(cls: type, name: str) -> bool:
    """Return whether a class has this method, and overrides no step of the E-step below it."""
    depth = _depth_of_method(cls, name)
    if depth is None:
        return False
    subclasses = cls.__mro__[:depth]
    if any(_defines_method(each, "summarize") for each in subclasses):
        return False
    return not any({"log_density", "statistics"} & vars(each).keys() for each in subclasses)


@lru_cache(4096)
def _depth_of_method(cls: type, name: str) -> int | None:
    """Return the position in the method resolution order of the first class with such a method."""
    for depth, base in enumerate(cls.__mro__):
        if Protocol not in base.__bases__ and _defines_method(base, name):
            return depth
    return None


def _defines_method(cls: type, name: str) -> bool:
    """Return whether a class's own body has a method, and not a field, of this name."""
    if name in vars(cls).get("__dataclass_fields__", ()):
        return False
    attribute = vars(cls).get(name)
    is_function = callable(attribute) and hasattr(attribute, "__get__")
    return is_function or isinstance(attribute, classmethod)
