"""Outputs appear under their names whole, or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from daskem.errors import ArgumentError
from daskem.io.places import Place


@contextmanager
def replacing(place: Place) -> Iterator[Place]:
    """Yield a name beside `place` for a file or folder, which becomes `place` if all goes well."""
    place = place.resolved()
    draft = _draft(place)
    try:
        yield draft
        if place.local:
            _rename(Path(draft.path), Path(place.path))
        else:
            _move(draft, place)
    except OSError as error:
        if error.errno and error.filename in (None, draft.path):  # a name the caller never heard of
            raise type(error)(error.errno, os.strerror(error.errno), place.label) from None
        raise
    finally:
        _discard(draft)


def check_writable(place: Place) -> None:
    """Find out before the work starts whether its result could be kept."""
    draft = _draft(place.resolved())
    try:
        with draft.open("wb") as file:
            file.write(b"\0")
    except OSError as error:
        raise ArgumentError(
            f"Cannot write {place}: {error.strerror or error}. Check that {place.parent} exists, "
            "has room and may be written to."
        ) from None
    finally:
        _discard(draft)


def _draft(place: Place) -> Place:
    name = f".{place.name[:50]}.{uuid.uuid4().hex[:8]}.partial"
    return replace(place.parent / name, label=place.label)


def _rename(draft: Path, path: Path) -> None:
    for each in filter(Path.is_file, [draft, *draft.rglob("*")]):
        with each.open("rb+") as file:
            os.fsync(file.fileno())  # or a power cut could leave the new name on an empty file
    if path.exists() and path.is_dir() == draft.is_dir():
        shutil.copymode(path, draft)
    if not (draft.is_dir() and path.exists()):
        draft.replace(path)
        return
    old = path.replace(draft.with_suffix(".old"))  # no system call replaces a folder
    try:
        draft.replace(path)
    finally:
        _remove(old) if path.exists() else old.replace(path)


def _move(draft: Place, place: Place) -> None:
    """An object store replaces one object at a time. Without `zarr.json`, a store is none."""
    fs = place.fs
    fs.invalidate_cache()
    if not draft.is_dir():
        fs.mv(draft.path, place.path)
        return
    for old in (place / "zarr.json", place):
        if old.exists():
            fs.rm(old.path, recursive=True)
    names = [path.removeprefix(f"{draft.path}/") for path in fs.find(draft.path)]
    for batch in ([name for name in names if name != "zarr.json"], ["zarr.json"]):
        if batch:
            fs.copy(*([(folder / name).path for name in batch] for folder in (draft, place)))


def _discard(draft: Place) -> None:
    with suppress(OSError):
        _remove(Path(draft.path)) if draft.local else draft.fs.rm(draft.path, recursive=True)


def _remove(path: Path) -> None:
    shutil.rmtree(path) if path.is_dir() else path.unlink()
