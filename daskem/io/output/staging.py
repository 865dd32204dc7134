"""The hidden folder in which a run's new files wait for its commit.

It lies beside the dataset where that is possible, since some programs that read a dataset fail on
any other file in it. The run's client writes the time into it every few seconds. Other runs can
thus tell whether it is alive, and a task can tell that its worker sees the client's folder.
"""

import os
import re
import socket
import stat
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import psutil
import xxhash

from daskem.engine.retries import with_retries
from daskem.engine.schedulers import Scheduler
from daskem.errors import ClusterError
from daskem.io.atomic import ANYONE, errors_named_after, flush_to_disk, restrict_permissions
from daskem.io.paths import FilePath
from daskem.io.store_operations import (
    for_this_thread,
    has_folders,
    list_folder,
    make_folder,
    move_file,
    remove_file,
    remove_tree,
)
from daskem.io.unfinished import Claim, with_hive_parents
from daskem.redaction import redact

#: A staging folder's name says when its run began, on which machine, and in which process.
STAGING_NAME = re.compile(
    r"\.daskem-(?P<run>(?P<time>\d+)-(?P<machine>[0-9a-f]{8})-(?P<pid>\d+)-[0-9a-f]{8})\.staging"
)

_HEARTBEAT = "heartbeat"
_MAX_TIME_DIGITS = 20  # a read of a range saves S3 the request for the file's size
_SECONDS_BETWEEN_HEARTBEATS = 2
# Waiting costs only space, so a run keeps its files through a long pause, such as a laptop's sleep.
_SECONDS_UNTIL_ABANDONED = 24 * 3600


@dataclass(frozen=True)
class Staging:
    """The staging folder of one run. It travels to the workers."""

    folder: FilePath
    output: FilePath
    allowed: int = ANYONE  # the mask of the permissions that its files may have on a local disk

    @classmethod
    def of_claim(cls, claim: Claim) -> "Staging | None":
        """Return the staging folder of the run that made a claim, if it still exists."""
        if STAGING_NAME.fullmatch(claim.staging):
            for place in _places_for(claim.folder):
                with suppress(PermissionError):
                    if claim.staging in list_folder(place).folders:
                        return cls(place / claim.staging, claim.folder)
        return None

    @property
    def run(self) -> str:
        """What the run is called."""
        return self._owner["run"]

    @property
    def _owner(self) -> re.Match[str]:
        """What the folder's name says of its run."""
        match = STAGING_NAME.fullmatch(self.folder.name)
        assert match is not None
        return match

    def put(self, content: bytes) -> str:
        """Write a file and return its name, which is new even if a task runs twice."""
        name = uuid.uuid4().hex
        path = for_this_thread(self.folder / name)
        with errors_named_after(self.output, path):
            with_retries(path.fs.pipe_file, path.path, content)
        if path.is_local:
            self.flush(name)
        return name

    def get(self, name: str) -> bytes:
        """Return the content of a staged file."""
        path = for_this_thread(self.folder / name)
        return bytes(path.fs.cat_file(path.path))

    def check_visible(self) -> None:
        """Raise unless this process sees the folder, so that no file is written to another disk."""
        try:
            with_retries(self.last_heartbeat)
        except FileNotFoundError:
            raise ClusterError(
                f"A process on {socket.gethostname()} does not find the new files of "
                f"{self.output}. Either it sees another disk at that path, or another run took "
                "this run to have died and removed them. Write to a place that all workers share, "
                "and run this again."
            ) from None

    def why_unreachable(self, scheduler: Scheduler) -> str:
        """Return why some worker cannot write to the folder, or "" if all of them can."""
        if not scheduler.is_remote:
            return ""
        try:
            reasons = with_retries(scheduler.ask_workers, partial(_try_writing, self))
        except ImportError as error:  # of the store's package, as the question is unpickled
            return str(error)
        return redact(max(reasons))

    def flush(self, name: str) -> None:
        """Flush a local staged file to its disk, and leave it only the allowed permissions."""
        path = self.folder / name
        with errors_named_after(self.output, path):
            flush_to_disk(Path(path.path))
        if self.allowed != ANYONE:
            restrict_permissions(path, self.allowed)

    def is_alive(self, patience: float) -> bool:
        """Return whether the run's process may exist, and was heard within `patience` seconds."""
        if self._owner["machine"] == _machine_id() and not _is_running(int(self._owner["pid"])):
            return False
        try:
            last_heard = self.last_heartbeat()
        except (FileNotFoundError, PermissionError):
            last_heard = int(self._owner["time"])
        return time.time() < last_heard + patience

    def last_heartbeat(self) -> int:
        """Return the Unix time at which the run's client last showed that it is alive."""
        path = for_this_thread(self.folder / _HEARTBEAT)
        return int(path.fs.cat_file(path.path, start=0, end=_MAX_TIME_DIGITS))

    def beat(self) -> None:
        """Write the time, by which other runs know that this one is alive."""
        self.write_whole(self.folder / _HEARTBEAT, str(int(time.time())).encode())

    def write_whole(self, path: FilePath, content: bytes) -> None:
        """Write a small file anywhere on the store, so that nobody ever reads a part of it."""
        path = for_this_thread(path)
        if not has_folders(path.fs):  # an object appears whole
            path.fs.pipe_file(path.path, content)
            return
        draft = for_this_thread(self.folder / self.put(content))
        move_file(draft, path)
        remove_file(draft)

    def remove(self) -> None:
        """Remove the folder. From then on, no task of its run can change the output."""
        remove_file(self.folder / _HEARTBEAT)
        remove_tree(self.folder)


@contextmanager
def open_staging(output: FilePath, allowed: int) -> Iterator[Staging]:
    """Yield a new staging folder for an output, and remove it afterwards, with any of dead runs.

    A local one has at most the `allowed` permissions.
    """
    *preferred, last_resort = _places_for(output)
    for place in preferred:
        with suppress(OSError):  # the output may be on another disk, or all that a job may write to
            staging = _create(place, output, allowed)
            break
    else:
        staging = _create(last_resort, output, allowed)
    stop = threading.Event()
    heart = threading.Thread(target=_beat_until, args=(staging, stop), daemon=True)
    heart.start()
    try:
        with suppress(Exception):  # what cannot be removed now does no harm
            _remove_abandoned(beside=staging)
        yield staging
    finally:
        stop.set()
        heart.join()
        with suppress(Exception):  # a store that fails now must not hide the first error
            staging.remove()


def _places_for(output: FilePath) -> list[FilePath]:
    """Return the folders in which an output's staging folder may lie, with the best one first."""
    dataset = with_hive_parents(output)[-1]
    is_top = not dataset.parent.path.strip("/")  # such as a bucket
    return [output] if is_top else [dataset.parent, output]


def _create(place: FilePath, output: FilePath, allowed: int) -> Staging:
    """Make a staging folder in `place`, with its first heartbeat."""
    run = f"{int(time.time())}-{_machine_id()}-{os.getpid()}-{uuid.uuid4().hex[:8]}"
    staging = Staging(place / f".daskem-{run}.staging", output, allowed)
    make_folder(place)
    if output.is_local:
        _make_local_folder(staging)
    else:
        make_folder(staging.folder)
    staging.beat()
    return staging


def _make_local_folder(staging: Staging) -> None:
    """Make a staging folder on a local disk, which is no more open than the output's folders.

    It is made in the output, if that exists, and then moved. Its files thus get the group and the
    access lists that the output's folder gives to new files. The move fails if it leaves the disk.
    """
    folder = Path(staging.folder.path)
    existing = [Path(each.path) for each in with_hive_parents(staging.output) if each.exists()]
    mode = 0o777 & staging.allowed
    for each in existing:
        mode &= each.stat().st_mode
    draft = existing[0] / folder.name if existing else folder
    draft.mkdir(mode | stat.S_IRWXU)
    try:
        draft.rename(folder)
    except OSError:
        draft.rmdir()
        raise


def _beat_until(staging: Staging, stop: threading.Event) -> None:
    """Renew a staging folder's heartbeat until `stop` is set, unless another run has removed it."""
    while not stop.wait(_SECONDS_BETWEEN_HEARTBEATS):
        with suppress(Exception):  # the next try may succeed
            staging.last_heartbeat()
            staging.beat()


def _remove_abandoned(beside: Staging) -> None:
    """Remove the staging folders of dead runs that lie beside another one."""
    place = beside.folder.parent
    others = set(list_folder(place).folders) - {beside.folder.name}
    for name in filter(STAGING_NAME.fullmatch, others):
        staging = Staging(place / name, beside.output)
        with suppress(OSError):  # it may be another user's
            if not staging.is_alive(_SECONDS_UNTIL_ABANDONED):
                staging.remove()


def _try_writing(staging: Staging) -> str:
    """On a worker, write to a staging folder. Return why that failed, or "" if it did not."""
    try:
        staging.last_heartbeat()
        staging.put(b"")
    except FileNotFoundError:
        return f"{socket.gethostname()} does not see what the client writes there"
    except Exception as error:  # each store has its own kinds of error
        return f"{socket.gethostname()} gets {type(error).__name__}: {error}"
    return ""


@cache
def _machine_id() -> str:
    """Return a hash that is the same in two processes only if they see each other's numbers."""
    identity = socket.gethostname()
    with suppress(OSError):  # on Linux, containers and clones may share a host name
        identity += Path("/proc/sys/kernel/random/boot_id").read_text()
        identity += str(Path("/proc/self/ns/pid").readlink())
    return xxhash.xxh32_hexdigest(identity.encode())


def _is_running(pid: int) -> bool:
    """Return whether a process of this machine has this number, and has not ended."""
    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:  # the system may hide the processes of other users
        return bool(psutil.pid_exists(pid))
