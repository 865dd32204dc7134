"""Fit a mixture to a Zarr store on a local Dask cluster, and write a label for each row.

    python examples/out_of_core.py [ROWS]

The rows are simulated. The workers read them chunk by chunk, so the memory that they need does not
depend on ROWS. The default is 2,000,000 rows, and 300000000 makes a store of about 9 GB.
"""

import sys
import tempfile
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import zarr
from distributed import Client

import daskem

CENTRES = np.random.default_rng(0).normal(0, 3, (5, 8))


def draw(block, block_id):
    rng = np.random.default_rng(block_id)
    return (rng.choice(CENTRES, len(block)) + rng.normal(size=block.shape)).astype(block.dtype)


def main(folder, n_rows):
    blank = da.empty((n_rows, 8), chunks=(500_000, 8), dtype="float32")
    blank.map_blocks(draw, dtype="float32").to_zarr(folder / "rows.zarr")

    rows = zarr.open_array(folder / "rows.zarr", mode="r")
    # cache=False streams even a store that would fit. By default daskem decides by its size.
    model = daskem.GaussianMixture(5, random_state=0, cache=False, verbose=1, verbose_interval=1)
    model.fit(rows)
    model.save(folder / "model.npz")

    labels = daskem.load(folder / "model.npz").predict(rows)  # lazy: nothing is read yet
    labels.to_zarr(folder / "labels.zarr")

    sizes = da.bincount(da.from_zarr(folder / "labels.zarr"), minlength=5).compute()
    errors = np.linalg.norm(model.means_[:, None] - CENTRES, axis=2).min(axis=0)
    print(f"{model.n_rows_:,} rows in {model.n_passes_} passes; cluster sizes {sizes}")
    print(f"Every true centre is within {errors.max():.4f} of a fitted mean")


if __name__ == "__main__":
    # Without security=True, any user of this machine could run code on the cluster. It does not
    # protect Dask's web pages, so turn those off.
    dask.config.set({"distributed.scheduler.http.routes": [], "distributed.worker.http.routes": []})
    with (
        tempfile.TemporaryDirectory() as scratch,
        Client(
            n_workers=2,
            threads_per_worker=1,
            memory_limit="1GB",
            security=True,
            dashboard_address=None,
        ),
    ):
        main(Path(scratch), int(sys.argv[1]) if len(sys.argv) > 1 else 2_000_000)
