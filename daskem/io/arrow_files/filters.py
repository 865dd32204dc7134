"""Turn the user's filters on rows into Arrow expressions that compare what the user means.

Filters are given as pyarrow takes them: a list of terms that a row must all meet, or a list of such
lists of which it must meet one. A term is (column, operator, value), and any value may be text.
"""

import math
import operator
import re
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from functools import reduce
from numbers import Integral, Number
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from daskem.errors import ArgumentError, DaskemError, format_list
from daskem.io.arrow_arrays import is_text_type
from daskem.io.arrow_files.text_filters import SurveyTexts, parsed_text_filter

_ORDERINGS = "<", "<=", ">", ">="
_EQUALITIES = "=", "==", "in", "!=", "not in"


def row_filter(filters: Any, schema: pa.Schema, survey_texts: SurveyTexts) -> Any:
    """Return the expression for filters on these columns, or None if there are no filters."""
    if filters is None or isinstance(filters, pc.Expression):
        return filters
    try:
        alternatives = [
            reduce(operator.and_, [_term_filter(term, schema, survey_texts) for term in terms])
            for terms in _alternatives(filters)
        ]
        expression = reduce(operator.or_, alternatives)
        schema.empty_table().filter(expression)  # raises for types that cannot be compared
    except DaskemError:
        raise
    except (ArithmeticError, LookupError, TypeError, ValueError, pa.ArrowException) as error:
        raise ArgumentError(f"Cannot filter by {filters!r}: {error}. Correct the filter.") from None
    return expression


def partition_filter(filters: Any, keys: pa.Schema, survey_texts: SurveyTexts) -> Any:
    """Return the expression for the part of the filters that partition keys decide, or None."""
    if filters is None or isinstance(filters, pc.Expression):
        return filters
    names = {name.casefold() for name in keys.names}
    on_keys = [
        [term for term in terms if term[0].casefold() in names] for terms in _alternatives(filters)
    ]
    return row_filter(on_keys, keys, survey_texts) if all(on_keys) else None


def describe_filters(filters: Any) -> str:
    """Return filters as a message quotes them, such as "year >= 2024 and town = 'Oslo'"."""
    if isinstance(filters, pc.Expression):
        return str(filters)
    return " or ".join(
        " and ".join(f"{column} {operator} {value!r}" for column, operator, value in terms)
        for terms in _alternatives(filters)
    )


def _alternatives(filters: Any) -> Any:
    """Return lists of terms, such that a row is kept if it meets all terms of one list."""
    if _is_list_of(filters, _is_term):
        return [filters]
    if _is_list_of(filters, lambda terms: _is_list_of(terms, _is_term)):
        return filters
    raise ArgumentError(
        f"Cannot filter by {filters!r}. Give a list of (column, operator, value), such as "
        "[('year', '>=', 2024)], or a pyarrow.compute expression, or None to keep all rows."
    )


def _is_list_of(items: Any, is_item: Callable[[Any], bool]) -> bool:
    """Return whether something is a list or a tuple with items, which all pass a test."""
    return isinstance(items, list | tuple) and bool(items) and all(map(is_item, items))


def _is_term(term: Any) -> bool:
    """Return whether something has the form (column, operator, value)."""
    return isinstance(term, list | tuple) and len(term) == 3 and isinstance(term[0], str)


def _term_filter(term: Any, schema: pa.Schema, survey_texts: SurveyTexts) -> Any:
    """Return the expression for one term, whose value is compared in the type of its column."""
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
        parsed = parsed_text_filter(name, comparison, values, survey_texts)
        if parsed is not None:
            return parsed
        operand = values if takes_list else values[0]
    else:
        operand = _typed_operand(values, comparison, arrow_type)
    return pq.filters_to_expression([(name, comparison, operand)])


def _typed_operand(values: list[Any], comparison: str, arrow_type: pa.DataType) -> Any:
    """Return a term's value, or its array of them, for a column of a type other than text."""
    values = [_comparable_value(value, arrow_type) for value in values]
    if comparison in _ORDERINGS:
        values = [_round_limit(values[0], comparison, arrow_type)]
    scalars = [_exact_scalar(value, arrow_type) for value in values]
    exact = [scalar for scalar in scalars if scalar is not None]
    if comparison.endswith("in"):
        members = [scalar.as_py() for scalar in exact]
        if pa.types.is_floating(arrow_type) and 0 in members:
            members += [0.0, -0.0]  # which Arrow's test of membership tells apart
        return pa.array(members, arrow_type)
    return exact[0] if exact else values[0]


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
        raise ValueError(f"{value!r} is not a date such as 2024-01-31")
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
