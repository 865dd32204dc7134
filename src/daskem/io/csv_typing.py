"""The types of a text file's columns, found while its blocks go by once."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskem.errors import InputWarning
from daskem.io import csv_cells as cells
from daskem.io.columns import Column, blanked
from daskem.io.csv_layout import TextOptions


@dataclass
class Findings:
    """What the blocks of one column have shown."""

    kinds: set[str] = field(default_factory=set)  # of "whole", "numerals", "float", "truth", "text"
    numeric: bool = False  # whether its text looks like spoilt numbers
    blurred: bool = False  # whether some of its text was not kept as it was spelt
    fault: Callable[[], str] | None = None  # words its first cell that is no number

    @property
    def type(self) -> pa.DataType:
        if "text" in self.kinds or ("numerals" in self.kinds and "float" not in self.kinds):
            return pa.string()
        only = {frozenset(["whole"]): pa.int64(), frozenset(["truth"]): pa.bool_()}
        return only.get(frozenset(self.kinds), pa.float64())

    def column(self, name: str, key: str, aside: str, options: TextOptions) -> Column:
        gaps = (*cells.MISSING_LEVELS, *options.na_values)
        column = Column(name, key, None, "text", None, aside, blurred=self.blurred, gaps=gaps)
        if self.type != pa.string():
            return replace(column, type=str(self.type), dtype=np.dtype(np.float64))
        spoilt = self.fault is not None and (self.numeric or len(self.kinds) > 1)
        fault = self.fault() if self.fault and spoilt else ""
        return replace(column, numerals="text" not in self.kinds, fault=fault)


class Typist:
    """Converts the blocks of one file. `describe` names a row's line and column, if need be."""

    def __init__(
        self,
        options: TextOptions,
        findings: defaultdict[str, Findings],
        describe: Callable[[str, int, str], str],
        doubts_points: str,
    ) -> None:
        self._options, self._findings, self._describe = options, findings, describe
        self._mark, self._doubts_points, self._n_rows = options.decimal, doubts_points, 0
        self._text = {name.casefold() for name in options.text}

    def __call__(self, block: pa.Table) -> pa.Table:
        raw = dict(zip(block.column_names, block.combine_chunks().columns, strict=True))
        filled = {k: cells.without_gaps(v, self._options.na_values) for k, v in raw.items()}
        done = {key: found for key in raw if (found := self._exact(key, filled[key]))}
        rest = {key: values for key, values in filled.items() if key not in done}
        self._mark = self._mark or self._find_mark(rest)
        done |= {key: self._inexact(key, values) for key, values in rest.items()}
        for key, (kind, values) in done.items():
            findings = self._findings[key]
            findings.kinds |= {kind} - {"empty"}
            if kind != "text" and not findings.blurred:
                n_empty = pc.sum(pc.equal(raw[key], "")).as_py() if values.null_count else 0
                findings.blurred = kind in ("float", "truth") or values.null_count > n_empty
        self._n_rows += len(block)
        texts = {k for k, (kind, _) in done.items() if kind == "text"}  # keys stay as they are
        return pa.table(
            {k: blanked(v, pc.equal(v, "")) if k in texts else done[k][1] for k, v in raw.items()}
        )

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
        dotted = (pc.any(pc.match_substring(c, ".")).as_py() for c in columns.values())
        if not any(dots and both[0] for dots, both in zip(dotted, readable, strict=True)):
            return None
        if self._doubts_points:
            warnings.warn(self._doubts_points, InputWarning, stacklevel=2)
        return "."

    def _inexact(self, key: str, values: Any) -> tuple[str, Any]:
        numbers, findings = cells.as_floats(values, self._mark or "."), self._findings[key]
        commas = pc.match_substring(values, ",") if self._mark is None else None
        if numbers is not None and not (commas is not None and pc.any(commas).as_py()):
            return "float", numbers
        findings.numeric = findings.numeric or cells.look_numeric(values)
        if findings.fault is None:
            spelt = cells.spell_numbers(values, self._mark or ".")
            at = (
                pc.index(spelt, False).as_py()
                if numbers is None
                else pc.index(commas, True).as_py()
            )
            row, value = self._n_rows + at, values[at].as_py()
            findings.fault = lambda: self._describe(key, row, value)
        return "text", values
