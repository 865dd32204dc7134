"""Blocks that are not plain arrays: those with text, masked ones and sparse ones."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from daskem.families.header import TextError, as_level, key_of
from daskem.kernels.arrays import Array, SparseRows, is_sparse


@dataclass(frozen=True)
class Coded:
    """Rows in which each text is replaced by its key. To the engine it looks like its array."""

    values: Array
    words: Mapping[float, str]

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Any) -> "Coded":
        return Coded(self.values[index], self.words)

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "ndim", "dtype", "nbytes"):
            return getattr(self.values, name)
        raise AttributeError(name)


def encode(block: Any) -> Coded:
    """Turn a DataFrame or an array of numbers, text and missing values into float64."""
    frame, words = pd.DataFrame(block), dict[float, str]()
    values = np.empty(frame.shape)
    for j, (name, column) in enumerate(frame.items()):
        if column.dtype.kind in "biuf":
            values[:, j] = column.to_numpy(np.float64, na_value=np.nan)
            continue
        try:
            codes, levels = pd.factorize(column)
            if column.dtype == "category":
                levels = list(map(as_level, levels))
            keys = [key_of(level) if isinstance(level, str) else float(level) for level in levels]
        except (OverflowError, TypeError, ValueError) as error:
            raise TextError(
                f"Each cell of the X argument must be a string or a number, but column {name!r} "
                f"holds something else ({error}). Convert or drop it."
            ) from None
        words |= {k: str(v) for k, v in zip(keys, levels, strict=True) if isinstance(v, str)}
        values[:, j] = np.array([*keys, np.nan])[codes]  # a missing value has the code −1
    return Coded(values, words)


def words_of(block: Array) -> Mapping[float, str]:
    return block.words if isinstance(block, Coded) else {}


def plain(block: Array) -> Array:
    """Return a block as the families take it. Masked cells become NaN."""
    if isinstance(block, Coded):
        return block.values
    if isinstance(block, np.ma.MaskedArray):
        return np.ma.filled(block.astype(np.float64), np.nan) if block.mask.any() else block.data
    if is_sparse(block):
        block = SparseRows(block)
        if not block.has_canonical_format:
            (block := block.copy()).sum_duplicates()
    return block
