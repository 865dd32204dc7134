"""DATA and its flags as a table, and rows on their way to --out."""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from daskem.cli.options import Reading, names_in
from daskem.cli.outcomes import Outcome
from daskem.display.progress import progress_display
from daskem.errors import ArgumentError, format_list
from daskem.io.columns import Fields
from daskem.io.file_table import FileTable
from daskem.io.output.batches import OutputBatches
from daskem.io.output.checks import permissions_for_copy
from daskem.io.output.marks import OutputKind
from daskem.io.output.writers import check_rows_output, write_rows
from daskem.io.paths import FilePath
from daskem.io.readers import read

_TEST = re.compile(r"\s*(.+?)\s*(==|!=|<>|<=|>=|=|<|>|\snot in\s|\sin\s)\s*(.+?)\s*")
_LOG_SECONDS = 10


def open_data(paths: Sequence[str], flags: Reading) -> FileTable:
    sheet = read(
        paths,
        format=flags.format,
        array=flags.array,
        allow_absent_chunks=flags.allow_absent_chunks,
        filters=[*map(_test, flags.filter)] if flags.filter else None,
        separator=flags.separator,
        decimal=flags.decimal,
        header=flags.header,
        skip=flags.skip,
        na_values=flags.na or None,
        text=names_in(flags.text) or None,
        encoding=flags.encoding,
    )
    excluded = {column for name in names_in(flags.exclude) for column in sheet.find(name)}
    stored = (
        replace(c, exclusion_reason="excluded") if c in excluded else c for c in sheet.all_columns
    )
    sheet = replace(sheet, all_columns=tuple(stored))
    if not flags.columns:
        return sheet
    return sheet[
        [
            c.name
            for c in sheet[names_in(flags.columns)].selected
            if c.exclusion_reason != "excluded"
        ]
    ]


def _test(text: str) -> tuple[str, str, Any]:
    if not (found := _TEST.fullmatch(text)):
        raise ArgumentError(
            f"--filter must be like 'year>=2024' or 'town in a,b', but is {text!r}."
        )
    name, operator, value = found[1], found[2].strip().replace("<>", "!="), found[3]
    if not operator.endswith("in"):
        return name, operator, value.strip("'\"")
    return name, operator, [each.strip("'") for each in names_in(value.strip("()[]"))]


def report_columns(sheet: FileTable, others: Iterable[str | None], outcome: Outcome) -> None:
    used = {*sheet.columns, *(c.name for name in others if name for c in sheet.find(name))}
    left_out = [column.name for column in sheet.all_columns if column.name not in used]
    if left_out and not any(line.startswith("Leaving out") for line in outcome.warnings):
        outcome.warn(f"Leaving out {format_list(left_out)}.")
    outcome.report |= {"columns": sheet.columns, "left_out": left_out}


def rows_writer(
    out: str,
    kind: OutputKind,
    *,
    overwrite: bool,
    inputs: Iterable[str],
    copies: Iterable[str] = (),
    outcome: Outcome,
) -> Callable[[OutputBatches], None]:
    """Check `out` now, and return the function that writes it.

    The output gets cells of the inputs in `copies`, and so is closed to those who cannot read them.
    """
    place = FilePath.of(out)
    check_rows_output(place, kind, overwrite=overwrite, inputs=map(FilePath.of, inputs))
    allowed = permissions_for_copy(map(FilePath.of, copies))

    def counted(rows: OutputBatches) -> Iterator[Fields]:
        with progress_display(outcome.verbose) as display:
            n_done, said = 0, time.monotonic()
            display.start("writing", rows.n_rows)
            for batch in rows.batches:
                yield batch
                display.advance(n_rows := len(next(iter(batch.values()))))
                n_done += n_rows
                if time.monotonic() > said + _LOG_SECONDS:
                    display.log(f"{n_done:,} of {rows.n_rows:,} rows written")
                    said = time.monotonic()

    def write(rows: OutputBatches) -> None:
        batches = counted(rows)
        try:
            write_rows(place, replace(rows, batches=batches), kind, allowed=allowed)
        finally:
            batches.close()  # type: ignore[attr-defined]
        outcome.report |= {"out": place.label, "n_rows": rows.n_rows}
        outcome.show = lambda _: print(f"Wrote {rows.n_rows:,} rows to {place}")

    return write
