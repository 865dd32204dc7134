"""The levels of categorical columns, and the numbers that stand for them in a block of rows.

Rows are always arrays of floats. A level that is a number stands for itself. Text, and an integer
too large for float64, is replaced by its hash.
"""

import hashlib
from collections.abc import Mapping
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np

from daskem.core.columns.spellings import exact_number

#: The most levels that one categorical column may have.
MAX_LEVELS = 100_000
#: From this size on, float64 cannot hold every integer.
MIN_WIDE_INTEGER = 2**53
#: Past this size, a number did not come from a column of 64-bit integers.
MAX_WIDE_INTEGER = 2**65


def as_level(value: Any) -> Any:
    """Return a category as a number or as text, such as that of an interval or a date."""
    if isinstance(value, Decimal):
        return exact_number(value)
    return value if isinstance(value, Real | np.bool_) else str(value)


def is_hashed(level: Any) -> bool:
    """Return whether a hash stands for this level in rows: it is text, or too wide for float64."""
    if isinstance(level, Integral):
        return MIN_WIDE_INTEGER <= abs(int(level)) < MAX_WIDE_INTEGER
    return isinstance(level, str)


def level_code(level: Any) -> float:
    """Return the number that stands for any level in a block of rows."""
    return hash_text(str(level)) if is_hashed(level) else float(level)


def level_of_code(code: float, texts: Mapping[float, Any]) -> Any:
    """Return the level that a number in a block of rows stands for. `texts` has the hashed ones."""
    return texts.get(code, int(code) if code.is_integer() else code)


def hash_text(text: str) -> float:
    """Return the number that stands for a text in a block of rows, in every process.

    It is a 52-bit hash, placed near 1e120 where no category's own number lies. So rows stay plain
    arrays, and no list of levels is needed before they are read.
    """
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    return (2**52 + (int.from_bytes(digest) >> 12)) * 2.0**348
