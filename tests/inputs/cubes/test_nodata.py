"""The labels of a cube declare the value of a masked cell."""

import numpy as np
import xarray as xr

from daskem import GaussianMixture


def test_labels_declare_the_value_of_masked_cells():
    heat = xr.DataArray(np.random.default_rng(0).normal(size=(5, 6)), dims=("y", "x"))
    cube = xr.Dataset({"heat": heat.where(heat.x > 0)})
    model = GaussianMixture(1).fit(cube)
    results = model.assign(cube)
    for labels in (model.predict(cube), results.label):
        assert labels.attrs["nodata"] == labels.values[0, 0] == -1
    assert "nodata" not in results.log_density.attrs
