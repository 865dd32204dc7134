"""The types of a text file's columns, found while its blocks go by once."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskem.io.columns import Column, blanked
from daskem.io.csv import cells as cells
from daskem.io.csv.layout import TextOptions

# A spreadsheet saves a date without a format as its day number. These are the years 1990 to 2049.
_DAY_NUMBERS = range(32874, 54789)
_DATE_NAME = re.compile(r"day|tag|(?!.*to[ _]?date)(.*[ _])?(date|datum|fecha)", re.I)


@dataclass
class Findings:
    """What the blocks of one column have shown."""

    kinds: set[str] = field(default_factory=set)  # of "whole", "numerals", "float", "truth", "text"
    numeric: bool = False  # whether its text looks like spoilt numbers
    blurred: bool = False  # whether some of its text was not kept as it was spelt
    other_numbers: bool = False  # whether it has any that is not a spreadsheet's day number
    fault: Callable[[], str] | None = None  # words its first cell that is no number

    @property
    def type(self) -> pa.DataType:
        if "text" in self.kinds or ("numerals" in self.kinds and "float" not in self.kinds):
            return pa.string()
        only = {frozenset(["whole"]): pa.int64(), frozenset(["truth"]): pa.bool_()}
        return only.get(frozenset(self.kinds), pa.float64())

    def column(self, name: str, key: str, aside: str, options: TextOptions) -> Column:
        if _DATE_NAME.fullmatch(key) and self.kinds and not self.other_numbers:
            aside = "dates"
        gaps = (*cells.MISSING_LEVELS, *options.na_values)
        column = Column(name, key, None, "text", None, aside, blurred=self.blurred, gaps=gaps)
        if self.type != pa.string():
            is_whole = self.type == pa.int64()
            return replace(column, type=str(self.type), dtype=np.dtype(np.float64), wide=is_whole)
        spoilt = self.fault is not None and (self.numeric or len(self.kinds) > 1)
        fault = self.fault() if self.fault and spoilt else ""
        numerals = "text" not in self.kinds
        return replace(column, numerals=numerals, wide=numerals, fault=fault)


class TypeInference:
    """Converts the blocks of one file. `describe` names a row's line and column, if need be."""

    def __init__(
        self,
        options: TextOptions,
        findings: defaultdict[str, Findings],
        describe: Callable[[str, int, str], str],
        has_semicolons: bool,
        earlier_mark: str | None,
    ) -> None:
        """`earlier_mark` is the decimal mark that a file before this one proved to have."""
        self.mark = options.decimal
        self._options = options
        self._findings = findings
        self._describe = describe
        self._has_semicolons = has_semicolons
        self._earlier_mark = earlier_mark
        self._n_rows = 0
        self._text = {name.casefold() for name in options.text}

    def __call__(self, block: pa.Table) -> pa.Table:
        raw = dict(zip(block.column_names, block.combine_chunks().columns, strict=True))
        filled = {k: cells.without_missing(v, self._options.na_values) for k, v in raw.items()}
        done = {key: found for key in raw if (found := self._exact(key, filled[key]))}
        rest = {key: values for key, values in filled.items() if key not in done}
        self.mark = self.mark or self._find_mark(rest)
        done |= {key: self._inexact(key, values) for key, values in rest.items()}
        for key, (kind, values) in done.items():
            findings = self._findings[key]
            findings.kinds |= {kind} - {"empty"}
            if kind != "empty" and _DATE_NAME.fullmatch(key):
                findings.other_numbers |= kind not in ("whole", "float") or not _are_days(values)
            if kind != "text" and not findings.blurred:
                n_empty = pc.sum(pc.equal(raw[key], "")).as_py() if values.null_count else 0
                findings.blurred = kind in ("float", "truth") or values.null_count > n_empty
        self._n_rows += len(block)
        typed = {key: values for key, (_, values) in done.items()}
        for key in (key for key, (kind, _) in done.items() if kind == "text"):
            # A key such as NA stays as it is spelt.
            typed[key] = cells.unescaped(blanked(raw[key], pc.equal(raw[key], "")))
        return pa.table({key: typed[key] for key in raw})

    def _exact(self, key: str, values: Any) -> tuple[str, Any] | None:
        """Convert what needs no decimal mark."""
        if key.casefold() in self._text:
            return "text", values
        if values.null_count == len(values):
            return "empty", values
        if (whole := cells.as_whole(values)) is not None:
            return "whole", whole
        if cells.are_numerals(values):
            return "numerals", values
        return None if (truths := cells.as_truths(values)) is None else ("truth", truths)

    def _find_mark(self, columns: Mapping[str, Any]) -> str | None:
        """Let the columns vote that can be read one way only. 1,234 and 1.234 cannot."""
        readable = [
            [cells.as_floats(c, mark) is not None for mark in ".,"] for c in columns.values()
        ]
        points, commas = readable.count([True, False]), readable.count([False, True])
        if points or commas:
            return "," if commas > points else "."
        either = [c for c, marks in zip(columns.values(), readable, strict=True) if all(marks)]
        if not either or self._earlier_mark:
            return self._earlier_mark if either else None
        # A point is a decimal mark, unless the file shows signs of grouping thousands with it.
        has_points = any(pc.any(pc.match_substring(c, ".")).as_py() for c in either)
        may_group = self._has_semicolons or any(map(cells.mixes_groups_and_whole_numbers, either))
        return "." if has_points and not may_group else None

    def _inexact(self, key: str, values: Any) -> tuple[str, Any]:
        numbers, findings = cells.as_floats(values, self.mark or "."), self._findings[key]
        marked = pc.match_substring_regex(values, "[.,]") if self.mark is None else None
        if numbers is not None and not (marked is not None and pc.any(marked).as_py()):
            return "float", numbers
        findings.numeric = findings.numeric or cells.look_numeric(values)
        if findings.fault is None:
            spelt = cells.spell_numbers(values, self.mark or ".")
            first = pc.index(spelt, False) if numbers is None else pc.index(marked, True)
            at = first.as_py()
            row, value = self._n_rows + at, values[at].as_py()
            findings.fault = lambda: self._describe(key, row, value)
        return "text", values


def _are_days(numbers: Any) -> bool:
    extremes = pc.min_max(numbers).as_py()
    return bool(_DAY_NUMBERS.start <= extremes["min"] <= extremes["max"] < _DAY_NUMBERS.stop)
