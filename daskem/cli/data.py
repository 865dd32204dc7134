"""Open a command's DATA as its flags say, and report which columns are used."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from daskem.cli.cubes import CubeFeatures
from daskem.cli.options import ReadOptions, split_names
from daskem.cli.outcomes import Outcome
from daskem.errors import ArgumentError
from daskem.inputs.cubes.layout import is_dataset
from daskem.io.columns import EXCLUDED
from daskem.io.file_table import FileTable
from daskem.io.readers import read

#: The columns of a table, or the variables of a cube, that a model takes.
Features: TypeAlias = FileTable | CubeFeatures

_FILTER = re.compile(
    r"\s*(?P<column>.+?)\s*(?P<operator>==|!=|<>|<=|>=|=|<|>|\snot in\s|\sin\s)\s*(?P<value>.+?)\s*"
)


def open_data(paths: Sequence[str], options: ReadOptions, *, prefer_cube: bool = False) -> Any:
    """Return the table in some files, with --columns chosen and --exclude left out.

    A cube is returned whole, as an xarray Dataset.
    """
    needs_cube = options.feature_dims is not None
    table = read(
        paths,
        format=options.format,
        array=options.array,
        prefer_cube=prefer_cube or needs_cube,
        allow_absent_chunks=options.allow_absent_chunks,
        filters=[_parse_filter(text) for text in options.filter] if options.filter else None,
        separator=options.separator,
        decimal=options.decimal,
        header=options.header,
        skip=options.skip,
        na_values=options.na or None,
        text=split_names(options.text) or None,
        encoding=options.encoding,
    )
    if is_dataset(table):
        return table
    if needs_cube:
        raise ArgumentError(
            f"--feature-dims is for Zarr or netCDF with named dimensions, but {table.label} is a "
            "table. Leave it out."
        )
    excluded = set(column_names(table, split_names(options.exclude)))
    table = table.with_exclusion_reason(excluded, EXCLUDED)
    if not options.columns:
        return table
    chosen = table[split_names(options.columns)].columns
    return table[[name for name in chosen if name not in excluded]]


def as_input(features: Features) -> Any:
    """Return the chosen columns of a table or a cube as an estimator takes them."""
    return features.dataset if isinstance(features, CubeFeatures) else features


def column_names(table: Features, names: Iterable[str]) -> list[str]:
    """Return the table's exact names for the columns that the user typed.

    The name of a field of lists, or of a cube's variable, stands for all its items.
    """
    if isinstance(table, CubeFeatures):
        return [column for name in names for column in table.find_columns(name)]
    return [column.name for name in names for column in table.find(name)]


def report_columns(table: FileTable, reserved: Iterable[str], outcome: Outcome) -> None:
    """Report the chosen columns, and the others unless they are `reserved` for a use.

    It gives no warning, since whatever leaves a column out unasked has given one with its reason.
    """
    used = {*table.columns, *column_names(table, reserved)}
    left_out = [column.name for column in table.all_columns if column.name not in used]
    outcome.report |= {"columns": table.columns, "left_out": left_out}


def _parse_filter(text: str) -> tuple[str, str, Any]:
    """Return one --filter as (column, operator, value). Values stay text."""
    match = _FILTER.fullmatch(text)
    if not match:
        raise ArgumentError(
            f"--filter must be like 'year>=2024' or 'town in a,b', but is {text!r}."
        )
    operator = match["operator"].strip().replace("<>", "!=")
    if operator.endswith("in"):
        values = split_names(match["value"].strip("()[]"))
        return match["column"], operator, [value.strip("'") for value in values]
    return match["column"], operator, match["value"].strip("'\"")
