"""Tell whether a commit to a Parquet dataset or a Zarr store has begun and not finished.

Before a run changes such a folder, it leaves a claim in it: a small file that names the partitions
that it is about to replace. It removes the claim when they are whole. A claim that is still there
belongs to a commit that goes on or was killed, and daskem reads none of those partitions.
"""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from posixpath import basename
from typing import Self
from urllib.parse import unquote

from daskem.errors import DataError, format_list
from daskem.io.paths import FilePath
from daskem.io.store_operations import list_folder, request_each

#: The folder, within an output, that holds its claims.
CLAIMS_FOLDER = "_daskem_unfinished"
#: The name of a part of a Parquet dataset: its number in its folder, and a hash of its bytes.
PART_NAME = re.compile(r"part-\d+-[0-9a-f]{16}\.parquet")

_CLAIM_NAME = re.compile(r"[\w-]+\.json")
_TIMESTAMP = re.compile(r"(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d:\d\d)(?:\.(\d+))?(Z|[+-][\d:]+)?")
_COMMANDS = {
    "predictions": "`daskem predict` or `save`",
    "data": "`daskem convert`",
    "imputations": "`daskem impute`",
    "sample": "`daskem sample`",
}


def hive_keys(path: str) -> dict[str, str]:
    """Return the names and the values that a path such as `day=1/label=0` gives.

    They are the same however a program has escaped them, and whatever the unit of a timestamp.
    """
    pairs = (folder.split("=", 1) for folder in path.split("/") if "=" in folder)
    return {unquote(name): _shorten_timestamp(unquote(value)) for name, value in pairs}


def with_hive_parents(folder: FilePath) -> list[FilePath]:
    """Return a folder and, if it is a hive partition, those above it up to the dataset's own."""
    folders = [folder]
    while "=" in folders[-1].name:
        folders.append(folders[-1].parent)
    return folders


@dataclass(frozen=True)
class Scope:
    """Some partitions of a dataset, such as `day=1`. They all name the same columns.

    A partition holds every folder that has its values, so "" is the whole dataset.
    """

    partitions: frozenset[str] = frozenset([""])
    _values_by_names: dict[tuple[str, ...], set[tuple[str, ...]]] = field(
        default_factory=dict, init=False, compare=False, repr=False
    )

    @cached_property
    def names(self) -> set[str]:
        """The columns whose values the partitions give."""
        return set(hive_keys(next(iter(self.partitions), "")))

    def inside(self, folder: FilePath) -> "Scope":
        """Return these partitions of a folder as partitions of the whole dataset around it."""
        above = [each.name for each in reversed(with_hive_parents(folder)[:-1])]
        return Scope(frozenset("/".join([*above, each]).strip("/") for each in self.partitions))

    def overlaps(self, other: "Scope") -> bool:
        """Return whether a row could lie in both scopes."""
        shared = tuple(sorted(self.names & other.names))
        return not self._values_of(shared).isdisjoint(other._values_of(shared))

    def overlaps_folder(self, folder: str) -> bool:
        """Return whether a row of a folder such as `day=1/label=0` could lie in the scope."""
        return self.overlaps(Scope(frozenset([folder])))

    def holds(self, folder: str) -> bool:
        """Return whether all rows of a folder such as `day=1/label=0` lie in the scope."""
        return self.names <= hive_keys(folder).keys() and self.overlaps_folder(folder)

    def _values_of(self, names: tuple[str, ...]) -> set[tuple[str, ...]]:
        """Return the values that each partition gives to these columns."""
        if names not in self._values_by_names:
            all_keys = map(hive_keys, self.partitions)
            self._values_by_names[names] = {tuple(keys[n] for n in names) for keys in all_keys}
        return self._values_by_names[names]


@dataclass(frozen=True, kw_only=True)
class Claim:
    """A run's record that it is replacing some partitions of an output."""

    folder: FilePath  # the output
    run: str  # which no other run is called
    staging: str  # the name of the folder that holds the run's new files
    kind: str  # of the output
    overwrite: bool
    partition_by: tuple[str, ...] = ()
    scope: Scope = Scope()  # within `folder`

    @classmethod
    def read(cls, folder: FilePath, name: str) -> Self:
        """Read the claim with this file name in an output."""
        path = folder / CLAIMS_FOLDER / name
        content = folder.fs.cat_file(path.path)
        try:
            record = json.loads(content)
            return cls(
                folder=folder,
                run=name.removesuffix(".json"),
                staging=record["staging"],
                kind=record["kind"],
                overwrite=record["overwrite"],
                partition_by=tuple(record["partition_by"]),
                scope=Scope(frozenset(record["partitions"])),
            )
        except (KeyError, TypeError, ValueError):
            raise DataError(
                f"{path} should say which partitions are incomplete, but is damaged. Delete it, "
                f"and rerun the last job that wrote to {folder}."
            ) from None

    @property
    def path(self) -> FilePath:
        """The claim's file."""
        return self.folder / CLAIMS_FOLDER / f"{self.run}.json"

    @cached_property
    def dataset_scope(self) -> Scope:
        """The claimed partitions within the whole dataset, of which the output may be only one."""
        return self.scope.inside(self.folder)

    def to_json(self) -> bytes:
        """Return what the claim's file holds."""
        record = {
            "staging": self.staging,
            "kind": self.kind,
            "overwrite": self.overwrite,
            "partition_by": self.partition_by,
            "partitions": sorted(self.scope.partitions),
        }
        return json.dumps(record).encode()

    def without(self, replaced: Scope) -> Self:
        """Return the claim to what is left once these partitions of the dataset are whole again."""
        (above,) = Scope().inside(self.folder).partitions
        left = (each for each in self.scope.partitions if not replaced.holds(f"{above}/{each}"))
        return replace(self, scope=Scope(frozenset(left)))


def find_claims(folders: Iterable[FilePath]) -> list[Claim]:
    """Return the claims in some folders of one store, and in the datasets that they are part of."""
    candidates = {each.path: each for folder in folders for each in with_hive_parents(folder)}
    places = list(candidates.values())
    claims = request_each(places[0].fs, _read_claims, places) if places else []
    return list(chain.from_iterable(claims))


def check_finished(folders: Iterable[FilePath]) -> None:
    """Raise if a commit that has not finished affects any of some folders of one store."""
    distinct: dict[str, FilePath] = {}
    for given in folders:
        folder = given if given.is_local else given.resolve()
        if not folder.path.startswith(("http://", "https://")):  # a web server takes no output
            distinct |= {each.path: each for each in (folder, _enclosing_store(folder))}
    for claim in find_claims(distinct.values()):
        for path, folder in distinct.items():
            is_inside = f"{path}/".startswith(f"{claim.folder.path}/")
            if is_inside and claim.dataset_scope.overlaps(Scope().inside(folder)):
                raise DataError(_describe_unfinished(claim))


def check_parts_finished(paths: Iterable[FilePath]) -> None:
    """Raise if any of these paths is a part in a folder that an unfinished commit affects."""
    check_finished(path.parent for path in paths if PART_NAME.fullmatch(basename(path.path)))


def claimed_folders(paths: Iterable[str]) -> set[str]:
    """Return the outputs whose claims are among these paths."""
    infix = f"/{CLAIMS_FOLDER}/"
    return {path.partition(infix)[0] for path in paths if infix in path}


def _shorten_timestamp(text: str) -> str:
    """Return a timestamp without its final zeros, which at midnight is a date. Other text stays."""
    match = _TIMESTAMP.fullmatch(text)
    if match is None:
        return text
    date, time, fraction, zone = match.groups(default="")
    after_date = f" {time}.{fraction}".rstrip("0").removesuffix(".") + zone
    return date + after_date.removesuffix(" 00:00:00")


def _enclosing_store(folder: FilePath) -> FilePath:
    """Return the `.zarr` store that a folder lies in, or else the folder itself."""
    store, suffix, _ = folder.path.rpartition(".zarr/")
    return folder.with_path(f"{store}.zarr") if suffix else folder


def _read_claims(folder: FilePath) -> list[Claim]:
    """Return the claims that lie in one folder."""
    claims = []
    with suppress(PermissionError):  # a reader may have rights to one partition alone
        for name in filter(_CLAIM_NAME.fullmatch, list_folder(folder / CLAIMS_FOLDER).files):
            with suppress(FileNotFoundError):  # its commit has just finished
                claims.append(Claim.read(folder, name))
    return claims


def _describe_unfinished(claim: Claim) -> str:
    """Return the message that refuses an output with this claim, and says what to run again."""
    partitions = format_list(sorted(claim.scope.partitions), str)
    which = f" for {partitions}" if partitions else ""
    command = _COMMANDS.get(claim.kind, "daskem")
    return (
        f"{claim.folder} is incomplete: a write{which} has begun and not finished, so rows may be "
        f"missing or old. Unless that job is still running, rerun the {command} that wrote "
        f"it{which}, which repairs it. To do without those rows, delete them and {claim.path}."
    )
