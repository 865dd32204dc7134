"""Find a fitted model's columns among those of a table, by their labels."""

from collections import Counter
from collections.abc import Sequence
from numbers import Integral
from typing import Any

from daskem.core.columns.schema import are_positions, as_label
from daskem.core.columns.spellings import Lookup
from daskem.errors import DataError, format_list
from daskem.inputs.tables import column_labels
from daskem.io.file_table import FileTable
from daskem.model.fitted import ModelInputs


def match_labels(wanted: Sequence[Any], offered: Sequence[Any]) -> list[int] | None:
    """Return where each wanted label is among those offered, or None if they go by position.

    They do if one side has no labels. The labels 0, 1, 2, ... that pandas gives by default count as
    none, unless they find all the wanted columns.
    """
    if not wanted or not offered:
        return None
    positions = find_labels(wanted, offered)
    if None not in positions:
        return [position for position in positions if position is not None]
    if are_positions(offered) or (are_positions(wanted) and positions.count(None) == len(wanted)):
        return None
    absent = [label for label, position in zip(wanted, positions, strict=True) if position is None]
    raise DataError(
        f"X must have each of the model's columns once, but lacks or repeats "
        f"{format_list(absent)}. Its columns are {format_list(offered)}. Rename them, or pass an "
        "array in the model's order."
    )


def find_model_columns(X: Any, inputs: ModelInputs) -> list[int] | None:
    """Return where a table has each of a model's columns, or None if labels cannot tell."""
    offered = column_labels(X)
    wanted = _labels_to_find(inputs, offered)
    if not wanted and are_positions(offered) and len(offered) > inputs.n_columns:
        wanted = list(inputs.file_columns)
    return match_labels(wanted, offered)


def select_by_name(file: FileTable, inputs: ModelInputs) -> FileTable:
    """Choose a model's columns of a file by their names, as far as both have names."""
    wanted = _labels_to_find(inputs, file.columns)
    if not file.has_names:
        positions_in_file = list(map(str, inputs.file_columns))
        if not positions_in_file and len(file.all_columns) > len(wanted):
            positions_in_file = [str(label) for label in wanted if isinstance(label, Integral)]
        wanted = positions_in_file
    offered = file.columns if file.chosen else [column.name for column in file.all_columns]
    positions = find_labels(wanted, offered, any_case=True)
    if wanted and None not in positions:
        return file[[offered[position] for position in positions if position is not None]]
    if not wanted or (are_positions(wanted) and file.has_names):
        return file
    if not file.chosen:
        return file[wanted]  # says which column is absent
    if len(offered) != len(wanted) or not file.has_names:
        return file
    return file[_with_renamed_columns(wanted, offered, positions)]


def _with_renamed_columns(
    wanted: Sequence[Any], offered: Sequence[str], positions: Sequence[int | None]
) -> list[str]:
    """Return the user's chosen columns in the model's order, given `positions` of some of them.

    Those with other names than the model's stand for its remaining ones, if that is unambiguous.
    """
    renamed = [name for j, name in enumerate(offered) if j not in positions]
    is_reordered = any(position not in (None, j) for j, position in enumerate(positions))
    if len(renamed) > 1 and is_reordered:
        raise DataError(
            f"The model's columns are {format_list(wanted)}, but those chosen are "
            f"{format_list(offered)}, so it is unclear which of the model's columns "
            f"{format_list(renamed)} stand for. Choose them in the model's order."
        )
    return [renamed.pop(0) if position is None else offered[position] for position in positions]


def _labels_to_find(inputs: ModelInputs, offered: Sequence[Any]) -> list[Any]:
    """Return the labels that a table should have for a model's columns.

    If the model came from one variable of a cube, they may be the values of its one coordinate.
    """
    layout = inputs.layout
    if layout and len(layout["variables"]) == len(layout["coords"]) == 1:
        ((_, coordinate),) = layout["coords"]
        if None not in find_labels(coordinate, offered):
            return list(coordinate)
    return list(inputs.labels)


def find_labels(
    wanted: Sequence[Any], offered: Sequence[Any], any_case: bool = False
) -> list[int | None]:
    """Return the position of each wanted label, or None where it has no column to itself."""
    wanted = list(map(as_label, wanted))
    if wanted == list(offered):
        return list(range(len(wanted)))
    lookup = Lookup(offered)
    matches = list(map(lookup.find, wanted))
    if any_case:
        folded = Lookup(str(label).casefold() for label in offered)
        pairs = zip(matches, wanted, strict=True)
        matches = [exact or folded.find(str(label).casefold()) for exact, label in pairs]
    uses = Counter(position for positions in matches for position in positions)
    return [match[0] if len(match) == 1 and uses[match[0]] == 1 else None for match in matches]
