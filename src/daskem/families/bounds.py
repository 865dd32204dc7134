"""The range check that parameters share."""

from collections.abc import Mapping

import numpy as np

from daskem.errors import ArgumentError
from daskem.kernels.arrays import Array


def check_bounds(fields: Mapping[str, Array], name: str, low: float, high: float) -> None:
    """Raise if the field is present and has an entry that is not finite and in [low, high]."""
    values = np.asarray(fields.get(name, ()))
    outside = np.argwhere(~(np.isfinite(values) & (values >= low) & (values <= high)))
    if len(outside):
        place = outside[0].tolist()
        wanted = "finite" if low == -np.inf else f"finite and in [{low}, {high}]"
        raise ArgumentError(
            f"{name} must be {wanted}, but {name}{place} is {values[*place]}. Correct that entry."
        )
