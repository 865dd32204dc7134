"""What the cells of a text file show of each column's type.

Evidence only records whether some cell has a trait, and how many do. So the evidence of two runs of
rows adds up to that of both, and the types do not depend on where a file is cut.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntFlag, auto
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskem.core.columns.levels import MIN_WIDE_INTEGER
from daskem.io.csv.cells import (
    DECIMAL_MARKS,
    N_PROBED_CELLS,
    are_digits,
    are_spelled_by,
    flag_amounts,
    flag_numbers,
    has_character,
    parse_booleans,
    parse_floats,
    parse_integers,
    set_missing_to_null,
)
from daskem.kernels.arrays import Array

#: This many whole numbers beside 1.230 suggest thousands. Fewer may be 0 and a code for missing.
N_WHOLE_NUMBERS = 3

# A spreadsheet saves a date without a format as its day number. These are the years 1990 to 2049.
_DAY_NUMBERS = range(32874, 54789)


class Trait(IntFlag):
    """What some cell of a column is."""

    SPELLED_MISSING = auto()  # such as NA. The other traits are those of cells that are not missing
    NOT_INTEGER = auto()  # as 007 and +7 are not, since no integer spells them
    NOT_DIGITS = auto()
    NOT_BOOLEAN = auto()
    WIDE_INTEGER = auto()  # which float64 might round
    RESPELLED_BY_FLOAT = auto()  # as 1.10 is, whose float gives another text back
    NEEDS_POINT = auto()  # a number only if the decimal mark is a point, such as 1.5
    NEEDS_COMMA = auto()
    AMBIGUOUS_POINT = auto()  # a different number under each decimal mark, such as 1.234
    AMBIGUOUS_COMMA = auto()
    WORD = auto()  # a number under neither
    NOT_DAY_UNDER_POINT = auto()  # no day number of a recent date, if the decimal mark is a point
    NOT_DAY_UNDER_COMMA = auto()
    KEPT_AS_TEXT = auto()  # as the user asked


#: The trait of a number that needs each decimal mark.
NEEDS = {".": Trait.NEEDS_POINT, ",": Trait.NEEDS_COMMA}
#: The trait of a number that holds each mark, and in which that may as well group thousands.
AMBIGUOUS = {".": Trait.AMBIGUOUS_POINT, ",": Trait.AMBIGUOUS_COMMA}
#: The trait of a number that is no recent date under each decimal mark.
NOT_DAY = {".": Trait.NOT_DAY_UNDER_POINT, ",": Trait.NOT_DAY_UNDER_COMMA}


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """What some rows show of all their columns. Each array has the columns on its last axis."""

    traits: Array  # (d,): the union of the traits of a column's cells
    n_values: Array  # (d,): the cells that are not missing
    n_words: Array  # (d,): those of them that are a number under neither decimal mark
    n_amounts: Array  # (d,): the words that resemble numbers, such as $5
    #: (N_WHOLE_NUMBERS, d): distinct numbers without a point that suit both marks, and then NaN.
    whole_numbers: Array

    @classmethod
    def of(cls, columns: Sequence["ExaminedCells"]) -> Self:
        """Put together what was found in each column of some rows."""
        whole_numbers = np.full((N_WHOLE_NUMBERS, len(columns)), np.nan)
        for j, column in enumerate(columns):
            whole_numbers[: len(column.whole_numbers), j] = column.whole_numbers
        return cls(
            traits=np.array([column.traits for column in columns], np.uint16),
            n_values=np.array([column.n_values for column in columns]),
            n_words=np.array([column.n_words for column in columns]),
            n_amounts=np.array([column.n_amounts for column in columns]),
            whole_numbers=whole_numbers,
        )

    def __add__(self, other: Self) -> "Evidence":
        numbers = np.sort(np.vstack([self.whole_numbers, other.whole_numbers]), axis=0)
        numbers[1:][numbers[1:] == numbers[:-1]] = np.nan
        return Evidence(
            traits=self.traits | other.traits,
            n_values=self.n_values + other.n_values,
            n_words=self.n_words + other.n_words,
            n_amounts=self.n_amounts + other.n_amounts,
            whole_numbers=np.sort(numbers, axis=0)[:N_WHOLE_NUMBERS],
        )

    def flag(self, traits: Trait) -> Array:
        """Return a mask, (d,), of the columns in which some cell has any of these traits."""
        return self.traits & int(traits) != 0

    def take(self, positions: Sequence[int]) -> "Evidence":
        """Return the evidence of the columns at these positions."""
        return Evidence(**{name: array[..., positions] for name, array in vars(self).items()})

    def with_text_columns(self, positions: Sequence[int]) -> Self:
        """Return the evidence with the columns at these positions kept as text."""
        traits = self.traits.copy()
        traits[list(positions)] = Trait.KEPT_AS_TEXT
        return replace(self, traits=traits)


@dataclass(frozen=True, kw_only=True)
class ExaminedCells:
    """One column's part in the `Evidence` of some rows, and its values if they are numbers."""

    traits: Trait
    n_values: int
    n_words: int = 0
    n_amounts: int = 0
    whole_numbers: Sequence[float] = ()
    numbers: Mapping[str, Any]  # by each decimal mark under which all values are numbers


def examine_cells(cells: Any, na_values: Sequence[str]) -> ExaminedCells:
    """Return what the cells of one column, an Arrow array of trimmed text, show of its type."""
    values = set_missing_to_null(cells, na_values).drop_null()
    traits = Trait(0)
    if len(values) < len(cells) and len(values) < pc.not_equal(cells, "").true_count:
        traits |= Trait.SPELLED_MISSING
    if not len(values):
        return ExaminedCells(traits=traits, n_values=0, numbers={})
    integers = parse_integers(values)
    examined = _examine_others(values) if integers is None else _examine_integers(integers)
    for decimal, numbers in examined.numbers.items():
        if not _are_day_numbers(numbers):
            traits |= NOT_DAY[decimal]
    return replace(examined, traits=examined.traits | traits)


def _examine_integers(integers: Any) -> ExaminedCells:
    """Return what a column shows whose values all spell these integers."""
    extremes = pc.min_max(integers).as_py()
    traits = Trait(0)
    if extremes["min"] < 0:
        traits |= Trait.NOT_DIGITS | Trait.NOT_BOOLEAN
    if extremes["max"] > 1:
        traits |= Trait.NOT_BOOLEAN
    magnitude = max(-extremes["min"], extremes["max"])
    if magnitude >= MIN_WIDE_INTEGER:
        traits |= Trait.WIDE_INTEGER
    if pa.scalar(float(magnitude)).cast(pa.string()).as_py() != str(magnitude):  # has an exponent
        traits |= Trait.RESPELLED_BY_FLOAT
    return ExaminedCells(
        traits=traits,
        n_values=len(integers),
        whole_numbers=_first_distinct(integers),
        numbers=dict.fromkeys(DECIMAL_MARKS, integers),
    )


def _examine_others(values: Any) -> ExaminedCells:
    """Return what a column shows of whose values some are no plain integers."""
    traits = Trait.NOT_INTEGER
    if not are_digits(values):
        traits |= Trait.NOT_DIGITS
    if parse_booleans(values) is None:
        traits |= Trait.NOT_BOOLEAN
    parsed = {decimal: parse_floats(values, decimal) for decimal in DECIMAL_MARKS}
    numbers = {decimal: floats for decimal, floats in parsed.items() if floats is not None}
    if not numbers:
        return _examine_mixture(values, traits)
    if "." not in numbers or not are_spelled_by(values, numbers["."]):
        traits |= Trait.RESPELLED_BY_FLOAT
    if len(numbers) == 1:
        (decimal,) = numbers
        return ExaminedCells(traits=traits | NEEDS[decimal], n_values=len(values), numbers=numbers)
    return ExaminedCells(
        traits=traits | _ambiguous_traits(values),
        n_values=len(values),
        whole_numbers=_first_whole_numbers(values),
        numbers=numbers,
    )


def _examine_mixture(values: Any, traits: Trait) -> ExaminedCells:
    """Return what a column with these traits shows, whose values no decimal mark makes numbers."""
    suits_point = flag_numbers(values, ".")
    suits_comma = flag_numbers(values, ",")
    words = values.filter(pc.invert(pc.or_(suits_point, suits_comma)))
    ambiguous = values.filter(pc.and_(suits_point, suits_comma))
    if pc.and_not(suits_point, suits_comma).true_count:
        traits |= Trait.NEEDS_POINT
    if pc.and_not(suits_comma, suits_point).true_count:
        traits |= Trait.NEEDS_COMMA
    if len(words):
        traits |= Trait.WORD
    return ExaminedCells(
        traits=traits | _ambiguous_traits(ambiguous),
        n_values=len(values),
        n_words=len(words),
        n_amounts=flag_amounts(words).true_count,
        whole_numbers=_first_whole_numbers(ambiguous),
        numbers={},
    )


def _ambiguous_traits(values: Any) -> Trait:
    """Return the traits that say which marks occur in some numbers that suit both."""
    return Trait(sum(trait for mark, trait in AMBIGUOUS.items() if has_character(values, mark)))


def _first_whole_numbers(values: Any) -> list[float]:
    """Return a few distinct numbers among the values without a point. All must be numbers."""
    without_points = values.filter(pc.invert(pc.match_substring(values, ".")))
    return _first_distinct(parse_floats(without_points, "."))


def _first_distinct(numbers: Any) -> list[float]:
    """Return `N_WHOLE_NUMBERS` distinct numbers, or all if there are fewer."""
    distinct = pc.unique(numbers[:N_PROBED_CELLS])
    if len(distinct) < N_WHOLE_NUMBERS:
        distinct = pc.unique(numbers)
    return list(distinct[:N_WHOLE_NUMBERS].to_pylist())


def _are_day_numbers(numbers: Any) -> bool:
    """Return whether all values are numbers that a spreadsheet would give to recent dates."""
    values = np.asarray(numbers)
    return bool(_DAY_NUMBERS.start <= values.min() and values.max() < _DAY_NUMBERS.stop)
