"""A `Product` and a noise component use their members' kernels, and equal the plain E-step."""

from dataclasses import fields, is_dataclass, replace

import dask.array as da
import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn.metrics import adjusted_rand_score

from daskem import GaussianMixture, Mixture
from daskem import families as f
from daskem.core.columns.schema import Schema
from daskem.core.rows import Rows
from daskem.core.sample import ClusteredSample
from daskem.errors import DataError
from daskem.families import capabilities
from daskem.families.composite.noise import WithNoise
from daskem.model.e_step import plain_e_step
from daskem.model.mixture import Model
from daskem.model.weight_rules import Free
from tests.helpers import bits, blobs

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

K = 30  # so that the rows make two batches
RNG = np.random.default_rng(0)
LABELS = RNG.integers(K, size=9000)
REALS = 0.5 * RNG.normal(size=(K, 3))[LABELS] + RNG.normal(size=(len(LABELS), 3))
COUNTS = RNG.poisson(RNG.uniform(1, 6, (K, 3))[LABELS]) + 1.0
MIXED = np.hstack([REALS, COUNTS])
WEIGHTS = RNG.uniform(1e3, 1e4, len(LABELS))

CASES = {
    **{f"noise, {c}": (WithNoise(f.Gaussian(c)), REALS) for c in ("full", "tied", "diag")},
    "one part": (f.Product({(0, 1, 2): f.Gaussian()}), REALS),
    "one part, reordered": (f.Product({(2, 0, 1): f.LogNormal()}), COUNTS),
    "counts first": (f.Product({(5, 3, 4): f.Poisson(), (0, 1, 2): f.Gaussian()}), MIXED),
    "two Gaussians": (f.Product({(0, 1): f.Gaussian("diag"), 2: f.Gaussian()}), REALS),
    "no Gaussian": (f.Product({0: f.Categorical(), (1, 2): f.Poisson()}), COUNTS),
    "yes or no": (f.Product({(0, 1): f.Bernoulli(), 2: f.Categorical()}), 1.0 * (COUNTS > 4)),
    "four parts": (
        f.Product(
            {(0, 1): f.Gaussian("tied"), 2: f.StudentT(), 3: f.Categorical(), (4, 5): f.LogNormal()}
        ),
        MIXED,
    ),
}


def started(family, X):
    """Return the model that a fit would start from, given the true clusters."""
    family = capabilities.for_columns(family, Schema(tuple(range(X.shape[1]))))
    sample = ClusteredSample(X, np.ones(len(X)), LABELS)
    family = capabilities.bind(family, capabilities.survey(family, X, None), sample)
    k = K + isinstance(family, WithNoise)
    weights = np.random.default_rng(0).dirichlet(np.full(k, 5.0))
    return Model(family, family.initial(X, np.eye(K)[LABELS]), Free(), weights)


def arrays_in(value):
    if is_dataclass(value):
        value = tuple(getattr(value, field.name) for field in fields(value))
    if isinstance(value, tuple):
        return [array for part in value for array in arrays_in(part)]
    return [np.asarray(value)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "weights", "tolerance"),
    [("float64", None, 1e-11), ("float64", WEIGHTS, 1e-11), ("float32", WEIGHTS, 1e-5)],
    ids=["float64", "weighted", "float32"],
)
@pytest.mark.parametrize("case", CASES)
def test_the_fused_e_step_equals_the_plain_one(case, dtype, weights, tolerance):
    family, X = CASES[case]
    model, X = started(family, X), X.astype(dtype)
    fused = capabilities.summarize(model.family, model.params, model.log_weights, X, weights)
    plain = plain_e_step(model, Rows(X.astype(float)).with_roles(sample_weight=weights))
    assert type(fused.stats) is type(plain.stats)
    for found, wanted in zip(arrays_in(fused), arrays_in(plain), strict=True):
        scale = np.abs(wanted).max(initial=0)
        np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance * scale, strict=True)


@pytest.mark.parametrize("case", ["noise, full", "one part", "two Gaussians"])
def test_means_that_move_far_are_left_to_the_plain_e_step(case):
    family, X = CASES[case]
    model = started(family, X)
    if model.noise:  # which would otherwise take all the rows
        model = replace(model, weights=np.append(model.weights[:-1], 0))
    moved = X + 1e6
    assert (
        capabilities.summarize(model.family, model.params, model.log_weights, moved, None) is None
    )


@pytest.mark.slow
@pytest.mark.parametrize("wrapper", ["noise", "product"])
def test_a_float32_variance_that_shrinks_a_millionfold_keeps_its_digits(wrapper):
    """Each row is near its own mean, but far from the origin about which the kernel sums."""
    side = LABELS % 2
    narrow = (10.0 * side - 5 + 1e-3 * REALS[:, 0]).astype(np.float32)
    start = {"means": [[-5.0], [5.0]], "covariances": [[1.0], [1.0]]}
    family, X, noise = f.Gaussian("diag", reg_covar=0), narrow[:, None], 1e-30
    if wrapper == "product":
        family, noise = f.Product({0: family, 1: f.Poisson()}), False
        X = np.column_stack([narrow, COUNTS[:, 0].astype(np.float32)])
        start = {f"0.{name}": value for name, value in start.items()}
    model = Mixture(family, 2, noise=noise, params_init=start, max_iter=1, tol=0).fit(X)
    params = model.params_ if noise else model.params_.parts[0]
    expected = [narrow[side == k].var(dtype=float) for k in (0, 1)]
    np.testing.assert_allclose(params.covariances[:, 0], expected, rtol=1e-4)


def test_a_fill_value_that_overflows_float32_goes_to_the_noise():
    X = (1e-3 * REALS[:500]).astype(np.float32)
    X[:2] = [[1e37, -1e37, 1e37], [1e37, 1e37, -1e37]]
    model = GaussianMixture(1, noise=True, max_iter=3).fit(X)
    assert model.predict(X).tolist() == [1, 1] + [0] * 498
    normal = multivariate_normal(X[2:].mean(axis=0), np.cov(X[2:].T, bias=True))
    noise = -np.log(np.ptp(X.astype(float), axis=0)).sum() + np.log(2 / 500)
    expected = np.append([noise, noise], normal.logpdf(X[2:]) + np.log(498 / 500))
    np.testing.assert_allclose(model.score_samples(X), expected, rtol=1e-4)
    assert model.log_likelihood_ == pytest.approx(expected.sum(), rel=1e-5)


def test_a_row_that_another_part_rules_out_is_named():
    family = f.Product({(0, 1): f.Gaussian(), 2: f.Poisson()})
    X = np.column_stack([REALS[:300, :2], np.arange(300) == 123])
    with pytest.raises(DataError, match="row 123"):
        Mixture(family, 2, params_init={"1.rates": [[0.0], [0.0]]}).fit(X)


def test_a_member_that_overrides_its_own_e_step_is_not_bypassed():
    class Plain(f.Gaussian):
        def summarize(self, params, log_weights, rows, weights):
            return None

    for family in WithNoise(Plain()), f.Product({(0, 1): Plain(), 2: Plain()}):
        model = started(family, REALS)
        arguments = model.family, model.params, model.log_weights, REALS, None
        assert capabilities.summarize(*arguments) is None


def test_only_a_product_of_mergeable_parts_can_start_from_merged_components():
    assert capabilities.is_mergeable(CASES["two Gaussians"][0])
    assert not capabilities.is_mergeable(CASES["counts first"][0])
    assert not capabilities.is_mergeable(f.Product({0: f.Gaussian(), (1, 2): f.Gaussian("tied")}))


def test_a_product_of_wide_gaussians_starts_from_merged_components_and_finds_the_clusters():
    merges = []

    class Noting(f.Gaussian):
        def max_log_likelihood(self, stats):
            merges.append(len(stats.count))
            return super().max_log_likelihood(stats)

    X, labels = blobs(n=2000, d=14, k=3)[:2]
    family = f.Product({range(10): Noting(), range(10, 14): f.Gaussian()})
    assert adjusted_rand_score(labels, Mixture(family, 3, random_state=0).fit_predict(X)) > 0.99
    assert max(merges) > 3


@pytest.mark.slow
@pytest.mark.parametrize("noise", [False, True])
def test_threads_and_a_cluster_agree_in_every_bit(client, noise):
    family = f.Gaussian() if noise else CASES["counts first"][0]
    X = da.from_array(MIXED.astype(np.float32), chunks=(5001, -1))
    model = Mixture(family, 4, noise=noise, search=False, max_iter=3, random_state=0)
    on_threads = bits(model.fit(X))
    with client.as_current():
        assert bits(model.fit(X)) == on_threads
