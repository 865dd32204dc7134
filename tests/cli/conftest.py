import numpy as np
import pandas as pd
import pytest
import zarr

from tests.cli.running import X


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    zarr.create_array("x.zarr", data=X, chunks=(700, 3))
    np.save("x.npy", X)
    pd.DataFrame(X, columns=["a", "b", "[red]c"]).to_csv("x.csv", index=False)
