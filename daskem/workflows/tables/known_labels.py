"""Known labels: text as the numbers of components, and a labelled row's label as its result."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from daskem.core.schema import MAX_LEVELS
from daskem.core.spellings import Lookup, distinct_levels, meaning, normalized
from daskem.engine.block_graphs import fresh_name
from daskem.engine.blocks import plain, texts_of, translated
from daskem.errors import DataError, format_list
from daskem.inputs.input_table import InputTable
from daskem.kernels.arrays import Array, namespace, to_device_of, to_host

#: Given a table whose other variables each mark the rows of one label, returns how much weight of
#: those rows each component of a fitted model takes, (labels, K).
Overlap = Callable[[InputTable], Array]


def numbered(
    table: InputTable, n_components: int, names: Sequence[Any] = (), overlap: Overlap | None = None
) -> InputTable:
    """Return the table with a component's number for each label, and with the components' names.

    A new fit numbers texts in their sorted order. A fitted model keeps its `names`, and gives a new
    text to the unnamed component that `overlap` finds to hold most of its rows.
    """
    table = replace(table, component_names=tuple(names))
    names_are_numerals = any(name is not None and _is_number(name) for name in names)
    if "labels" not in table.roles or not (table.has_text_labels or names_are_numerals):
        return table
    labels = table.roles["labels"]
    values = {key: value for key, value in _distinct(labels).items() if not _is_unknown(value)}
    table = replace(table, has_text_labels=False, n_label_passes=int(isinstance(labels, da.Array)))
    if not names_are_numerals and _are_component_numbers(list(values.values()), n_components):
        numbers = {key: meaning(value) for key, value in values.items()}
        return _with_numbers(table, numbers)
    lookup = Lookup(name for name in names if name is not None)
    new, _ = distinct_levels([value for value in values.values() if not lookup.find(value)])
    if overlap is not None and new:
        names = _with_new_names(table, values, list(names or [None] * n_components), new, overlap)
    names = list(names) or new
    named = [k for k, name in enumerate(names) if name is not None]
    lookup = Lookup(names[k] for k in named)
    numbers = {key: named[lookup.find(value)[0]] for key, value in values.items()}
    return replace(_with_numbers(table, numbers), component_names=tuple(names))


def check_names(names: Sequence[Any], n_components: int) -> None:
    """Raise unless there is a component for each of these labels."""
    if len(names) > n_components:
        raise DataError(
            f"labels holds {len(names):,} different values, {format_list(names)}, but the model "
            f"has {n_components} components. Fit one for each, and leave unknown labels empty."
        )


def with_known(predicted: Array, labels: Array | None) -> Array:
    """Return the predicted labels, but a row's own wherever that is known. Lazy if those are."""
    if labels is None:
        return predicted
    if not isinstance(predicted, da.Array):
        return _prefer_known(predicted, *dask.compute(labels))
    labels = da.asarray(labels)
    unsized = math.isnan(predicted.shape[0]) and math.isnan(labels.shape[0])
    if not (unsized and predicted.numblocks == labels.numblocks):
        predicted, labels = _sized(predicted), _sized(labels)
        labels = labels.rechunk(predicted.chunks)
    arguments = predicted, "i", labels, "i"
    return da.blockwise(_prefer_known, "i", *arguments, align_arrays=False, meta=predicted._meta)


def _prefer_known(predicted: Array, labels: Array) -> Array:
    known = to_device_of(predicted, plain(labels))
    return namespace(predicted).where(known >= 0, known, predicted).astype(predicted.dtype)


def _sized(array: da.Array) -> da.Array:
    return array.copy().compute_chunk_sizes() if math.isnan(array.shape[0]) else array


def _with_new_names(
    table: InputTable,
    values: Mapping[float, Any],
    names: list[Any],
    new: list[Any],
    overlap: Overlap,
) -> list[Any]:
    free = [k for k, name in enumerate(names) if name is None]
    check_names([*(name for name in names if name is not None), *new], len(names))
    lookup = Lookup(new)
    marks = {}
    for i in range(len(new)):
        own = {key: 1 for key, value in values.items() if lookup.find(value) == [i]}
        marks[f"label {i}"] = _translated(table.roles["labels"], own, otherwise=0)
    weights = {role: each for role, each in table.roles.items() if role == "sample_weight"}
    shared = overlap(replace(table, roles=weights | marks))
    for i, place in zip(*linear_sum_assignment(shared[:, free], maximize=True), strict=True):
        names[free[place]] = new[i]
    return names


def _is_number(value: Any) -> bool:
    return isinstance(meaning(value), int | float)


def _is_unknown(value: Any) -> bool:
    is_blank = isinstance(value, str) and normalized(value).lower() in ("", "nan")
    return is_blank or meaning(value) == -1


def _are_component_numbers(values: Sequence[Any], n_components: int) -> bool:
    """Return whether labels are numbers, or texts such as "0" and "1" that spell components'."""
    components = range(max(n_components, len(values)))
    numbers = [meaning(value) for value in values if isinstance(value, str)]
    return all(number in components for number in numbers)


def _distinct(labels: Array) -> dict[float, Any]:
    """Return what each distinct key among the labels stands for. Lazy ones cost a read."""
    if not isinstance(labels, da.Array):
        return _distinct_in_block(labels)
    blocks = dask.compute(*map(dask.delayed(_distinct_in_block), labels.to_delayed()))
    return {key: value for block in blocks for key, value in block.items()}


def _distinct_in_block(block: Array) -> dict[float, Any]:
    keys = pd.unique(to_host(plain(block)).astype(np.float64))
    keys = keys[~np.isnan(keys)].tolist()
    if len(keys) > MAX_LEVELS:
        raise DataError(f"labels holds over {MAX_LEVELS:,} different values. Name another column.")
    texts = texts_of(block)
    return {key: texts.get(key, int(key) if key.is_integer() else key) for key in keys}


def _with_numbers(table: InputTable, numbers: Mapping[float, Any]) -> InputTable:
    labels = _translated(table.roles["labels"], numbers, otherwise=-1)
    return replace(table, roles={**table.roles, "labels": labels})


def _translated(labels: Array, numbers: Mapping[float, Any], otherwise: int) -> Array:
    """Replace each key by its number."""
    if isinstance(labels, da.Array):
        translate = partial(_translated, numbers=numbers, otherwise=otherwise)
        return labels.map_blocks(translate, name=fresh_name("labels"), meta=np.empty(0))
    return translated(to_host(plain(labels)), numbers, otherwise)
