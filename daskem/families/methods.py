"""Finding a family's optional methods, without mistaking a user's attribute for one of them."""

import inspect
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def find_method(
    family: object, hook: Callable[Concatenate[Any, Arguments], Result]
) -> Callable[Arguments, Result] | None:
    """Return the family's bound method that implements a protocol's `hook`, or else None.

    A field, a property or a method that cannot take the hook's arguments is passed over, even if
    it hides an inherited method of that name.
    """
    cls: type = type(family)
    depth = _depth_of_method(cls, hook)
    if depth is None:
        return None
    return vars(cls.__mro__[depth])[hook.__name__].__get__(family, cls)


@lru_cache(4096)
def is_up_to_date(cls: type, shortcut: Callable[..., Any], e_step: Callable[..., Any]) -> bool:
    """Whether a class implements the hook `shortcut`, with no later change to what it stands for.

    Such a change is a subclass's `log_density`, its `statistics`, or its own hook `e_step`.
    """
    depth = _depth_of_method(cls, shortcut)
    if depth is None:
        return False
    return not any(
        {"log_density", "statistics"} & vars(subclass).keys() or _implements(subclass, e_step)
        for subclass in cls.__mro__[:depth]
    )


@lru_cache(4096)
def _depth_of_method(cls: type, hook: Callable[..., Any]) -> int | None:
    """Return the position in the method resolution order of the first class with this hook."""
    for depth, base in enumerate(cls.__mro__):
        if Protocol not in base.__bases__ and _implements(base, hook):
            return depth
    return None


def _implements(cls: type, hook: Callable[..., Any]) -> bool:
    """Whether a class's own body has a method with a hook's name that can take its arguments."""
    if hook.__name__ in vars(cls).get("__dataclass_fields__", ()):
        return False  # a function that is a field's default is not a method
    attribute: Any = vars(cls).get(hook.__name__)
    is_function = callable(attribute) and hasattr(attribute, "__get__")
    if not (is_function or isinstance(attribute, classmethod)):
        return False
    _, *arguments = inspect.signature(hook).parameters
    bound_method = attribute.__get__(object(), cls)
    try:
        inspect.signature(bound_method).bind(*arguments)
    except TypeError:
        return False
    return True
