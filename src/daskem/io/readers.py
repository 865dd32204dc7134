"""Data files, opened by their kind."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from daskem.engine.tables import as_table
from daskem.errors import DataError
from daskem.io.csv_reader import read_csv

_TEXT = (".csv", ".tsv", ".txt")


@dataclass(frozen=True)
class Data:
    rows: Any  # a DataFrame if the file names its columns, or else a Dask array
    extras: dict[str, Any]  # such as `sample_weight`
    columns: list[str]  # names, or positions from 0
    notes: list[str]  # on whatever in the file is not used


def read_data(
    path: Path,
    columns: Sequence[str] | None,
    extras: Mapping[str, str],
    may_be_text: Callable[[str], bool] = lambda _: False,
    text_levels: Mapping[int, bool] | None = None,
) -> Data:
    """Open `columns`, or all but those that `extras` names.

    `text_levels` says, by position among them, whether a fitted categorical column is text.
    """
    if not path.exists():
        raise DataError(f"{path} does not exist. Give a local Zarr array, .npy file or .csv file.")
    if is_text(path):
        table = read_csv(path)
        chosen, extras, notes = _choose(path, table.names, columns, extras)
        known = {chosen[j]: text for j, text in (text_levels or {}).items() if j < len(chosen)}
        frame = table.typed([*chosen, *extras.values()], list(filter(may_be_text, chosen)), known)
        others = {role: frame[name] for role, name in extras.items()}
        return Data(frame[chosen], others, chosen, table.notes + notes)
    rows = as_table(_open_array(path)).rows
    names = [str(i) for i in range(rows.shape[1])]
    chosen, extras, notes = _choose(path, names, columns, extras)
    selected = rows if chosen == names else rows[:, list(map(int, chosen))]
    return Data(selected, {role: rows[:, int(j)] for role, j in extras.items()}, chosen, notes)


def is_text(path: Path) -> bool:
    return path.suffix.lower() in _TEXT and not path.is_dir()


def _open_array(path: Path) -> Any:
    if not path.is_dir() and path.suffix.lower() != ".npy":
        raise DataError(f"Cannot tell what {path} is. Give a Zarr folder, a .npy or a .csv file.")
    try:
        opened = (
            zarr.open(path.resolve(), mode="r") if path.is_dir() else np.load(path.resolve(), "r")
        )
    except (EOFError, FileNotFoundError, ValueError) as error:
        kind = "Zarr array" if path.is_dir() else ".npy file of numbers"
        raise DataError(f"{path} is not a whole {kind} ({error}). Write it again.") from None
    if isinstance(opened, zarr.Group):
        arrays = ", ".join(str(path / name) for name in sorted(opened.keys())) or "it has none"
        raise DataError(f"{path} is a Zarr group. Give one of its arrays: {arrays}.")
    if len(shape := getattr(opened, "shape", ())) != 2:
        raise DataError(f"{path} has shape {shape}. Save it as a 2-D array, (rows, columns).")
    return opened


def _choose(
    path: Path, names: Sequence[str], columns: Sequence[str] | None, extras: Mapping[str, str]
) -> tuple[list[str], dict[str, str], list[str]]:
    """Return the chosen columns and the extras as the file spells them, and notes."""
    extras = {role: find_column(path, names, name) for role, name in extras.items()}
    if columns is None:
        return [name for name in names if name not in extras.values()], extras, []
    chosen = [find_column(path, names, name) for name in columns]
    used = [*chosen, *extras.values()]
    if len(set(used)) < len(used):
        twice = next(name for name in used if used.count(name) > 1)
        raise DataError(f"Column {twice!r} is chosen twice. Name it once.")
    left_out = ", ".join(repr(name) for name in names if name not in used)
    return chosen, extras, [f"Leaving out columns {left_out}"] if left_out else []


def find_column(path: Path, names: Sequence[str], wanted: str) -> str:
    alike = [wanted] if wanted in names else [n for n in names if n.casefold() == wanted.casefold()]
    if len(alike) != 1:
        listed = ", ".join(map(repr, names[:30])) + (", ..." if len(names) > 30 else "")
        raise DataError(f"{path} has no column {wanted!r}. Its columns are {listed}.")
    return alike[0]
