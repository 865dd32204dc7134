"""Say in which columns, and at which values, components have collapsed."""

from collections.abc import Sequence

import numpy as np

from daskem.errors import format_list
from daskem.kernels.arrays import Array

_MAX_COMPONENTS = 3  # that one warning describes


def describe_single_values(is_single: Array, values: Array, columns: Sequence[str]) -> str:
    """Return a sentence, with a space after it, for each component that has a marked column.

    `is_single`, (K, d), marks where all of a component's rows have its entry of `values`, (K, d).
    """
    sentences = []
    for k in np.flatnonzero(is_single.any(axis=1))[:_MAX_COMPONENTS]:
        places = (
            f"{values[k, j]:.7g} in column {columns[j]}"
            for j in np.flatnonzero(is_single[k]).tolist()
        )
        sentences.append(f"Component {k} holds only {format_list(places, str)}. ")
    return "".join(sentences)
