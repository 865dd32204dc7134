"""`daskem convert`."""

from typing import Any

from daskem.cli.cubes import cube_to_copy
from daskem.cli.data import report_columns
from daskem.cli.job import Job
from daskem.cli.options import OutputOptions, split_names
from daskem.cli.outputs import open_destination, report_invalid, report_written, write_rows
from daskem.core.invalid_values import InvalidCounts
from daskem.errors import ArgumentError, format_list
from daskem.inputs.cubes.cube import DEFAULT_BLOCK_VALUES
from daskem.inputs.cubes.layout import is_dataset
from daskem.io.columns import EXCLUDED
from daskem.io.file_table import FileTable
from daskem.io.output.cubes.cells import CellFields
from daskem.io.output.cubes.contents import CubeContents
from daskem.io.output.cubes.destinations import cube_destination, is_cube_format
from daskem.io.output.destination import Destination
from daskem.workflows.convert import Conversion, with_dtype, without_invalid

_DTYPES = "float16", "float32", "float64"


def run_convert(
    job: Job, *, output: OutputOptions, keys: list[str] | None, dtype: str | None
) -> None:
    """Copy a table or a cube. Its `keys` keep their types, and other numbers get any `dtype`."""
    if dtype not in (None, *_DTYPES):
        raise ArgumentError(f"--dtype must be one of {', '.join(_DTYPES)}, but is {dtype!r}.")
    destination = open_destination(output, "data", inputs=job.data, copied=job.data)
    with job.connect():
        destination.check_reach()
        data = job.open_data(prefer_cube=destination.path.suffix == ".nc")
        key_names = list(dict.fromkeys([*split_names(keys), *destination.target.partition_by]))
        convert = _convert_cube if is_dataset(data) else _convert_table
        convert(job, data, destination, keys=key_names, dtype=dtype)


def _convert_cube(
    job: Job, dataset: Any, destination: Destination, *, keys: list[str], dtype: str | None
) -> None:
    """Copy a cube's variables with their coordinates: as a cube, or as a row for each cell."""
    features = cube_to_copy(dataset, job.read_options, job.outcome, keys=keys)
    cube = features.cube
    dataset = with_dtype(features.dataset, dtype, keys=keys) if dtype else features.dataset
    counts = InvalidCounts()
    if job.invalid != "raise":
        dataset, counts = without_invalid(dataset, cube, job.invalid, keys=keys)
    if is_cube_format(destination):
        grid = cube.grid.join_blocks(DEFAULT_BLOCK_VALUES // len(features.columns))
        cube_destination(destination, CubeContents(dataset, grid)).write_variables()
        report_written(destination, len(features), job.outcome)
    else:
        cells = CellFields(dataset, cube)
        names = dict.fromkeys([*cells.coordinate_names, *keys, *dataset.data_vars])
        write_rows(destination, cells.output_rows(list(names)), job.outcome)
    report_invalid(counts, features.columns, job.outcome)


def _convert_table(
    job: Job, table: FileTable, destination: Destination, *, keys: list[str], dtype: str | None
) -> None:
    """Copy a table: its `keys` and its text as they are stored, and its numbers as one array."""
    conversion = Conversion.of(table, keys, dtype=dtype, invalid=job.invalid)
    destination = destination.with_spelling_of(conversion.keys)
    report_columns(table[conversion.columns], [], job.outcome)
    unasked = [
        f"{column.name!r} ({column.exclusion_reason})"
        for column in table.all_columns
        if column.name not in conversion.columns and column.exclusion_reason != EXCLUDED
    ]
    if unasked and not table.chosen:
        job.outcome.warn(f"Leaving out {format_list(unasked, str)}.")
    counts = write_rows(destination, conversion.output_rows(table), job.outcome)
    report_invalid(counts, [column.name for column in conversion.numeric], job.outcome)
