"""Rows in files of any format, which is what `daskem.read` returns."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self, TypeAlias

import dask.array as da
import numpy as np
import pyarrow as pa

from daskem.core.columns.schema import Schema, TextError
from daskem.engine.maps.chunks import compute_chunks
from daskem.engine.maps.items import map_items
from daskem.errors import ArgumentError, DataError, InputWarning, format_count, format_list
from daskem.inputs import identifiers
from daskem.inputs.input_table import InputTable, Origin
from daskem.inputs.levels import Levels
from daskem.io.arrow_arrays import concatenate_arrow
from daskem.io.columns import EXCLUDED, Block, Column, Fields, ReadAheadBlock, read_fields
from daskem.io.conversion import IntegerRange, common_dtype
from daskem.io.identifier_columns import find_identifier_columns
from daskem.io.lazy_reads import read_lazily, read_lazily_with_keys
from daskem.io.paths import FilePath

#: Given a column's name, says whether the family would take text in that column.
TakesText: TypeAlias = Callable[[str], bool]


def _takes_no_text(name: str) -> bool:
    """Refuse text in every column, as a family of numbers does."""
    return False


@dataclass(frozen=True, repr=False)
class FileTable:
    """A lazy table that any estimator takes as X. `table[["a", "b"]]` chooses columns."""

    label: str  # what messages call the files
    all_columns: tuple[Column, ...]
    blocks: Sequence[Block]
    has_names: bool = True  # if not, the columns are called by their positions
    chosen: tuple[Column, ...] | None = None  # by the user or for a model; None until then
    has_empty_rows: bool = False  # that only keep the position of a line which is no data
    #: The paths that were read, which no output may replace.
    sources: Sequence[FilePath] = field(default=(), compare=False)
    #: Whether a text file's cell that is no number, where one is needed, is read as infinity.
    allows_invalid_cells: bool = False

    @property
    def selected(self) -> tuple[Column, ...]:
        """The chosen columns or, until some are chosen, all that are not excluded."""
        return self.chosen or tuple(c for c in self.all_columns if not c.exclusion_reason)

    @property
    def columns(self) -> list[str]:
        """The names of the selected columns."""
        return [column.name for column in self.selected]

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of selected columns."""
        return len(self), len(self.selected)

    @property
    def schema(self) -> Schema:
        """What a family learns of the selected columns."""
        columns = self.selected
        names = tuple(self.columns) if self.has_names else tuple(range(len(columns)))
        text = frozenset(j for j, column in enumerate(columns) if column.read_as_text)
        return Schema(names, text)

    def __len__(self) -> int:
        return sum(block.n_rows for block in self.blocks)

    def __repr__(self) -> str:
        return f"<{self.label}: {format_count(len(self), 'row')} of {format_list(self.columns)}>"

    # Choosing columns

    def __getitem__(self, names: Any) -> Any:
        """Choose a list of columns, or return one as a Dask array."""
        if np.isscalar(names):
            return self[[names]].to_dask_array()[:, 0]
        chosen = tuple(column for name in names for column in self.find(name))
        for name, count in Counter(column.name for column in chosen).items():
            if count > 1:
                raise ArgumentError(f"Column {name!r} is chosen twice. Name it once.")
        if not chosen:
            raise ArgumentError("No column is chosen. Name at least one.")
        return replace(self, chosen=chosen)

    def find(self, name: str | int) -> list[Column]:
        """Return a column by its name, in any letter case, or all columns of a 2-D field."""
        return self._index.find(str(name))

    @cached_property
    def _index(self) -> "_ColumnIndex":
        """The columns by name, so that choosing thousands of them stays quick."""
        return _ColumnIndex(self.all_columns, self.label)

    def select_features(
        self, takes_text: TakesText = _takes_no_text, reserved: Iterable[str] = ()
    ) -> Self:
        """Choose the columns to fit and warn of the rest, or check those that are chosen already.

        The `reserved` columns have another use, such as weights, and are left out silently.
        """
        if self.chosen:
            features = (self._as_feature(column, takes_text) for column in self.chosen)
            return replace(self, chosen=tuple(features))
        reasons = self._exclusion_reasons(takes_text, reserved)
        names = [name for name, reason in reasons.items() if not reason]
        described = {name: f"{name!r} ({reason})" for name, reason in reasons.items() if reason}
        if not names:
            left_out = format_list(described.values(), str)
            raise DataError(
                f"{self.label} has no column to fit: "
                f"{left_out or 'every column is used for something else'}. Check its separator, or "
                "give text the categorical family."
            )
        table = self[names].select_features(takes_text)
        if unasked := [text for name, text in described.items() if reasons[name] != EXCLUDED]:
            warnings.warn(f"Leaving out {format_list(unasked, str)}.", InputWarning, stacklevel=2)
        return table

    def feature_candidates(self, takes_text: TakesText, reserved: Iterable[str]) -> list[Column]:
        """Return the columns that could be fitted, and are neither excluded nor `reserved`."""
        reasons = self._exclusion_reasons(takes_text, reserved)
        return [column for column in self.all_columns if reasons.get(column.name) == ""]

    def without_identifiers(
        self, takes_text: TakesText, reserved: Iterable[str], wanted: Collection[str] = ()
    ) -> Self:
        """Exclude the identifiers that are not `wanted`, unless the columns are chosen already."""
        candidates = [] if self.chosen else self.feature_candidates(takes_text, reserved)
        if not candidates or any(column.read_error for column in candidates):
            return self
        default_names = [str(j) for j in range(len(self.selected))]  # as pandas writes them
        has_names = self.has_names and self.columns != default_names
        first_block = ReadAheadBlock(self.blocks[0], is_caching=True)
        blocks = [first_block, *self.blocks[1:]]
        names = set(find_identifier_columns(candidates, blocks, has_names)).difference(wanted)
        first_block.is_caching = False
        return replace(self.with_exclusion_reason(names, identifiers.REASON), blocks=blocks)

    def with_exclusion_reason(self, names: Collection[str], reason: str) -> Self:
        """Return the table with these columns excluded for a reason, or included if it is ""."""
        columns = (
            replace(column, exclusion_reason=reason) if column.name in names else column
            for column in self.all_columns
        )
        return replace(self, all_columns=tuple(columns))

    def _exclusion_reasons(self, takes_text: TakesText, reserved: Iterable[str]) -> dict[str, str]:
        """Return why each column that is not `reserved` cannot be a feature, or "" if it can."""
        reserved_names = {column.name for name in reserved for column in self.find(name)}
        reasons = {}
        for column in self.all_columns:
            if column.name not in reserved_names:
                # A damaged column of numbers stays, so that the fit stops at it.
                is_usable = column.is_numeric or column.type_error or takes_text(column.name)
                reasons[column.name] = column.exclusion_reason or (
                    "" if is_usable else "no numbers"
                )
        return reasons

    # Saying how the chosen columns are read

    def under_invalid(self, invalid: str) -> Self:
        """Return the table as it is read under this value of the setting `invalid`.

        Unless that is "raise", a cell of text where a number must be is infinite, and so invalid.
        """
        return replace(self, allows_invalid_cells=invalid != "raise")

    def is_coerced(self, column: Column) -> bool:
        """Return whether a column is read as numbers, with its cells of text as invalid values."""
        is_coercible = bool(column.coerced_field) and not column.is_mostly_words
        return self.allows_invalid_cells and is_coercible

    def with_categorical(self, levels: Levels) -> Self:
        """Read the columns at these positions as levels. A known level, such as NA, is no NaN."""
        chosen = list(self.selected)
        for j, known in levels.items():
            missing_texts = tuple(text for text in chosen[j].missing_texts if text not in known)
            chosen[j] = replace(chosen[j], is_categorical=True, missing_texts=missing_texts)
        return replace(self, chosen=tuple(chosen))

    def with_declared_categories(self, names: Collection[str]) -> Self:
        """Declare that these columns hold levels, as the type "category" does in a DataFrame."""

        def declare(columns: Iterable[Column]) -> tuple[Column, ...]:
            """Return some columns with the named ones marked."""
            return tuple(replace(c, is_categorical=True) if c.name in names else c for c in columns)

        chosen = self.chosen and declare(self.chosen)
        return replace(self, all_columns=declare(self.all_columns), chosen=chosen)

    def with_level_types(self, has_text_levels: Mapping[int, bool]) -> Self:
        """Read the categorical columns at these positions as a model needs, and others as numbers.

        A categorical column keeps the type that it is stored in. A text file stores none, so there
        it takes the type of the model's levels.
        """
        chosen = []
        for j, column in enumerate(self.selected):
            if j in has_text_levels:
                is_spelled = has_text_levels[j] and bool(column.spelled_field)
                read_as_text = not column.dtype or is_spelled
                chosen.append(replace(column, read_as_text=read_as_text))
            else:  # the model knows that it is numbers, however few it holds here
                numeric = replace(column, is_mostly_words=False)
                chosen.append(self._as_feature(numeric, _takes_no_text))
        return replace(self, chosen=tuple(chosen))

    def _as_feature(self, column: Column, takes_text: TakesText) -> Column:
        """Return a column that is read as text or as numbers. Raise if the family takes neither."""
        if not column.dtype and takes_text(column.name):
            return replace(column, read_as_text=True)
        if column.is_numeric:
            return column
        if self.is_coerced(column):
            return replace(column, field=column.coerced_field, dtype=np.dtype(np.float64))
        raise TextError(
            column.type_error
            or f"Column {column.name!r} of {self.label} holds {column.stored_type}, not numbers. "
            "Give it the categorical family, or leave it out with --columns or --exclude."
        )

    def with_exact_numbers(self) -> Self:
        """Choose the columns of numbers. If all hold integers, they get a type that rounds none."""
        table = self.select_features()
        if all(column.may_be_wide or "int" in column.stored_type for column in table.selected):
            return table._with_exact_integers()
        return table

    def _with_exact_integers(self) -> Self:
        """Give columns of integers a type that rounds none of them. Workers read the wide ones."""
        columns = self.selected
        wide = [column for column in columns if column.may_be_wide]
        if not wide or common_dtype(columns).kind != "f":
            return self
        dtype = self._integer_range(wide).exact_dtype
        if dtype is None:
            return self
        if len(wide) < len(columns):
            dtype = self._integer_range(columns).exact_dtype
        if columns[0].missing_numbers:
            dtype = np.dtype(object)
        return replace(self, chosen=tuple(replace(column, dtype=dtype) for column in columns))

    # Reading

    def to_dask_array(self) -> da.Array:
        """Return the columns of numbers. If all hold integers, even wide ones stay exact."""
        return self.with_exact_numbers().to_table({}).values

    def to_table(self, role_names: Mapping[str, str]) -> InputTable:
        """Return the selected columns as a lazy table, with the column named for each role."""
        roles = {}
        strict = replace(self, allows_invalid_cells=False)  # a weight must be a number in any case
        for role, name in role_names.items():
            roles[role], *more = strict[[name]].select_features().selected
            if more:
                names = format_list(role_names.values())
                raise DataError(f"Each of {names} must be one column, not a list.")
        rows, role_arrays = read_lazily(self._readable_blocks, self.selected, roles)
        takes_all = self.columns == [column.name for column in self.all_columns]
        origin = Origin(
            is_lazy=True,
            file_columns=() if self.has_names or takes_all else tuple(self.columns),
            has_empty_rows=self.has_empty_rows,
        )
        return InputTable(rows, role_arrays, self.schema, origin=origin)

    def read_with_keys(self, features: Sequence[Column], keys: Sequence[str]) -> da.Array:
        """Return a lazy array whose chunks pair these features with the keys of the same read.

        The keys are Arrow arrays by name, of the types that `example_keys` gives.
        """
        key_columns = self._key_columns(keys)
        return read_lazily_with_keys(self._readable_blocks, features, key_columns)

    def read_keys(self, keys: Sequence[str]) -> Fields:
        """Return these columns of all rows in memory, as Arrow arrays of their stored types."""
        parts = [fields for _, fields in compute_chunks(self.read_with_keys((), keys))]
        return {name: concatenate_arrow([part[name] for part in parts]) for name in parts[0]}

    def example_keys(self, keys: Sequence[str]) -> Fields:
        """Return an empty Arrow array for each of these columns, of the type that it keeps."""
        return {key.name: pa.nulls(0, key.arrow_type) for key in self._key_columns(keys)}

    def find_keys(self, names: Sequence[str]) -> list[str]:
        """Return the exact names of these columns as keys, or raise if one cannot be a key."""
        return [key.name for key in self._key_columns(names)]

    def _key_columns(self, names: Sequence[str]) -> list[Column]:
        """Return these columns in the form in which they are read as keys.

        A column of lists stays one key. In a text file, a key is numbers only if those spell it.
        """
        typed = {str(name).casefold() for name in names}
        keys = {}
        for column in self[names].selected if names else ():
            if column.whole_list and column.name.casefold() not in typed:
                column = column.whole_list
            elif column.lost_spelling:
                column = replace(column, read_as_text=True, arrow_type=pa.string())
            elif column.arrow_type is None:
                remedy = f"Name {column.field!r} whole." if column.whole_list else "Leave it out."
                raise DataError(
                    f"Column {column.name!r} of {self.label} holds {column.stored_type}, which "
                    f"cannot be copied exactly. {remedy}"
                )
            keys[column.name] = column
        return list(keys.values())

    def _integer_range(self, columns: Sequence[Column]) -> IntegerRange:
        """Have the workers read these columns of integers, and return the range of them all."""
        read_range = partial(_read_integer_range, columns)
        ranges = map_items(read_range, self._readable_blocks, label="integers")
        return sum(ranges, IntegerRange())

    @property
    def _readable_blocks(self) -> Sequence[Block]:
        """The blocks. Asking for them raises if one of the selected columns cannot be read."""
        if read_error := max(column.read_error for column in self.selected):
            raise DataError(read_error)
        return self.blocks


class _ColumnIndex:
    """Finds a table's columns by exact name, then in any letter case, and then by their field."""

    def __init__(self, columns: Sequence[Column], label: str) -> None:
        self._names = [column.name for column in columns]
        self._label = label
        self._by_name = defaultdict[str, list[Column]](list)
        self._by_folded_name = defaultdict[str, list[Column]](list)
        self._by_folded_field = defaultdict[str, list[Column]](list)
        for column in columns:
            self._by_name[column.name].append(column)
            self._by_folded_name[column.name.casefold()].append(column)
            if column.index is not None:
                self._by_folded_field[column.field.casefold()].append(column)

    def find(self, name: str) -> list[Column]:
        """Return the one column of this name, or all columns of the 2-D field of this name."""
        named = self._by_name.get(name) or self._by_folded_name.get(name.casefold(), [])
        if len(named) > 1:
            raise DataError(f"{self._label} has {len(named)} columns named {name!r}. Rename them.")
        if matches := named or self._by_folded_field.get(name.casefold()):
            return matches
        names = format_list(self._names)
        raise DataError(f"{self._label} has no column {name!r}. Its columns are {names}.")


def _read_integer_range(columns: Sequence[Column], block: Block) -> IntegerRange:
    """Read some columns of integers in a block, and return the range of them all."""
    fields = read_fields(block, columns)
    return sum((IntegerRange.of(column.values_in(fields)) for column in columns), IntegerRange())
