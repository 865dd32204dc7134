"""Known labels: text as the numbers of components, and a labelled row's label as its result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from daskem.core.columns.levels import MAX_LEVELS, level_of_code
from daskem.core.columns.spellings import Lookup, distinct_levels, meaning, normalize_text
from daskem.engine.block_graphs import fresh_name
from daskem.engine.blocks import as_plain_array, texts_of, translate_values
from daskem.engine.table import is_sized, with_chunk_sizes
from daskem.errors import DataError, format_count, format_list
from daskem.inputs.input_table import InputTable
from daskem.kernels.arrays import AnyArray, Array, namespace, to_device_of, to_host

#: Given a table whose roles, except its weights, each mark the rows of one label, returns how much
#: weight of those rows each component of a fitted model takes, (labels, K).
Overlap = Callable[[InputTable], Array]


def number_labels(
    table: InputTable,
    n_components: int,
    *,
    names: Sequence[Any] = (),
    overlap: Overlap | None = None,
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
    known = {code: label for code, label in _distinct(labels).items() if not _is_unknown(label)}
    n_passes = 1 if isinstance(labels, da.Array) else 0
    table = replace(table, has_text_labels=False, n_level_passes=table.n_level_passes + n_passes)
    if not names_are_numerals and _are_component_numbers(list(known.values()), n_components):
        return _with_numbers(table, {code: meaning(label) for code, label in known.items()})

    lookup = Lookup(name for name in names if name is not None)
    new, _ = distinct_levels([label for label in known.values() if not lookup.find(label)])
    if overlap is not None and new:
        names = list(names or [None] * n_components)
        check_label_count([*(name for name in names if name is not None), *new], len(names))
        names = _place_new_names(names, new, overlap(_mark_labels(table, known, new)))
    names = list(names) or new
    named = [k for k, name in enumerate(names) if name is not None]
    lookup = Lookup(names[k] for k in named)
    numbers = {code: named[lookup.find(label)[0]] for code, label in known.items()}
    return replace(_with_numbers(table, numbers), component_names=tuple(names))


def check_label_count(names: Sequence[Any], n_components: int) -> None:
    """Raise unless there is a component for each of these labels."""
    if len(names) > n_components:
        raise DataError(
            f"labels holds {len(names):,} different values, {format_list(names)}, but the model "
            f"has {format_count(n_components, 'component')}. Fit one component for each value, and "
            "leave unknown labels empty."
        )


def prefer_known_labels(predicted: AnyArray, labels: AnyArray | None) -> AnyArray:
    """Return the predicted labels, but a row's own wherever that is known. Lazy if those are."""
    if labels is None:
        return predicted
    if not isinstance(predicted, da.Array):
        return _prefer_known_in_block(predicted, *dask.compute(labels))
    labels = da.asarray(labels)
    # Chunks of unknown sizes that come from the same partitions line up as they are.
    are_unsized = not is_sized(predicted) and not is_sized(labels)
    if not (are_unsized and predicted.numblocks == labels.numblocks):
        predicted = with_chunk_sizes(predicted)
        labels = with_chunk_sizes(labels).rechunk(predicted.chunks)
    inputs = predicted, "i", labels, "i"
    return da.blockwise(
        _prefer_known_in_block, "i", *inputs, align_arrays=False, meta=predicted._meta
    )


def _prefer_known_in_block(predicted: Array, labels: Array) -> Array:
    """Return each row's label if that is 0 or more, and otherwise its prediction."""
    known = to_device_of(predicted, as_plain_array(labels))
    return namespace(predicted).where(known >= 0, known, predicted).astype(predicted.dtype)


def _mark_labels(table: InputTable, known: Mapping[float, Any], new: list[Any]) -> InputTable:
    """Return the table with any weights, and for each new label a role that is 1 in its rows."""
    lookup = Lookup(new)
    roles = {role: values for role, values in table.roles.items() if role == "sample_weight"}
    for i in range(len(new)):
        ones = {code: 1 for code, label in known.items() if lookup.find(label) == [i]}
        roles[f"label {i}"] = _replace_codes(table.roles["labels"], ones, otherwise=0)
    return replace(table, roles=roles)


def _place_new_names(names: list[Any], new: list[Any], overlaps: Array) -> list[Any]:
    """Give each new name to the unnamed component with most of its weight in `overlaps`."""
    names = names.copy()
    unnamed = [k for k, name in enumerate(names) if name is None]
    for i, j in zip(*linear_sum_assignment(overlaps[:, unnamed], maximize=True), strict=True):
        names[unnamed[j]] = new[i]
    return names


def _is_number(label: Any) -> bool:
    """Return whether a label is a number, or a text that spells one."""
    return isinstance(meaning(label), int | float)


def _is_unknown(label: Any) -> bool:
    """Return whether a label says that the component is not known: a blank, "nan" or −1."""
    is_blank = isinstance(label, str) and normalize_text(label).lower() in ("", "nan")
    return is_blank or meaning(label) == -1


def _are_component_numbers(labels: Sequence[Any], n_components: int) -> bool:
    """Return whether labels are numbers, or texts such as "0" and "1" that spell components'."""
    components = range(max(n_components, len(labels)))
    return all(meaning(label) in components for label in labels if isinstance(label, str))


def _distinct(labels: AnyArray) -> dict[float, Any]:
    """Return the label that each distinct code in a column stands for. Lazy ones cost a read."""
    if not isinstance(labels, da.Array):
        return _distinct_in_block(labels)
    blocks = dask.compute(*map(dask.delayed(_distinct_in_block), labels.to_delayed()))
    return {code: label for block in blocks for code, label in block.items()}


def _distinct_in_block(block: AnyArray) -> dict[float, Any]:
    """Return the text or the number that each distinct code in a block of labels stands for."""
    codes = pd.unique(to_host(as_plain_array(block)).astype(np.float64))
    codes = codes[~np.isnan(codes)].tolist()
    if len(codes) > MAX_LEVELS:
        raise DataError(f"labels holds over {MAX_LEVELS:,} different values. Name another column.")
    texts = texts_of(block)
    return {code: level_of_code(code, texts) for code in codes}


def _with_numbers(table: InputTable, numbers: Mapping[float, Any]) -> InputTable:
    """Return the table with each label's code replaced by its number, and all others by −1."""
    labels = _replace_codes(table.roles["labels"], numbers, otherwise=-1)
    return replace(table, roles={**table.roles, "labels": labels})


def _replace_codes(labels: AnyArray, numbers: Mapping[float, Any], otherwise: int) -> AnyArray:
    """Replace each code in a column of labels by its number, or by `otherwise`. Lazy if it is."""
    if isinstance(labels, da.Array):
        in_block = partial(_replace_codes, numbers=numbers, otherwise=otherwise)
        return labels.map_blocks(in_block, name=fresh_name("labels"), meta=np.empty(0))
    return translate_values(to_host(as_plain_array(labels)), numbers, otherwise)
