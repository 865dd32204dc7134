"""Write batches that the client holds."""

from collections.abc import Iterable
from dataclasses import replace

import dask.array as da

from daskem.io.atomic import ANYONE
from daskem.io.output.batches import OutputBatches, count_rows
from daskem.io.output.destination import Destination
from daskem.io.output.marks import OutputKind
from daskem.io.output.rows import Batch, OutputRows
from daskem.io.paths import FilePath


def check_rows_output(
    path: FilePath, kind: OutputKind, *, overwrite: bool, inputs: Iterable[FilePath]
) -> None:
    """Raise if a path names no format of rows, or if writing them there would destroy something."""
    Destination.of(path, kind, overwrite=overwrite, inputs=inputs)  # type: ignore[arg-type]


def write_rows(
    path: FilePath, rows: OutputBatches, kind: OutputKind, *, allowed: int = ANYONE
) -> None:
    """Write rows in the format that the path names."""
    place = Destination.of(path, kind, overwrite=True)  # type: ignore[arg-type]
    batches = list(rows.batches)
    replace(place, target=replace(place.target, allowed=allowed)).write(
        OutputRows(
            arrays=[da.empty(sum(map(count_rows, batches)), chunks=-1)],
            make_batches=lambda _: map(Batch, batches),
            example={name: values[:0] for name, values in batches[0].items()},
            headings=rows.headings,
            has_empty_rows=rows.has_empty_rows,
            is_in_memory=True,
        )
    )
