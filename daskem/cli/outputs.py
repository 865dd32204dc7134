"""A command's --out, which is checked before the work starts and written after it."""

import hashlib
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from daskem.cli.options import OutputOptions, split_names
from daskem.cli.outcomes import Outcome
from daskem.core.invalid_values import InvalidCounts
from daskem.display.progress import progress_display
from daskem.errors import ArgumentError, DaskemError, ModelFileError, format_count
from daskem.io.archives import is_archive
from daskem.io.atomic import atomic_write
from daskem.io.output.checks import check_output, permissions_for_copy
from daskem.io.output.destination import Destination
from daskem.io.output.marks import OutputKind
from daskem.io.output.rows import OutputRows
from daskem.io.paths import FilePath
from daskem.storage.archive import MODEL

_SECONDS_BETWEEN_LOG_LINES = 10  # enough to show that a long write is alive


def open_destination(
    options: OutputOptions, kind: OutputKind, *, inputs: Iterable[str], copied: Iterable[str] = ()
) -> Destination:
    """Return the checked place to which a command will write rows of this kind.

    It may replace none of the `inputs`. It will hold cells of the `copied` inputs, so it gets no
    read permission that those lack.
    """
    return Destination.of(
        options.out,
        kind,
        overwrite=options.overwrite,
        partition_by=split_names(options.partition_by),
        inputs=list(map(FilePath.of, inputs)),
        copied=list(map(FilePath.of, copied)),
    )


def write_rows(destination: Destination, rows: OutputRows, outcome: Outcome) -> Any:
    """Write rows while showing progress, report how many went where, and return their summary."""
    with writing_progress(rows.arrays[0].shape[0], outcome) as on_progress:
        written = destination.write(rows, on_progress)
    report_written(destination, written.n_rows, outcome)
    return written.summary


@contextmanager
def writing_progress(n_rows: int, outcome: Outcome) -> Iterator[Callable[[int], None]]:
    """Show how many of `n_rows` rows are written. Yield the function that counts some more."""
    n_written = 0
    last_log_time = time.monotonic()

    def advance(n_more: int) -> None:
        """Count the rows of a task that has finished, and log a line now and then."""
        nonlocal n_written, last_log_time
        display.advance(n_more)
        n_written += n_more
        if time.monotonic() > last_log_time + _SECONDS_BETWEEN_LOG_LINES:
            display.log(f"{n_written:,} of {format_count(n_rows, 'row')} written")
            last_log_time = time.monotonic()

    with progress_display(outcome.verbose) as display:
        display.start("writing", n_rows)
        yield advance


def report_written(destination: Destination, n_rows: int, outcome: Outcome) -> None:
    """Report that so many rows were written to a destination."""
    outcome.report |= {"out": destination.path.label, "n_rows": n_rows}
    outcome.print_report = lambda _: print(
        f"Wrote {format_count(n_rows, 'row')} to {destination.path}"
    )


def report_invalid(counts: InvalidCounts, columns: list[str], outcome: Outcome) -> None:
    """Report how many invalid values each of these columns had, and warn if there were any."""
    outcome.report |= counts.to_report(columns)
    if counts.n_rows:
        outcome.warn(counts.describe(columns))


class ModelOutput:
    """The file to which a command will save its model, so that no job's model is ever lost.

    Make it before any model is loaded: it notices if another job changes the file after that.
    """

    def __init__(self, out: str, *, overwrite: bool, inputs: Sequence[str]) -> None:
        self.path = FilePath.of(out)
        if self.path.is_dir():
            raise ArgumentError(f"{self.path} is a folder. Name the model file to write.")
        check_output(
            self.path,
            overwrite=overwrite,
            is_replaceable=partial(is_archive, kind=MODEL),
            inputs=map(FilePath.of, inputs),
        )
        self._first_hash = self._hash_file()

    def save(self, estimator: Any) -> None:
        """Save a model. If its file fails or has changed, save it elsewhere and then raise."""
        try:
            with atomic_write(self.path, check=self._check_unchanged) as draft:
                estimator.save(draft)
        except _FileChangedError:
            raise ModelFileError(
                f"Something else has changed {self.path} meanwhile, so it was not overwritten. Run "
                "this again, or use this run's result. The model is in "
                f"{self._save_beside(estimator)}."
            ) from None
        except DaskemError:
            raise
        except Exception as error:  # each store has its own kinds of error
            reason = getattr(error, "strerror", None) or error
            raise ModelFileError(
                f"Cannot write {self.path}: {reason}. The model is in "
                f"{self._save_to_temporary_folder(estimator)}."
            ) from error

    def _check_unchanged(self) -> None:
        """Raise if the file exists, and differs from what it was when the command started."""
        if self._hash_file() not in (None, self._first_hash):
            raise _FileChangedError

    def _hash_file(self) -> str | None:
        """Hash the file, if it exists. Its size and time may stay the same when it changes."""
        path = self.path.resolve()
        path.fs.invalidate_cache()
        try:
            with path.open() as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        except FileNotFoundError:
            return None
        except PermissionError:  # it may still be replaced
            return "unreadable"

    def _save_beside(self, estimator: Any) -> FilePath:
        """Save a model under a new name in the same folder, or else in a temporary one.

        The same folder comes first, since a container's temporary one ends with the job.
        """
        name = f"{Path(self.path.name).stem[:100]}.conflict-{uuid.uuid4().hex[:8]}.npz"
        path = self.path.parent / name
        try:
            with atomic_write(path, allowed=permissions_for_copy([self.path])) as draft:
                estimator.save(draft)
        except OSError:
            return self._save_to_temporary_folder(estimator)
        return path

    def _save_to_temporary_folder(self, estimator: Any) -> FilePath:
        """Save a model in a new temporary folder, and return its path."""
        path = FilePath.of(tempfile.mkdtemp(prefix="daskem-")) / self.path.name
        estimator.save(path)
        return path


class _FileChangedError(Exception):
    """The model file is no longer the one that the command started with."""
