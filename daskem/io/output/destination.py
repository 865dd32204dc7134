"""Where rows are written: one file, a Zarr store, or a Parquet dataset."""

import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, ClassVar, Self

from daskem.engine.maps.items import map_items
from daskem.engine.retries import with_retries
from daskem.engine.schedulers import Scheduler, Threads, active_scheduler
from daskem.errors import ArgumentError, ClusterError
from daskem.io.atomic import atomic_write, check_writable
from daskem.io.columns import Fields
from daskem.io.output.checks import (
    changed_input_error,
    check_inputs_stay,
    check_output,
    permissions_for_copy,
)
from daskem.io.output.commit import Target
from daskem.io.output.dataset.contents import DatasetContents
from daskem.io.output.dataset.partitions import escape_name
from daskem.io.output.dataset.writer import SUCCESS_MARKER, DatasetLayout, DatasetWriter, part_name
from daskem.io.output.file_writers import CsvFormat, FileFormat, NpyFormat, ParquetFormat
from daskem.io.output.marks import OutputKind, is_output, mark_local_file
from daskem.io.output.rows import OutputRows
from daskem.io.output.staging import Staging, open_staging
from daskem.io.output.tasks import OutputTasks, Writer, Written
from daskem.io.output.zarr_commit import check_store_replaceable, commit_store, list_whole_store
from daskem.io.output.zarr_writer import StoreLayout, ZarrWriter
from daskem.io.paths import FilePath, Location
from daskem.io.store_operations import make_folder
from daskem.io.unfinished import Scope
from daskem.redaction import redacted_errors

_FILE_FORMATS: dict[str, type[FileFormat]] = {
    ".parquet": ParquetFormat,
    ".csv": CsvFormat,
    ".npy": NpyFormat,
}


@dataclass(frozen=True)
class Destination(ABC):
    """A place for rows, which has been checked as far as that is possible without them."""

    target: Target

    #: Whether the rows become one file, and so pass through the client, a block or more at a time.
    is_one_file: ClassVar[bool] = False

    @staticmethod
    @redacted_errors()
    def of(
        location: Location,
        kind: OutputKind,
        *,
        overwrite: bool = False,
        partition_by: str | Sequence[str] | None = None,
        inputs: Sequence[FilePath] = (),
        copied: Iterable[FilePath] = (),
    ) -> "Destination":
        """Return the destination that a path or a URL names, as the user gave it.

        Raise if it cannot be written, would change one of the `inputs`, or would without
        `overwrite` replace anything but an earlier output of the same `kind`. It will hold cells
        of the `copied` inputs, so it gets no read permission that those lack.
        """
        target = Target(
            path=FilePath.of(location),
            kind=kind,
            overwrite=overwrite,
            allowed=permissions_for_copy(copied),
            partition_by=_as_names(partition_by),
        )
        ends_in_slash = str(location).endswith(("/", os.sep))
        destination = _choose_sort(target, ends_in_slash)(target)
        destination._check_inputs_stay(inputs)
        destination._check_place()
        return destination

    @property
    def path(self) -> FilePath:
        """The file or the folder."""
        return self.target.path

    def with_spelling_of(self, columns: Collection[str]) -> Self:
        """Return the destination with each partition's name in the letter case of its column."""
        spellings = {name.casefold(): name for name in columns}
        partition_by = _as_names(
            [
                name if name in columns else spellings.get(name.casefold(), name)
                for name in self.target.partition_by
            ]
        )
        return replace(self, target=replace(self.target, partition_by=partition_by))

    def check_reach(self) -> None:  # noqa: B027  # most destinations can do without the workers
        """Raise if the active cluster's workers must write here and cannot. `write` checks too."""

    @abstractmethod
    def check_rows(self, rows: OutputRows) -> None:
        """Raise if rows with these fields cannot be written here. `write` checks too."""

    @redacted_errors()
    def write(
        self, rows: OutputRows, on_progress: Callable[[int], None] = lambda n_rows: None
    ) -> Written:
        """Make the rows on the active scheduler, and replace the output by them.

        `on_progress` is called on this thread with the number of rows of each finished task.
        """
        self.check_rows(rows)
        scheduler = Threads() if rows.is_in_memory else active_scheduler()
        tasks = OutputTasks(rows, returns_rows=self.is_one_file)
        with self._open_writer(rows, tasks, scheduler) as writer:
            return tasks.run(writer, scheduler, on_progress)

    def _check_inputs_stay(self, inputs: Sequence[FilePath]) -> None:
        """Raise if writing here would change one of these inputs."""
        check_inputs_stay(self.path, inputs)

    @abstractmethod
    def _check_place(self) -> None:
        """Raise if nothing can be written here, or if that would destroy something."""

    @abstractmethod
    def _open_writer(
        self, rows: OutputRows, tasks: OutputTasks, scheduler: Scheduler
    ) -> AbstractContextManager[Writer]:
        """Return a context that gives the writer of these rows, and cleans up after it."""


class FileDestination(Destination):
    """One Parquet, CSV or `.npy` file, or the netCDF file of a cube."""

    is_one_file = True

    def check_rows(self, rows: OutputRows) -> None:
        self._format(rows).check()

    @contextmanager
    def staged_file(self) -> Iterator[FilePath]:
        """Yield a draft, which is marked and replaces the file if the block succeeds."""
        with atomic_write(self.path, allowed=self.target.allowed) as draft:
            yield draft
            mark_local_file(draft, self.target.kind)

    def _check_place(self) -> None:
        is_same_kind = partial(is_output, kind=self.target.kind)
        overwrite = self.target.overwrite
        check_output(self.path, overwrite=overwrite, is_replaceable=is_same_kind, inputs=())

    @contextmanager
    def _open_writer(
        self, rows: OutputRows, tasks: OutputTasks, scheduler: Scheduler
    ) -> Iterator[Writer]:
        file_format = self._format(rows)
        with self.staged_file() as draft, draft.open("wb") as file:
            yield Writer(
                write=file_format.encode,
                commit=partial(file_format.store, file=file),
                returns_rows=True,
            )

    def _format(self, rows: OutputRows) -> FileFormat:
        """Return the format that the file's suffix names, for these rows."""
        if self.path.suffix not in _FILE_FORMATS:
            raise ArgumentError(
                f"{self.path} can only hold a cube, but these rows are a table. Write .zarr, "
                ".parquet or .csv, or read the input as a cube, with --feature-dims."
            )
        return _FILE_FORMATS[self.path.suffix](rows.layout, self.target.kind, rows.n_rows)


class ZarrDestination(Destination):
    """A Zarr store. If the workers cannot reach it, the client writes their rows."""

    def check_rows(self, rows: OutputRows) -> None:
        StoreLayout.of(rows, task_sizes=None)

    @contextmanager
    def staged_store(self) -> Iterator[FilePath]:
        """Yield an empty folder for the workers to write a store to, and then commit that."""
        scheduler = active_scheduler()
        with redacted_errors(), _open_reachable_staging(self.target, scheduler) as staging:
            folder = staging.folder / "store"
            make_folder(folder)
            yield folder
            files = {key: f"{folder.name}/{key}" for key in list_whole_store(folder, self.target)}
            if folder.is_local:
                map_items(staging.flush, list(files.values()), label="flush")
            commit_store(self.target, staging, files, on_workers=scheduler.is_remote)

    def _check_place(self) -> None:
        _check_is_no_file(self.path)
        with_retries(check_store_replaceable, self.target)
        check_writable(self.path / "zarr.json")

    @contextmanager
    def _open_writer(
        self, rows: OutputRows, tasks: OutputTasks, scheduler: Scheduler
    ) -> Iterator[Writer]:
        with open_staging(self.path.resolve(), self.target.allowed) as staging:
            reason = staging.why_unreachable(scheduler)
            store = ZarrWriter(
                target=self.target,
                layout=StoreLayout.of(rows, tasks.sizes),
                staging=staging,
                n_rows=rows.n_rows,
                on_workers=scheduler.is_remote and not reason,
            )
            if not reason:
                yield Writer(write=store.write, commit=store.commit)
                return
            message = _describe_unreachable(self.path, reason)
            warnings.warn(f"{message} For now, the client writes all rows.", stacklevel=2)
            commit = partial(_write_on_client, store)
            yield Writer(write=list_batches, commit=commit, returns_rows=True)


class DatasetDestination(Destination):
    """A Parquet dataset, of which a run replaces the partitions that it has rows of."""

    @redacted_errors()
    def check_reach(self) -> None:
        scheduler = active_scheduler()
        if scheduler.is_remote:
            with _open_reachable_staging(self.target, scheduler):
                pass

    def check_rows(self, rows: OutputRows) -> None:
        layout = DatasetLayout.of(rows, self.target.partition_by)
        self._check_not_in_path(layout.part_schema.names)
        schema = layout.part_schema if layout.key_names else None  # or no old partition stays
        # Another run may remove the very part that is looked at.
        with_retries(DatasetContents(self.target).check_layout, schema)

    def _check_inputs_stay(self, inputs: Sequence[FilePath]) -> None:
        """Raise also if the next run would take the new parts for input, since a glob matches."""
        super()._check_inputs_stay(inputs)
        folders = [f"{escape_name(name)}=0" for name in self.target.partition_by]
        example = self.path / "/".join([*folders, part_name(0, digest="0" * 16)])
        for source in inputs:
            if source.is_glob_matching(example):
                raise changed_input_error(self.path, source)

    def _check_place(self) -> None:
        _check_is_no_file(self.path)
        self._check_not_in_path(self.target.partition_by)
        with_retries(DatasetContents(self.target).check_files)
        check_writable(self.path / SUCCESS_MARKER)

    def _check_not_in_path(self, columns: Iterable[str]) -> None:
        """Raise if the output is itself a partition by one of these columns.

        The rows could contradict the folder's name, and pandas reads no dataset that has both.
        """
        if names := Scope().inside(self.path.resolve()).names.intersection(columns):
            raise ArgumentError(
                f"{self.path} is a partition by {min(names)!r} already, and the output has that "
                f"column too. Name the folder above it and pass --partition-by {min(names)}, or "
                "leave the column out."
            )

    @contextmanager
    def _open_writer(
        self, rows: OutputRows, tasks: OutputTasks, scheduler: Scheduler
    ) -> Iterator[Writer]:
        layout = DatasetLayout.of(rows, self.target.partition_by)
        with _open_reachable_staging(self.target, scheduler) as staging:
            dataset = DatasetWriter(self.target, layout, staging, on_workers=scheduler.is_remote)
            yield Writer(write=dataset.write, commit=dataset.commit)


def _as_names(partition_by: Any) -> tuple[str, ...]:
    """Return one name, several or None as a tuple of names. Raise if they are none, or repeat."""
    names = [partition_by] if isinstance(partition_by, str) else partition_by
    if names is None:
        return ()
    if not isinstance(names, list | tuple) or not all(isinstance(n, str) and n for n in names):
        raise ArgumentError(f"partition_by must be names of columns, but got {partition_by!r}.")
    if len(set(names)) < len(names):
        raise ArgumentError(f"partition_by names a column twice: {names}. Name each one once.")
    return tuple(names)


def _choose_sort(target: Target, ends_in_slash: bool) -> type[Destination]:
    """Return the sort of destination that a path names. `pathlib` drops a final slash."""
    path = target.path
    if path.suffix in (".zarr", ".csv", ".npy", ".nc"):
        if target.partition_by or (ends_in_slash and path.suffix != ".zarr"):
            raise ArgumentError(
                "Only a Parquet dataset can be written in parts or partitions, but --out is "
                f"{path}. Name a folder such as scored/."
            )
        return ZarrDestination if path.suffix == ".zarr" else FileDestination
    if ends_in_slash or target.partition_by or not path.suffix or path.is_dir():
        return DatasetDestination
    if path.suffix in _FILE_FORMATS:
        return FileDestination
    raise ArgumentError(
        f"--out must end in .zarr, {', '.join(_FILE_FORMATS)}, .nc for a cube, or a slash for a "
        f"Parquet dataset, but is {path}."
    )


def _check_is_no_file(path: FilePath) -> None:
    """Raise if a file has the name that a folder is to have."""
    if path.fs.isfile(path.path):
        raise ArgumentError(f"{path} is a file, and the output is a folder. Choose another name.")


@contextmanager
def _open_reachable_staging(target: Target, scheduler: Scheduler) -> Iterator[Staging]:
    """Yield a staging folder for an output. Raise unless all workers can write to it."""
    with open_staging(target.path.resolve(), target.allowed) as staging:
        if reason := staging.why_unreachable(scheduler):
            raise ClusterError(
                f"{_describe_unreachable(target.path, reason)} One .parquet or .csv file needs no "
                "access, since the client writes it."
            )
        yield staging


def _describe_unreachable(path: FilePath, reason: str) -> str:
    """Return the message that the workers cannot write to a path, with the remedy."""
    return (
        f"The workers cannot reach {path}: {reason}. Choose a shared disk or a store such as S3, "
        "and give the workers its credentials."
    )


def list_batches(batches: Iterable[Fields], first_row: int | None) -> list[Fields]:
    """Return a task's rows as they are, for the client to write."""
    return list(batches)


def _write_on_client(store: ZarrWriter, results: Iterable[list[Fields]]) -> None:
    """Write and commit the rows that all tasks returned, as if they were those of one task."""
    store.commit([store.write(chain.from_iterable(results), first_row=0)])
