"""What a dataset's folder holds already, and which of it a run may replace.

A run removes only Parquet files that lie in the folder itself or in its hive partitions. Any other
file stays, even with `overwrite`.
"""

import io
import posixpath
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.parquet as pq

from daskem.errors import ArgumentError, DataError, format_list
from daskem.io.listing import format_of_name
from daskem.io.output.checks import existing_output_error
from daskem.io.output.commit import Target
from daskem.io.output.dataset.partitions import are_spelled_alike
from daskem.io.output.marks import is_output
from daskem.io.parquet.partitions import recorded_partition_types
from daskem.io.paths import FilePath
from daskem.io.store_operations import FolderListing, list_folder, request_each
from daskem.io.unfinished import (
    CLAIMS_FOLDER,
    PART_NAME,
    Claim,
    Scope,
    find_claims,
    hive_keys,
    with_hive_parents,
)

# These list a table's files, so ours would not count, and theirs would be missed.
_TABLE_LOGS = {"_delta_log", ".hoodie", "_spark_metadata"}
_SUMMARY_FILES = {"_metadata", "_common_metadata"}  # which other programs keep of their parts


@dataclass
class OldFiles:
    """What a run will replace in a dataset. Paths are within the dataset."""

    files: list[str] = field(default_factory=list)
    #: The partitions that go if they are left empty.
    folders: list[str] = field(default_factory=list)
    #: The partitions that are outputs in their own right, and hold claims.
    claimed_folders: set[str] = field(default_factory=set)
    #: All folders that were seen, also of partitions that stay.
    seen_folders: list[str] = field(default_factory=list)
    #: Those of the seen folders whose Parquet files stay.
    kept_folders: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class DatasetContents:
    """The folder that a dataset is to be written to."""

    target: Target

    def check_files(self) -> None:
        """Raise if the folder holds what is not the run's to replace, or is no dataset at all.

        A dataset may have millions of files, so this looks only at its top and its last partition.
        """
        path = self.target.path
        top = self._list("")
        for listing in [top, *self._list_hive_parents()]:
            if logs := _TABLE_LOGS.intersection(listing.folders):
                raise ArgumentError(
                    f"{path} belongs to a table with a {min(logs)} folder, which daskem cannot "
                    "keep up to date. Choose another folder."
                )
        parts = _parquet_names(top) + self._last_partition_parts("", top)
        foreign = next(filter(self._is_foreign, parts + _summary_names(top)), None)
        has_own_parts = bool(parts) and not self._is_foreign(parts[-1])
        others = [] if has_own_parts else _other_names(top)
        if folders := set(others).intersection(top.folders):
            raise ArgumentError(
                f"{path} holds the folder {min(folders)!r}, so it is not a Parquet dataset. Choose "
                "another folder."
            )
        if self._may_overwrite(find_claims([self._root])):
            return
        if foreign or others:
            raise existing_output_error(path / (foreign or others[0]))
        if parts:
            self._check_kind(parts[-1])

    def check_layout(self, schema: pa.Schema | None) -> None:
        """Raise if the new parts would not fit the dataset, as its last partition shows it.

        If some partitions may stay, `schema` has the columns that theirs must match.
        """
        claims = find_claims([self._root])
        if self._may_overwrite(claims):
            return
        for claim in self._own_claims(claims):
            self._check_partition_columns(claim.partition_by)
        if example := self._example_part():
            self._check_partition_columns(_partition_columns(posixpath.dirname(example)))
            if schema is not None:
                self._check_columns(example, schema)

    def find_old_files(self, scope: Scope, dead_claims: Sequence[Claim]) -> OldFiles:
        """Return the files in some partitions, and any that are partitioned by other columns.

        Raise if the run may not replace one of them.
        """
        # Unless the partition columns change, in this commit or a dead one, the other partitions
        # need not be listed.
        folder = posixpath.dirname(self._example_part())
        is_uniform = not dead_claims and _partition_columns(folder) == self.target.partition_by
        old = OldFiles()
        folders = [""]
        while folders:
            children = []
            listings = request_each(self._root.fs, self._list, folders)
            for folder, listing in zip(folders, listings, strict=True):
                self._add_old_files(old, folder, listing, scope)
                children += [posixpath.join(folder, name) for name in _partition_names(listing)]
            old.seen_folders += children
            folders = list(filter(scope.overlaps_folder, children)) if is_uniform else children
        if not self._may_overwrite(dead_claims):
            self._check_replaceable(old.files)
        if old.kept_folders:
            self._check_not_half_removed(old.kept_folders, dead_claims)
        return old

    @property
    def _root(self) -> FilePath:
        """The dataset's folder itself, behind any link or cache."""
        return self.target.path.resolve()

    def _list(self, folder: str) -> FolderListing:
        """List a folder of the dataset. A link to a partition elsewhere counts as a folder."""
        root = self._root
        path = root / folder if folder else root
        listing = list_folder(path)
        if not path.is_local:
            return listing
        candidates = (path / name for name in listing.files if "=" in name)
        links = [each.name for each in candidates if each.is_dir() and not root.contains(each)]
        files = [name for name in listing.files if name not in links]
        return FolderListing(files, folders=sorted(listing.folders + links))

    def _list_hive_parents(self) -> list[FolderListing]:
        """List the folders above, if the dataset is a partition of a larger one."""
        listings = []
        for folder in with_hive_parents(self._root)[1:]:
            with suppress(PermissionError):  # a job may have rights to one partition alone
                listings.append(list_folder(folder))
        return listings

    def _may_overwrite(self, claims: Iterable[Claim]) -> bool:
        """Return whether the run may replace more than an earlier output that is like its own.

        It may with `overwrite`, or if it repeats one of these unfinished commits that had it.
        """
        target = self.target
        return target.overwrite or any(
            claim.overwrite
            and (claim.kind, claim.partition_by) == (target.kind, target.partition_by)
            for claim in self._own_claims(claims)
        )

    def _example_part(self) -> str:
        """Return a Parquet file of the last partition, or else of the top, or else ""."""
        top = self._list("")
        return max(self._last_partition_parts("", top) or _parquet_names(top), default="")

    def _own_claims(self, claims: Iterable[Claim]) -> list[Claim]:
        """Return those claims that lie in the dataset's own folder."""
        return [claim for claim in claims if claim.folder.path == self._root.path]

    def _last_partition_parts(self, folder: str, listing: FolderListing) -> list[str]:
        """Return the Parquet files of the last partition below a folder that has any."""
        for name in reversed(_partition_names(listing)):
            child = posixpath.join(folder, name)
            inner = self._list(child)
            parts = [f"{child}/{part}" for part in _parquet_names(inner)]
            if parts := parts or self._last_partition_parts(child, inner):
                return parts
        return []

    def _add_old_files(
        self, old: OldFiles, folder: str, listing: FolderListing, scope: Scope
    ) -> None:
        """Add to `old` what the run replaces in one folder."""
        if scope.holds(folder) or _partition_columns(folder) != self.target.partition_by:
            old.files += [posixpath.join(folder, name) for name in _parquet_names(listing)]
            if folder:
                old.folders.append(folder)
        elif _parquet_names(listing):
            old.kept_folders.append(folder)
        old.files += [posixpath.join(folder, name) for name in _summary_names(listing)]
        if folder and CLAIMS_FOLDER in listing.folders:
            old.claimed_folders.add(folder)

    def _is_foreign(self, name: str) -> bool:
        """Return whether a file is neither a part nor an earlier output for one partition.

        Outside a partition, a file that was written by its own name is an output in its own right.
        """
        path = self._root / name
        if PART_NAME.fullmatch(path.name):
            return False
        return "=" not in path.parent.name or not is_output(path, self.target.kind)

    def _check_not_half_removed(self, folders: list[str], dead_claims: Iterable[Claim]) -> None:
        """Raise if a dead commit had begun to remove these partitions, which the run would keep."""
        for claim in self._own_claims(dead_claims):
            if claim.overwrite and claim.partition_by != self.target.partition_by:
                raise DataError(
                    f"A write that changes the partition columns of {self.target.path} has not "
                    f"finished, so {format_list(folders, str)} may lack rows. Rerun that job, or "
                    "write those partitions too, or delete them."
                )

    def _check_replaceable(self, names: Sequence[str]) -> None:
        """Raise unless these files are of an earlier output of the run's kind and partitions."""
        for name in names:
            if self._is_foreign(name):
                raise existing_output_error(self.target.path / name)
            self._check_partition_columns(_partition_columns(posixpath.dirname(name)))
        if names:
            self._check_kind(names[0])

    def _check_kind(self, name: str) -> None:
        """Raise unless a part is marked as an output of the run's own kind."""
        if not is_output(self._root / name, self.target.kind):
            self._root.fs.invalidate_cache()
            if (self._root / name).exists():  # or another run has just replaced it
                raise existing_output_error(self.target.path / name)

    def _check_columns(self, name: str, schema: pa.Schema) -> None:
        """Raise unless a part has the columns of this schema, and spells partitions alike."""
        with (self._root / name).open() as file:
            old_schema = pq.read_schema(file)
        self._check_partition_types(old_schema, schema)
        old = _describe_columns(old_schema)
        new = _describe_columns(_as_stored(schema))
        if old != new:
            raise ArgumentError(
                f"The partitions of {self.target.path} have the columns {format_list(old, str)}, "
                f"but the new ones would have {format_list(new, str)}. Choose another --out, or "
                "pass --overwrite, which leaves the other partitions with their old columns."
            )

    def _check_partition_types(self, old_part: pa.Schema, new_part: pa.Schema) -> None:
        """Raise if a partition column's new type would give its values other folders' names."""
        old, new = recorded_partition_types(old_part), recorded_partition_types(new_part)
        for column in (column for column in new if column.name in old.names):
            old_type = old.field(column.name).type
            if not are_spelled_alike(old_type, column.type):
                raise ArgumentError(
                    f"{self.target.path} is partitioned by {column.name!r} as {old_type}, but this "
                    f"run has it as {column.type}. Convert the column, or choose another --out."
                )

    def _check_partition_columns(self, names: Sequence[str]) -> None:
        """Raise unless the dataset's partition columns, which are these, are the run's too."""
        wanted = self.target.partition_by
        if tuple(names) != wanted:
            raise ArgumentError(
                f"{self.target.path} is partitioned by {format_list(names) or 'no column'}, and "
                f"this run by {format_list(wanted) or 'no column'}. Give the same --partition-by, "
                "choose another --out, or pass --overwrite, which removes all its rows."
            )


def _visible(names: Iterable[str]) -> list[str]:
    """Return those names that readers of a dataset do not skip."""
    return [name for name in names if not name.startswith((".", "_"))]


def _parquet_names(listing: FolderListing) -> list[str]:
    """Return the visible Parquet files of a folder."""
    return [name for name in _visible(listing.files) if format_of_name(name) == "parquet"]


def _summary_names(listing: FolderListing) -> list[str]:
    """Return the files of a folder that list its parts, and would be wrong about new ones."""
    return sorted(_SUMMARY_FILES.intersection(listing.files))


def _partition_names(listing: FolderListing) -> list[str]:
    """Return the hive partitions in a folder."""
    return [name for name in _visible(listing.folders) if "=" in name]


def _other_names(listing: FolderListing) -> list[str]:
    """Return what a folder visibly holds besides Parquet files and partitions."""
    known = {*_parquet_names(listing), *_partition_names(listing)}
    return [name for name in _visible(listing.files + listing.folders) if name not in known]


def _partition_columns(path: str) -> tuple[str, ...]:
    """Return the columns that the partitions in a path name."""
    return tuple(hive_keys(path))


def _as_stored(schema: pa.Schema) -> pa.Schema:
    """Return a schema as it is read back from Parquet, which lacks some of Arrow's types."""
    file = io.BytesIO()
    pq.write_table(schema.empty_table(), file)
    return pq.read_schema(file)


def _describe_columns(schema: pa.Schema) -> list[str]:
    """Return each column's name and type, without differences that only Arrow makes."""
    columns = []
    for column in schema:
        kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        columns.append(f"{column.name!r} ({str(kind).replace('large_', '').removesuffix('_view')})")
    return columns
