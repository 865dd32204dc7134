"""Write the results of a cube's cells: on its grid, or as a table keyed by its coordinates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np

from daskem.engine.maps.chunks import chunk_starts, map_chunks
from daskem.inputs.cubes.layout import check_variables
from daskem.inputs.input_table import InputTable
from daskem.io.columns import Fields
from daskem.io.output.cubes.cells import CellFields
from daskem.io.output.cubes.contents import CubeContents, ResultArray
from daskem.io.output.cubes.destinations import cube_destination, is_cube_format
from daskem.io.output.destination import Destination
from daskem.workflows.assign.blocks import KeyedBlock
from daskem.workflows.assign.keys import Keys, KeySource
from daskem.workflows.assign.results import Results, SaveReport, check_key_names

#: What a cube calls the further axis of each result that has one.
_DIMS = {
    **{name: ["rank"] for name in ("top_labels", "top_probabilities")},
    **{name: ["component"] for name in ("probabilities", "predicted_by_component")},
}


def results_on_grid(results: Results) -> Any:
    """Return the results of a cube's cells as a lazy Dataset on its grid."""
    cube = results.origin.cube
    assert cube is not None
    arrays = results.arrays().items()
    return cube.to_dataset(cube.to_data_array(x, name, _DIMS.get(name, [])) for name, x in arrays)


def write_cube_results(
    results: Results,
    dataset: Any,
    destination: Destination,
    *,
    keys: Sequence[str],
    on_progress: Callable[[int], None],
) -> SaveReport:
    """Write the results of a Dataset's cells, with its coordinates and its variables in `keys`."""
    cube = results.origin.cube
    assert cube is not None
    cells = CellFields(dataset, cube)
    names = tuple(dict.fromkeys([*cells.coordinate_names, *keys]))
    if not is_cube_format(destination):
        keyed = replace(results, key_source=_CellKeys(cells), keys=names)
        return keyed.write(destination, on_progress)
    check_key_names(names, results.request)
    on_grid = results_on_grid(results).assign_coords({key: dataset[key].variable for key in keys})
    contents = CubeContents(
        dataset=on_grid.drop_vars(list(on_grid.data_vars)).assign_attrs(dataset.attrs),
        grid=cube.grid,
        results={name: ResultArray.of(array, cube.grid) for name, array in on_grid.items()},
    )
    return results.write(cube_destination(destination, contents), on_progress)


@dataclass(frozen=True)
class _CellKeys(KeySource):
    """The keys of a cube, which are its coordinates and variables, broadcast to its cells."""

    cells: CellFields

    def find(self, names: Sequence[Any]) -> Keys:
        check_variables(self.cells.dataset, set(names) - set(self.cells.coordinate_names))
        return tuple(names)

    def example(self, keys: Keys) -> Fields:
        return self.cells.example(keys)

    def read_blocks(self, table: InputTable, keys: Keys) -> da.Array:
        inputs = table.values, self.cells.read(keys), chunk_starts(table.values)
        return map_chunks(KeyedBlock, *inputs, label="rows", meta=np.empty(0, object))
