"""Delimited text, as people and spreadsheets save it. It is parsed once, into Arrow's blocks."""

import csv
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import islice, repeat
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from daskem.errors import DataError, InputWarning
from daskem.io.columns import Block, Column, Fields, rebatched
from daskem.io.csv_layout import Layout, TextOptions, check_quotes, find_layout, lines_of, records
from daskem.io.csv_typing import Findings, Typist
from daskem.io.places import Place
from daskem.io.sheet import Sheet, listed
from daskem.io.spool import Spool

_BLOCK_CELLS = 1 << 20
_INDEX = re.compile(r"Unnamed: 0(\.\d+)?|\.\.\.1")  # as pandas and R write it, also a second time


@dataclass(frozen=True)
class _Parsed:
    table: Any  # Arrow's, or a spooled one
    n_rows: int
    label: str
    types: dict[str, pa.DataType]  # filled in when all blocks have been seen

    def read(self, fields: Sequence[str]) -> Fields:
        table = self.table.select(fields)
        return {key: table[key].cast(self.types[key], safe=False) for key in fields}


def open_csv(files: Sequence[Place], label: str, options: TextOptions) -> Sheet:
    findings, spool = defaultdict[str, Findings](Findings), Spool()
    blocks: list[_Parsed] = []
    types: dict[str, pa.DataType] = {}
    texts = []
    for place in files:
        try:
            texts.append(text := _TextFile(place, options, find_layout(place, options)))
            text.match(texts[0])
            blocks += (
                _Parsed(spool.keep(table), len(table), place.label, types)
                for table in text.blocks(findings)
            )
        except UnicodeError:
            raise DataError(
                f"{place} is not {options.encoding} text. Save it as 'CSV UTF-8', or name its "
                "--encoding, such as cp1252 or utf-16."
            ) from None
        except csv.Error as error:
            raise DataError(
                f"{place} is no table ({error}). Check that its quotes close."
            ) from None
    types |= {key: found.type for key, found in findings.items()}
    columns, names = list[Column](), texts[0].layout.names
    for j, key in enumerate(texts[0].keys):
        found, name = findings[key], names[j] if names else ""
        if not name and not found.kinds:  # left by a separator at the end of each line
            continue
        unnamed = _INDEX.fullmatch(name) or (names and j == 0 and not name)
        index = unnamed and "float" not in found.kinds
        name = name or (str(len(columns)) if not names else "index" if index else key)
        columns.append(found.column(name, key, "an unnamed index" * bool(index), options))
    verbatim = partial(_verbatim, files, label, options, {})
    return Sheet(label, tuple(columns), blocks, names is not None, verbatim=verbatim)


def _verbatim(
    files: Sequence[Place],
    label: str,
    options: TextOptions,
    parsed: dict[tuple[str, ...], Sequence[Block]],
    fields: tuple[str, ...],
) -> Sequence[Block]:
    if fields not in parsed:
        options = replace(options, text=[*options.text, *fields])
        with warnings.catch_warnings(action="ignore", category=InputWarning):
            parsed[fields] = open_csv(files, label, options).blocks
    return parsed[fields]


@dataclass
class _TextFile:
    place: Place
    options: TextOptions
    layout: Layout
    keys: list[str] = field(default_factory=list)  # distinct, and the same in all files
    n_blank: int = 0

    def match(self, first: "_TextFile") -> None:
        """Call the columns as the first file does, in whatever order this one has them."""
        names = self.layout.names or [""] * self.layout.width
        self.keys = [
            name if name and name not in names[:j] else f"column {j + 1}"
            for j, name in enumerate(names)
        ]
        known = {key.casefold(): key for key in first.keys}
        self.keys = [
            key if key in first.keys else known.get(key.casefold(), key) for key in self.keys
        ]
        if odd := set(self.keys) ^ set(first.keys):
            raise DataError(
                f"{self.place} and {first.place} differ in the columns {listed(sorted(odd))}. "
                "Give all files the same."
            )

    def blocks(self, findings: defaultdict[str, Findings]) -> Iterator[pa.Table]:
        place, layout = self.place, self.layout
        doubt = f"Taking the points in {place} as decimal marks. If not, pass --decimal ','."
        positions = {str(j): key for j, key in enumerate(self.keys) if layout.names is None}
        text = [positions.get(name, name) for name in self.options.text]
        if odd := set(map(str.casefold, text)) - set(map(str.casefold, self.keys)):
            raise DataError(f"{place} has no column {min(odd)!r} to keep as text. Check its name.")
        options = replace(self.options, text=text)
        typist = Typist(options, findings, self._describe, doubt * (layout.separator == ";"))
        yield from map(typist, rebatched(self._tables(), repeat(_BLOCK_CELLS // layout.width + 1)))
        notes = [f"the {layout.n_titles} lines above its table"] * (layout.n_titles > 0)
        notes += [f"{self.n_blank:,} blank rows"] * (self.n_blank > 0)
        if notes:
            warnings.warn(
                f"In {place}, skipping {' and '.join(notes)}.", InputWarning, stacklevel=2
            )
        if layout.names is None and self.options.header is None:
            message = f"{place} has no header: line {layout.n_above + 1} is its first row."
            warnings.warn(message, InputWarning, stacklevel=2)

    def _tables(self) -> Iterator[pa.Table]:
        """Yield the cells as trimmed text, without the rows that have none."""
        layout, csv_ = self.layout, pyarrow.csv
        reading = csv_.ReadOptions(
            use_threads=False,
            block_size=max(1 << 21, 1024 * layout.width),
            skip_rows=layout.n_above,
            column_names=self.keys,
            encoding=self.options.encoding,
        )
        parsing = csv_.ParseOptions(
            delimiter=layout.separator,
            newlines_in_values=True,
            invalid_row_handler=self._on_odd_row,
        )
        as_text = csv_.ConvertOptions(column_types=dict.fromkeys(self.keys, pa.string()))
        doubted = False
        try:
            with self.place.open(compression="infer") as file:
                for batch in csv_.open_csv(file, reading, parsing, as_text):
                    columns = list(map(pc.utf8_trim_whitespace, batch.columns))
                    if not doubted and (doubted := any(map(self._holds_rows, columns))):
                        check_quotes(self.place, self.options, layout)
                    filled = reduce(pc.or_, map(partial(pc.not_equal, ""), columns))
                    table = pa.table(columns, self.keys)
                    self.n_blank += filled.false_count
                    yield table.filter(filled) if filled.false_count else table
        except pa.ArrowInvalid as error:
            check_quotes(self.place, self.options, layout)
            self._find_odd_row(error)

    def _holds_rows(self, cells: Any) -> bool:
        """Whether a cell has a further line with as many separators as a row."""
        text = bytes(cells.buffers()[2] or b"")  # far quicker to search than cell by cell
        if b"\n" not in text and b"\r" not in text:
            return False
        separator, times = ord(self.layout.separator), min(self.layout.width - 1, 9)
        row = rf"[\r\n]([^\r\n]*\x{separator:02x}){{{times}}}"
        return bool(pc.any(pc.match_substring_regex(cells, row)).as_py())

    def _on_odd_row(self, row: Any) -> str:
        blank = not row.text.strip(f'{self.layout.separator} \t"\x1a')
        self.n_blank += blank
        return "skip" if blank else "error"

    def _rows(self) -> Iterator[tuple[int, int, list[str]]]:
        """Read the file again, slowly, for the sake of a line number."""
        with lines_of(self.place, self.options) as lines:
            above = self.layout.n_above
            for first, last, cells in records(islice(lines, above, None), self.layout.separator):
                yield first + above, last + above, cells

    def _find_odd_row(self, error: Exception) -> None:
        line = None
        for line, _, cells in self._rows():
            if len(cells) != self.layout.width:
                raise DataError(
                    f"Line {line} of {self.place} has {len(cells)} cells, but the table has "
                    f"{self.layout.width}. Correct or remove it, or check the --separator."
                )
        if line is not None:
            raise DataError(f"{self.place} is no table ({error}). Check that its quotes close.")

    def _describe(self, key: str, row: int, value: str) -> str:
        line, _, cells = next(islice(self._rows(), row, None))
        hint = "Correct it, name it as missing with --na"
        if re.fullmatch(r"[+-]?[\d.,]+", value):
            hint = "Say which --decimal mark the file has, '.' or ','"
        elif not any(cell[-1:].isdigit() for cell in cells):
            hint = "Remove the line if it holds units or a heading"
        return (
            f"Column {key!r} of {self.place} holds {value!r} on line {line}, where a plain number "
            f"is needed. {hint}, --exclude the column, or if it is --text, make it categorical."
        )
