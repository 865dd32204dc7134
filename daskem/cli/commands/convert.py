"""`daskem convert`."""

from daskem.cli.data import report_columns
from daskem.cli.job import Job
from daskem.cli.options import OutputOptions, split_names
from daskem.cli.outputs import open_destination, write_rows
from daskem.errors import ArgumentError
from daskem.workflows.convert import Conversion

_DTYPES = "float16", "float32", "float64"


def run_convert(
    job: Job, *, output: OutputOptions, keys: list[str] | None, dtype: str | None
) -> None:
    """Copy the data: its `keys` and its text as they are stored, and its numbers as one array."""
    if dtype not in (None, *_DTYPES):
        raise ArgumentError(f"--dtype must be one of {', '.join(_DTYPES)}, but is {dtype!r}.")
    destination = open_destination(output, "data", inputs=job.data, copied=job.data)
    with job.connect():
        destination.check_reach()
        table = job.open_data()
        key_names = dict.fromkeys([*split_names(keys), *destination.target.partition_by])
        conversion = Conversion.of(table, list(key_names), dtype=dtype, invalid=job.invalid)
        destination = destination.with_spelling_of(conversion.keys)
        report_columns(table[conversion.columns], [], job.outcome)
        counts = write_rows(destination, conversion.output_rows(table), job.outcome)
    names = [column.name for column in conversion.numeric]
    job.outcome.report |= counts.to_report(names)
    if counts.n_rows:
        job.outcome.warn(counts.describe(names))
