"""Write the parts of a Parquet dataset on the workers, and commit them."""

import posixpath
from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import pyarrow as pa
import xxhash

from daskem.engine.retries import with_retries
from daskem.errors import DataError
from daskem.io.columns import Fields
from daskem.io.output.commit import Commit, Target, is_claimed, open_commit
from daskem.io.output.dataset.contents import DatasetContents, OldFiles
from daskem.io.output.dataset.partitions import (
    check_partition_count,
    escape_name,
    partition_schema,
    split_into_partitions,
)
from daskem.io.output.file_writers import open_parquet_writer
from daskem.io.output.rows import OutputRows, RowLayout
from daskem.io.output.staging import Staging
from daskem.io.parquet.partitions import PARTITION_TYPES_KEY
from daskem.io.paths import FilePath
from daskem.io.store_operations import remove_empty_folders, remove_file
from daskem.io.unfinished import Scope

#: The marker of a whole dataset, as Hadoop calls it. It is empty, or Polars would try to read it.
SUCCESS_MARKER = "_SUCCESS"

_PART_BYTES = 1 << 27  # of rows that a task holds before it writes them; a usual size in data lakes
_MIN_NUMBER_DIGITS = 5  # of a part's number, which has leading zeros so that names sort by it


@dataclass(frozen=True)
class DatasetLayout:
    """How rows are divided between a dataset's folders and its files."""

    rows: RowLayout
    partition_columns: pa.Schema
    part_schema: pa.Schema  # of each file, which lacks the partition columns
    #: The partition columns that the input gave, as folders spell them. A run replaces all that
    #: has its values in these, since the model may now put the same rows under other results.
    key_names: frozenset[str]

    @classmethod
    def of(cls, rows: OutputRows, partition_by: Sequence[str]) -> Self:
        """Return the layout of rows that are partitioned by these columns, or raise."""
        layout = rows.layout
        schema = layout.schema
        columns = partition_schema(schema, partition_by)
        metadata = {PARTITION_TYPES_KEY: b64encode(columns.serialize())} if partition_by else None
        results = {column for name in rows.results for column in layout.column_names(name)}
        return cls(
            rows=layout,
            partition_columns=columns,
            part_schema=pa.schema([c for c in schema if c.name not in partition_by], metadata),
            key_names=frozenset(escape_name(name) for name in partition_by if name not in results),
        )

    def scope_of(self, folders: Iterable[str]) -> Scope:
        """Return what a run replaces that writes to these folders."""
        if not self.key_names:
            return Scope()
        partitions = (
            "/".join(name for name in folder.split("/") if name.split("=")[0] in self.key_names)
            for folder in folders
        )
        return Scope(frozenset(partitions))


@dataclass(frozen=True)
class StagedPart:
    """One Parquet file in the staging folder."""

    name: str
    folder: str  # of the dataset, to which it will move
    digest: str  # of its bytes


@dataclass(frozen=True)
class DatasetWriter:
    """Writes a Parquet dataset. A task writes parts for each partition that it has rows of."""

    target: Target
    layout: DatasetLayout
    staging: Staging
    on_workers: bool  # whether a cluster's workers may help with the commit

    def write(self, batches: Iterable[Fields], first_row: int | None) -> list[StagedPart]:
        """On a worker, stage consecutive rows as parts."""
        self.staging.check_visible()
        return [
            self._stage_part(folder, rows)
            for table in _join_tables(map(self.layout.rows.to_table, batches))
            for folder, rows in split_into_partitions(table, self.layout.partition_columns)
        ]

    def commit(self, results: Iterable[list[StagedPart]]) -> None:
        """Replace the partitions that the run has rows of, and write the marker last."""
        parts = self._parts_by_folder(results)
        files = {path: name for some in parts.values() for path, name in _name_parts(some)}
        scope = self.layout.scope_of(parts)
        if not scope.partitions:
            return
        output = self.staging.output
        with open_commit(self.target, self.staging, scope, on_workers=self.on_workers) as commit:
            old = self._find_old_files(commit, scope)
            self._check_folders_differ([*old.seen_folders, *parts])
            commit.remove([SUCCESS_MARKER])
            commit.move(files)
            commit.remove(name for name in old.files if name not in files)
            remove_empty_folders(output, old.folders)
        repaired = {claim.folder.path: claim.folder for claim in commit.dead_claims}
        for folder in (repaired | {output.path: output}).values():
            _update_marker(folder)

    def _stage_part(self, folder: str, rows: pa.Table) -> StagedPart:
        """Write the rows of one partition as a staged file."""
        file = pa.BufferOutputStream()
        with open_parquet_writer(file, self.layout.part_schema, self.target.kind) as writer:
            writer.write_table(rows)
        content = file.getvalue().to_pybytes()
        return StagedPart(self.staging.put(content), folder, xxhash.xxh3_64_hexdigest(content))

    def _parts_by_folder(self, results: Iterable[list[StagedPart]]) -> dict[str, list[StagedPart]]:
        """Collect the tasks' parts. An unpartitioned dataset without rows gets an empty one."""
        parts = defaultdict[str, list[StagedPart]](list)
        for some in results:
            for part in some:
                parts[part.folder].append(part)
            check_partition_count(len(parts), self.target.partition_by)
        if not parts and not self.target.partition_by:
            return {"": [self._stage_part("", self.layout.part_schema.empty_table())]}
        return parts

    def _find_old_files(self, commit: Commit, scope: Scope) -> OldFiles:
        """Return what the run replaces, once no run that writes one of its folders is at work."""
        contents = DatasetContents(self.target)
        awaited: set[str] = set()
        while True:
            old = with_retries(contents.find_old_files, scope, commit.dead_claims)
            if old.claimed_folders <= awaited:
                return old
            awaited |= old.claimed_folders
            commit.wait_for_turn(self.staging.output / name for name in awaited)

    def _check_folders_differ(self, folders: Iterable[str]) -> None:
        """Raise if two folders differ only in letter case, on a disk that takes them for one."""
        spellings: dict[str, str] = {}
        for folder in folders:
            for name in _with_parents(folder):
                other = spellings.setdefault(name.lower(), name)
                if other != name and self._ignores_case():
                    raise DataError(
                        f"The partitions {other} and {name} would be one folder of "
                        f"{self.target.path}, whose disk ignores letter case. Spell them alike."
                    )

    def _ignores_case(self) -> bool:
        """Return whether the output's store takes names in any letter case."""
        folder = self.staging.folder
        return (folder.parent / folder.name.upper()).exists()


def part_name(number: int, digest: str, n_digits: int = _MIN_NUMBER_DIGITS) -> str:
    """Return the file name of a part, given its position in its folder and its hash.

    With the hash, a name never stands for other rows. A program that has listed the old parts
    fails to find them, and does not read some old ones and some new ones.
    """
    return f"part-{number:0{n_digits}}-{digest}.parquet"


def _join_tables(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Yield the same rows in as few tables as a task may hold."""
    waiting = []
    n_bytes = 0
    for table in tables:
        waiting.append(table)
        n_bytes += table.nbytes
        if n_bytes > _PART_BYTES:
            yield pa.concat_tables(waiting)
            waiting, n_bytes = [], 0
    if waiting:
        yield pa.concat_tables(waiting)


def _name_parts(parts: Sequence[StagedPart]) -> Iterator[tuple[str, str]]:
    """Yield the path within the dataset and the staged name of each part of one folder."""
    n_digits = max(len(str(len(parts))), _MIN_NUMBER_DIGITS)
    for number, part in enumerate(parts):
        name = part_name(number, part.digest, n_digits)
        yield posixpath.join(part.folder, name), part.name


def _with_parents(folder: str) -> list[str]:
    """Return a relative path and those of the folders above it."""
    names = folder.split("/")
    return ["/".join(names[:n]) for n in range(1, len(names) + 1)]


def _update_marker(dataset: FilePath) -> None:
    """Write a dataset's marker, unless another commit is unfinished, which then writes it."""
    marker = dataset / SUCCESS_MARKER
    while not is_claimed(dataset):
        dataset.fs.pipe_file(marker.path, b"")
        if not is_claimed(dataset):
            return
        remove_file(marker)  # a commit began meanwhile
