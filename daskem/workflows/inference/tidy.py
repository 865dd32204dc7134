"""A model's estimates as one table, with a line for each entry of each component."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from daskem.kernels.arrays import Array
from daskem.model.inference.field_errors import FieldErrors
from daskem.model.inference.fields import Field


def error_columns(errors: FieldErrors, level: float, *, percentile: bool) -> dict[str, Array]:
    """Return the columns that follow a field's estimates, each shaped like its values."""
    low, high = errors.limits(level, percentile=percentile)
    is_fixed = errors.field.is_fixed.reshape(-1, *[1] * (low.ndim - 1))
    masks = np.broadcast_arrays(
        is_fixed, errors.is_on_boundary, errors.is_unidentified, errors.is_rough
    )
    flags = np.select(list(masks), ["fixed", "boundary", "not identified", "not smooth"], "")
    return {"std_error": errors.errors, "low": low, "high": high, "flag": flags}


def tidy_frame(
    fields: Sequence[Field], columns: Sequence[Mapping[str, Array]], *, with_covariances: bool
) -> pd.DataFrame:
    """Return the table of some fields, the first of which is the weights, with further columns.

    A field that the components have in common is repeated for each. Any noise is component K.
    """
    k = len(fields[0].values)
    parts = []
    for field, further in zip(fields, columns, strict=True):
        components = np.array([k]) if field.name == "noise_weight" else np.arange(k)
        rows = np.zeros_like(components) if field.is_common else components
        positions, terms = field.terms(with_covariances=with_covariances)
        part = {
            "component": components.repeat(len(terms)),
            "field": np.full(len(components) * len(terms), field.name, object),
            "term": np.tile(np.array(terms, object), len(components)),
        }
        for name, array in {"estimate": field.values, **further}.items():
            part[name] = array.reshape(len(array), array[0].size)[np.ix_(rows, positions)].ravel()
        parts.append(part)
    frame = pd.DataFrame({name: np.concatenate([x[name] for x in parts]) for name in parts[0]})
    return frame.sort_values("component", kind="stable", ignore_index=True)
