"""Which columns of a query a call may read, so that a query that runs once computes no others."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import pyarrow as pa

from daskem.io.arrow_files.columns import is_list_of_numbers
from daskem.io.arrow_files.schemas import numpy_dtype, plain_type


@dataclass(frozen=True, kw_only=True)
class ColumnsInUse:
    """The columns that may be read, as far as that is known beforehand. By default, all are."""

    features: Collection[str] = ()  # none if they have no names, or are yet to be chosen
    takes_text: bool = True  # whether a feature that is not named may hold other than numbers
    others: Collection[str] = ()  # such as weights and keys, which the table need not have

    def choose(self, schema: pa.Schema) -> list[str]:
        """Return the fields in use. Names match as in a file, so in any letter case."""
        features = _matching_fields(schema, self.features)
        found = {name.casefold() for name in features}
        if not self.features or not all(_spellings(name) & found for name in self.features):
            # The features may yet be found by position, or in another spelling.
            features = {f.name for f in schema if self.takes_text or _holds_numbers(f.type)}
        wanted = features | _matching_fields(schema, self.others)
        return [name for name in schema.names if name in wanted] or schema.names


def _matching_fields(schema: pa.Schema, names: Collection[str]) -> set[str]:
    """Return the fields that hold any of these columns."""
    spellings = {spelling for name in names for spelling in _spellings(name)}
    return {field for field in schema.names if field.casefold() in spellings}


def _spellings(name: str) -> set[str]:
    """Return what the field of a column may be called. That of `a[3]` may be the list `a`."""
    return {name.casefold(), re.sub(r"\[\d+\]$", "", name.casefold())}


def _holds_numbers(arrow_type: pa.DataType) -> bool:
    """Return whether a field of this type holds numbers, or lists of them."""
    return numpy_dtype(plain_type(arrow_type)) is not None or is_list_of_numbers(arrow_type)
