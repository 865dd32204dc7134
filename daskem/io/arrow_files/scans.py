"""How the stored columns of a file become those of its table, and which of its rows are kept."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds

from daskem.errors import ArgumentError
from daskem.io.arrow_files.schemas import plain_type


@dataclass(frozen=True, kw_only=True)
class Scan:
    """Where a file differs from its table. Every block carries one, so it names no other field."""

    #: The fields that are not read: partition keys, and None for those that have no values here.
    constants: Mapping[str, Any]
    #: The table's types of the constants, and of the fields that the file stores in another type.
    types: Mapping[str, pa.DataType]

    def stored_fields(self, fields: Iterable[str]) -> list[str]:
        """Return those of the table's fields that have to be read from the file, each once."""
        return [name for name in dict.fromkeys(fields) if name not in self.constants]

    def conform(self, stored: pa.Table, fields: Iterable[str], n_rows: int) -> pa.Table:
        """Return these fields of the table, given what the file stores for `n_rows` of its rows."""
        columns = {}
        for name in fields:
            if name in self.constants:
                columns[name] = self.constant(name).take(np.zeros(n_rows, np.int8))
            elif name in self.types:
                columns[name] = self._convert(name, stored[name])
            else:
                columns[name] = stored[name]
        return pa.table(columns)

    def _convert(self, name: str, values: Any) -> Any:
        """Return a field's stored values in the table's type. Raise if that cannot hold one."""
        try:
            return _cast(values, self.types[name])
        except pa.ArrowInvalid as error:
            raise ValueError(
                f"column {name!r} is {values.type} here, but {self.types[name]} in the table, and "
                f"needs one type in all files: {error}"
            ) from None

    def constant(self, name: str) -> pa.Array:
        """Return the value of one of the constants, as an array of one item in the table's type."""
        value = self.constants[name]
        if value is None:
            return pa.nulls(1, self.types[name])
        is_past_int64 = isinstance(value, int) and value >= 1 << 63
        return _cast(pa.array([value], pa.uint64() if is_past_int64 else None), self.types[name])


@dataclass(frozen=True)
class Condition:
    """The Arrow expression that a row must meet, with the fields of the table that it tests."""

    expression: Any
    schema: pa.Schema

    @classmethod
    def of(cls, expression: Any, schema: pa.Schema) -> Self:
        """Find the fields that an expression tests. Raise if it does not suit this schema."""
        text = str(expression)
        if "FieldRef.FieldPath" in text:
            raise ArgumentError(
                f"Cannot filter by {text}, which refers to a column by its position. Name the "
                "column instead."
            )
        # Arrow does not list an expression's fields, so each that it may name is left out in turn.
        named = [field for field in schema if field.name in text]
        if _binding_error(expression, named):
            reason = _binding_error(expression, list(schema)).partition("\n")[0]
            raise ArgumentError(f"Cannot filter by {text}: {reason}. Correct the filter.")
        tested = [
            field
            for position, field in enumerate(named)
            if _binding_error(expression, named[:position] + named[position + 1 :])
        ]
        return cls(expression, pa.schema(tested))

    def mask(self, table: pa.Table, n_rows: int) -> pa.ChunkedArray:
        """Return whether each row meets the condition. The table has the tested fields, if any."""
        tested = {field.name: table[field.name].cast(field.type) for field in self.schema}
        rows = ds.dataset(pa.table(tested or {"": pa.nulls(n_rows)}))
        result = rows.to_table(columns={"mask": self.expression}, use_threads=False)
        return result["mask"].fill_null(False)


def _binding_error(expression: Any, fields: Sequence[pa.Field]) -> str:
    """Return why an expression cannot filter rows of these fields, or "" if it can."""
    try:
        ds.dataset([], pa.schema(fields)).scanner(filter=~expression)  # only a boolean inverts
    except pa.ArrowException as error:
        return str(error)
    return ""


def _cast(values: Any, arrow_type: pa.DataType) -> Any:
    """Return an Arrow array in another type, which may be that of a dictionary."""
    if pa.types.is_dictionary(arrow_type) and not pa.types.is_dictionary(values.type):
        values = values.cast(plain_type(arrow_type)).dictionary_encode()
    return values.cast(arrow_type)
