"""Data and independent computations that the tests share."""

from collections import Counter
from functools import cache
from pathlib import Path
from typing import ClassVar

import dask.array as da
import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from zarr.storage import LocalStore

from daskem.kernels.arrays import to_host

REFERENCE = Path(__file__).parent / "reference"
STORED = Path(__file__).parent / "storage" / "stored"
COVARIANCE_TYPES = ["full", "tied", "diag", "spherical"]


def blobs(n=3000, d=3, k=3, gap=8.0, seed=0):
    """Unit-variance clusters, `gap` apart on every axis. Returns rows, labels and centres."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(k, size=n)
    centres = gap * np.arange(k)[:, None] * np.ones(d)
    return centres[labels] + rng.normal(size=(n, d)), labels, centres


def force_backend(monkeypatch, name):
    """Send the jobs that this process plans to the "plain" or to the "compiled" kernels."""
    for limit in "MAX_PLAIN_CELLS", "MAX_PLAIN_ROWS":
        monkeypatch.setattr(f"daskem.kernels.{limit}", {"plain": np.inf, "compiled": 0}[name])


def ragged(array, seed=0):
    """Uneven row chunks, some of them empty, that also split the columns."""
    cuts = np.sort(np.random.default_rng(seed).integers(len(array) + 1, size=5))
    rows = (0, *np.diff([0, *cuts, len(array)]).tolist(), 0)
    columns = [(1, width - 1) if width > 1 else (1,) for width in array.shape[1:]]
    return da.from_array(array, chunks=(rows, *columns))


def start(X, k, covariance_type="full"):
    """Settings for textbook EM from the first rows, which scikit-learn takes too."""
    d = X.shape[1]
    precisions = {
        "full": np.stack([np.eye(d)] * k),
        "tied": np.eye(d),
        "diag": np.ones((k, d)),
        "spherical": np.ones(k),
    }
    return {
        "n_components": k,
        "covariance_type": covariance_type,
        "weights_init": np.full(k, 1 / k),
        "means_init": np.array(X[:k], dtype=float),
        "precisions_init": precisions[covariance_type],
        "reg_covar": 1e-6,
        "tol": 0,
    }


class CountingStore(LocalStore):
    """A real store that counts the chunks read from it, in this process."""

    reads: ClassVar = Counter()

    async def get(self, key, *args, **kwargs):
        self.reads[self.root] += key.startswith("c/")
        return await super().get(key, *args, **kwargs)

    def sweeps(self, n_chunks):
        """Return the reads of the whole array since the last call."""
        return self.reads.pop(self.root) / n_chunks


def as_matrices(covariances, covariance_type, k, d):
    if covariance_type not in ("diag", "spherical", "VVI", "VII"):
        return np.broadcast_to(covariances, (k, d, d))
    return covariances.reshape(k, -1, 1) * np.eye(d)


def matched(found, true):
    """Return the order in which `found` lines up with `true`."""
    return linear_sum_assignment(cdist(true, found))[1]


def host(array):
    return to_host(array.compute() if isinstance(array, da.Array) else array)


def bits(model):
    """Every fitted array, as bytes."""
    names = ["weights_", "means_", "covariances_", "cluster_centers_", "history_", "params_"]
    return _bytes([getattr(model, name) for name in names if hasattr(model, name)])


def _bytes(value):
    if isinstance(value, list | tuple):
        return [*map(_bytes, value)]
    return value.tobytes() if isinstance(value, np.ndarray) else _bytes([*vars(value).values()])


@cache
def has_gpu():
    try:
        import cupy

        return cupy.cuda.runtime.getDeviceCount() > 0
    except (ImportError, RuntimeError):
        return False
