"""The short step in which a run's staged files replace the old ones of a folder.

Runs take turns without a lock. Each one writes its claim and then looks for others, so of two that
claim the same partition, at least one sees the other and steps back. That needs only a store whose
listings show what has been written.
"""

import posixpath
import random
import stat
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from daskem.engine.retries import with_retries
from daskem.io.atomic import restrict_permissions
from daskem.io.output.marks import OutputKind
from daskem.io.output.staging import Staging
from daskem.io.paths import FilePath
from daskem.io.store_operations import (
    has_folders,
    make_folder,
    move_file,
    remove_empty_folders,
    remove_file,
    remove_files,
    request_each,
)
from daskem.io.unfinished import CLAIMS_FOLDER, Claim, Scope, find_claims

# A run on another machine is taken for dead after this long without a heartbeat. It is far more
# than clocks differ by, and less than a job usually needs to start again and reach its commit.
_SECONDS_UNTIL_DEAD = 30
_MAX_SECONDS_BETWEEN_TRIES = 0.5
_MAX_COPIES_BY_CLIENT = 64  # which it makes in less time than it takes to start tasks


@dataclass(frozen=True, kw_only=True)
class Target:
    """Where an output goes, what it holds, and what it may replace."""

    path: FilePath
    kind: OutputKind
    overwrite: bool
    allowed: int  # the mask of the permissions that it may have on a local disk
    partition_by: tuple[str, ...] = ()


class Commit:
    """One run's turn to change some partitions of an output. `open_commit` makes it."""

    def __init__(self, claim: Claim, staging: Staging, *, on_workers: bool) -> None:
        #: The claims to the same partitions that dead runs have left.
        self.dead_claims: list[Claim] = []
        self.has_changed_output = False
        self._claim = claim
        self._staging = staging
        self._on_workers = on_workers

    def wait_for_turn(self, subfolders: Iterable[FilePath] = ()) -> None:
        """Claim the partitions once no live run does, in the output or in these `subfolders`."""
        folders = [self._claim.folder, *subfolders]
        while True:
            with_retries(self._save_claim, self._claim)
            rivals = self._find_rivals(folders)
            stagings = list(filter(None, map(Staging.of_claim, rivals)))
            if not any(staging.is_alive(_SECONDS_UNTIL_DEAD) for staging in stagings):
                break
            _remove_claim(self._claim)
            time.sleep(random.SystemRandom().uniform(0, _MAX_SECONDS_BETWEEN_TRIES))
        # A run that was only paused, or a dead one's workers, can then move nothing more.
        for staging in stagings:
            staging.remove()
        self.dead_claims = rivals

    def remove(self, names: Iterable[str]) -> None:
        """Remove the files that have these paths within the output."""
        self._begin_change()
        remove_files(self._claim.folder, names)

    def move(self, files: Mapping[str, str]) -> None:
        """Move staged files into the output. `files` has the staged name of each by its path."""
        self._begin_change()
        output = self._claim.folder
        for name in set(map(posixpath.dirname, files)):
            with_retries(make_folder, output / name)
        # Only a copy may be left to a task, since a rename cannot be done twice.
        are_many_copies = not has_folders(output.fs) and len(files) > _MAX_COPIES_BY_CLIENT
        try:
            request_each(
                output.fs,
                partial(_move_staged, self._staging),
                list(files.items()),
                on_workers=self._on_workers and are_many_copies,
            )
        except FileNotFoundError:
            self._staging.check_visible()  # which explains it
            raise

    def finish(self) -> None:
        """Remove the run's claim, and take what it has replaced out of those of dead runs."""
        self._staging.check_visible()
        own = self._claim
        dead_runs = {claim.run for claim in self.dead_claims}
        for claim in find_claims(claim.folder for claim in self.dead_claims):
            if claim.run in dead_runs:
                left = claim.without(own.dataset_scope)
                if self._repartitions(claim) or not left.scope.partitions:
                    _remove_claim(claim)
                else:
                    self._save_claim(left)
        _remove_claim(own)

    def _begin_change(self) -> None:
        """Raise if another run has taken this one for dead. From here on, its claim must stay."""
        self._staging.check_visible()
        self.has_changed_output = True

    def _save_claim(self, claim: Claim) -> None:
        """Write a claim's file."""
        self._staging.check_visible()
        make_folder(claim.path.parent)
        self._staging.write_whole(claim.path, claim.to_json())

    def _find_rivals(self, folders: Iterable[FilePath]) -> list[Claim]:
        """Return the claims of other runs that this run's commit would interfere with."""
        own = self._claim
        return [
            claim
            for claim in find_claims(folders)
            if claim.run != own.run
            and (claim.dataset_scope.overlaps(own.dataset_scope) or self._repartitions(claim))
        ]

    def _repartitions(self, claim: Claim) -> bool:
        """Return whether a claim is to this output under other partition columns than the run's.

        The run then removes every file that the claim is about.
        """
        own = self._claim
        return claim.folder.path == own.folder.path and claim.partition_by != own.partition_by


@contextmanager
def open_commit(
    target: Target, staging: Staging, scope: Scope, *, on_workers: bool
) -> Iterator[Commit]:
    """Wait until no other run changes these partitions, and yield the commit that replaces them.

    If the block fails after it has changed the output, the claim stays, as it does after a kill.
    Many copies are made `on_workers`.
    """
    claim = Claim(
        folder=staging.output,
        run=staging.run,
        staging=staging.folder.name,
        kind=target.kind,
        overwrite=target.overwrite,
        partition_by=target.partition_by,
        scope=scope,
    )
    _make_output_folder(staging.output, target.allowed)
    commit = Commit(claim, staging, on_workers=on_workers)
    try:
        commit.wait_for_turn()
        yield commit
    except BaseException:
        if not commit.has_changed_output:
            _remove_claim(claim)
        raise
    commit.finish()
    target.path.drop_cached_copies()


def is_claimed(output: FilePath) -> bool:
    """Return whether any commit to a folder has begun and not finished."""
    return any(claim.folder.path == output.path for claim in find_claims([output]))


def _make_output_folder(output: FilePath, allowed: int) -> None:
    """Make a local output's folder if it is absent, and leave it only the `allowed` permissions."""
    if output.is_local:
        Path(output.path).mkdir(0o777 & allowed | stat.S_IRWXU, parents=True, exist_ok=True)
        restrict_permissions(output, allowed)


def _remove_claim(claim: Claim) -> None:
    """Remove a claim's file, and the folder of claims if that is then empty."""
    remove_file(claim.path)
    remove_empty_folders(claim.folder, [CLAIMS_FOLDER])


def _move_staged(staging: Staging, names: tuple[str, str]) -> None:
    """Move one file, given its path within the output and its name in the staging folder."""
    final_name, staged_name = names
    move_file(staging.folder / staged_name, staging.output / final_name)
