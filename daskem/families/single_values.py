"""Say in which columns, and at which values, components have collapsed."""

from collections.abc import Sequence

import numpy as np

from daskem.errors import format_count
from daskem.kernels.arrays import Array

_MAX_COMPONENTS = 3  # that one warning describes
_MAX_COLUMNS = 3  # since a warning is stored and shared, and must not spell out a whole row


def describe_single_values(is_single: Array, values: Array, columns: Sequence[str]) -> str:
    """Return a sentence, with a space after it, for each component that has a marked column.

    `is_single`, (K, d), marks where all of a component's rows have its entry of `values`, (K, d).
    """
    sentences = []
    for k in np.flatnonzero(is_single.any(axis=1))[:_MAX_COMPONENTS]:
        marked = np.flatnonzero(is_single[k])
        # A mistyped value stands out from the other components' by its size.
        sizes = np.abs(values[:, marked])
        ratios = sizes[k] / np.maximum(np.delete(sizes, k, axis=0).max(axis=0, initial=0), 1e-100)
        named = np.sort(marked[np.argsort(-ratios, kind="stable")[:_MAX_COLUMNS]])
        text = ", ".join(f"{values[k, j]:.7g} in column {columns[j]}" for j in named.tolist())
        if n_others := len(marked) - len(named):
            text += f", and one value in {format_count(n_others, 'more column')}"
        sentences.append(f"Component {k} holds only {text}. ")
    return "".join(sentences)
