"""The columns that a model and its reference both have, and the levels that those share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from daskem.core.columns.schema import are_positions
from daskem.core.columns.spellings import Lookup
from daskem.errors import ArgumentError, format_list
from daskem.model.fitted import ModelInputs
from daskem.workflows.tables.column_labels import find_labels


@dataclass(frozen=True)
class SharedColumns:
    """Where a model and its reference have each of their common columns, in the model's order."""

    in_model: list[int]
    in_reference: list[int]
    are_all: bool  # whether neither has any other column

    @classmethod
    def of(cls, model: ModelInputs, reference: ModelInputs) -> Self:
        """Match columns by their labels, or by position if one has none. Raise if none matches."""
        d = model.n_columns
        ours, theirs = model.labels, reference.labels
        if not (ours or theirs):
            ours, theirs = model.file_columns, reference.file_columns
        positions = find_labels(ours, theirs) if ours and theirs else []
        pairs = [(j, position) for j, position in enumerate(positions) if position is not None]
        has_labels = not (are_positions(ours) or are_positions(theirs))
        if len(pairs) < d == reference.n_columns and not has_labels:
            pairs = [(j, j) for j in range(d)]
        if not pairs:
            raise ArgumentError(
                f"The model has the columns {format_list(model.names)}, and the reference "
                f"{format_list(reference.names)}. Components are matched on the columns of the "
                "same name, and there are none. Fit both to tables that share some named columns."
            )
        in_model, in_reference = map(list, zip(*pairs, strict=True))
        return cls(in_model, in_reference, are_all=len(pairs) == d == reference.n_columns)

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """The position of each column in the model, with that in the reference."""
        return list(zip(self.in_model, self.in_reference, strict=True))


def shared_levels(ours: Sequence[Any], theirs: Sequence[Any]) -> list[tuple[int, int]]:
    """Return the two positions of each level that both lists have, in any spelling."""
    lookup = Lookup(theirs)
    matches = enumerate(map(lookup.find, ours))
    return [(position, found[0]) for position, found in matches if len(found) == 1]
