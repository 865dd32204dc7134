"""Turn the settings in a checkpoint of format 1 or 2 from text into records.

Each was JSON text. If it had arrays, they were left out, and " #" and a hash of them followed.
"""

import json
from collections.abc import Mapping
from typing import Any

from daskem.storage.archive import checksum, join_arrays, split_arrays

#: The settings that came after format 1 or 2, and the values that such a fit had in effect.
_LATER_SETTINGS = {
    "effective_size": None,
    "feature_dims": None,
    "invalid": "raise",
    "metric": "euclidean",
    "preprocess": None,
}


def migrate_settings(record: dict[str, Any], given: Mapping[str, Any]) -> None:
    """Rewrite a checkpoint's settings as records. `given` has those of the run that resumes it."""
    texts = record["settings"]
    _, start_hash = _parse(texts.pop("the warm start", "null"))
    record["warm_start"] = start_hash or None
    record["settings"] = {name: _to_record(text, given.get(name)) for name, text in texts.items()}
    for name, value in _LATER_SETTINGS.items():
        record["settings"].setdefault(name, value)
        record["settings"].setdefault(f"estimator__{name}", value)


def _parse(text: str) -> tuple[Any, str]:
    """Return a stored setting's JSON, and the hash of its arrays or else ""."""
    parsed, end = json.JSONDecoder().raw_decode(text)
    return parsed, text[end:].removeprefix(" #")


def _to_record(text: str, given: Any) -> Any:
    """Return the record of a stored setting, with the arrays of `given` if they have its hash.

    If they do not, the setting differs. Then it stays as text, which an error can show.
    """
    parsed, stored_hash = _parse(text)
    _, arrays = split_arrays(given)
    if stored_hash and stored_hash != checksum(None, arrays):
        return text
    return join_arrays(parsed, arrays.__getitem__)
