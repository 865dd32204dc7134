"""Classify the profiles of a simulated ocean, and write their labels to a Zarr store.

The data is an xarray Dataset in which the land is masked. docs/guides/cubes.md explains the steps.
"""

import tempfile

import dask.array as da
import numpy as np
import xarray as xr

import daskem
from daskem.preprocessing import PCA, Standardize

axes = {"time": range(12), "depth": np.geomspace(5, 2000, 15).round()}
ocean = xr.Dataset(coords={**axes, "lat": np.arange(-69, 70, 2), "lon": np.arange(0, 360, 2)})
shape, dims = tuple(ocean.sizes.values()), tuple(ocean.sizes)
noise = da.random.default_rng(0).normal(size=(3, *shape), chunks=(1, 3, -1, -1, -1))
warmth = xr.where(abs(ocean.lat) < 25, 24, xr.where(abs(ocean.lat) < 50, 13, 1))
sea = np.cos(np.radians(2 * ocean.lon)) * np.cos(np.radians(3 * ocean.lat)) < 0.4
ocean["temperature"] = 2 + warmth * np.exp(-ocean.depth / 500) + xr.Variable(dims, noise[0])
ocean["salinity"] = 34 + warmth / 15 * np.exp(-ocean.depth / 900) + xr.Variable(dims, noise[1] / 9)
ocean["oxygen"] = 330 - 5 * warmth + xr.Variable(dims, 10 * noise[2])
ocean, area = ocean.where(sea), np.cos(np.radians(ocean.lat))

steps = [Standardize(), PCA(3)]
model = daskem.GaussianMixture(3, feature_dims="depth", preprocess=steps, random_state=0)
model.fit(ocean[["temperature", "salinity"]], sample_weight=area)
print(model.original_means().temperature.isel(depth=[0, 7, 14]).to_pandas().round(1))
oxygen = model.describe(ocean, "oxygen", sample_weight=area).oxygen
print(oxygen.isel(depth=0).to_pandas().round(1))

with tempfile.TemporaryDirectory() as folder:
    model.save(f"{folder}/classes.npz")
    classes = daskem.load(f"{folder}/classes.npz").assign(ocean, probabilities=True)  # lazy
    classes.to_zarr(f"{folder}/classes.zarr", consolidated=False)
    labels = xr.open_zarr(f"{folder}/classes.zarr", consolidated=False).label
    print(labels.isel(time=0, lat=slice(2, None, 13), lon=slice(0, None, 15)).to_pandas())
