"""Rewrite the values of categorical columns as a model's own levels, while a block is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from typing import Any, TypeAlias

import dask.array as da
import numpy as np
import pandas as pd

from daskem.core.schema import WIDE, WIDEST, is_hashed, level_code
from daskem.core.spellings import Lookup
from daskem.engine.block_graphs import fresh_name
from daskem.engine.blocks import Coded, encode, has_wide_integers, plain, texts_of, translated
from daskem.errors import DataError
from daskem.kernels.arrays import Array, device_of, is_sparse

#: The position of each categorical column, with its levels, or none if a fit is yet to find them.
Levels: TypeAlias = Mapping[int, Sequence[Any]]


@dataclass(frozen=True)
class LevelMatcher:
    """Gives a value the key of the level that it matches. Other values stay as they are."""

    levels: Levels
    columns: Sequence[str]  # what messages call all columns
    token: str = field(default_factory=lambda: fresh_name("levels"))

    def __dask_tokenize__(self) -> str:
        return self.token

    def rows(self, rows: Array, has_text: bool) -> Array:
        """Return a table's rows with their levels matched, lazily if they are lazy."""
        meta = rows._meta if isinstance(rows, da.Array) else rows
        if not self.levels or is_sparse(meta) or device_of(meta) != "cpu":
            return rows
        may_be_wide = rows.dtype.kind in "iu" and rows.dtype.itemsize == 8
        may_differ = any(map(len, self.levels.values())) and (has_text or not self._all_whole)
        if not may_be_wide and not may_differ:
            return rows
        if isinstance(rows, da.Array):
            return rows.map_blocks(self, name=self.token, meta=meta)
        return self(rows)

    def __call__(self, block: Array) -> Array:
        if has_wide_integers(plain(block)):
            block = encode(plain(block), self.levels)
        values, texts = plain(block), texts_of(block)
        if not texts and self._all_whole:
            return block
        matches = {j: self._matches(j, values[:, j], texts) for j in self._lookups}
        if not any(matches.values()):
            return block
        values, texts = values.astype(np.float64), dict(texts)
        for j, found in matches.items():
            keys = {key: level_code(level) for key, level in found.items()}
            values[:, j] = translated(values[:, j], keys)
            texts |= {level_code(level): level for level in found.values() if is_hashed(level)}
        return Coded(values, texts)

    @cached_property
    def _lookups(self) -> dict[int, Lookup]:
        return {j: Lookup(levels) for j, levels in self.levels.items() if len(levels)}

    @cached_property
    def _all_whole(self) -> bool:
        """Whether all levels are small integers, which any number equals or does not match."""
        levels = (level for own in self.levels.values() for level in own)
        return all(isinstance(level, Integral) and not is_hashed(level) for level in levels)

    def _matches(self, j: int, column: Array, texts: Mapping[float, Any]) -> dict[float, Any]:
        """Return the level of each key in a column that spells one in another way."""
        lookup, matches = self._lookups[j], {}
        for key in pd.unique(column.astype(np.float64)).tolist():
            # A wide float has lost the digits that tell levels apart, and the family refuses it.
            if not np.isfinite(key) or WIDE <= abs(key) < WIDEST:
                continue
            value = texts.get(key, int(key) if key.is_integer() else key)
            found = [lookup.known[i] for i in lookup.find(value)]
            if len(found) > 1:
                raise DataError(
                    f"Column {self.columns[j]} holds {value!r}, which may be the level "
                    f"{' or '.join(map(ascii, found))}. Read the column as text, and spell it as "
                    "one of those."
                )
            if found and level_code(found[0]) != key:
                matches[key] = found[0]
        return matches
