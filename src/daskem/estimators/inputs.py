"""X as a path, a table from `read` or a cube, whose columns the model has a say in."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import zarr

from daskem.engine.cubes import Layout, cube_table, is_dataset, is_xarray, layout_of
from daskem.engine.tables import Table, as_column, as_table
from daskem.errors import ArgumentError, DataError
from daskem.families import Categorical, Product
from daskem.io.places import Place
from daskem.io.readers import read
from daskem.io.sheet import Sheet, listed


def opened(X: Any) -> Any:
    return read(X) if isinstance(X, str | os.PathLike) else X


def sources_of(X: Any) -> Sequence[Place]:
    """Return where a table from `read`, or a local Zarr array, lies."""
    if isinstance(X, Sheet):
        return X.sources
    store = X.store if isinstance(X, zarr.Array) else None
    return [Place.of(store.root / X.path)] if isinstance(store, zarr.storage.LocalStore) else []


def table_to_fit(X: Any, extras: Mapping[str, Any], family: Any, feature_dims: Any) -> Table:
    """`family` is the estimator's, if it has one."""
    if layout := _layout(X, feature_dims, extras):
        return cube_table(X, layout, extras)
    if feature_dims is not None:
        raise ArgumentError(
            f"feature_dims is for an xarray DataArray or Dataset, but X is a {type(X).__name__}. "
            "Open it with xarray, or leave feature_dims out."
        )
    levelled = [column for column, _ in _categorical(family)]

    def takes_text(name: str) -> bool:
        return any(column == name or not isinstance(column, str) for column in levelled)

    table = _table(X, extras, lambda sheet, used: sheet.features(takes_text, used))
    if repeated := [name for name, n in Counter(table.names or ()).items() if n > 1]:
        raise DataError(f"X has several columns named {listed(repeated)}. Rename or drop them.")
    return table


def table_to_match(X: Any, extras: Mapping[str, Any], estimator: Any, width: int = 1) -> Table:
    """`width` is that of the result that a row is wanted for."""
    layout = getattr(estimator, "feature_layout_", None) if is_xarray(X) else None
    names = list(getattr(estimator, "feature_names_in_", ()))
    if layout is None and is_dataset(X) and names and all(name in X for name in names):
        layout = {"variables": [[name, []] for name in names], "coords": []}
    if layout := layout or _layout(X, estimator.feature_dims, extras):
        return cube_table(X, layout, extras, width)
    return _table(X, extras, lambda sheet, used: matched(sheet, estimator, used))


def _layout(X: Any, feature_dims: Any, extras: Mapping[str, Any]) -> Layout | None:
    """A DataArray of two dimensions is a plain table, unless its features are named."""
    if not is_xarray(X):
        return None
    if feature_dims is None and not is_dataset(X):
        if X.ndim <= 2:
            return None
        raise DataError(
            f"X must be 2-D, or have named features, but has the dimensions {list(X.dims)}. Give "
            f"the estimator those of a cell's features, as in feature_dims={X.dims[-1]!r}."
        )
    dims = [feature_dims] if isinstance(feature_dims, str) else feature_dims or []
    if not isinstance(dims, list | tuple) or len({*map(str, dims)}) < len(dims):
        raise ArgumentError(f"feature_dims must be a name or a list of them, but got {dims!r}.")
    taken = [value for value in extras.values() if isinstance(value, str)]
    return layout_of(X, dims, taken)


def matched(sheet: Sheet, estimator: Any, others: Iterable[str] = ()) -> Sheet:
    """Choose the columns of the fit: by name where both have names, and otherwise by position."""
    family, d = estimator._model().family, estimator._n_inputs()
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


def _table(X: Any, extras: Mapping[str, Any], choose: Callable[[Sheet, list[str]], Sheet]) -> Table:
    if not isinstance(X := opened(X), Sheet):
        return as_table(X, **extras)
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
