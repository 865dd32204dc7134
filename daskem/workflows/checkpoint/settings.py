"""The settings that decide a fit's result, as a checkpoint stores and compares them."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from daskem.em.initialization.seeding import Seeding
from daskem.storage.archive import checksum, join_arrays, split_arrays
from daskem.storage.custom import CustomClasses
from daskem.storage.encoding import Codec
from daskem.storage.names import MODEL_CLASSES

#: These settings change no bit of a fit, so they may differ from one run to the next.
_FREE_SETTINGS = {
    "cache",
    "checkpoint",
    "learning_decay",
    "learning_rate",
    "verbose",
    "verbose_interval",
}


class CheckpointSettings:
    """The settings of one run. `records` has the record of each that decides the result."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        """Take the settings by name. A search names its estimator's as `estimator__tol`."""
        self._codec = Codec(MODEL_CLASSES, CustomClasses(settings))
        decisive = {
            name: _without_generator(value)
            for name, value in settings.items()
            if name.removeprefix("estimator__") not in _FREE_SETTINGS
        }
        self.records: dict[str, Any] = self._normalize(self._codec.encode(decisive))

    def difference_from(self, stored: Mapping[str, Any]) -> tuple[str, str, str] | None:
        """Return the name of a setting that differs from its stored record, and both as text."""
        for name, record in self.records.items():
            if name in stored and not self._restores_to(stored[name], record):
                return name, _to_text(stored[name]), _to_text(record)
        return None

    def _restores_to(self, stored: Any, record: Any) -> bool:
        """Return whether a stored setting, once restored, has the value of one of this run's."""
        try:
            return _are_equal(self._normalize(stored), record)
        except (LookupError, TypeError, ValueError):  # such as a family that this run lacks
            return False

    def _normalize(self, record: Any) -> Any:
        """Return the record that this release would read back for the value that a record holds.

        Restoring the value gives a family, prior or step the default of any field that it has
        gained since the record was written.
        """
        manifest, arrays = split_arrays(self._codec.encode(self._codec.decode(record)))
        return join_arrays(manifest, arrays.__getitem__)


def start_hash(seeding: Seeding) -> str:
    """Return a hash of the weights and the parameters that a warm start begins with."""
    _, arrays = split_arrays([seeding.weights, seeding.fields])
    return checksum(None, arrays)


def _without_generator(value: Any) -> Any:
    """Return None for a random generator, since the seed is stored instead, or else the value."""
    return None if isinstance(value, np.random.Generator | np.random.RandomState) else value


def _are_equal(a: Any, b: Any) -> bool:
    """Return whether two records hold the same values. NaN equals NaN."""
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_are_equal(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_are_equal, a, b))
    if np.shape(a) != np.shape(b):
        return False
    return bool(np.all((a == b) | ((a != a) & (b != b))))


def _to_text(record: Any) -> str:
    """Return a record as JSON text for a message, with a hash in place of its arrays' values."""
    manifest, arrays = split_arrays(record)
    text = json.dumps(manifest, ensure_ascii=False)
    return f"{text} #{checksum(None, arrays)}" if arrays else text
