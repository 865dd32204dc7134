"""Rows, written by the client in their order, so that workers need no access to the output."""

import csv
import glob
import io
import os
import stat
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import zarr

from daskem.errors import ArgumentError
from daskem.io.atomic import ANYONE, check_writable, replacing
from daskem.io.columns import NUMBER
from daskem.io.csv.cells import FORMULA
from daskem.io.output.batches import Kind, OutputBatches, as_text, mark_of
from daskem.io.output.earlier_outputs import kind_by_columns
from daskem.io.output.zarr_writer import write_zarr
from daskem.io.paths import FilePath
from daskem.redaction import redacted_errors

_ATTRIBUTE = "user.daskem"  # marks a file whose format has no room for that


@redacted_errors()
def check_output(
    place: FilePath,
    overwrite: bool,
    is_ours: Callable[[FilePath], bool],
    inputs: Iterable[FilePath],
) -> None:
    """Raise before the work starts if its result could not be kept, or would destroy something."""
    for source in inputs:
        if place.holds(source) or source.holds(place) or source.matches(place):
            raise ArgumentError(f"Writing {place} would change {source}. Choose another name.")
    if place.is_dir() and not (place.suffix == ".zarr" and place.is_zarr()):
        if place.local or place.suffix != ".zarr" or not overwrite:  # half a store, if remote
            raise ArgumentError(f"{place} is a folder. Name the file or store to write.")
    elif place.exists() and not overwrite and not is_ours(place):
        raise ArgumentError(
            f"{place} exists. Choose another --out, or pass --overwrite. Without that, only an "
            "earlier output of the same kind is replaced."
        )
    check_writable(place)


def check_suffix(place: FilePath) -> None:
    if place.suffix not in _WRITERS:
        raise ArgumentError(f"--out must end in {', '.join(_WRITERS)}, but is {place}.")


def permissions_of(sources: Iterable[FilePath]) -> int:
    """Return the permissions that a copy may have: none for those who cannot read its sources."""
    allowed = ANYONE
    for source in (each for each in sources if each.local):
        for path in map(Path, [source.path] if source.exists() else glob.glob(source.path)):  # noqa: PTH207
            # One file stands for all that are in a folder, which may be millions.
            for each in (path, *islice(filter(Path.is_file, path.rglob("*")), 1)):
                mode = each.stat().st_mode
                if not mode & stat.S_IROTH:
                    allowed &= ~stat.S_IRWXO
                if not mode & (stat.S_IRGRP | stat.S_IROTH):
                    allowed &= ~stat.S_IRWXG
    return allowed


def write_rows(place: FilePath, rows: OutputBatches, kind: Kind, allowed: int = ANYONE) -> None:
    """Write rows in the format that the suffix names, with at most the `allowed` permissions."""
    with replacing(place, folder=place.suffix == ".zarr", allowed=allowed) as draft:
        _WRITERS[place.suffix](draft, rows, mark_of(kind))
        if draft.local and hasattr(os, "setxattr"):
            with suppress(OSError):
                os.setxattr(draft.path, _ATTRIBUTE, f"{kind} {_stamp(draft)}".encode())


def is_output(place: FilePath, kind: Kind) -> bool:
    """Whether daskem wrote these rows, as an output of this kind."""
    with suppress(AttributeError, OSError, ValueError):
        mark = _read_mark(place)
        if mark.get("written_by") == "daskem":
            return kind == (mark.get("daskem_output") or kind_by_columns(place))
    return False


def _read_mark(place: FilePath) -> Mapping[str, Any]:
    """Return an output's metadata, among which is any mark of daskem's."""
    if place.is_dir():
        node: Any = zarr.open(place.zarr_store(), mode="r")
        # A store that was made from one of daskem's keeps its attributes.
        same = isinstance(node, zarr.Array) or {*node} == {*node.attrs.get("arrays", ())}
        return dict(node.attrs) if same else {}
    if place.suffix == ".parquet":
        with place.open() as file:
            metadata = pq.read_metadata(file).metadata or {}
        return {key.decode(): value.decode(errors="replace") for key, value in metadata.items()}
    if place.local:
        recorded = os.getxattr(place.path, _ATTRIBUTE).decode()
        kind, found, rest = f" {recorded}".rpartition(f" {_stamp(place)}")
        if found and not rest:
            return {"written_by": "daskem", "daskem_output": kind.strip()}
    return {}


def _stamp(place: FilePath) -> str:
    """Return what changes when another program writes to a file, which keeps its attributes."""
    info = place.fs.info(place.path)
    return f"{info['size']} {info['mtime']}"


def _write_parquet(place: FilePath, rows: OutputBatches, mark: Mapping[str, str]) -> None:
    first = next(tables := rows.tables())
    with place.open("wb") as file, pq.ParquetWriter(file, first.schema) as writer:
        writer.add_key_value_metadata(mark)
        for table in chain([first], tables):
            writer.write_table(table)


def _write_csv(place: FilePath, rows: OutputBatches, _mark: Mapping[str, str]) -> None:
    first = next(tables := rows.tables())
    names = _defused(pa.array(first.column_names))
    # Quotes tell names such as 2019 from a row of numbers.
    has_numbers = pc.any(pc.match_substring_regex(names, NUMBER)).as_py()
    quoting: Any = csv.QUOTE_ALL if has_numbers else csv.QUOTE_MINIMAL
    header = io.StringIO()
    csv.writer(header, lineterminator="\n", quoting=quoting).writerow(names.to_pylist())
    with place.open("wb") as file:
        file.write(header.getvalue().encode())
        for table in chain([first], tables):
            safe = pa.table(list(map(_defused, table.columns)), table.column_names)
            pyarrow.csv.write_csv(safe, file, pyarrow.csv.WriteOptions(include_header=False))


def _defused(values: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if pa.types.is_primitive(values.type) or pa.types.is_decimal(values.type):
        return values.cast(pa.float32()) if pa.types.is_float16(values.type) else values
    text = as_text(values)
    risky = pc.match_substring_regex(text, f"^{FORMULA}")
    risky = pc.and_not(risky, pc.match_substring_regex(text, NUMBER))
    return pc.if_else(risky, pc.binary_join_element_wise("'", text, ""), text)


def _write_npy(place: FilePath, rows: OutputBatches, _mark: Mapping[str, str]) -> None:
    with place.open("wb") as file:
        for i, batch in enumerate(rows.batches):
            values, *others = batch.values()
            if others or not isinstance(values, np.ndarray):
                raise ArgumentError(
                    f"{place} can hold one array of numbers, but there are {', '.join(batch)}. "
                    "Write .parquet, .zarr or .csv."
                )
            if i == 0:
                shape = rows.n_rows, *values.shape[1:]
                header = {"descr": values.dtype.str, "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(file, header)
            file.write(values.tobytes())


_WRITERS: dict[str, Callable[[FilePath, OutputBatches, Mapping[str, str]], None]] = {
    ".zarr": write_zarr,
    ".parquet": _write_parquet,
    ".csv": _write_csv,
    ".npy": _write_npy,
}
