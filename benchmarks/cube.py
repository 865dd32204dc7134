"""Classify a masked cube of 100 million cells: python -m benchmarks.cube

Two worker processes standardise, reduce, fit and label it, from Zarr into Zarr. A new process then
labels the raw cube with the saved model. Peak memory is each process's own high-water mark.
"""

import argparse
import multiprocessing
import tempfile

import dask.array as da
import numpy as np
import xarray as xr
from distributed import Client

import daskem
from benchmarks.peers import timed
from benchmarks.workloads import peak_mb
from daskem.preprocessing import PCA, Standardize

K, DEPTHS, LATS, LONS = 5, 8, 1000, 2000
LIMIT_MB = 1000


def profiles(block, block_id):
    rng = np.random.default_rng(block_id)
    means = np.random.default_rng(0).normal(0, 3, (DEPTHS, K)).astype(block.dtype)
    kinds = rng.integers(K, size=block[0, 0].shape)
    return 20 + means[:, kinds] + rng.standard_normal(block.shape, block.dtype)


def write_cube(folder, n_times):
    coords = {"time": range(n_times), "depth": 10.0 * np.arange(DEPTHS)}
    coords |= {"lat": np.linspace(-80, 80, LATS), "lon": np.linspace(0, 360, LONS, endpoint=False)}
    blank = da.empty(tuple(map(len, coords.values())), chunks=(1, -1, 500, -1), dtype="float32")
    cube = xr.DataArray(blank.map_blocks(profiles, meta=blank._meta), coords, name="temperature")
    sea = np.cos(np.radians(2 * cube.lon)) * np.cos(np.radians(3 * cube.lat)) < 0.25
    cube.where(sea).to_zarr(f"{folder}/raw.zarr", consolidated=False)


def opened(folder, name):
    return xr.open_dataarray(f"{folder}/{name}.zarr", engine="zarr", chunks={}, consolidated=False)


def differences(folder):
    """Count the labels that the saved model gives otherwise, and those that miss the mask."""
    raw, stored = opened(folder, "raw"), opened(folder, "labels")
    again = daskem.load(f"{folder}/model.npz").predict(raw)
    counts = da.compute((again != stored).sum(), ((again < 0) != raw.isnull().all("depth")).sum())
    return tuple(map(int, counts))


def apart(work, *args):
    with multiprocessing.get_context("spawn").Pool(1) as process:
        return process.apply(work, args)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=float, default=1e8)
    n_times = max(round(parser.parse_args().cells / LATS / LONS), 1)
    options = {"memory_limit": "2GB", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with tempfile.TemporaryDirectory() as folder:
        apart(write_cube, folder, n_times)
        with Client(n_workers=2, threads_per_worker=1, **options) as client:
            raw, steps = opened(folder, "raw"), [Standardize(), PCA(4)]
            model = daskem.GaussianMixture(
                K, feature_dims="depth", preprocess=steps, random_state=0
            )
            fitting, _ = timed(model.fit, raw, None, np.cos(np.radians(raw.lat)))
            model.save(f"{folder}/model.npz")
            labels = model.predict(raw).to_zarr(
                f"{folder}/labels.zarr", consolidated=False, compute=False
            )
            labelling, _ = timed(labels.compute)
            peaks = [peak_mb(), *client.run(peak_mb).values()]
        n_other, n_unmasked = apart(differences, folder)
    print(f"{model.n_rows_:,} cells of {DEPTHS} depths, {model.n_omitted_:,} of them masked")
    print(f"Fit: {model.n_passes_} passes in {fitting:.0f} s. Labels: {labelling:.0f} s")
    print("Peak MB: client with scheduler {:.0f}, workers {:.0f} and {:.0f}".format(*peaks))
    print(f"In a new process, {n_other} labels differ, and {n_unmasked} disagree with the mask")
    assert peaks[0] < LIMIT_MB
    assert n_other == n_unmasked == 0


if __name__ == "__main__":
    main()
