"""A command's --out, which is checked before the work starts and written after it."""

import hashlib
import tempfile
import time
import uuid
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from daskem.cli.outcomes import Outcome
from daskem.display.progress import progress_display
from daskem.errors import ArgumentError, DaskemError, ModelFileError
from daskem.io.archives import is_archive
from daskem.io.atomic import atomic_write
from daskem.io.columns import Fields
from daskem.io.output.batches import OutputBatches, count_rows
from daskem.io.output.checks import check_output, permissions_for_copy
from daskem.io.output.marks import OutputKind
from daskem.io.output.writers import check_rows_output, write_rows
from daskem.io.paths import FilePath
from daskem.storage.archive import MODEL

_SECONDS_BETWEEN_LOG_LINES = 10  # enough to show that a long write is alive


class RowsOutput:
    """The file or store to which a command will write rows.

    It may replace none of the `inputs`. It will hold cells of the `copied` inputs, so it gets no
    read permission that those lack.
    """

    def __init__(
        self,
        out: str,
        kind: OutputKind,
        *,
        overwrite: bool,
        inputs: Iterable[str],
        copied: Iterable[str] = (),
    ) -> None:
        self._path = FilePath.of(out)
        self._kind = kind
        check_rows_output(self._path, kind, overwrite=overwrite, inputs=map(FilePath.of, inputs))
        self._allowed = permissions_for_copy(map(FilePath.of, copied))

    def write(self, rows: OutputBatches, outcome: Outcome) -> None:
        """Write the rows while showing progress, and report how many went where."""
        with closing(_with_progress(rows, outcome.verbose)) as batches:
            write_rows(
                self._path, replace(rows, batches=batches), self._kind, allowed=self._allowed
            )
        outcome.report |= {"out": self._path.label, "n_rows": rows.n_rows}
        outcome.print_report = lambda _: print(f"Wrote {rows.n_rows:,} rows to {self._path}")


def _with_progress(rows: OutputBatches, verbose: bool) -> Generator[Fields, None, None]:
    """Yield an output's batches, and show each as written once the next is asked for."""
    with progress_display(verbose) as display:
        display.start("writing", rows.n_rows)
        n_written = 0
        last_log_time = time.monotonic()
        for batch in rows.batches:
            yield batch
            display.advance(count_rows(batch))
            n_written += count_rows(batch)
            if time.monotonic() > last_log_time + _SECONDS_BETWEEN_LOG_LINES:
                display.log(f"{n_written:,} of {rows.n_rows:,} rows written")
                last_log_time = time.monotonic()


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
                f"Something else has changed {self.path} meanwhile, so that file stays. Run this "
                f"again, or use this run's result. The model is in {self._save_beside(estimator)}."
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
