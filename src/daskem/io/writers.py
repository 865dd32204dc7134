"""Labels, written in the input's order, a bounded number of chunks at a time."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import zarr

from daskem.errors import ArgumentError
from daskem.io.atomic import replacing
from daskem.kernels.arrays import Array

_CHUNK_ROWS = 1 << 20
_BATCH_ROWS = 1 << 23  # what one trip to the scheduler brings back
_MARK = {"written_by": "daskem"}


def check_output(
    path: Path, overwrite: bool, is_ours: Callable[[Path], bool], *inputs: Path
) -> None:
    """Find out before the work starts whether its result could be kept."""
    for source in inputs:
        one, other = path.resolve(), source.resolve()
        if one.is_relative_to(other) or other.is_relative_to(one):
            raise ArgumentError(f"--out {path} would change the input {source}. Choose another.")
    if path.is_dir() and not (path.suffix.lower() == ".zarr" and _open_zarr(path) is not None):
        raise ArgumentError(f"--out {path} is a folder. Name the file or store to write.")
    if path.exists() and not overwrite and not is_ours(path):
        raise ArgumentError(f"{path} exists. Choose another --out, or pass --overwrite.")
    try:
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise ArgumentError(
            f"Cannot write in {path.parent}: {error.strerror}. Create it, or choose another --out."
        ) from None


def _open_zarr(path: Path) -> Any:
    try:
        return zarr.open_array(path, mode="r")
    except (OSError, ValueError):
        return None


def is_labels_store(path: Path) -> bool:
    store = _open_zarr(path) if path.is_dir() else None
    return store is not None and dict(store.attrs) == _MARK


def labels_writer(path: Path) -> Callable[[Array], None]:
    """Return the function that writes labels to `path`, by its suffix."""
    if (write := _WRITERS.get(path.suffix.lower())) is None:
        raise ArgumentError(f"--out must end in {', '.join(_WRITERS)}, but is {path}.")

    def write_whole(labels: Array) -> None:
        with replacing(path) as draft:
            write(draft, labels)

    return write_whole


def _batches(labels: Array) -> Iterator[tuple[int, Array]]:
    """Yield runs of whole chunks. The client writes them, so workers need no access to the path."""
    ends = np.cumsum(labels.chunks[0] if isinstance(labels, da.Array) else [len(labels)]).tolist()
    start = 0
    for end in ends:
        if end - start >= _BATCH_ROWS or end == ends[-1]:
            yield start, np.asarray(labels[start:end])
            start = end


def _write_zarr(path: Path, labels: Array) -> None:
    chunks = (max(min(_CHUNK_ROWS, len(labels)), 1),)
    # With −1 as the fill value, a chunk that goes missing cannot pass for component 0.
    store = zarr.create_array(
        path, shape=labels.shape, chunks=chunks, dtype=labels.dtype, fill_value=-1
    )
    store.attrs.update(_MARK)
    for start, batch in _batches(labels):
        store[start : start + len(batch)] = batch


def _write_npy(path: Path, labels: Array) -> None:
    header = {"descr": labels.dtype.str, "fortran_order": False, "shape": labels.shape}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for _, batch in _batches(labels):
            batch.tofile(file)


def _write_csv(path: Path, labels: Array) -> None:
    with path.open("w") as file:
        file.write("label\n")
        for _, batch in _batches(labels):
            file.writelines(f"{label}\n" for label in batch.tolist())


_WRITERS = {".zarr": _write_zarr, ".npy": _write_npy, ".csv": _write_csv}
