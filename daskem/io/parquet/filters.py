"""Filters on Parquet's rows, as Arrow expressions that compare what the user means."""

import datetime
import math
import operator
import re
from collections.abc import Callable, Collection, Sequence
from decimal import Decimal
from fractions import Fraction
from numbers import Integral, Number
from typing import Any, TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from daskem.errors import ArgumentError, DaskemError
from daskem.io.columns import NUMBER
from daskem.io.file_table import listed

#: Returns the distinct values of a column of text.
DistinctValues: TypeAlias = Callable[[str], Collection[str]]

_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_MEMBERSHIPS = {"=": "in", "==": "in", "in": "in", "!=": "not in", "not in": "not in"}
_DATE = re.compile(r"\d{4}-\d\d?-\d\d?([T ][\d:.]+)?")


def row_filter(filters: Any, schema: pa.Schema, distinct: DistinctValues) -> Any:
    """Return the expression for pyarrow's list of filters, whose values may also be text."""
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
        raise _bad_filter(filters, error) from None
    return expression


def partition_filter(filters: Any, keys: pa.Schema, distinct: DistinctValues) -> Any:
    """Return the part of a filter that the partition keys decide, or None."""
    if filters is None or isinstance(filters, pc.Expression):
        return filters
    names = {name.casefold() for name in keys.names}
    try:
        on_keys = [
            [term for term in terms if term[0].casefold() in names]
            for terms in _alternatives(filters)
        ]
    except (AttributeError, LookupError, TypeError) as error:
        raise _bad_filter(filters, error) from None
    return row_filter(on_keys, keys, distinct) if all(on_keys) else None


def _bad_filter(filters: Any, error: Exception) -> ArgumentError:
    return ArgumentError(f"Cannot filter by {filters!r}: {error}. Correct the filter.")


def _alternatives(filters: Any) -> Any:
    """Return lists of terms, such that a row is kept if it meets all terms of one list."""
    return [filters] if isinstance(filters[0][0], str) else filters


def _typed_term(term: Any, schema: pa.Schema, distinct: DistinctValues) -> tuple[str, str, Any]:
    name, comparison, value = term
    alike = [each for each in schema.names if each.casefold() == name.casefold()]
    if not alike:
        raise ValueError(f"the columns are {listed(schema.names)}")
    if comparison not in _ORDERINGS and comparison not in _MEMBERSHIPS:
        raise ValueError(f"the operators are {listed([*_ORDERINGS, *_MEMBERSHIPS])}")
    name = name if name in alike else alike[0]
    kind = schema.field(name).type
    is_list = comparison.endswith("in")
    values = list(value) if is_list and not isinstance(value, str) else [value]
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return _term_on_text(name, comparison, values, distinct)
    values = [_comparable(each, kind) for each in values]
    if comparison in _ORDERINGS:
        values = [_nearest_limit(values[0], comparison, kind)]
    exact = [scalar for each in values if (scalar := _exactly(each, kind)) is not None]
    if is_list:
        return name, comparison, pa.array([scalar.as_py() for scalar in exact], kind)
    return name, comparison, exact[0] if exact else values[0]


def _comparable(value: Any, kind: pa.DataType) -> Any:
    """Return a value that Arrow can compare with a column. A fraction is never cut off."""
    if value is None:
        return None
    if pa.types.is_floating(kind):  # 0.1 must equal the 0.1 that a column of float32 holds
        return pa.scalar(float(value)).cast(kind).as_py()
    if pa.types.is_decimal(kind):
        return Decimal(str(value))
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return _as_time(value, kind)
    if not isinstance(value, str):
        return value
    if pa.types.is_integer(kind):
        return int(value) if re.fullmatch(r"[+-]?\d+", value) else float(value)
    return value if pa.types.is_null(kind) else pa.scalar(value).cast(kind).as_py()


def _nearest_limit(value: Any, comparison: str, kind: pa.DataType) -> Any:
    """Move a limit to the column's step without changing what passes: `n >= 2.5` is `n >= 3`.

    Arrow cannot compare wide integers with a float, and older releases err on finer decimals.
    """
    is_decimal = pa.types.is_decimal(kind)
    if not (is_decimal or pa.types.is_integer(kind)) or not math.isfinite(value):
        return value
    rounded = math.ceil if comparison in (">=", "<") else math.floor
    if not is_decimal:
        return value if isinstance(value, Integral) else rounded(value)
    return Decimal(f"{rounded(Fraction(value) * 10**kind.scale)}e-{kind.scale}")


def _as_time(value: Any, kind: pa.DataType) -> Any:
    """Take a time without a zone in the column's zone, and midnight for its date."""
    if not isinstance(value, str) and isinstance(value, Number):
        raise TypeError(f"{value!r} is a number, but the column holds {kind}")
    if isinstance(value, str) and not re.match(r"\d{4}", value):  # 01/02/2024 is ambiguous
        raise ValueError(f"{value!r} is no date such as 2024-01-31")
    time = pd.Timestamp(value)
    if pa.types.is_date(kind):
        return time.date() if time == time.normalize() else time
    return time.tz_localize(kind.tz) if kind.tz and time.tz is None else time


def _exactly(value: Any, kind: pa.DataType) -> Any:
    """Return the value in the column's type, or None if that type cannot hold it."""
    try:
        scalar = pa.scalar(value, kind)
    except (OverflowError, TypeError, pa.ArrowException):
        return None
    return scalar if scalar.as_py() == value or value != value else None


def _term_on_text(
    name: str, comparison: str, values: Sequence[Any], distinct: DistinctValues
) -> tuple[str, str, Any]:
    """Compare text such as the month `06` as a number or a date, if the filter's value is one."""
    ordering = _ORDERINGS.get(comparison)
    as_given = name, comparison, values if comparison.endswith("in") else values[0]
    parse = next((parse for parse in (_number_in, _date_in) if _all_parse(parse, values)), None)
    if parse is None:
        return as_given
    texts = distinct(name)
    if not ordering and all(value in texts for value in values):
        return as_given  # the codes 01234 and 1234 stay distinct
    parsed = {text: found for text in texts if (found := parse(text)) is not None}
    if texts and 2 * len(parsed) < len(texts):
        return as_given
    wanted: list[Any] = list(map(parse, values))
    if ordering:
        matches = [text for text, found in parsed.items() if ordering(found, wanted[0])]
    else:
        matches = [text for text, found in parsed.items() if found in wanted]
    if comparison == "!=":  # unlike `not in`, it keeps no null
        return name, "in", pa.array(sorted({*texts} - {*matches}), pa.string())
    return name, _MEMBERSHIPS.get(comparison, "in"), pa.array(matches, pa.string())


def _all_parse(parse: Callable[[Any], Any], values: Sequence[Any]) -> bool:
    return bool(values) and all(parse(value) is not None for value in values)


def _number_in(value: Any) -> Decimal | None:
    return Decimal(str(value)) if re.match(NUMBER, str(value)) else None


def _date_in(value: Any) -> Any:
    if not isinstance(value, datetime.date) and not _DATE.fullmatch(str(value)):
        return None
    time = pd.to_datetime(value, errors="coerce")
    return None if pd.isna(time) else time
