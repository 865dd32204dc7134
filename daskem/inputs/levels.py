"""Rewrite the values of categorical columns as a model's own levels, while a block is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, TypeAlias

import dask.array as da
import numpy as np
import pandas as pd

from daskem.core.columns.levels import (
    MAX_WIDE_INTEGER,
    MIN_WIDE_INTEGER,
    is_hashed,
    level_code,
    level_of_code,
)
from daskem.core.columns.spellings import Lookup
from daskem.engine.blocks import (
    EncodedBlock,
    as_plain_array,
    encode,
    has_wide_integers,
    texts_of,
    translate_values,
)
from daskem.engine.maps.chunks import map_chunks
from daskem.errors import DataError
from daskem.kernels.arrays import AnyArray, Array, device_of, is_sparse

#: The position of each categorical column, with its levels, or none if a fit is yet to find them.
Levels: TypeAlias = Mapping[int, Sequence[Any]]


@dataclass(frozen=True)
class LevelMatcher:
    """Replaces each other spelling of a level, such as "1.0" for 1, by the level's own code."""

    levels: Levels
    columns: Sequence[str]  # what messages call all columns
    #: Whether a value that may be either of two levels is an error. Otherwise it is no level.
    refuses_ambiguous: bool

    def rows(self, rows: AnyArray, has_text: bool) -> AnyArray:
        """Return a table's rows with their levels matched, lazily if they are lazy."""
        meta = rows._meta if isinstance(rows, da.Array) else rows
        if not self.levels or is_sparse(meta) or device_of(meta) != "cpu":
            return rows
        may_be_wide = rows.dtype.kind in "iu" and rows.dtype.itemsize == 8
        has_levels = any(map(len, self.levels.values()))
        may_differ = has_levels and (has_text or not self._has_only_small_integers)
        if not may_be_wide and not may_differ:
            return rows
        if isinstance(rows, da.Array):
            return map_chunks(self, rows, label="levels", meta=meta, row_shape=rows.shape[1:])
        return self(rows)

    def __call__(self, block: AnyArray) -> AnyArray:
        """Return a block in which each other spelling of a level has become that level's code."""
        if has_wide_integers(as_plain_array(block)):
            block = encode(as_plain_array(block), self.levels)
        values = as_plain_array(block)
        texts = texts_of(block)
        if not texts and self._has_only_small_integers:
            return block
        matches = {j: self._find_respellings(j, values[:, j], texts) for j in self._lookups}
        if not any(matches.values()):
            return block
        values = values.astype(np.float64)
        texts = dict(texts)
        for j, levels in matches.items():
            keys = {key: level_code(level) for key, level in levels.items()}
            values[:, j] = translate_values(values[:, j], keys)
            texts |= {level_code(level): level for level in levels.values() if is_hashed(level)}
        return EncodedBlock(values, texts)

    @cached_property
    def _lookups(self) -> dict[int, Lookup]:
        """A lookup for each column whose levels are known."""
        return {j: Lookup(levels) for j, levels in self.levels.items() if len(levels)}

    @cached_property
    def _has_only_small_integers(self) -> bool:
        """Whether all levels are small integers, which any number equals or does not match."""
        levels = (level for column in self.levels.values() for level in column)
        return all(isinstance(level, Integral) and not is_hashed(level) for level in levels)

    def _find_respellings(
        self, j: int, column: Array, texts: Mapping[float, Any]
    ) -> dict[float, Any]:
        """Return the level for each code in column j that spells a level in another way."""
        lookup = self._lookups[j]
        matches = {}
        for key in pd.unique(column.astype(np.float64)).tolist():
            # A wide float has lost the digits that tell levels apart, and the family refuses it.
            if not np.isfinite(key) or MIN_WIDE_INTEGER <= abs(key) < MAX_WIDE_INTEGER:
                continue
            value = level_of_code(key, texts)
            levels = [lookup.known[i] for i in lookup.find(value)]
            if len(levels) > 1 and self.refuses_ambiguous:
                raise DataError(
                    f"Column {self.columns[j]} holds {value!r}, which may be the level "
                    f"{' or '.join(map(ascii, levels))}. Read the column as text, and spell it as "
                    "one of those."
                )
            if len(levels) == 1 and level_code(levels[0]) != key:
                matches[key] = levels[0]
        return matches
