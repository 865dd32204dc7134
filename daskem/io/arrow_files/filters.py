"""Turn the user's filters on rows into Arrow expressions that compare what the user means.

Filters are given as pyarrow takes them: a list of terms that a row must all meet, or a list of such
lists of which it must meet one. A term is (column, operator, value), and any value may be text.
"""

import datetime
import math
import operator
import re
from collections.abc import Callable, Collection, Sequence
from decimal import Decimal
from fractions import Fraction
from numbers import Integral, Number
from typing import Any, NamedTuple, TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from daskem.errors import ArgumentError, DaskemError, format_list
from daskem.io.arrow_arrays import is_text_type
from daskem.io.conversion import NUMBER_PATTERN

#: Given the name of a column of text, returns its distinct values.
DistinctValues: TypeAlias = Callable[[str], Collection[str]]

_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_EQUALITIES = "=", "==", "in", "!=", "not in"
_DATE = re.compile(r"\d{4}-\d\d?-\d\d?([T ][\d:.]+)?")


class _Term(NamedTuple):
    """One comparison of a filter. It is a tuple, since pyarrow takes it as one."""

    column: str
    comparison: str
    value: Any


def row_filter(filters: Any, schema: pa.Schema, distinct: DistinctValues) -> Any:
    """Return the expression for filters on these columns, or None if there are no filters."""
    if filters is None or isinstance(filters, pc.Expression):
        return filters
    try:
        typed = [
            [_typed_term(term, schema, distinct) for term in terms]
            for terms in _alternatives(filters)
        ]
        expression = pq.filters_to_expression(typed)
        schema.empty_table().filter(expression)  # raises for types that cannot be compared
    except DaskemError:
        raise
    except (ArithmeticError, LookupError, TypeError, ValueError, pa.ArrowException) as error:
        raise _filter_error(filters, error) from None
    return expression


def partition_filter(filters: Any, keys: pa.Schema, distinct: DistinctValues) -> Any:
    """Return the expression for the part of the filters that partition keys decide, or None."""
    if filters is None or isinstance(filters, pc.Expression):
        return filters
    names = {name.casefold() for name in keys.names}
    try:
        on_keys = [
            [term for term in terms if term[0].casefold() in names]
            for terms in _alternatives(filters)
        ]
    except (AttributeError, LookupError, TypeError) as error:
        raise _filter_error(filters, error) from None
    return row_filter(on_keys, keys, distinct) if all(on_keys) else None


def _filter_error(filters: Any, error: Exception) -> ArgumentError:
    """Return the error for filters that are malformed, or do not suit the columns."""
    return ArgumentError(f"Cannot filter by {filters!r}: {error}. Correct the filter.")


def _alternatives(filters: Any) -> Any:
    """Return lists of terms, such that a row is kept if it meets all terms of one list."""
    return [filters] if isinstance(filters[0][0], str) else filters


def _typed_term(term: Any, schema: pa.Schema, distinct: DistinctValues) -> _Term:
    """Return a term with its column named as in the schema, and its value in that column's type."""
    name, comparison, value = term
    namesakes = [column for column in schema.names if column.casefold() == name.casefold()]
    if not namesakes:
        raise ValueError(f"the columns are {format_list(schema.names)}")
    if comparison not in _ORDERINGS and comparison not in _EQUALITIES:
        raise ValueError(f"the operators are {format_list([*_ORDERINGS, *_EQUALITIES])}")
    name = name if name in namesakes else namesakes[0]
    arrow_type = schema.field(name).type
    takes_list = comparison.endswith("in")
    values = list(value) if takes_list and not isinstance(value, str) else [value]
    if is_text_type(arrow_type):
        as_given = _Term(name, comparison, values if takes_list else values[0])
        return _parsed_text_term(as_given, values, distinct) or as_given
    values = [_comparable_value(value, arrow_type) for value in values]
    if comparison in _ORDERINGS:
        values = [_round_limit(values[0], comparison, arrow_type)]
    scalars = [_exact_scalar(value, arrow_type) for value in values]
    exact = [scalar for scalar in scalars if scalar is not None]
    if takes_list:
        return _Term(name, comparison, pa.array([scalar.as_py() for scalar in exact], arrow_type))
    return _Term(name, comparison, exact[0] if exact else values[0])


def _comparable_value(value: Any, arrow_type: pa.DataType) -> Any:
    """Return a value that Arrow can compare with a column of this type. No fraction is cut off."""
    if value is None:
        return None
    if pa.types.is_floating(arrow_type):  # 0.1 must equal the 0.1 that a column of float32 holds
        return pa.scalar(float(value)).cast(arrow_type).as_py()
    if pa.types.is_decimal(arrow_type):
        return Decimal(str(value))
    if pa.types.is_timestamp(arrow_type) or pa.types.is_date(arrow_type):
        return _comparable_time(value, arrow_type)
    if not isinstance(value, str) or pa.types.is_null(arrow_type):
        return value
    if pa.types.is_integer(arrow_type):
        return int(value) if re.fullmatch(r"[+-]?\d+", value) else float(value)
    return pa.scalar(value).cast(arrow_type).as_py()


def _comparable_time(value: Any, arrow_type: pa.DataType) -> Any:
    """Return a time for a column of times or dates. One without a zone is in the column's zone."""
    if isinstance(value, Number):
        raise TypeError(f"{value!r} is a number, but the column holds {arrow_type}")
    if isinstance(value, str) and not re.match(r"\d{4}", value):  # 01/02/2024 is ambiguous
        raise ValueError(f"{value!r} is no date such as 2024-01-31")
    time = pd.Timestamp(value)
    if pa.types.is_date(arrow_type):
        return time.date() if time == time.normalize() else time
    return time.tz_localize(arrow_type.tz) if arrow_type.tz and time.tz is None else time


def _round_limit(value: Any, comparison: str, arrow_type: pa.DataType) -> Any:
    """Round a limit to the column's step without changing what passes: `n >= 2.5` is `n >= 3`.

    Arrow cannot compare wide integers with a float, and older releases err on finer decimals.
    """
    is_decimal = pa.types.is_decimal(arrow_type)
    if not (is_decimal or pa.types.is_integer(arrow_type)) or not math.isfinite(value):
        return value
    to_integer = math.ceil if comparison in (">=", "<") else math.floor
    if is_decimal:
        n_steps = to_integer(Fraction(value) * 10**arrow_type.scale)
        return Decimal(f"{n_steps}e-{arrow_type.scale}")
    return value if isinstance(value, Integral) else to_integer(value)


def _exact_scalar(value: Any, arrow_type: pa.DataType) -> Any:
    """Return a value as an Arrow scalar of this type, or None if that type cannot hold it."""
    try:
        scalar = pa.scalar(value, arrow_type)
    except (OverflowError, TypeError, pa.ArrowException):
        return None
    is_nan = value != value
    return scalar if scalar.as_py() == value or is_nan else None


def _parsed_text_term(term: _Term, values: Sequence[Any], distinct: DistinctValues) -> _Term | None:
    """Return a term that compares text such as the month `06` as numbers or dates.

    The new term lists the texts that pass. It is None unless all `values`, and at least half of the
    column's texts, are numbers or dates.
    """
    for parse in (_parse_decimal, _parse_date):
        wanted: list[Any] = [parse(value) for value in values]
        if wanted and all(value is not None for value in wanted):
            break
    else:
        return None
    texts = distinct(term.column)
    compare = _ORDERINGS.get(term.comparison)
    if not compare and all(value in texts for value in values):
        return None  # the codes 01234 and 1234 stay distinct
    parsed = {text: parse(text) for text in texts}
    parsed = {text: value for text, value in parsed.items() if value is not None}
    if 2 * len(parsed) < len(texts):
        return None
    if compare:
        matches = [text for text, value in parsed.items() if compare(value, wanted[0])]
    else:
        matches = [text for text, value in parsed.items() if value in wanted]
    if term.comparison == "!=":  # unlike `not in`, it keeps no null
        matches = sorted(set(texts) - set(matches))
    comparison = "not in" if term.comparison == "not in" else "in"
    return _Term(term.column, comparison, pa.array(matches, pa.string()))


def _parse_decimal(value: Any) -> Any:
    """Return the exact number that a value is or spells, or None."""
    return Decimal(str(value)) if re.match(NUMBER_PATTERN, str(value)) else None


def _parse_date(value: Any) -> Any:
    """Return the time that a value is or spells in the order year, month, day, or None."""
    if not isinstance(value, datetime.date) and not _DATE.fullmatch(str(value)):
        return None
    time = pd.to_datetime(value, errors="coerce")
    return None if pd.isna(time) else time
