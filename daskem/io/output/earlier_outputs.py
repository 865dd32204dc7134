"""Outputs of releases before 0.3 do not record their kind, so their columns have to show it."""

import re
import warnings

from daskem.inputs.identifiers import is_named_like_identifier
from daskem.io.output.batches import Kind
from daskem.io.paths import FilePath
from daskem.io.readers import read

_RESULT = re.compile(r"label|log_density|percentile|anomaly|(top_label|(top_)?probability)_\d+")


def kind_by_columns(place: FilePath) -> Kind | None:
    """Return the kind of an output, or None if it has both labels and what may be data."""
    with warnings.catch_warnings(action="ignore"):
        sheet = read(place)  # type: ignore[arg-type]
    if not sheet.named:  # a `.npy` file, in which only labels are a vector
        return "predictions" if sheet.stored[0].index is None else "data"
    if all(column.name != "label" for column in sheet.stored):
        return "data"
    others = [column for column in sheet.stored if not _RESULT.fullmatch(column.name)]
    are_keys = all(not c.dtype or is_named_like_identifier(c.name) for c in others)
    return "predictions" if are_keys else None
