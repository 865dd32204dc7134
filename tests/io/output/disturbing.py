"""Write in another process, which stops at a chosen change that it makes to the output."""

import itertools
import multiprocessing
import os
import signal
import sys

import fsspec
import s3fs
from fsspec.asyn import sync_wrapper

from daskem.io.output import staging
from tests.io.output.writing import scored, write

# A new interpreter for each run would spend most of the test on imports.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload([__name__, "daskem.cli.commands.fit"])  # all tests share it


def start(location, run, *, stop_at=None, stop=signal.SIGKILL, **options):
    """Start a run that sends itself `stop` before its change number `stop_at` to the output."""
    arguments = location, run, stop_at, stop, dict(fsspec.config.conf)
    process = PROCESSES.Process(target=_write, args=arguments, kwargs=options)
    process.start()
    return process


def is_killed(location, run, **options):
    """Do a run as `start` does, and return whether it was killed before it was done."""
    process = start(location, run, **options)
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return bool(process.exitcode)


def _write(location, run, stop_at, stop, config, *, rows=None, machine=None, **options):
    fsspec.config.conf.update(config)
    if machine:
        staging._machine_id = lambda: machine
    output = fsspec.url_to_fs(location)[1].rstrip("/")
    counter = itertools.count()

    def before_change(path):
        is_output = f"{path}/".startswith(f"{output}/") and not path.endswith(".partial")
        if is_output and next(counter) == stop_at:
            os.kill(os.getpid(), stop)

    _watch_disk(before_change)
    _watch_s3(before_change)
    write(location, scored(run, **rows or {}), **options)


def _watch_disk(before_change):
    def audit(event, arguments):
        if event == "os.rename":
            before_change(str(arguments[1]))
        elif event in ("os.remove", "os.rmdir") or (event == "open" and arguments[2] & os.O_CREAT):
            before_change(str(arguments[0]))

    sys.addaudithook(audit)


def _watch_s3(before_change):
    call = s3fs.S3FileSystem._call_s3

    async def watched(self, method, *args, **request):
        if method in ("put_object", "copy_object", "delete_object", "delete_objects"):
            key = request.get("Key") or request["Delete"]["Objects"][0]["Key"]
            before_change(f"{request['Bucket']}/{key}")
        return await call(self, method, *args, **request)

    s3fs.S3FileSystem._call_s3 = watched
    s3fs.S3FileSystem.call_s3 = sync_wrapper(watched)
