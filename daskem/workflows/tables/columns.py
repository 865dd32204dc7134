"""Which columns of a labelled table a fit takes, and which of them are a fitted model's."""

import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

from daskem.core.schema import Schema, are_positions, as_label
from daskem.core.spellings import Lookup
from daskem.errors import ArgumentError, DataError, InputWarning, format_list
from daskem.families import Categorical, Product, capabilities
from daskem.inputs import identifiers
from daskem.inputs.frames import LeadingPartitions, as_frame, is_frame, is_lazy, select_columns
from daskem.inputs.levels import Levels
from daskem.inputs.tables import column_labels, schema_of
from daskem.io.file_table import FileTable
from daskem.model.fitted import FittedModel, ModelInputs


def input_schema(inputs: ModelInputs) -> Schema:
    """Return the schema of the columns that a model was fitted to, before any preprocessing."""
    return schema_of(list(inputs.labels), inputs.n_columns)


def input_levels(fitted: FittedModel) -> Levels:
    """Return the levels of a model's input columns. After preprocessing, its own are of others."""
    if fitted.inputs.steps:
        return {}
    return categorical_levels(fitted.model.family, Schema(tuple(range(fitted.inputs.n_columns))))


def match_labels(wanted: Sequence[Any], offered: Sequence[Any]) -> list[int] | None:
    """Return where each wanted label is among those offered, or None if they go by position.

    They do if one side has no labels. The labels 0, 1, 2, ... that pandas gives by default count as
    none, unless they find all the wanted columns.
    """
    if not wanted or not offered:
        return None
    positions = _positions(wanted, offered)
    if all(position is not None for position in positions):
        return [position for position in positions if position is not None]
    if are_positions(offered) or (are_positions(wanted) and positions.count(None) == len(wanted)):
        return None
    absent = [label for label, position in zip(wanted, positions, strict=True) if position is None]
    raise DataError(
        f"X must have each of the model's columns once, but lacks or repeats "
        f"{format_list(absent)}. Its columns are {format_list(offered)}. Rename them, or pass an "
        "array in the model's order."
    )


def matched_positions(X: Any, inputs: ModelInputs) -> list[int] | None:
    """Return where a table has each of a model's columns, or None if labels cannot tell."""
    offered = column_labels(X)
    wanted = _labels_to_find(inputs, offered)
    if not wanted and are_positions(offered) and len(offered) > inputs.n_columns:
        wanted = list(inputs.file_columns)
    return match_labels(wanted, offered)


def matched_columns(X: Any, inputs: ModelInputs) -> Any:
    """Return a model's columns of a DataFrame or a 2-D DataArray, or None if labels cannot tell."""
    if (positions := matched_positions(X, inputs)) is None:
        return None
    if is_frame(X):
        return select_columns(X, positions)
    return X if positions == list(range(X.shape[1])) else X[:, positions]


def matched_file_table(sheet: FileTable, inputs: ModelInputs) -> FileTable:
    """Choose a model's columns of a file by their names, as far as both have names."""
    labels = _labels_to_find(inputs, sheet.columns)
    if not sheet.has_names:
        names = list(map(str, inputs.file_columns))
        if not names and labels and len(sheet.all_columns) > len(labels):
            names = [str(label) for label in labels if isinstance(label, Integral)]
        labels = names
    offered = sheet.columns if sheet.chosen else [column.name for column in sheet.all_columns]
    positions = _positions(labels, offered, any_case=True)
    if labels and None not in positions:
        return sheet[[offered[position] for position in positions if position is not None]]
    if not labels or (are_positions(labels) and sheet.has_names):
        return sheet
    if not sheet.chosen:
        return sheet[labels]  # says which column is absent
    if len(offered) != len(labels) or not sheet.has_names:
        return sheet
    # Columns that the user chose under other names stand for the model's remaining ones.
    renamed = [name for j, name in enumerate(offered) if j not in positions]
    if len(renamed) > 1 and any(found not in (None, j) for j, found in enumerate(positions)):
        raise DataError(
            f"The model's columns are {format_list(labels)}, but those chosen are "
            f"{format_list(offered)}, so it is unclear which {format_list(renamed)} stand for. "
            "Choose them in the model's order."
        )
    return sheet[[renamed.pop(0) if j is None else offered[j] for j in positions]]


def without_identifiers(frame: Any, family: Any) -> Any:
    """Return a DataFrame without its identifiers, but for any that the family names."""
    labels = list(frame.columns)
    names = [None] * len(labels) if are_positions(labels) else labels
    chosen = chosen_columns(family, schema_of(column_labels(frame), len(labels)))
    suspects = {j for j, name in enumerate(names) if identifiers.may_be_identifier(name)} - chosen
    if is_lazy(frame):  # unnamed floats are the usual features, which should cost no further read
        floats = (j for j, dtype in enumerate(frame.dtypes) if dtype.kind == "f")
        suspects -= {j for j in floats if names[j] is None}
    leading = LeadingPartitions(frame, sorted(suspects))
    found = identifiers.find_identifiers(
        names, lambda j: leading.column(j) if j in suspects else []
    )
    warn_left_out([labels[j] for j in found], identifiers.REASON)
    return select_columns(frame, [j for j in range(len(labels)) if j not in found])


def chosen_columns(family: Any, schema: Schema) -> set[int]:
    """Return the columns that the user chose, by giving each a family or its levels."""
    everything = set(range(len(schema.names)))
    if isinstance(family, Categorical) and len(family.levels or ()) == len(everything):
        return everything
    if not isinstance(family, Product):
        return set()
    if any(isinstance(column, Integral) for own, _ in family.parts for column in own):
        return everything  # to leave a column out would move the positions
    return {j for positions in _parts_in(family, schema) for j in positions}


def categorical_levels(family: Any, schema: Schema) -> Levels:
    """Return the position of each categorical column, with its levels if they are known."""
    if isinstance(family, Categorical):
        levels = family.levels or [()] * len(schema.names)
        return dict(zip(range(len(schema.names)), levels, strict=False))
    if not isinstance(family, Product):
        return {}
    return {
        positions[j]: levels
        for positions, part in zip(
            _parts_in(family, schema), capabilities.members(family), strict=False
        )
        for j, levels in categorical_levels(part, schema.take(positions)).items()
    }


def warn_of_new_columns(X: Any, inputs: ModelInputs, others: Iterable[Any]) -> None:
    """Name the columns of a DataFrame that an update ignores. `others` may be some of them."""
    offered, wanted = column_labels(as_frame(X)), list(inputs.labels)
    if len(offered) <= len(wanted) or (positions := match_labels(wanted, offered)) is None:
        return
    used = [getattr(values, "name", None) for values in others]
    new = [
        label
        for j, label in enumerate(offered)
        if j not in positions and label not in used and not identifiers.may_be_identifier(label)
    ]
    warn_left_out(new, "not a column of the model")


def warn_left_out(labels: Sequence[Any], reason: str) -> None:
    """Say which columns of a table take no part in a fit."""
    if labels:
        described = [f"{label!r} ({reason})" for label in labels]
        warnings.warn(f"Leaving out {format_list(described, str)}.", InputWarning, stacklevel=2)


def _labels_to_find(inputs: ModelInputs, offered: Sequence[Any]) -> list[Any]:
    """Return a model's labels. A table of one variable's profiles has its coordinate's values."""
    layout = inputs.layout
    if layout and len(layout["variables"]) == len(layout["coords"]) == 1:
        ((_, coordinate),) = layout["coords"]
        if None not in _positions(coordinate, offered):
            return list(coordinate)
    return list(inputs.labels)


def _parts_in(family: Product, schema: Schema) -> list[list[int]]:
    try:
        return family.positions_in(schema)
    except ArgumentError:  # its columns may be those after preprocessing; if not, the fit says so
        return []


def _positions(
    wanted: Sequence[Any], offered: Sequence[Any], any_case: bool = False
) -> list[int | None]:
    """Return the position of each wanted label, or None where it has no column to itself."""
    wanted = list(map(as_label, wanted))
    if wanted == list(offered):
        return list(range(len(wanted)))
    lookup = Lookup(offered)
    found = list(map(lookup.find, wanted))
    if any_case:
        folded = Lookup(str(label).casefold() for label in offered)
        pairs = zip(found, wanted, strict=True)
        found = [own or folded.find(str(label).casefold()) for own, label in pairs]
    uses = Counter(position for own in found for position in own)
    return [own[0] if len(own) == 1 and uses[own[0]] == 1 else None for own in found]
