"""A record as an `.npz` archive: its arrays as members, and the rest as a JSON manifest."""

import json
import math
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from xxhash import xxh3_64

from daskem.errors import CheckpointError, ModelFileError
from daskem.kernels.arrays import Array
from daskem.version import __version__

# These limits keep a damaged or hostile file from exhausting the memory or the stack.
_MAX_UNPACKED_BYTES = 1 << 36
_MAX_MANIFEST_BYTES = 1 << 28
_MAX_DEPTH = 100
_MAX_EMPTY_ARRAY_LENGTH = 1 << 24  # an array of shape (n, 0) takes no bytes, whatever n is
# daskem does not compress, but someone else might. So a file may unpack to this many times its
# size, and this many bytes more.
_MAX_COMPRESSION_RATIO = 20
_MAX_EXTRA_BYTES = 1 << 26

# An array of this size is stored once, however often it occurs. A smaller one is stored under each
# of its names, where a program without daskem finds it.
_MIN_SHARED_BYTES = 1 << 16

#: What zipfile, NumPy and json raise when they read damaged bytes.
_DAMAGE_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, MemoryError, RuntimeError, SyntaxError),
    *(ArithmeticError, AttributeError, LookupError, TokenError, TypeError, ValueError),
)


@dataclass(frozen=True)
class ArchiveKind:
    """A kind of archive, and the version of it that this release writes."""

    name: str  # in the manifest
    version: int
    noun: str  # in messages
    error: type[ModelFileError]
    has_checksum: bool = False
    is_private: bool = False  # whether only its owner may read it


MODEL = ArchiveKind("daskem-model", version=3, noun="model file", error=ModelFileError)
CHECKPOINT = ArchiveKind(
    "daskem-checkpoint",
    version=3,
    noun="checkpoint",
    error=CheckpointError,
    has_checksum=True,  # its parts are too many to check against each other
    is_private=True,  # it holds the rows of the sample
)


def write_record(file: IO[bytes], kind: ArchiveKind, record: Mapping[str, Any]) -> None:
    """Write a record to an open file, as an archive of this kind."""
    header = {"format": kind.name, "version": kind.version, "written_by": __version__}
    manifest, arrays = split_arrays({**header, **record})
    if kind.has_checksum:
        manifest["checksum"] = checksum(manifest, arrays)
    arrays["manifest"] = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
    np.savez(file, **arrays)


def read_record(file: IO[bytes], kinds: Sequence[ArchiveKind], label: str) -> dict[str, Any]:
    """Return the record in an open archive of one of these kinds. Errors call the file `label`.

    The record is as it was written, in the `format` and `version` that it names.
    """
    try:
        archive = _open_within_limits(file)
        manifest = json.loads(_read_member(archive, "manifest").tobytes())
        kind = next((kind for kind in kinds if kind.name == manifest["format"]), None)
        if kind is None:
            raise ValueError(f"its format is {manifest['format']!r}")
        if manifest["version"] <= kind.version:
            return _read_arrays_into(manifest, archive, kind)
    except _DAMAGE_ERRORS as error:
        raise kinds[0].error(
            f"{label} is not a daskem {kinds[0].noun}, or is damaged ({str(error)[:200]}). "
            "Name another file, or restore this one from a copy."
        ) from error
    raise kind.error(
        f"{label} has format version {manifest['version']}, and daskem {__version__} reads "
        f"up to {kind.version}. Upgrade daskem."
    )


def checksum(manifest: Any, arrays: Mapping[str, Array]) -> str:
    """Return the XXH3-64 hash of some JSON and of arrays with their names, types and shapes."""
    hashed = xxh3_64(json.dumps(manifest).encode())
    for name, array in sorted(arrays.items()):
        hashed.update(f"{name}{array.dtype.str}{array.shape}".encode() + array.tobytes())
    return hashed.hexdigest()


def split_arrays(record: Any) -> tuple[Any, dict[str, Any]]:
    """Return a record as JSON with `{"$array": NAME}` for each array, and the arrays by name.

    An array's name is its path in the record, such as `fitted.means_`.
    """
    arrays: dict[str, Array] = {}
    paths_by_id: dict[int, str] = {}

    def to_json(value: Any, path: str) -> Any:
        """Return a value as JSON, and move each array in it to `arrays` under its path."""
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, Mapping):
            return {str(k): to_json(item, f"{path}.{k}".lstrip(".")) for k, item in value.items()}
        if isinstance(value, list | tuple):
            return [to_json(item, f"{path}.{i}") for i, item in enumerate(value)]
        array = np.asarray(value)
        if array.dtype != object:
            if array.nbytes < _MIN_SHARED_BYTES or id(array) not in paths_by_id:
                arrays[path] = array
                paths_by_id[id(array)] = path
            return {"$array": paths_by_id[id(array)]}
        if array.ndim == 0:
            raise ModelFileError(
                f"{path} is a {type(value).__name__}, but a model file holds only arrays, numbers "
                "and text. Replace it with one of those."
            )
        return to_json(array.tolist(), path)

    return to_json(record, ""), arrays


def join_arrays(value: Any, array_named: Callable[[str], Array], depth: int = 0) -> Any:
    """Return JSON as a record, with `array_named(NAME)` in place of each `{"$array": NAME}`."""
    if depth == _MAX_DEPTH:
        raise ValueError(f"its manifest is nested over {_MAX_DEPTH} deep")
    match value:
        case {"$array": name}:
            return array_named(name)
        case dict():
            return {key: join_arrays(item, array_named, depth + 1) for key, item in value.items()}
        case list():
            return [join_arrays(item, array_named, depth + 1) for item in value]
    return value


def read_npy_header(file: Any) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Return an open `.npy` file's shape, whether it is in Fortran's order, and its type."""
    if np.lib.format.read_magic(file) == (1, 0):
        shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(file)
    else:
        shape, is_fortran, dtype = np.lib.format.read_array_header_2_0(file)
    if dtype.hasobject:
        raise ValueError("it holds pickled objects")
    return shape, is_fortran, dtype


def _open_within_limits(file: IO[bytes]) -> zipfile.ZipFile:
    """Open an archive, unless it would unpack to too many bytes or in an unknown way."""
    archive = zipfile.ZipFile(file)
    members = archive.infolist()
    n_packed = file.seek(0, 2)
    n_unpacked = sum(member.file_size for member in members)
    limit = min(_MAX_COMPRESSION_RATIO * n_packed + _MAX_EXTRA_BYTES, _MAX_UNPACKED_BYTES)
    if n_unpacked > limit:
        raise ValueError(f"it unpacks to {n_unpacked:,} bytes, and its limit is {limit:,}")
    if archive.getinfo("manifest.npy").file_size > _MAX_MANIFEST_BYTES:
        raise ValueError(f"its manifest is over the limit of {_MAX_MANIFEST_BYTES:,} bytes")
    if {member.compress_type for member in members} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        raise ValueError("it is compressed in a way that NumPy does not use")
    return archive


def _read_arrays_into(
    manifest: dict[str, Any], archive: zipfile.ZipFile, kind: ArchiveKind
) -> dict[str, Any]:
    """Return a manifest with the archive's arrays in their places, if any checksum is right."""
    array_named = cache(partial(_read_member, archive))
    if kind.has_checksum:
        names = {name.removesuffix(".npy") for name in archive.namelist()} - {"manifest"}
        stored_checksum = manifest.pop("checksum")
        if stored_checksum != checksum(manifest, {name: array_named(name) for name in names}):
            raise ValueError("its checksum is wrong")
    return dict(join_arrays(manifest, array_named))


def _read_member(archive: zipfile.ZipFile, name: str) -> Array:
    """Read one array. Its header is checked first, since NumPy allocates whatever that declares."""
    info = archive.getinfo(f"{name}.npy")
    with archive.open(info) as file:
        shape, _, dtype = read_npy_header(file)
        n_bytes = math.prod(shape) * dtype.itemsize
        is_too_long = n_bytes == 0 and max(shape, default=0) > _MAX_EMPTY_ARRAY_LENGTH
        if n_bytes != info.file_size - file.tell() or is_too_long:
            raise ValueError(f"{name} declares the shape {shape}, which its bytes do not match")
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)
