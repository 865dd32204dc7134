import threading
import tracemalloc
from dataclasses import dataclass

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.callbacks import Callback
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

from daskem import GaussianMixture, Mixture, SoftKMeans, families
from daskem.core.rows import Rows
from daskem.core.tree import tree_sum
from daskem.engine.devices.cpu import Device
from daskem.engine.maps.rows import RowMapper
from daskem.engine.reduction.plans import group_size, task_rows
from daskem.engine.reduction.runner import open_runner
from daskem.engine.schedulers import Threads
from daskem.errors import DataError
from daskem.inputs.tables import as_table
from daskem.passes.samples.draws import DrawSample
from daskem.passes.samples.priority import SampleSpec, merge_samples
from tests.helpers import bits, blobs

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
SHORT = {"random_state": 0, "tol": 0, "max_iter": 4}


@dataclass
class Tree:
    """Records the order of additions."""

    shape: object

    def __add__(self, other):
        return Tree((self.shape, other.shape))


def reduced(X, reduction, cache=False):
    with open_runner(as_table(X), 1, cache, Device()) as data:
        return data.read_once([reduction], "test")[0]


class Reads:
    """An array that counts the rows read from it."""

    def __init__(self, X, chunks):
        self.sizes = []
        self.array = da.from_array(X, chunks=(chunks, -1)).map_blocks(self, meta=X[:0])

    def __call__(self, block):
        self.sizes.append(len(block))
        return block

    def __dask_tokenize__(self):
        return id(self)

    @property
    def sweeps(self):
        return sum(self.sizes) / len(self.array)


@given(n=st.integers(1, 200), power=st.integers(0, 6))
def test_folding_in_runs_is_the_same_tree(n, power):
    leaves, run = [Tree(i) for i in range(n)], 2**power
    assert tree_sum(tree_sum(leaves[i : i + run]) for i in range(0, n, run)) == tree_sum(leaves)


@pytest.mark.parametrize("chunks", [3_000_000, 1000, 70_000, (5, 2_000_000, 0, 999_995)], ids=str)
def test_the_tree_depends_on_neither_threads_nor_caching(chunks):
    X = da.zeros((3_000_000, 1), chunks=(chunks, 1), dtype="int8")
    trees = []
    for n_threads, cache in [(1, False), (1, True), (3, True), (64, False), (64, True)]:
        with dask.config.set(num_workers=n_threads):
            trees.append(reduced(X, lambda leaf: Tree((leaf.first_row, len(leaf))), cache))
    assert all(tree == trees[0] for tree in trees)
    assert reduced(X, len) == 3_000_000


@pytest.mark.parametrize("wrap", [np.asarray, lambda X: da.from_array(X, chunks=-1)])
def test_one_big_array_keeps_every_thread_busy(wrap):
    together = threading.Barrier(4, timeout=30)
    with dask.config.set(num_workers=4):
        assert reduced(wrap(np.zeros((500_000, 3))), lambda _: [together.wait()]).count(0) == 2


@pytest.mark.parametrize("wrap", [np.asarray, lambda X: da.from_array(X, chunks=-1)])
@pytest.mark.parametrize(
    ("n_rows", "row_work", "n_leaves"), [(10**6, 256, 16), (10**6, 4096, 64), (200_000, 256, 16)]
)
def test_only_many_cheap_rows_get_longer_leaves(wrap, n_rows, row_work, n_leaves):
    table = as_table(wrap(np.zeros((n_rows, 16), "int8")))
    with open_runner(table, row_work, False, Device()) as runner:
        assert runner.run([lambda leaf: 1], label="count") == [n_leaves]


def test_tiny_chunks_make_few_tasks():
    sizes = []
    X = da.from_array(blobs(100_000)[0], chunks=(20, 3))  # more rows than one task takes
    with dask.config.set(num_workers=2), Callback(start=lambda graph: sizes.append(len(graph))):
        GaussianMixture(3, cache=False, **SHORT).fit(X)
    assert 0 < max(sizes) < 20


@pytest.mark.parametrize("cache", ["auto", True])
def test_input_that_fits_is_read_once(cache, device):
    reads = Reads(blobs(200_000)[0], 30_000)
    GaussianMixture(3, cache=cache, device=device, **SHORT).fit(reads.array)
    assert reads.sweeps == 1


@pytest.mark.parametrize("cache", ["auto", False])
def test_input_that_does_not_fit_is_read_in_each_pass(cache, monkeypatch):
    monkeypatch.setattr(Threads, "cache_bytes", lambda _: 1e6 if cache else 1e12)
    reads = Reads(blobs(200_000)[0], 30_000)
    model = GaussianMixture(3, cache=cache, **SHORT).fit(reads.array)
    assert reads.sweeps == model.n_passes_ > 5


@pytest.mark.parametrize("room", [1e6, 1e12])
def test_input_of_unknown_size_is_kept_only_if_it_fits(room, monkeypatch):
    monkeypatch.setattr(Threads, "cache_bytes", lambda _: room)
    reads = Reads(blobs(200_000)[0], 10_000)
    model = GaussianMixture(3, **SHORT).fit(reads.array[reads.array[:, 0] > -1])
    assert reads.sweeps == (1 if room > 1e6 else model.n_passes_)


def test_what_all_blocks_need_is_computed_once_and_weights_share_the_read():
    X = np.abs(blobs(200_000)[0])
    reads = Reads(X, 30_000)
    centred = (reads.array - reads.array.mean(axis=0))[:, :2]
    model = SoftKMeans(3, cache=False, **SHORT).fit(centred, sample_weight=reads.array[:, 2])
    assert reads.sweeps == model.n_passes_ + 1
    expected = SoftKMeans(3, **SHORT).fit((X - X.mean(axis=0))[:, :2], sample_weight=X[:, 2])
    np.testing.assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-8)


def peak_bytes(work):
    tracemalloc.start()
    try:
        with dask.config.set(num_workers=1):
            work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_memory_does_not_grow_with_the_rows():
    def fit(n):
        X = da.random.default_rng(0).standard_normal((n, 4), chunks=(100_000, 4))
        return lambda: GaussianMixture(2, cache=False, max_iter=1, random_state=0).fit(X)

    fit(1000)()
    assert peak_bytes(fit(8_000_000)) < 1.5 * peak_bytes(fit(800_000))


@pytest.mark.filterwarnings("ignore::daskem.errors.DegenerateFitWarning")
@pytest.mark.slow
def test_no_rows_by_components_array_is_ever_whole():
    X = da.from_array(blobs(100_000, d=4)[0], chunks=-1)
    model = GaussianMixture(1000, max_iter=1, init_params="random_from_data", random_state=0)
    model.fit(X[:1000]).predict(X[:10]).compute()
    assert peak_bytes(lambda: model.fit(X).predict(X).compute()) < 150e6
    total = []
    assert peak_bytes(lambda: total.append(model.predict_proba(X).sum().compute())) < 150e6
    assert total == [pytest.approx(100_000)]


@pytest.mark.slow
def test_layout_and_alignment_do_not_change_the_bits():
    X = np.random.default_rng(0).poisson(3.0, (100_000, 5)).astype(float)
    shifted = np.frombuffer(b"\0" + X.tobytes(), offset=1).reshape(X.shape)
    for model in (Mixture(families.Poisson(), 3, **SHORT), GaussianMixture(3, **SHORT)):
        fits = [
            bits(model.fit(each, sample_weight=each[:, 0])) for each in (X, X.copy("F"), shifted)
        ]
        assert fits[0] == fits[1] == fits[2]


def test_blas_runs_one_thread_inside_a_pass_and_is_restored():
    def threads(_=None):
        return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]

    before = threads()
    assert set(reduced(np.ones((10, 1)), threads)) == {1}
    assert threads() == before


def test_blas_runs_one_thread_in_a_prediction_within_the_users_own_limit(monkeypatch):
    model, seen, fill = GaussianMixture(2).fit(blobs()[0]), set(), RowMapper._fill_leaf

    def spy(*args):
        seen.update(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")
        return fill(*args)

    monkeypatch.setattr(RowMapper, "_fill_leaf", spy)
    with threadpool_limits(2):
        model.predict(np.zeros((200_000, 3)))
    assert seen == {1}


def test_a_chunk_of_another_size_than_declared_is_an_error():
    X = da.ones((100, 2), chunks=(50, 2)).map_blocks(lambda block: block[1:])
    with pytest.raises(DataError, match=r"shape \(98, 2\), but \(100, 2\) was expected"):
        GaussianMixture().fit(X)


def test_weights_of_another_filter_are_an_error():
    X, w = da.from_array(blobs()[0], chunks=(500, 3)), da.ones(3000, chunks=500)
    with pytest.raises(DataError, match="Filter X and sample_weight alike"):
        GaussianMixture().fit(X[X[:, 0] > 0], sample_weight=w[X[:, 1] > 0])


def draw(X, weights, cuts, size=500):
    spec = SampleSpec(size, len(X), seed=7)
    whole = Rows(X).with_roles(sample_weight=weights)
    spans = zip([0, *cuts], [*cuts, len(X)], strict=True)
    drawing = DrawSample(spec, "marginalize")
    rows, weights = merge_samples([tree_sum(drawing(whole.leaf(*span)) for span in spans).all_rows])
    return rows.values, weights


@given(cuts=st.lists(st.integers(0, 9000), max_size=6).map(sorted), weighted=st.booleans())
def test_the_sample_does_not_depend_on_the_chunks(cuts, weighted):
    X = np.arange(9000.0)[:, None]
    weights = X[:, 0] % 5 if weighted else None
    (rows, w), (expected_rows, expected_w) = draw(X, weights, cuts), draw(X, weights, [])
    assert len(rows) == 500
    np.testing.assert_array_equal(rows, expected_rows)
    np.testing.assert_array_equal(w, expected_w)


def test_the_sample_stands_for_skewed_weights():
    X = np.arange(100_000.0)[:, None]
    weights = np.where(X[:, 0] < 10, 1e4, 1.0)
    rows, w = draw(X, weights, [], size=5000)
    assert w[rows[:, 0] < 10].sum() == 1e5
    assert w[rows[:, 0] >= 10].sum() == pytest.approx(1e5, rel=0.05)


def test_a_lazy_error_at_unknown_sizes_names_its_chunk():
    model = GaussianMixture().fit(pd.DataFrame({"a": np.arange(10.0)}))
    lazy = dd.from_pandas(pd.DataFrame({"a": [1, 2, 3, np.inf]}), npartitions=2)
    with pytest.raises(DataError, match=r"In chunk 1, counting from its start.*at row 1"):
        model.predict(lazy).compute()


@pytest.mark.parametrize("n_threads", [2, 100, 1000, 10_000])
def test_a_large_cluster_gets_few_tasks_and_still_one_for_every_thread(n_threads):
    n_rows, n_parts, least = 10**11, 400_000, 8000
    wanted = task_rows(n_rows, n_threads, least, 16_384)
    n_tasks = n_parts / group_size(wanted, n_parts, n_rows)
    assert n_tasks >= n_threads
    # Each takes `least` rows' time to schedule.
    assert n_tasks * least < n_rows / n_threads or n_tasks < 2 * n_threads


def test_parameters_that_are_changed_in_place_are_noticed():
    X = blobs()[0]
    model = GaussianMixture(3, **SHORT).fit(X)
    before = model.score(X), model.score_samples(X)
    model.means_ += 1
    np.testing.assert_allclose(model.score_samples(X + 1), before[1])
    assert model.score(X + 1) == pytest.approx(before[0])
