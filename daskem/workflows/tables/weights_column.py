"""A model that was fitted with a column of weights uses that column again."""

from typing import Any

from daskem.errors import DataError
from daskem.inputs.cubes.layout import is_dataset, is_xarray
from daskem.inputs.frames import as_frame, is_frame
from daskem.io.file_table import FileTable


def resolve_weights(
    X: Any, sample_weight: Any, remembered: str | None, required: bool = False
) -> tuple[Any, str | None]:
    """Return the weights to use for X, and the name of their column if they have one.

    With `sample_weight=None` they are the `remembered` column, if X has it. If they are `required`,
    a table of named columns must have it. `sample_weight=False` asks for no weights.
    """
    if sample_weight is False:
        return None, None
    if sample_weight is not None or remembered is None:
        return sample_weight, sample_weight if isinstance(sample_weight, str) else None
    if isinstance(X, FileTable):
        if any(column.name.casefold() == remembered.casefold() for column in X.all_columns):
            return remembered, remembered
    elif is_xarray(X):
        if remembered in X.coords or (is_dataset(X) and remembered in X):
            return remembered, remembered
    else:
        frame = as_frame(X)
        if not is_frame(frame):
            return None, None
        if remembered in frame.columns:
            return frame[remembered], remembered
    if required:
        raise DataError(
            f"The model was fitted with the weights in column {remembered!r}, which X lacks. Name "
            "the weights, or say that there are none, with sample_weight=False or --weights ''."
        )
    return None, None
