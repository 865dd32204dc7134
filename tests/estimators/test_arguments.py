import numpy as np
import pytest

from daskem import GaussianMixture, Mixture, SoftKMeans, families
from daskem.errors import ArgumentError, DataError
from tests.helpers import bits, blobs, has_gpu, ragged

POISSON = families.Poisson()


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (GaussianMixture(0), "n_components must be an integer ≥ 1, but got 0"),
        (GaussianMixture(2.5), "n_components .* got 2.5"),
        (GaussianMixture(covariance_type="Full"), "covariance_type must be one of 'full'.*'Full'"),
        (GaussianMixture(tol=-1), "tol .* got -1"),
        (GaussianMixture(tol=np.nan), "tol .* got nan"),
        (GaussianMixture(reg_covar=-1), "reg_covar .* got -1"),
        (GaussianMixture(max_iter="9"), "max_iter .* got '9'"),
        (GaussianMixture(n_init=0), "n_init .* got 0"),
        (GaussianMixture(init_params="best"), "init_params .* got 'best'"),
        (GaussianMixture(random_state=-1), "random_state .* got -1"),
        (GaussianMixture(cache="disk"), "cache .* got 'disk'"),
        (GaussianMixture(device="tpu"), "device .* got 'tpu'"),
        (GaussianMixture(accelerate="no"), "accelerate .* got 'no'"),
        (GaussianMixture(weight_concentration_prior=0), "prior must be a finite number > 0"),
        (GaussianMixture(2, weights_init=[0.5, 0.6]), "must sum to 1, but sums to 1.1"),
        (GaussianMixture(2, weights_init=[-1, 2]), r"weights_init\[0\] is -1"),
        (GaussianMixture(2, means_init=np.ones((2, 2))), r"means_init must have shape \(2, 3\)"),
        (GaussianMixture(means_init=[[0, np.nan, 0]]), r"means_init\[0, 1\] is nan"),
        (GaussianMixture(means_init=np.array([[0, 1j, 0]])), "means_init .* are complex"),
        (GaussianMixture(precisions_init=[np.ones((3, 3))]), "positive definite, but entry 0"),
        (GaussianMixture(precisions_init=[np.tri(3) + np.eye(3)]), "symmetric"),
        (SoftKMeans(beta=-1), "beta must be a finite number ≥ 0 or 'auto', but got -1"),
        (SoftKMeans(init="first"), "init must be one of"),
        (SoftKMeans(2, init=np.ones((3, 3))), r"init must have shape \(2, 3\)"),
        (Mixture("poisson"), r"such as daskem.families.Poisson\(\), but got 'poisson'"),
        (Mixture(POISSON, params_init={"rate": 1}), r"keys among \['rates'\], but got keys"),
        (Mixture(POISSON, params_init={"rates": [[1, -2, 1]]}), r"rates\[0, 1\] is -2"),
    ],
)
def test_a_bad_setting_is_named_before_any_read(estimator, message):
    unreadable = ragged(blobs()[0]).map_blocks(lambda _: 1 / 0, meta=np.empty((0, 0)))
    with pytest.raises(ArgumentError, match=message):
        estimator.fit(unreadable)


def test_a_singular_covariance_without_a_floor_gives_the_remedy():
    with pytest.raises(DataError, match=r"Covariance 0 became singular.*reg_covar='auto'"):
        GaussianMixture(reg_covar=0).fit(np.ones((10, 2)))


def test_a_warm_start_refuses_another_number_of_components():
    model = GaussianMixture(3, warm_start=True).fit(blobs()[0])
    with pytest.raises(ArgumentError, match=r"continue the last fit.*shape \(4,\), not \(3,\)"):
        model.set_params(n_components=4).fit(blobs()[0])


def test_a_failed_fit_leaves_the_last_one_whole():
    model = GaussianMixture(3).fit(blobs()[0])
    before = bits(model)
    with pytest.raises(DataError):
        model.fit(np.full((10, 5), np.inf))
    assert (bits(model), model.n_features_in_) == (before, 3)


@pytest.mark.skipif(has_gpu(), reason="needs a machine without a GPU")
def test_asking_for_cuda_without_it_gives_the_remedy():
    with pytest.raises(ArgumentError, match=r"device='cuda' (needs CuPy|found no).*device='cpu'"):
        GaussianMixture(device="cuda").fit(blobs()[0])
