import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

from daskem.kernels import Quadratic, cpu
from daskem.kernels.top_k import plain_top_k


@pytest.mark.parametrize("top_k", [cpu.top_k, plain_top_k])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("temperature", [0, 0.3, 1])
@pytest.mark.parametrize(("n", "k", "m"), [(1, 1, 1), (67, 5, 5), (200, 40, 3), (64, 300, 1)])
def test_the_top_k_are_those_of_a_stable_sort(top_k, dtype, temperature, n, k, m):
    rng = np.random.default_rng(0)
    logs, offsets = rng.integers(-9, 0, (n, k)).astype(dtype), rng.integers(-3, 0, k) * 1.0
    logs[:, 1:][rng.random((n, k - 1)) < 0.3] = -np.inf
    joint, found = logs + offsets, top_k(logs, offsets, m, temperature)
    np.testing.assert_array_equal(found.labels, np.argsort(-joint, kind="stable")[:, :m])
    np.testing.assert_array_equal(found.joints, -np.sort(-joint)[:, :m])
    scores = temperature * logsumexp(joint / temperature, axis=1) if temperature else joint.max(1)
    np.testing.assert_allclose(found.scores, scores, 1e-14, 1e-14)


@pytest.mark.parametrize("temperature", [0, 1])
def test_a_row_that_is_impossible_or_broken_has_no_finite_score(temperature):
    logs = np.array([[-np.inf, -np.inf], [np.nan, 0], [0, np.nan], [np.inf, 0], [0, -np.inf]])
    scores = cpu.top_k(logs, np.zeros(2), 1, temperature).scores
    assert np.isfinite(scores).tolist() == [False, False, False, False, True]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(("temperature", "m"), [(0, 1), (0, 4), (0.5, 3), (1e4, 1)])
@pytest.mark.parametrize("apart", [0, 3e4])
def test_ranked_centres_give_the_top_k_of_exact_distances(dtype, temperature, m, apart):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(70, 53)) + apart * (np.arange(70) % 2)[:, None]
    centres[9] = centres[5]
    rows = (centres[rng.integers(70, size=333)] + rng.normal(size=(333, 53))).astype(dtype)
    form, zeros = Quadratic(centres, np.ones_like(centres), np.zeros(70)), np.zeros(70)
    near = cpu.evaluate_near(form, rows, m, temperature)
    assert temperature > 1 or np.isneginf(near).mean() > 0.4
    found = cpu.top_k(near, zeros, m, temperature)
    wanted = plain_top_k(-cdist(rows, centres, "sqeuclidean"), zeros, m, temperature)
    np.testing.assert_array_equal(found.labels, wanted.labels)
    np.testing.assert_allclose(found.joints, wanted.joints, 1e-13)
    np.testing.assert_allclose(found.scores, wanted.scores, 1e-13 if dtype == np.float64 else 1e-8)
