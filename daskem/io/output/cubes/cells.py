"""The variables and the coordinates of a cube as the fields of a table with a row for each cell."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from daskem.engine.maps.chunks import map_chunks
from daskem.inputs.cubes.cube import Cube
from daskem.inputs.cubes.layout import column_names
from daskem.io.columns import Fields
from daskem.io.output.rows import Batch, OutputRows
from daskem.kernels.arrays import Array


@dataclass(frozen=True)
class CellFields:
    """Reads any variables of a Dataset for the cells of a cube, each in its own type.

    A variable that lacks some of the cells' dimensions is broadcast. One that has feature
    dimensions gives a field of several columns.
    """

    dataset: Any
    cube: Cube

    @property
    def coordinate_names(self) -> list[str]:
        """The names of the cells' dimensions, and then of their other coordinates."""
        mapping = self.cube.grid_mapping
        others = (name for name in self.cube.coords if not mapping or name not in mapping.names)
        return list(dict.fromkeys([*self.cube.grid.dims, *others]))

    def example(self, names: Sequence[str]) -> Fields:
        """Return these fields for no rows."""
        return _to_fields(names, *(np.empty((0, *x.shape[1:]), x.dtype) for x in self._rows(names)))

    def read(self, names: Sequence[str]) -> da.Array:
        """Return a Dask array with a chunk for each block of the grid, which holds these fields."""
        to_fields = partial(_to_fields, names)
        return map_chunks(to_fields, *self._rows(names), label="cells", meta=np.empty(0, object))

    def output_rows(self, names: Sequence[str]) -> OutputRows:
        """Return these fields of all cells as a writer takes them."""
        headings = {
            name: column_names({**self.cube.layout, "variables": [[name, dims]]})
            for name in names
            if (dims := self._feature_dims(name))
        }
        return OutputRows(
            arrays=[self.read(names)],
            make_batches=_as_one_batch,
            example=self.example(names),
            headings=headings,
        )

    def _feature_dims(self, name: str) -> list[str]:
        """Return the feature dimensions of one of the cube's variables. A coordinate has none."""
        return dict(map(tuple, self.cube.layout["variables"])).get(name, [])

    def _rows(self, names: Sequence[str]) -> Iterator[da.Array]:
        """Yield the values of each of these variables, (cells,) or (cells, columns)."""
        for name in names:
            variable = self.dataset[name].variable
            if variable.dtype.kind in "OST":  # text, or the dates of a calendar that Arrow lacks
                variable = _as_text(variable)
            dims = self._feature_dims(name)
            rows = self.cube.grid.flatten([self.cube.align(repr(name), variable, dims)])
            yield rows if dims else rows[:, 0]


def _as_text(variable: Any) -> Any:
    """Return a variable as NumPy's text in memory, with "" for a missing value."""
    import xarray as xr

    values = variable.to_numpy().astype(object)
    values[variable.isnull().to_numpy()] = ""
    spell = np.vectorize(lambda x: x.decode() if isinstance(x, bytes) else str(x), otypes=[object])
    return xr.Variable(variable.dims, spell(values).astype(str))


def _to_fields(names: Sequence[str], *values: Array) -> Fields:
    """Return the values of some variables in one block by their names."""
    return dict(zip(names, values, strict=True))


def _as_one_batch(fields: Fields) -> Iterator[Batch]:
    """Yield the fields of a block as they are."""
    yield Batch(fields)
