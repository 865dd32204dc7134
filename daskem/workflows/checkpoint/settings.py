"""The settings that decide a fit's result, as the text that a checkpoint stores and compares."""

import json
from dataclasses import MISSING, fields
from typing import Any

import numpy as np

from daskem.storage import records
from daskem.storage.archive import checksum, split

#: These settings change no bit of a fit.
_HARMLESS = {
    "verbose",
    "verbose_interval",
    "cache",
    "checkpoint",
    "learning_rate",
    "learning_decay",
}


def settings_of(estimator: Any, prefix: str = "") -> dict[str, Any]:
    """Return what decides a fit's result. A generator's state does not: the seed is stored."""
    settings: dict[str, Any] = {f"{prefix}class": type(estimator).__name__}
    for name, value in estimator.get_params(deep=False).items():
        if name == "estimator":
            settings |= settings_of(value, "estimator__")
        elif name not in _HARMLESS:
            drawn = isinstance(value, np.random.Generator | np.random.RandomState)
            settings[prefix + name] = None if drawn else value
    return settings


def spelt(value: Any) -> str:
    """Return a setting as JSON text, followed by a hash of its arrays if it has any."""
    plain, arrays = split(records.flatten(value))
    return json.dumps(plain, ensure_ascii=False) + f" #{checksum(None, arrays)}" * bool(arrays)


def same_setting(stored: str, given: str) -> bool:
    """Tell whether two results of `spelt` mean the same, perhaps in different releases."""
    return stored == given or _parsed(stored) == _parsed(given)


def _parsed(text: str) -> tuple[Any, str]:
    value, end = json.JSONDecoder(object_hook=_with_defaults).raw_decode(text)
    return value, text[end:]


def _with_defaults(record: dict[str, Any]) -> dict[str, Any]:
    """Add the fields that a family, prior or step has gained since its record was written."""
    if (stored := records.class_of(record)) is None:
        return record
    defaults = {
        stored.keys.get(field.name, field.name): field.default
        for field in fields(stored.cls)
        if field.default is not MISSING
    }
    return record | {"fields": split(records.flatten(defaults))[0] | record["fields"]}
