"""Settle the decimal mark of a text file and the types of its columns, from their evidence."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum, auto

import numpy as np

from daskem.core.tree import tree_sum
from daskem.io.csv.evidence import AMBIGUOUS, NEEDS, NOT_DAY, Evidence, Trait
from daskem.kernels.arrays import Array

_MAX_TYPO_SHARE = 0.01  # of a column's cells that may be words, while the rest show the mark

_NEEDS_ANY = Trait.NEEDS_POINT | Trait.NEEDS_COMMA
#: The traits of the numbers whose value depends on the decimal mark.
MARKED = _NEEDS_ANY | Trait.AMBIGUOUS_POINT | Trait.AMBIGUOUS_COMMA


class CellType(StrEnum):
    """What the cells of a column are read as."""

    INTEGER = auto()
    DIGITS = auto()  # such as 007, which no integer spells
    FLOAT = auto()
    BOOLEAN = auto()
    TEXT = auto()
    COERCED = auto()  # floats, with infinity for each cell that is no number


@dataclass(frozen=True, kw_only=True)
class ColumnType:
    """What all the cells of a column have shown."""

    cell_type: CellType
    is_empty: bool = False  # all its cells are missing
    is_wide: bool = False  # it holds integers, of which float64 might round some
    is_day_numbers: bool = False  # all its values could be a spreadsheet's recent dates
    lost_spelling: bool = False  # its values do not give its text back
    is_damaged: bool = False  # it is text that looks like numbers with faults
    is_mostly_words: bool = False  # it is text, and over half of its values are no numbers
    is_coercible: bool = False  # it is text, and the value of each number in it is certain


def find_proven_decimal(evidence: Evidence, whole_table: Evidence) -> str | None:
    """Return the decimal mark that most columns of numbers need in one file of a table, or None.

    A column of words in the whole table has no say, since it may look like numbers in one file.
    """
    return _vote(evidence, (evidence.n_words == 0) & _flag_few_words(whole_table))


def guess_decimal(evidence: Evidence, has_semicolons: bool) -> str | None:
    """Return the likely decimal mark, or None if the columns leave it open."""
    proven = _vote(evidence, evidence.n_words == 0)
    if decimal := proven or _vote(evidence, _flag_few_words(evidence)):
        return decimal
    # A column with more words may hold lists or versions, so it settles no other column's values.
    is_mostly_numbers = 2 * evidence.n_words < evidence.n_values
    suggested = _vote(evidence, is_mostly_numbers)
    is_ambiguous = is_mostly_numbers & evidence.flag(MARKED) & ~evidence.flag(_NEEDS_ANY)
    if not is_ambiguous.any():  # so the mark matters only to the numbers among words
        return suggested or _vote(evidence, ~is_mostly_numbers)
    # A point is a decimal mark, unless the file shows signs of grouping thousands with it.
    has_points = is_ambiguous & evidence.flag(Trait.AMBIGUOUS_POINT)
    has_whole_numbers = ~np.isnan(evidence.whole_numbers[-1])
    may_group = has_semicolons or suggested == "," or (has_points & has_whole_numbers).any()
    return "." if has_points.any() and not may_group else None


def faulty_traits(decimal: str | None) -> Trait:
    """Return the traits of the cells that are no numbers under a decimal mark, or without one."""
    return Trait.WORD | (MARKED if decimal is None else _NEEDS_ANY & ~NEEDS[decimal])


def settle_types(evidence_by_decimal: Mapping[str | None, Evidence]) -> list[ColumnType]:
    """Return the type of each column, given the evidence of the files with each decimal mark."""
    total = tree_sum(evidence_by_decimal.values())
    has_faults = np.zeros(len(total.traits), bool)
    has_other_numbers = np.zeros_like(has_faults)  # than those of days
    is_respelled = total.flag(Trait.RESPELLED_BY_FLOAT)
    is_uncertain = np.zeros_like(has_faults)
    for decimal, evidence in evidence_by_decimal.items():
        has_faults |= evidence.flag(faulty_traits(decimal))
        has_other_numbers |= evidence.flag(NOT_DAY[decimal or "."])
        if decimal == ",":
            is_respelled |= evidence.flag(AMBIGUOUS["."])
        elif decimal is None:
            is_uncertain |= evidence.flag(MARKED)
    has_numbers = total.n_words < total.n_values
    resembles_numbers = has_numbers | (2 * total.n_amounts > total.n_values)

    def settle(j: int) -> ColumnType:
        """Return the narrowest type that holds all cells of the column at this position."""
        traits = Trait(int(total.traits[j]))
        spells_missing = Trait.SPELLED_MISSING in traits
        if Trait.KEPT_AS_TEXT in traits:
            return ColumnType(cell_type=CellType.TEXT)
        if not total.n_values[j]:
            return ColumnType(cell_type=CellType.FLOAT, is_empty=True, lost_spelling=spells_missing)
        if Trait.NOT_INTEGER not in traits:
            return ColumnType(
                cell_type=CellType.INTEGER,
                is_wide=Trait.WIDE_INTEGER in traits,
                is_day_numbers=not has_other_numbers[j],
                lost_spelling=spells_missing,
            )
        if Trait.NOT_DIGITS not in traits:
            return ColumnType(cell_type=CellType.DIGITS, is_wide=True, lost_spelling=spells_missing)
        if Trait.NOT_BOOLEAN not in traits:
            lost_spelling = spells_missing or bool(has_numbers[j])
            return ColumnType(cell_type=CellType.BOOLEAN, lost_spelling=lost_spelling)
        if not has_faults[j]:
            return ColumnType(
                cell_type=CellType.FLOAT,
                is_day_numbers=not has_other_numbers[j],
                lost_spelling=spells_missing or bool(is_respelled[j]),
            )
        return ColumnType(
            cell_type=CellType.TEXT,
            is_damaged=bool(resembles_numbers[j]),
            is_mostly_words=bool(2 * total.n_words[j] > total.n_values[j]),
            is_coercible=not is_uncertain[j],
        )

    return [settle(j) for j in range(len(total.traits))]


def _flag_few_words(evidence: Evidence) -> Array:
    """Return a mask of the columns whose words are few enough to be typing errors among numbers."""
    return evidence.n_words <= _MAX_TYPO_SHARE * evidence.n_values


def _vote(evidence: Evidence, is_voter: Array) -> str | None:
    """Return the decimal mark that more of some columns need, or None if none needs just one."""
    needs_point = evidence.flag(Trait.NEEDS_POINT)
    needs_comma = evidence.flag(Trait.NEEDS_COMMA)
    n_points = (is_voter & needs_point & ~needs_comma).sum()
    n_commas = (is_voter & needs_comma & ~needs_point).sum()
    if n_commas > n_points:
        return ","
    return "." if n_points else None
