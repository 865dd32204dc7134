"""X as a path or as a table from `read`, whose columns the model has a say in."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from daskem.engine.tables import Table, as_column, as_table
from daskem.errors import DataError
from daskem.families import Categorical, Product
from daskem.io.readers import read
from daskem.io.sheet import Sheet, listed


def opened(X: Any) -> Any:
    return read(X) if isinstance(X, str | os.PathLike) else X


def table_to_fit(X: Any, sample_weight: Any, labels: Any, family: Any) -> Table:
    """`family` is the estimator's, if it has one."""
    levelled = [column for column, _ in _categorical(family)]

    def takes_text(name: str) -> bool:
        return any(column == name or not isinstance(column, str) for column in levelled)

    table = _table(X, sample_weight, labels, lambda sheet, used: sheet.features(takes_text, used))
    if repeated := [name for name, n in Counter(table.names or ()).items() if n > 1]:
        raise DataError(f"X has several columns named {listed(repeated)}. Rename or drop them.")
    return table


def table_to_match(X: Any, sample_weight: Any, labels: Any, estimator: Any) -> Table:
    return _table(X, sample_weight, labels, lambda sheet, used: matched(sheet, estimator, used))


def matched(sheet: Sheet, estimator: Any, others: Iterable[str] = ()) -> Sheet:
    """Choose the columns of the fit: by name where both have names, and otherwise by position."""
    family, d = estimator._model().family, estimator._n_columns()
    names = list(getattr(estimator, "feature_names_in_" if sheet.named else "file_columns_", ()))
    offered = set(map(str.casefold, sheet.columns))
    if names and (not sheet.chosen or offered >= set(map(str.casefold, names))):
        sheet = sheet[names]
    is_text = {j: all(isinstance(v, str) for v in levels) for j, levels in _categorical(family)}
    sheet = sheet if sheet.chosen else sheet.features(lambda _: bool(is_text), others)
    if len(sheet.columns) != d:
        raise DataError(
            f"The model has {d} columns, but {sheet.label} gives {len(sheet.columns)}: "
            f"{listed(sheet.columns)}. Choose the model's with --columns, in its order."
        )
    return sheet.for_levels(is_text)


def _table(
    X: Any, sample_weight: Any, labels: Any, choose: Callable[[Sheet, list[str]], Sheet]
) -> Table:
    if not isinstance(X := opened(X), Sheet):
        return as_table(X, sample_weight, labels)
    extras = {"sample_weight": sample_weight, "labels": labels}
    named = {role: name for role, name in extras.items() if isinstance(name, str)}
    table = choose(X, list(named.values())).table(named)
    given = {k: as_column(v, k) for k, v in extras.items() if v is not None and k not in named}
    return replace(table, extras={**table.extras, **given})


def _categorical(family: Any) -> Iterator[tuple[Any, Any]]:
    """Yield each categorical column's name or position, with its levels if they are known."""
    if isinstance(family, Categorical):
        yield from enumerate(family.levels or [()])
    elif isinstance(family, Product):
        for columns, part in family.parts:
            if isinstance(part, Categorical):
                yield from zip(columns, part.levels or [()] * len(columns), strict=False)
            else:
                yield from (
                    (columns[j], found)
                    for j, found in _categorical(part)
                    if j in range(len(columns))
                )
