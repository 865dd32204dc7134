"""Large stacks of matrices are worked on by several threads, with the bits of one."""

import threading

import dask
import numpy as np
import pytest
import scipy.linalg
from threadpoolctl import threadpool_info

from daskem import BayesianGaussianMixture, GaussianMixture, Mixture
from daskem.core import matrices
from daskem.families import Gaussian, Poisson, Product, StudentT
from daskem.kernels import components
from daskem.kernels.components import component_threads, map_batches, map_matrices
from daskem.kernels.lapack import invert_upper, jacobi_svd
from daskem.priors import NormalInverseWishart

LARGE = np.ones((4, 512, 512))
SHORT = {"max_iter": 4, "tol": 0, "search": False, "random_state": 0}
ESTIMATORS = {
    "full": GaussianMixture(3, **SHORT),
    "VEV": GaussianMixture(3, covariance_type="VEV", **SHORT),
    "Bayesian": BayesianGaussianMixture(3, **SHORT),
    "prior": Mixture(Gaussian(prior=NormalInverseWishart()), 3, **SHORT),
    "t": Mixture(StudentT(), 3, **SHORT),
    "product": Mixture(Product({(0, 1, 2, 3): Gaussian(), 4: Poisson()}), 3, **SHORT),
}


def test_batches_run_at_the_same_time_each_with_one_thread_of_blas():
    both_running = threading.Barrier(2, timeout=60)

    def blas_threads(batch):
        both_running.wait()
        return max(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")

    with component_threads(2):
        assert map_batches(blas_threads, LARGE) == [1, 1, 1, 1]


@pytest.mark.parametrize("stack", [np.ones((10, 40, 40)), np.ones((70_000, 4, 4)), LARGE[:1]])
def test_a_small_stack_is_one_batch_on_the_calling_thread(stack):
    with component_threads(2):
        assert map_batches(lambda _: threading.get_ident(), stack) == [threading.get_ident()]


def test_threads_follow_the_callers_rules_for_floating_point_errors():
    with component_threads(2), np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        map_matrices(lambda batch: batch / 0, LARGE)


def test_batches_are_floored_and_factored_as_scipy_would(m_step_threads):
    rows = np.random.default_rng(0).normal(size=(4, 40, 400))
    rows[2, :3] = 0  # only this component has eigenvalues under the floor
    stack = rows @ rows.mT / 400
    with component_threads(3):
        assert matrices.first_indefinite(stack) == 2
        floored = matrices.floor_eigenvalues(np.full(40, 1e-3), stack)
        precisions = matrices.gram(matrices.inverse_factor(floored))
    stack[2, range(3), range(3)] = 1e-3
    np.testing.assert_allclose(floored, stack, atol=1e-12)
    np.testing.assert_allclose(precisions, [scipy.linalg.inv(m) for m in stack], atol=1e-7)


@pytest.mark.parametrize("d", [1, 5, 40])
def test_lapack_routines_agree_with_numpy(d):
    upper = np.triu(np.random.default_rng(0).normal(size=(2, d, d))) + 8 * np.eye(d)
    np.testing.assert_allclose(invert_upper(upper), np.linalg.inv(upper), atol=1e-14)
    values, vectors = jacobi_svd(upper[0])
    np.testing.assert_allclose(values, np.linalg.svd(upper[0], compute_uv=False))
    np.testing.assert_allclose(vectors * values**2 @ vectors.T, upper[0].T @ upper[0], atol=1e-10)


@pytest.fixture
def m_step_threads(monkeypatch):
    """Makes each component of even a tiny stack a batch. Gathers the threads that factor them."""
    for limit in "_BATCH_CELLS", "_MIN_STACK_CELLS", "_MIN_MATRIX_CELLS":
        monkeypatch.setattr(components, limit, 1)
    threads = set()

    def recorded(stack):
        threads.add(threading.current_thread().name.partition("_")[0])
        return invert_upper(stack)

    monkeypatch.setattr(matrices, "invert_upper", recorded)
    return threads


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[] if name == "full" else pytest.mark.slow) for name in ESTIMATORS],
)
def test_a_fit_has_the_same_bits_on_any_number_of_threads(name, m_step_threads):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 5)) + 2 * rng.integers(3, size=(300, 1))
    X[:, 4] = rng.poisson(30, 300)

    def scores(**config):
        m_step_threads.clear()
        with dask.config.set(config):
            return ESTIMATORS[name].fit(X).score_samples(X)

    serial = scores(num_workers=1)
    assert m_step_threads == {"MainThread"}
    np.testing.assert_array_equal(scores(scheduler="synchronous"), serial)
    assert m_step_threads == {"MainThread"}
    np.testing.assert_array_equal(scores(num_workers=3), serial)
    assert "daskem-components" in m_step_threads
