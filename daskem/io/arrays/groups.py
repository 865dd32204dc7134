"""What the readers of Zarr and netCDF report of a group that may be a cube."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from daskem.inputs.stores.absent_chunks import ChunkMap
from daskem.io.arrays.sources import ArraySource

#: The attribute in which a cube that daskem wrote to Zarr lists its arrays.
CUBE_ARRAYS_KEY = "daskem_arrays"


@dataclass(frozen=True, kw_only=True)
class NamedGroup:
    """The arrays of one group in a file, all of which name their dimensions."""

    path: str  # within the file
    only_variable: str | None  # the one array of data that is wanted, or None for all
    dataset: Any  # xarray's view of the stored values, before any decoding, after `load_labels`
    source: ArraySource | None  # None if the values are in memory already
    chunk_maps: Mapping[str, ChunkMap]  # by name, for the arrays that may lack chunks


def is_label(name: Any, variable: Any) -> bool:
    """Return whether a variable is a scalar, an index or text, which is read as its file opens."""
    return variable.dims in ((), (name,)) or variable.dtype.kind not in "biuf"


def load_labels(dataset: Any) -> Any:
    """Read the scalars, the indexes and the text of an open Dataset into it, and return it."""
    for name, variable in dataset.variables.items():
        if is_label(name, variable):
            variable.load()
    return dataset
