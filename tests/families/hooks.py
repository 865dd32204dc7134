"""The names of all the optional methods that a family may define."""

from typing import Protocol

from daskem.families import capabilities

PROTOCOLS = [
    cls
    for cls in vars(capabilities).values()
    if isinstance(cls, type) and Protocol in cls.__bases__
]
HOOKS = [name for cls in PROTOCOLS for name in vars(cls) if not name.startswith("_")]
