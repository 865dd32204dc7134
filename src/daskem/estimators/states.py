"""A strategy's state as a plain record, and back, to the bit.

The classes and fields named here are the checkpoint's format: see `docs/formats.md`.
"""

import sys
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from functools import cache
from typing import Any

import numpy as np

from daskem import errors, preprocessing, priors
from daskem.em import (
    acceleration,
    backtracking,
    calibration,
    drawn,
    model,
    percentiles,
    preview,
    textbook,
    together,
    weighting,
    weights,
)
from daskem.engine import draw, preparation, sampling, survey
from daskem.errors import CheckpointError
from daskem.estimators import candidates, criteria, fitting
from daskem.estimators.records import with_members
from daskem.families import categorical, moments, sample, statistics
from daskem.families.base import Family, Summary
from daskem.kernels.arrays import SparseRows

_STATES = (
    *(fitting.Progress, candidates.Candidacy, criteria.Trial, together.Failure, textbook.Run),
    *(model.Model, Summary, acceleration.Trail, backtracking.Retreat, preview.Preview),
    *(drawn.Drawn, draw.Draw, draw.Lottery, sampling.Drawing, sampling.Scouting, survey.Census),
    *(statistics.Sums, statistics.Joined, statistics.Several),
    *(moments.Moments, moments.Pooled, sample.Ranges, categorical.Seen, percentiles.Sketch),
    *(preparation.FittedSteps, weighting.WeightTotals),
    *(calibration.Calibration, calibration.CalibrationSample),
)


class States:
    def __init__(self, families: Iterable[Family[Any, Any]]) -> None:
        """A user's own classes are looked for beside these families, and are never imported."""
        own = [each for each in with_members(families) if not _is_ours(type(each))]
        self.own_families = sorted({type(each).__name__ for each in own})
        self._families = {f"own.{type(each).__name__}": each for each in own}
        beside = {f"own.{cls.__name__}": cls for each in own for cls in _neighbours(type(each))}
        self._classes = _our_classes() | beside
        self._names = {cls: name for name, cls in self._classes.items()}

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
        if (name := self._names.get(type(value))) is None or not hasattr(value, "__dict__"):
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
                given = self._families.get(name)
                made = object.__new__(self._classes[name]) if given is None else copy(given)
                vars(made).update({key: self.restore(item) for key, item in fields.items()})
                return made
        return value


@cache
def _our_classes() -> dict[str, type]:
    families = list(_descendants(Family))
    groups = {
        "state": _STATES,
        "family": families,
        "params": [cls.params_type for cls in families if hasattr(cls, "params_type")],
        "prior": [getattr(priors, name) for name in priors.__all__],
        "step": [getattr(preprocessing, name) for name in preprocessing.__all__],
        "rule": list(_descendants(weights.WeightRule)),
    }
    return {f"{group}.{cls.__name__}": cls for group, classes in groups.items() for cls in classes}


def _descendants(base: Any) -> Iterator[Any]:
    for cls in filter(_is_ours, base.__subclasses__()):
        yield cls
        yield from _descendants(cls)


def _is_ours(cls: type) -> bool:
    return cls.__module__.startswith("daskem.")


def _neighbours(cls: type) -> list[type]:
    found = getattr(sys.modules.get(cls.__module__), "__dict__", {}).values()
    near = [each for each in found if isinstance(each, type) and each.__module__ == cls.__module__]
    return [each for each in (*near, cls, getattr(cls, "params_type", cls)) if not _is_ours(each)]
