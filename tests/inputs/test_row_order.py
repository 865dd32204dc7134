"""A shuffle leaves a partition's rows in any order, and a fit does not depend on it."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from daskem import GaussianMixture
from daskem.errors import CheckpointError
from daskem.preprocessing import Standardize
from tests.helpers import blobs

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, GROUPS, _ = blobs(300, d=2, gap=2)
TABLE = pd.DataFrame(X, columns=["x", "y"]).assign(
    key=np.arange(300) % 9, w=1 + GROUPS, known=np.where(X[:, 0] > 4, "high", None)
)
KEYS = dd.from_pandas(pd.DataFrame({"key": range(9)}), npartitions=2)
SHUFFLES = {
    "shuffle": lambda frame: frame.shuffle("key"),
    "set_index": lambda frame: frame.set_index("key", divisions=[0, 4, 8]),
    "merge": lambda frame: frame.merge(KEYS, on="key"),
    "persisted": lambda frame: frame.shuffle("key").persist(),
}


def fit(shuffle, seed, table=TABLE, **settings):
    """The seed stands for the order in which the pieces of a partition arrive."""
    frame = SHUFFLES[shuffle](dd.from_pandas(table, npartitions=3))
    frame = frame.map_partitions(pd.DataFrame.sample, frac=1, random_state=seed)
    model = GaussianMixture(3, random_state=0, search=False, max_iter=2, **settings)
    return model.fit(frame[["x", "y"]], sample_weight=frame.w, labels=frame.known)


@pytest.mark.parametrize(
    "shuffle",
    ["shuffle", *(pytest.param(name, marks=pytest.mark.slow) for name in list(SHUFFLES)[1:])],
)
def test_a_fit_resumes_whatever_order_the_rows_arrive_in(shuffle, tmp_path):
    settings = {"checkpoint": tmp_path / "c", "preprocess": Standardize()}
    first = fit(shuffle, 0, **settings)
    np.testing.assert_array_equal(fit(shuffle, 1, **settings).means_, first.means_)
    with pytest.raises(CheckpointError, match="other data"):
        fit(shuffle, 0, TABLE.assign(w=TABLE.w[::-1].to_numpy()), **settings)


def test_a_fit_has_the_same_bits_whatever_order_the_rows_arrive_in():
    np.testing.assert_array_equal(fit("shuffle", 0).means_, fit("shuffle", 1, cache=False).means_)
