"""Estimators as plain records, and back. A record names only classes that are listed here."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from daskem import families, preprocessing, priors
from daskem.core.moments import Moments, Pooled
from daskem.core.schema import as_label
from daskem.core.statistics import Joined, Sums
from daskem.errors import ModelFileError
from daskem.families.base import Family
from daskem.storage.names import BY_CLASS, StoredClass

#: A model file marks each object with its kind, and holds only these classes of each kind.
_KNOWN = {
    "$family": {getattr(families, name) for name in families.__all__ if "Family" not in name},
    "$prior": {getattr(priors, name) for name in priors.__all__},
    "$step": {getattr(preprocessing, name) for name in preprocessing.__all__},
    "$statistics": {Sums, Moments, Pooled, Joined},
}
#: There the kind replaces the first part of the class's tag.
_MODEL_TAGS = {
    cls: (kind, BY_CLASS[cls].tag.partition(".")[2])
    for kind, classes in _KNOWN.items()
    for cls in classes
}
_BY_MODEL_TAG = {tag: BY_CLASS[cls] for cls, tag in _MODEL_TAGS.items()}
_BIT_GENERATORS = {
    name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
}


def of_estimator(estimator: Any) -> dict[str, Any]:
    # `labels_` is as long as the data, and is no part of the model.
    fitted = {k: v for k, v in vars(estimator).items() if k.endswith("_") and k != "labels_"}
    if not _is_known(fitted.get("statistics_")):  # a user's own kind, whose code is not saved
        fitted.pop("statistics_", None)
    if "params_" in fitted:
        if fields := estimator.family_.fields(estimator.params_):
            estimator.family_.build(fields)  # or `load` would be the first to find that it cannot
        fitted["params_"] = fields or estimator.params_
    # Nor is where it ran: a URL may hold credentials, and the next machine may have no GPU.
    settings = estimator.get_params(deep=False) | {"device": "auto", "checkpoint": None}
    ours = next(cls for cls in type(estimator).__mro__ if cls.__module__.startswith("daskem."))
    names = ours._get_param_names()  # type: ignore[attr-defined]
    return {
        "estimator": ours.__name__,
        "settings": {name: flatten(settings[name], labels=True) for name in names},
        "fitted": flatten(fitted),
    }


def to_estimator(cls: Any, record: Mapping[str, Any], given: Sequence[Family[Any, Any]]) -> Any:
    custom = {type(family).__name__: family for family in with_members(given)}
    estimator = cls(**restore(record["settings"], custom))
    fitted = {k: restore(v, custom) for k, v in record["fitted"].items() if k.endswith("_")}
    if isinstance(fitted.get("params_"), dict):
        fitted["params_"] = fitted["family_"].build(fitted["params_"])
    if "feature_names_in_" in fitted:
        fitted["feature_names_in_"] = np.array(fitted["feature_names_in_"], dtype=object)
    if isinstance(fitted.get("weight_concentration_"), list):
        fitted["weight_concentration_"] = tuple(fitted["weight_concentration_"])
    vars(estimator).update(fitted)
    return estimator


def with_members(given: Any) -> Iterator[Family[Any, Any]]:
    for family in given:
        yield family
        yield from with_members(getattr(family, "members", {}).values())


def flatten(value: Any, labels: bool = False) -> Any:
    """Return a value as dicts, lists, arrays and scalars. `labels` keeps those of DataFrames."""
    if (cls := type(value)) in _MODEL_TAGS:
        kind, name = _MODEL_TAGS[cls]
        return {kind: name, "fields": flatten(BY_CLASS[cls].values_of(value), labels)}
    match value:
        case Family():  # its numbers may have come from the data; its code stays with the user
            fields = {key: item for key, item in vars(value).items() if _is_plain(item)}
            return {"$custom_family": cls.__name__, "fields": fields}
        case np.random.RandomState():
            return {"$random_state": value.get_state(legacy=False)}
        case np.random.Generator():
            return {"$generator": value.bit_generator.state}
        case Mapping():
            return {key: flatten(item, labels) for key, item in value.items()}
        case list() | tuple() | range():
            return [flatten(item, labels) for item in value]
        case pd.DataFrame() | pd.Series() if labels:
            axes = [list(map(as_label, axis)) for axis in value.axes]
            return {"$labelled": value.to_numpy(), "axes": axes}
    return value


def _is_known(stats: Any) -> bool:
    known = type(stats) in _KNOWN["$statistics"]
    return known and all(map(_is_known, getattr(stats, "parts", ())))


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_plain(item) for key, item in value.items())
    return isinstance(value, int | float | str | np.ndarray | np.generic | None)


def class_of(record: Mapping[str, Any]) -> StoredClass | None:
    """Return the class of daskem's that a record stands for, or None if it stands for none."""
    tags = _KNOWN.keys() & record.keys() if "fields" in record else set()
    return next((_BY_MODEL_TAG[tag, record[tag]] for tag in tags), None)


def restore(value: Any, custom: Mapping[str, Family[Any, Any]]) -> Any:
    """Undo `flatten`. `custom` has the user's own families by the names of their classes."""
    match value:
        case {"fields": fields} if stored := class_of(value):
            return stored.build(restore(fields, custom))
        case {"$custom_family": name, "fields": fields}:
            if name not in custom:
                raise ModelFileError(
                    f"The model's family, {name}, is not part of daskem, and a model file holds "
                    f"no code. Pass it in: load(path, family={name}(...))."
                )
            own = vars(family := copy.copy(custom[name]))
            own |= {k: tuple(v) if isinstance(own.get(k), tuple) else v for k, v in fields.items()}
            return family
        case {"$labelled": values, "axes": axes}:
            return (pd.Series if len(axes) == 1 else pd.DataFrame)(values, *axes)
        case {"$random_state": state}:
            legacy = np.random.RandomState(_BIT_GENERATORS[state["bit_generator"]]())
            legacy.set_state(state)
            return legacy
        case {"$generator": state}:
            bits = _BIT_GENERATORS[state["bit_generator"]]()
            bits.state = state
            return np.random.Generator(bits)
        case dict():
            return {key: restore(item, custom) for key, item in value.items()}
        case list():
            return [restore(item, custom) for item in value]
    return value
