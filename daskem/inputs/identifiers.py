"""The rule that tells an identifier, such as a customer's number or a row counter, from a feature.

A column is an identifier if it is named like one and holds distinct whole numbers, or if it has no
name and steps by 1. It never is one if the user chose it, or if it is the only feature.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

#: What messages give as the reason for leaving such a column out.
REASON = "an identifier"

#: A column is judged by this many leading rows, so that a large input is not read once more.
MAX_ROWS_CHECKED = 1_000_000

# In a shorter table, a column of measurements can step by 1 through chance.
_MIN_COUNTER_ROWS = 8

# The patterns apply to a name's words, in lower case and joined by single spaces.
_NUMBERED_THINGS = (
    "account|booking|case|client|cust|customer|device|emp|employee|event|house|household|invoice"
    "|item|line|loan|member|movie|obj|object|obs|order|participant|passenger|patient|person|player"
    "|policy|product|record|respondent|row|sample|seq|serial|session|shop|site|station|store"
    "|student|subject|ticket|transaction|trip|user|visit"
)
# What pandas, Polars, R and spreadsheets call a stored index or a row counter.
_INDEX_NAME = re.compile(
    r"(row )?(index|idx)|level 0|index level \d+|unnamed 0( \d+)?|row|row ?names?|#"
)
_IDENTIFIER_NAME = re.compile(
    r"(.+ )?(id|identifier|uid|pk)"
    r"|(?!.*[^\Wisu]s (num|number)$)(.+ )?(no|nr|num|number|nummer|#|№)"  # but views_num is a count
    r"|(.+ )?id (\d+|x|y)"  # a second copy, as a merge names it
    r"|id (?!count$|total$).+"
    rf"|({_NUMBERED_THINGS}) ?(id|no|nr|num|number|key|index|idx)"
    r"|\w{5,}(nr|nummer)"  # German compounds, but not SNR or INR
)
_PLACEHOLDER_NAME = re.compile(r"\s*|Unnamed: \d+")


def find_identifiers(names: Sequence[Any], read: Callable[[int], Iterable[Any]]) -> list[int]:
    """Return the positions of the identifiers among the columns that would be fitted.

    `names` has None for a column without a name. `read(j)` yields the values of column j, as one
    array for each file or partition, with NaN for a missing value. It is called only for columns
    that their names do not rule out, and is not run past `MAX_ROWS_CHECKED` rows.
    """
    if len(names) < 2:
        return []
    positions = [
        position
        for position, name in enumerate(names)
        if may_be_identifier(name) and is_identifier(name, read(position))
    ]
    return positions if len(positions) < len(names) else []


def may_be_identifier(name: Any) -> bool:
    """Return whether a column of this name is an identifier if its values fit."""
    return _is_unnamed(name) or is_named_like_identifier(name)


def is_identifier(name: Any, parts: Iterable[Any]) -> bool:
    """Return whether a column is an identifier, given its values in each file or partition."""
    has_identifier_name = is_named_like_identifier(name)
    # An index that was stored with each file starts again in each, and so is not distinct.
    is_index = _is_unnamed(name) or _INDEX_NAME.fullmatch(_split_words(name)) is not None

    def is_plausible(values: np.ndarray) -> bool:
        """Return whether one part's values leave it possible that the column is an identifier."""
        return _are_consecutive(values) or (has_identifier_name and _are_distinct(values))

    leading = _first_integer_values(parts, is_plausible)
    if not leading:
        return False
    if has_identifier_name and _are_distinct(np.concatenate(leading)):
        return True
    return is_index and _is_row_counter(leading)


def _is_unnamed(name: Any) -> bool:
    """Return whether a name is absent, blank, or what pandas puts in place of a blank one."""
    return name is None or (isinstance(name, str) and bool(_PLACEHOLDER_NAME.fullmatch(name)))


def is_named_like_identifier(name: Any) -> bool:
    """Return whether a name is like `id`, `customerId`, `order_no` or `index`."""
    words = _split_words(name)
    return bool(_IDENTIFIER_NAME.fullmatch(words) or _INDEX_NAME.fullmatch(words))


def _split_words(name: Any) -> str:
    """Return a name as lower-case words, split at punctuation, digits and inner capitals."""
    parts = name if isinstance(name, tuple) else (name,)
    text = " ".join(part for part in parts if isinstance(part, str))
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)
    return " ".join(re.findall(r"[^\W\d_]+|\d+|[#№]", text.lower()))


def _first_integer_values(
    parts: Iterable[Any], is_plausible: Callable[[np.ndarray], bool]
) -> list[np.ndarray]:
    """Return a column's first values without NaN, as one array for each file or partition.

    `parts` yields those arrays, and is read for up to `MAX_ROWS_CHECKED` rows. Return [] as soon as
    one holds anything but whole numbers, or fails `is_plausible`.
    """
    leading = []
    n_wanted = MAX_ROWS_CHECKED
    for part in parts:
        values = np.asarray(part[:n_wanted])
        n_wanted -= len(values)
        if values.dtype.kind not in "iuf":
            return []
        if values.dtype.kind == "f":
            values = values[~np.isnan(values)]
            if np.isinf(values).any() or (values != np.floor(values)).any():
                return []
        if not is_plausible(values):
            return []
        if len(values):
            leading.append(values)
        if n_wanted == 0:
            break
    return leading


def _are_distinct(values: np.ndarray) -> bool:
    """Return whether there are several values, and no two are equal."""
    return len(values) > 1 and len(np.unique(values)) == len(values)


def _are_consecutive(values: np.ndarray) -> bool:
    """Return whether each value is 1 more than the one before it."""
    return bool((values[1:] == values[:-1] + 1).all())


def _is_row_counter(parts: Sequence[np.ndarray]) -> bool:
    """Return whether the values count up. Between parts, the count may start again."""
    values = np.concatenate(parts)
    breaks = np.flatnonzero(values[1:] != values[:-1] + 1) + 1
    part_starts = np.cumsum([len(part) for part in parts])
    restarts = np.isin(breaks, part_starts) & (values[breaks] == values[0])
    return bool(restarts.all()) and len(values) >= _MIN_COUNTER_ROWS * (len(breaks) + 1)
