"""Model files and checkpoints: an `.npz` of arrays and a JSON manifest. See `docs/formats.md`."""

import json
import math
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, partial
from tokenize import TokenError
from typing import Any

import numpy as np
from xxhash import xxh3_64

import daskem
from daskem.errors import CheckpointError, ModelFileError
from daskem.io.arrays.npy import read_header
from daskem.io.atomic import ANYONE, OWNER_ONLY, replacing
from daskem.io.paths import FilePath
from daskem.kernels.arrays import Array
from daskem.redaction import redacted_errors

MOST_BYTES = 1 << 36  # unpacked
MOST_MANIFEST_BYTES = 1 << 28
MOST_DEPTH = 100
_FREE_BYTES, _MOST_INFLATION = 1 << 26, 20  # daskem does not compress, but someone else might

_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, MemoryError, RuntimeError, SyntaxError),
    *(ArithmeticError, AttributeError, LookupError, TokenError, TypeError, ValueError),
)


@dataclass(frozen=True)
class Format:
    name: str
    version: int
    noun: str
    error: type[ModelFileError]
    sealed: bool  # by a checksum, since its parts are too many to check against each other
    allowed: int = ANYONE  # the permissions that its files may have


MODEL = Format("daskem-model", 3, "model file", ModelFileError, sealed=False)
# A checkpoint holds the rows of the sample.
CHECKPOINT = Format(
    "daskem-checkpoint", 3, "checkpoint", CheckpointError, sealed=True, allowed=OWNER_ONLY
)


def write_archive(place: FilePath, kind: Format, record: Mapping[str, Any]) -> None:
    """Write a record of dicts, lists, arrays and scalars."""
    schema = {"format": kind.name, "version": kind.version, "written_by": daskem.__version__}
    manifest, arrays = split(schema | dict(record))
    if kind.sealed:
        manifest["checksum"] = checksum(manifest, arrays)
    arrays["manifest"] = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
    with replacing(place, allowed=kind.allowed) as draft, draft.open("wb") as file:
        np.savez(file, **arrays)


@redacted_errors()
def read_archive(place: FilePath, *kinds: Format) -> dict[str, Any]:
    with place.open() as file:
        try:
            member = cache(partial(_member, archive := _bounded(file)))
            manifest = json.loads(member("manifest").tobytes())
            kind = next((kind for kind in kinds if kind.name == manifest["format"]), None)
            if kind is None:
                raise ValueError(f"its format is {manifest['format']!r}")
            if manifest["version"] <= kind.version:
                if kind.sealed:
                    names = {name.removesuffix(".npy") for name in archive.namelist()}
                    arrays = {name: member(name) for name in names - {"manifest"}}
                    if manifest.pop("checksum") != checksum(manifest, arrays):
                        raise ValueError("its checksum is wrong")
                return dict(_joined(manifest, member, MOST_DEPTH))
        except _DAMAGE as error:
            raise kinds[0].error(
                f"{place} is not a daskem {kinds[0].noun}, or is damaged ({str(error)[:200]}). "
                "Name another file, or restore this one from a copy."
            ) from error
    raise kind.error(
        f"{place} has format version {manifest['version']}, and daskem {daskem.__version__} reads "
        f"up to {kind.version}. Upgrade daskem."
    )


def is_archive(place: FilePath, *kinds: Format) -> bool:
    try:
        return bool(read_archive(place, *kinds))
    except (ModelFileError, OSError):
        return False


def checksum(manifest: Any, arrays: Mapping[str, Array]) -> str:
    hashed = xxh3_64(json.dumps(manifest).encode())
    for name, array in sorted(arrays.items()):
        hashed.update(f"{name}{array.dtype.str}{array.shape}".encode() + array.tobytes())
    return hashed.hexdigest()


def split(record: Any) -> tuple[Any, dict[str, Any]]:
    """Return JSON, and the arrays that were taken out of it, each named for its place."""
    arrays: dict[str, Array] = {}
    places: dict[int, str] = {}

    def encode(value: Any, place: str) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, Mapping):
            return {str(k): encode(v, f"{place}.{k}".lstrip(".")) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return [encode(item, f"{place}.{i}") for i, item in enumerate(value)]
        array = np.asarray(value)
        if array.dtype != object:
            if array.nbytes < 1 << 16 or id(array) not in places:  # a large one is stored once
                arrays[place], places[id(array)] = array, place
            return {"$array": places[id(array)]}
        if array.ndim == 0:
            raise ModelFileError(
                f"{place} is a {type(value).__name__}, but a model file holds only arrays, numbers "
                "and text. Replace it with one of those."
            )
        return encode(array.tolist(), place)

    return encode(record, ""), arrays


def _joined(value: Any, member: Any, depth: int) -> Any:
    if depth == 0:
        raise ValueError(f"its manifest is nested over {MOST_DEPTH} deep")
    match value:
        case {"$array": place}:
            return member(place)
        case dict():
            return {key: _joined(item, member, depth - 1) for key, item in value.items()}
        case list():
            return [_joined(item, member, depth - 1) for item in value]
    return value


def _bounded(file: Any) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(file)
    most = min(_FREE_BYTES + _MOST_INFLATION * file.seek(0, 2), MOST_BYTES)
    if (size := sum(info.file_size for info in archive.infolist())) > most:
        raise ValueError(f"it unpacks to {size:,} bytes, and its limit is {most:,}")
    if archive.getinfo("manifest.npy").file_size > MOST_MANIFEST_BYTES:
        raise ValueError(f"its manifest is over the limit of {MOST_MANIFEST_BYTES:,} bytes")
    if {info.compress_type for info in archive.infolist()} - {0, zipfile.ZIP_DEFLATED}:
        raise ValueError("it is compressed in another way than NumPy's")
    return archive


def _member(archive: zipfile.ZipFile, name: str) -> Array:
    info = archive.getinfo(f"{name}.npy")
    with archive.open(info) as file:
        shape, _, dtype = read_header(file)
        size = math.prod(shape) * dtype.itemsize
        if size != info.file_size - file.tell() or (not size and max(shape, default=0) > 1 << 24):
            raise ValueError(f"{name} declares the shape {shape}, which its bytes do not match")
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)
