"""Filter a column of text by the numbers or the dates that it spells, such as the month `06`.

The column may hold a billion distinct texts, so they stay on the workers. Arrow orders them by a
sort key, and only the few whose key equals that of the filter's value are parsed exactly.
"""

import datetime
import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Self, TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from daskem.io.conversion import NUMBER_PATTERN

_DATE_PATTERN = r"^\d{4}-(0?[1-9]|1[0-2])-(0?[1-9]|[12]\d|3[01])([T ][\d:.]+)?$"
#: For each ordering, its own test, and the test of sort keys that proves it.
_ORDERINGS = {
    "<": (operator.lt, operator.lt),
    "<=": (operator.le, operator.lt),
    ">": (operator.gt, operator.gt),
    ">=": (operator.ge, operator.gt),
}


@dataclass(frozen=True)
class TextSurvey:
    """What a filter must know of some texts of a column. That of other texts can be added."""

    n_texts: int = 0  # the distinct ones, of which two added surveys may count the same twice
    n_parsed: int = 0  # those of them that spell a number or a date, as the filter's values do
    ties: frozenset[str] = frozenset()  # the texts that have the sort key of one of those values

    def __add__(self, other: Self) -> "TextSurvey":
        return TextSurvey(
            self.n_texts + other.n_texts, self.n_parsed + other.n_parsed, self.ties | other.ties
        )


@dataclass(frozen=True)
class TextQuery:
    """The column of text that a filter tests, and the numbers or dates that it is compared with."""

    column: str
    values: Sequence[Any]
    #: Turns Arrow texts, or an expression of them, into sort keys, and the wrong kind into null.
    sort_keys: Callable[[Any], Any]

    @property
    def value_keys(self) -> pa.Array:
        """The sort key of each value."""
        return self.sort_keys(pa.array(map(str, self.values), pa.string()))

    def survey(self, texts: Any) -> TextSurvey:
        """Return the survey of an Arrow array with some of the column's texts."""
        distinct = pc.unique(texts.cast(pa.large_string())).drop_null()
        keys = self.sort_keys(distinct)
        ties = distinct.filter(pc.is_in(keys, self.value_keys))
        return TextSurvey(len(distinct), pc.count(keys).as_py(), frozenset(ties.to_pylist()))

    def survey_partitions(self, partitions: Iterable[Mapping[str, Any]]) -> TextSurvey:
        """Return the survey of the texts that partitions, given by their keys, give the column."""
        values = {keys.get(self.column) for keys in partitions} - {None}
        return self.survey(pa.array(map(str, values), pa.string()))


#: Returns the survey of all texts in the column of a query.
SurveyTexts: TypeAlias = Callable[[TextQuery], TextSurvey]


def parsed_text_filter(
    column: str, comparison: str, values: Sequence[Any], survey_texts: SurveyTexts
) -> Any:
    """Return the expression that compares a column's texts with some values, as numbers or dates.

    It is None unless all the values, and at least half of the column's texts, are numbers or dates.
    """
    for parse, sort_keys in ((_parse_decimal, _number_keys), (_parse_date, _date_keys)):
        query = TextQuery(column, [parse(value) for value in values], sort_keys)
        if values and None not in query.values:
            break
    else:
        return None
    survey = survey_texts(query)
    if 2 * survey.n_parsed < survey.n_texts:
        return None
    field = pc.field(column)
    ties = {text: value for text in sorted(survey.ties) if (value := parse(text)) is not None}
    if comparison in _ORDERINGS:
        compare, compare_keys = _ORDERINGS[comparison]
        passing = [text for text, value in ties.items() if compare(value, query.values[0])]
        passes_by_key = compare_keys(sort_keys(field), query.value_keys[0])
        return passes_by_key | field.isin(pa.array(passing, pa.string()))
    if survey.ties.issuperset(values):
        return None  # the codes 01234 and 1234 stay distinct
    wanted = set(query.values)
    is_equal = field.isin(pa.array([text for text in ties if ties[text] in wanted], pa.string()))
    if comparison == "!=":  # unlike `not in`, it keeps no null
        return ~is_equal & field.is_valid()
    return ~is_equal if comparison == "not in" else is_equal


def _parse_decimal(value: Any) -> Any:
    """Return the exact number that a value is or spells, or None."""
    return Decimal(str(value)) if re.match(NUMBER_PATTERN, str(value)) else None


def _parse_date(value: Any) -> Any:
    """Return the time without a zone that a value is or spells, the year first, or None."""
    if not isinstance(value, str | datetime.date) or not re.match(_DATE_PATTERN, str(value)):
        return None
    time = pd.to_datetime(value, errors="coerce")
    return None if pd.isna(time) else time


def _number_keys(texts: Any) -> Any:
    """Return the nearest float to each text that is a number. Long numbers may share one."""
    return pc.add(_matching(texts, NUMBER_PATTERN).cast(pa.float64()), 0.0)  # turns −0 into 0


def _date_keys(texts: Any) -> Any:
    """Return digits that sort as the dates do, such as "2024010209" for `2024-1-2T9:00`."""
    dates = pc.replace_substring(_matching(texts, _DATE_PATTERN), "T", " ")
    padded = pc.replace_substring_regex(dates, r"[- :](\d)\b", r"0\1")
    return pc.ascii_rtrim(pc.replace_substring_regex(padded, r"\D", ""), "0")


def _matching(texts: Any, pattern: str) -> Any:
    """Return the texts with null in place of each that does not match a pattern."""
    texts = texts.cast(pa.large_string())
    null = pa.scalar(None, pa.large_string())
    return pc.if_else(pc.match_substring_regex(texts, pattern), texts, null)
