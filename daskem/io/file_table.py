"""Rows in files, of any format: what `daskem.read` returns."""

import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskem.core.schema import Schema, TextError
from daskem.engine.block_graphs import fresh_name
from daskem.engine.blocks import plain
from daskem.errors import ArgumentError, DataError, InputWarning
from daskem.inputs import identifiers
from daskem.inputs.input_table import InputTable, Origin
from daskem.inputs.levels import Levels
from daskem.io.columns import Block, Column, ReadAhead, as_arrow, as_rows, common_dtype, read_fields
from daskem.io.paths import FilePath
from daskem.io.whole_numbers import exact_dtype, find_identifiers
from daskem.kernels.arrays import Array


@dataclass(frozen=True, repr=False)
class FileTable:
    """A lazy table that any estimator takes as X. `sheet[["a", "b"]]` chooses columns."""

    label: str
    stored: tuple[Column, ...]
    blocks: Sequence[Block]
    named: bool = True  # or else the columns are called by their positions
    chosen: tuple[Column, ...] | None = None
    #: Parses text again, and keeps these fields as they are spelt.
    verbatim: Callable[[tuple[str, ...]], Sequence[Block]] | None = field(
        default=None, compare=False
    )
    sources: Sequence[FilePath] = field(default=(), compare=False)  # that no output may replace
    has_empty_rows: bool = False  # that only keep the place of a line which is no data

    @property
    def selected(self) -> tuple[Column, ...]:
        return self.chosen or tuple(column for column in self.stored if not column.aside)

    @property
    def columns(self) -> list[str]:
        return [column.name for column in self.selected]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.selected)

    def __len__(self) -> int:
        return sum(block.n_rows for block in self.blocks)

    def __repr__(self) -> str:
        return f"<{self.label}: {len(self):,} rows of {listed(self.columns)}>"

    def __getitem__(self, names: Any) -> Any:
        """Choose a list of columns, or return one as a Dask array."""
        if np.isscalar(names):
            return self[[names]].to_dask_array()[:, 0]
        chosen = tuple(column for name in names for column in self.find(name))
        if twice := [name for name, n in Counter(c.name for c in chosen).items() if n > 1]:
            raise ArgumentError(f"Column {twice[0]!r} is chosen twice. Name it once.")
        if not chosen:
            raise ArgumentError("No column is chosen. Name at least one.")
        return replace(self, chosen=chosen)

    def to_dask_array(self) -> da.Array:
        """Return the columns of numbers. If all hold whole numbers, even wide ones stay exact."""
        sheet = self.features(lambda _: False)
        if all(column.wide or "int" in column.type for column in sheet.selected):
            sheet = sheet._with_exact_type()
        return sheet.table({}).values

    def _with_exact_type(self) -> Self:
        """Read the columns in a type that rounds none. To find it, wide columns are read here."""
        columns = self.selected
        if not any(c.wide for c in columns) or common_dtype(columns).kind != "f":
            return self

        def dtype_of(group: Sequence[Column]) -> np.dtype | None:
            blocks = (read_fields(block, group) for block in self._blocks(()))
            return exact_dtype(column.of(fields) for fields in blocks for column in group)

        wide = [column for column in columns if column.wide]
        if (dtype := dtype_of(wide)) is None:
            return self
        dtype = dtype_of(columns) if len(wide) < len(columns) else dtype
        dtype = np.dtype(object) if columns[0].missing_numbers else dtype
        return replace(self, chosen=tuple(replace(column, dtype=dtype) for column in columns))

    def find(self, name: str | int) -> list[Column]:
        """Return a column by its name, in any letter case, or all columns of a field of lists."""
        by_name, by_case, by_field = self._index
        found = by_name.get(name := str(name)) or by_case.get(name.casefold())
        if found and len(found) > 1:
            raise DataError(f"{self.label} has {len(found)} columns named {name!r}. Rename them.")
        if found := found or by_field.get(name.casefold()):
            return found
        names = listed(column.name for column in self.stored)
        raise DataError(f"{self.label} has no column {name!r}. Its columns are {names}.")

    @cached_property
    def _index(self) -> tuple[dict[str, list[Column]], ...]:
        indexes: tuple[dict[str, list[Column]], ...] = {}, {}, {}
        for column in self.stored:
            within = None if column.index is None else column.field.casefold()
            keys = column.name, column.name.casefold(), within
            for index, key in zip(indexes, keys, strict=True):
                if key is not None:
                    index.setdefault(key, []).append(column)
        return indexes

    def features(self, takes_text: Callable[[str], bool], others: Iterable[str] = ()) -> Self:
        """Choose what to fit, unless that is done. `others` have another use, such as weights."""
        if self.chosen:
            return replace(self, chosen=tuple(self._usable(c, takes_text) for c in self.chosen))
        reasons = self._reasons_to_leave_out(takes_text, others)
        left_out = [f"{name!r} ({reason})" for name, reason in reasons.items() if reason]
        if not (names := [name for name, reason in reasons.items() if not reason]):
            raise DataError(
                f"{self.label} has no column to fit: {listed(left_out, str) or 'all have a use'}. "
                "Check its separator, or give text the categorical family."
            )
        sheet = self[names].features(takes_text)
        if left_out:
            warnings.warn(f"Leaving out {listed(left_out, str)}.", InputWarning, stacklevel=2)
        return sheet

    def candidates(self, takes_text: Callable[[str], bool], others: Iterable[str]) -> list[Column]:
        """Return the columns that `features` would choose."""
        reasons = self._reasons_to_leave_out(takes_text, others)
        return [column for column in self.stored if reasons.get(column.name) == ""]

    def without_identifiers(
        self, takes_text: Callable[[str], bool], others: Iterable[str], wanted: Collection[str] = ()
    ) -> Self:
        """Set identifiers aside, unless the user chose the columns or they are among `wanted`."""
        columns = [] if self.chosen else self.candidates(takes_text, others)
        if not columns or any(column.damage for column in columns):
            return self
        names = [column.name for column in self.stored if not column.aside]
        named = self.named and names != list(map(str, range(len(names))))  # pandas' default labels
        first = ReadAhead(self.blocks[0], keeping=True)
        blocks = [first, *self.blocks[1:]]
        found = set(find_identifiers(columns, blocks, named)).difference(wanted)
        first.keeping = False
        stored = (
            replace(c, aside=identifiers.REASON) if c.name in found else c for c in self.stored
        )
        return replace(self, stored=tuple(stored), blocks=blocks)

    def _reasons_to_leave_out(
        self, takes_text: Callable[[str], bool], others: Iterable[str]
    ) -> dict[str, str]:
        """Say why each column without another use is no feature, or "" if it is one."""
        taken = {column.name for name in others for column in self.find(name)}
        return {
            c.name: c.aside
            or ("" if c.is_numeric or c.fault or takes_text(c.name) else "no numbers")
            for c in self.stored
            if c.name not in taken
        }

    def with_categorical(self, levels: Levels) -> Self:
        """Read these of the chosen columns as levels. A known level, such as NA, is not missing."""
        chosen = list(self.selected)
        for j, known in levels.items():
            gaps = tuple(text for text in chosen[j].gaps if text not in known)
            chosen[j] = replace(chosen[j], categorical=True, gaps=gaps)
        return replace(self, chosen=tuple(chosen))

    @property
    def schema(self) -> Schema:
        columns = self.selected
        names = tuple(self.columns) if self.named else tuple(range(len(columns)))
        return Schema(names, frozenset(j for j, column in enumerate(columns) if column.as_text))

    def for_levels(self, is_text: Mapping[int, bool]) -> Self:
        """Read columns for a model that knows of each categorical one whether its levels are text.

        A column keeps the type that it is stored in. A text file stores none, so there it takes
        the type of the levels.
        """
        is_text_file = self.verbatim is not None
        chosen = (
            replace(column, as_text=not column.dtype or (is_text_file and is_text[j]))
            if j in is_text
            else self._usable(column, lambda _: False)
            for j, column in enumerate(self.selected)
        )
        return replace(self, chosen=tuple(chosen))

    def _usable(self, column: Column, takes_text: Callable[[str], bool]) -> Column:
        if not column.dtype and takes_text(column.name):
            return replace(column, as_text=True)
        if column.is_numeric:
            return column
        raise TextError(
            column.fault
            or f"Column {column.name!r} of {self.label} holds {column.type}, and no numbers. Give "
            "it the categorical family, or leave it out with --columns or --exclude."
        )

    def table(self, extras: Mapping[str, str]) -> InputTable:
        """Return the chosen columns, with the extras that other columns hold, from one read."""
        columns, sizes = self.selected, tuple(block.n_rows for block in self.blocks)
        others = [self[[name]].features(lambda _: False).selected for name in extras.values()]
        if any(len(group) > 1 for group in others):
            raise DataError(f"Each of {listed(extras.values())} must be one column, not a list.")
        blocks = np.empty((len(sizes), 1), object)
        blocks[:, 0] = self._blocks([column for column in columns if column.as_text])
        read = da.from_array(blocks, 1, name=False).map_blocks(
            _Reader((columns, *others), tuple(extras)), name=fresh_name("read"), meta=blocks[:0]
        )

        def part(i: int, group: Sequence[Column]) -> da.Array:
            meta, chunks = np.empty((0, 0), common_dtype(group)), (sizes, (len(group),))
            return read.map_blocks(_pick, i, name=fresh_name("rows"), chunks=chunks, meta=meta)

        found = {role: part(i + 1, others[i])[:, 0] for i, role in enumerate(extras)}
        positions = (
            ()
            if self.named or self.columns == [c.name for c in self.stored]
            else tuple(self.columns)
        )
        return InputTable(
            values=part(0, columns),
            roles=found,
            schema=self.schema,
            origin=Origin(is_lazy=True, file_columns=positions, has_empty_rows=self.has_empty_rows),
        )

    def as_stored(self) -> Iterator[pa.Table]:
        """Yield the chosen columns with their own types, read by this process."""
        changed = [c for c in self.selected if c.blurred and not (c.dtype and self._respells(c))]
        for block in self._blocks(changed):
            fields = read_fields(block, self.selected)
            yield pa.table({column.name: as_arrow(column.of(fields)) for column in self.selected})

    def _blocks(self, as_text: Sequence[Column]) -> Sequence[Block]:
        if damage := max(column.damage for column in self.selected):
            raise DataError(damage)
        fields = tuple(column.field for column in as_text if column.blurred)
        return self.verbatim(fields) if fields and self.verbatim else self.blocks

    def _respells(self, column: Column) -> bool:
        """Whether a column's numbers give its text back, as 1.5 does and 1.10 does not."""

        def spelt(block: Block) -> Any:
            text = pc.utf8_lower(column.of(read_fields(block, [column])).cast(pa.string()))
            return pc.replace_substring_regex(text, r"\.0$", "")

        texts = self._blocks(self.selected)
        return all(spelt(a).equals(spelt(b)) for a, b in zip(self.blocks, texts, strict=True))


@dataclass(frozen=True)
class _Reader:
    groups: tuple[Sequence[Column], ...]  # the features, and then a column for each role
    roles: tuple[str, ...]

    def __dask_tokenize__(self) -> int:
        return id(self)

    def __call__(self, blocks: Array) -> tuple[Array, ...]:
        fields = read_fields(blocks.item(), [column for group in self.groups for column in group])
        rows, *others = (as_rows(fields, group) for group in self.groups)
        extras = dict(zip(self.roles, map(plain, others), strict=True))
        if "sample_weight" in extras:
            extras["sample_weight"] = _without_weight_if_empty(extras["sample_weight"], plain(rows))
        return rows, *extras.values()


def _pick(parts: Sequence[Array], i: int) -> Array:
    return parts[i]


def _without_weight_if_empty(weights: Array, rows: Array) -> Array:
    """A row of empty cells has no weight either, and counts nowhere."""
    if weights.dtype.kind != "f" or not np.isnan(weights).any():
        return weights
    return np.where(np.isnan(weights) & np.isnan(rows).all(axis=1, keepdims=True), 0, weights)


def listed(names: Iterable[Any], spell: Callable[[Any], str] = repr) -> str:
    names = list(names)
    return ", ".join(map(spell, names[:30])) + f" and {len(names) - 30:,} more" * (len(names) > 30)
