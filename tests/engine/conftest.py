import numpy as np
import pytest
import zarr

from tests.helpers import blobs


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    X = np.abs(blobs(400_000, d=8, gap=1)[0]).round().astype("float32")
    return zarr.create_array(tmp_path_factory.mktemp("data") / "x", data=X, chunks=(25_000, 8))


@pytest.fixture
def spread(monkeypatch):
    """Share out even small work."""
    monkeypatch.setattr("daskem.engine.schedulers.Cluster.min_task_work", 0)
