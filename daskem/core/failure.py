"""An error that is carried as a value, so that the work beside it can go on."""

from dataclasses import dataclass

from daskem.errors import DaskemError


@dataclass(frozen=True)
class Failure:
    """An error in place of a result or a state."""

    error: DaskemError
