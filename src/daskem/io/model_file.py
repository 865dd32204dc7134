"""The model file: one `.npz` of arrays and a JSON manifest. `docs/model-file.md` specifies it."""

import json
import os
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import daskem
from daskem.errors import ModelFileError
from daskem.io.atomic import replacing

FORMAT = "daskem-model"
VERSION = 1

_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, MemoryError, RuntimeError),
    *(AttributeError, LookupError, TypeError, ValueError),
)


def write_model(path: str | os.PathLike[str], record: Mapping[str, Any]) -> None:
    """Write a record of dicts, lists, arrays and scalars."""
    arrays: dict[str, Any] = {}
    header = {"format": FORMAT, "version": VERSION, "written_by": daskem.__version__}
    manifest = header | {name: _encode(value, name, arrays) for name, value in record.items()}
    arrays["manifest"] = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
    with replacing(Path(path)) as draft, draft.open("wb") as file:
        np.savez(file, **arrays)


def read_model(path: str | os.PathLike[str]) -> dict[str, Any]:
    with Path(path).open("rb") as file:
        try:
            archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
            manifest = json.loads(archive["manifest"].tobytes())
            if manifest["format"] != FORMAT:
                raise ValueError(f"its format is {manifest['format']!r}")
            if manifest["version"] <= VERSION:
                return dict(_decode(manifest, archive))
        except _DAMAGE as error:
            raise ModelFileError(
                f"{path} is not a daskem model file, or is damaged ({error}). Give a file that "
                "`save` or `daskem fit` wrote."
            ) from error
    raise ModelFileError(
        f"{path} has format version {manifest['version']}, and daskem {daskem.__version__} reads "
        f"up to {VERSION}. Upgrade daskem."
    )


def is_model_file(path: Path) -> bool:
    try:
        read_model(path)
    except (ModelFileError, OSError):
        return False
    return True


def _encode(value: Any, place: str, arrays: dict[str, Any]) -> Any:
    """Return JSON, with each array moved to `arrays` under the name of its place."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Mapping):
        return {str(key): _encode(item, f"{place}.{key}", arrays) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_encode(item, f"{place}.{i}", arrays) for i, item in enumerate(value)]
    array = np.asarray(value)
    if array.dtype != object:
        arrays[place] = array
        return {"$array": place}
    if array.ndim == 0:
        raise ModelFileError(
            f"{place} is a {type(value).__name__}, but a model file holds only arrays, numbers "
            "and text. Replace it with one of those."
        )
    return _encode(array.tolist(), place, arrays)


def _decode(value: Any, arrays: Mapping[str, Any]) -> Any:
    match value:
        case {"$array": place}:
            return arrays[place]
        case dict():
            return {key: _decode(item, arrays) for key, item in value.items()}
        case list():
            return [_decode(item, arrays) for item in value]
    return value
