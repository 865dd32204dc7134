"""What is particular to a GPU. Most other tests also run on one, through the `device` fixture."""

import threading

import dask.array as da
import numpy as np
import pytest
import zarr
from sklearn.base import clone

from daskem import GaussianMixture, Mixture, SoftKMeans, families
from daskem.engine.devices import cuda
from daskem.engine.devices.cuda import Cuda
from tests.engine.devices import simulated_gpu
from tests.helpers import COVARIANCE_TYPES, as_matrices, bits, blobs, start

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
SHORT = {"random_state": 0, "tol": 0, "max_iter": 5}


@pytest.fixture
def cp():
    return pytest.importorskip("cupy")


def test_the_next_chunk_is_fetched_while_this_one_is_in_use():
    fetched = [threading.Event() for _ in range(4)]

    def chunks():
        for i in range(3):
            fetched[i].set()
            yield i

    for i in Cuda().prefetch(chunks()):
        assert i == 2 or fetched[i + 1].wait(30)
        assert i == 2 or not fetched[i + 2].is_set()


@pytest.mark.parametrize(
    "model",
    [GaussianMixture(3, **SHORT), SoftKMeans(3, **SHORT), Mixture(families.Poisson(), 3, **SHORT)],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.parametrize("is_complete", [True, False])
def test_arrays_of_the_host_and_of_a_simulated_card_never_mix(model, is_complete, monkeypatch):
    X = np.abs(3 * blobs(300, gap=2)[0]).round()
    roles = {"sample_weight": np.arange(len(X)) % 3, "labels": np.full(len(X), -1)}
    if not is_complete:
        X[::7, 1] = np.nan
        roles["labels"][1] = 0

    def results(rows, **roles):
        fitted = clone(model).set_params(search=False).fit(rows, **roles).partial_fit(rows, **roles)
        assigned = fitted.assign(rows, top=2, percentile=True)
        return fitted.drift(rows).score, assigned["top_probabilities"], fitted.predict_proba(rows)

    expected = results(X, **roles)
    upload = simulated_gpu.install(monkeypatch).asarray
    score, *arrays = results(upload(X), **{name: upload(array) for name, array in roles.items()})
    for found, wanted in zip([score, *(array.get() for array in arrays)], expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-8)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", COVARIANCE_TYPES)
def test_float32_agrees_with_the_cpus(kind):
    X = blobs(300_000, d=16, k=5, gap=0.7)[0].astype("float32")
    settings = start(X, 5, kind) | {"max_iter": 10, "accelerate": False}
    cpu, gpu = (GaussianMixture(**settings, device=each).fit(X) for each in ("cpu", "cuda"))
    np.testing.assert_allclose(gpu.history_, cpu.history_, rtol=1e-6)
    np.testing.assert_allclose(gpu.weights_, cpu.weights_, atol=1e-5)
    np.testing.assert_allclose(gpu.means_, cpu.means_, atol=2e-5)
    matrices = (as_matrices(each.covariances_, kind, 5, 16) for each in (gpu, cpu))
    np.testing.assert_allclose(*matrices, atol=2e-5)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "model",
    [GaussianMixture(3, **SHORT), SoftKMeans(3, **SHORT), Mixture(families.Poisson(), 3, **SHORT)],
    ids=lambda model: type(model).__name__,
)
def test_cupy_input_runs_on_the_card_and_gives_cupy_output(model, cp):
    X = np.abs(3 * blobs(50_000, gap=2)[0]).round()
    w = np.arange(len(X)) % 3
    expected = bits(model.set_params(device="cuda").fit(X, sample_weight=w))
    labels = model.predict(X)
    model.set_params(device="auto")
    for data in (cp.asarray(X), da.from_array(cp.asarray(X), chunks=(7000, 2), asarray=False)):
        for weights in (w, cp.asarray(w)):
            assert bits(model.fit(data, sample_weight=weights)) == expected
        found = model.predict(data)
        found = found.compute() if isinstance(data, da.Array) else found
        np.testing.assert_array_equal(found.get(), labels)
    on_host = bits(model.set_params(device="cpu").fit(X))
    assert bits(model.fit(cp.asarray(X))) == on_host


@pytest.mark.gpu
def test_chunks_stay_on_the_card_when_they_fit_and_stream_when_not(monkeypatch):
    X, uploaded, upload = blobs(3_000_000, d=16, gap=1)[0], [], cuda._upload
    monkeypatch.setattr(cuda, "_upload", lambda a: (uploaded.append(len(a)), upload(a))[1])
    model = GaussianMixture(3, device="cuda", **SHORT)
    kept = bits(model.fit(X))
    assert sum(uploaded) == len(X)
    uploaded.clear()
    monkeypatch.setattr(Cuda, "cache_bytes", lambda *_: 1e6)
    assert bits(model.fit(X)) == kept
    assert sum(uploaded) == model.n_passes_ * len(X)


@pytest.mark.gpu
def test_the_card_never_holds_all_responsibilities(cp):
    X = cp.asarray(blobs(4_000_000, gap=1)[0])
    pool = cp.get_default_memory_pool()
    pool.free_all_blocks()
    before = pool.total_bytes()
    GaussianMixture(500, max_iter=1, random_state=0).fit(X).predict(X)
    assert pool.total_bytes() - before < 1e9  # they would take 16e9


@pytest.mark.gpu
def test_a_distributed_worker_streams_a_store_from_the_host(client, tmp_path):
    X, labels, _ = blobs(5_000_000, d=16)
    store = zarr.create_array(tmp_path / "x", data=X.astype("float32"), chunks=(250_000, 16))
    model = GaussianMixture(3, device="cuda", cache=False, **SHORT)
    expected = bits(model.fit(store))
    with client.as_current():
        assert bits(model.fit(store)) == expected
        found = model.predict(X[:1000])
    np.testing.assert_array_equal(np.argsort(model.means_[:, 0])[labels[:1000]], found)
    used = client.run(lambda: __import__("cupy").get_default_memory_pool().total_bytes())
    assert max(used.values()) > 1e8
