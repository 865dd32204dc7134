"""Data on which mixture libraries die or go quietly wrong, for every estimator and structure."""

import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from daskem.errors import DegenerateFitWarning
from tests.estimators.kinds import CODES, DIAGONAL, SPHERICAL, kinds
from tests.helpers import blobs, matched

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]
degenerate = pytest.mark.filterwarnings("ignore::daskem.errors.DegenerateFitWarning")
X, LABELS, CENTRES = blobs(1500)


@pytest.fixture(autouse=True)
def on_both_backends(either_backend, request):
    case = request.node.callspec.params
    if case["either_backend"] == "compiled" and "kind" in case and case["kind"].covariance in CODES:
        pytest.skip("has the kernels of one of scikit-learn's four structures")


def assert_finite(kind, model, rows):
    results = model.predict_proba(rows), model.score_samples(rows), model.history_
    assert all(np.isfinite(each).all() for each in (kind.means(model), *results))


def assert_same_fit(kind, a, b):
    assert a.n_iter_ == b.n_iter_
    # Structures without a closed form end their inner loop on a tolerance.
    for of in (kind.means, kind.variances):
        np.testing.assert_allclose(of(a), of(b), rtol=1e-8, atol=1e-10)


@kinds()
@pytest.mark.parametrize(("dtype", "offset"), [("float32", 1e6), ("float64", 1e9)])
def test_an_offset_does_not_change_the_variances(kind, dtype, offset):
    model = kind.fit((X + offset).astype(dtype))
    np.testing.assert_allclose(kind.variances(model), 1, atol=0.35)
    np.testing.assert_allclose(
        kind.means(model)[matched(kind.means(model) - offset, CENTRES)] - offset, CENTRES, atol=0.15
    )


@kinds()
def test_distant_float32_clusters_keep_their_variances(kind):
    # The Bayesian default is a prior as wide as all the data.
    scale = {"spherical": 1.0, "diag": np.ones(3)}.get(kind.covariance, np.eye(3))
    prior = {"covariance_prior": scale, "mean_precision_prior": 1e-12}
    rows = blobs(gap=1e4)[0].astype("float32")
    model = kind.fit(rows, **prior if kind.estimator == "bayesian" else {})
    np.testing.assert_allclose(kind.variances(model), 1, atol=0.15)


@kinds(lambda kind: kind.scale_free)
def test_the_columns_units_do_not_matter(kind):
    units = np.array([1e-6, 1, 1e6])
    plain, scaled = kind.fit(X), kind.fit(X * units)
    np.testing.assert_array_equal(scaled.predict(X * units), plain.predict(X))
    np.testing.assert_allclose(kind.variances(scaled), kind.variances(plain) * units**2, rtol=1e-6)


@kinds()
@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_nor_does_one_extreme_unit_for_all(kind, unit):
    model = kind.fit(X * unit)
    assert adjusted_rand_score(LABELS, model.predict(X * unit)) == 1
    np.testing.assert_allclose(kind.variances(model) / unit**2, 1, atol=0.35)


@kinds()
def test_copied_and_constant_columns_are_named_and_harmless(kind):
    table = pd.DataFrame(1000 * X, columns=list("abc")).assign(copy=lambda t: t.a, flat=0.1)
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = kind.fit(table.astype("float32"))
    assert adjusted_rand_score(LABELS, model.predict(table.astype("float32"))) == 1
    if kind.covariance not in SPHERICAL:  # where such columns do nothing to the likelihood
        names = "'flat'" if kind.covariance in DIAGONAL else "'a', 'copy', 'flat'"
        assert any(f"one another: {names}" in str(each.message) for each in caught)


@degenerate
@kinds()
def test_wide_sparse_float32_gives_a_finite_model(kind):
    rng = np.random.default_rng(0)
    rows = (rng.normal(size=(200, 80)) * (rng.random((200, 80)) < 0.1)).astype("float32")
    assert_finite(kind, kind.fit(rows, 6, max_iter=5, search=kind.scale_free or kind.kmeans), rows)


@kinds(lambda kind: kind.estimator in ("gaussian", "student"))
def test_a_collapsed_component_is_named(kind):
    rows = np.append(np.full(40, 3.0), [-4, -2.5, -1, 0.5, 6, 7.5, 9, 11])[:, None]
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = kind.fit(rows)
    assert_finite(kind, model, rows)
    if kind.covariance == "tied" or kind.covariance.startswith("E"):  # one volume cannot collapse
        assert (caught, kind.variances(model).min() > 0.1) == ([], True)
    else:
        collapsed = np.abs(kind.means(model) - 3).argmin()
        assert f"Component {collapsed} collapsed" in str(caught[0].message)


@kinds()
def test_more_components_than_distinct_rows(kind):
    rows = np.repeat([[1.0, 5], [2, 7], [4, 6]], 500, axis=0)
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = kind.fit(rows, 7)
    assert_finite(kind, model, rows)
    assert (abs(kind.means(model) - [2.5, 6]) <= [1.5 + 1e-9, 1 + 1e-9]).all()
    if kind.estimator != "bayesian":  # which is meant to be given too many, and cannot collapse
        assert DegenerateFitWarning in {each.category for each in caught}


@kinds(lambda kind: kind.estimator == "gaussian")  # k-means seeds it again
def test_a_component_that_gets_no_rows_stays_where_it_is(kind):
    with pytest.warns(DegenerateFitWarning, match="Component 3 ended with no rows"):
        model = kind.fit(X + 50, 4, means=(means := [*(CENTRES + 50), [1000] * 3]))
    assert_finite(kind, model, X)
    np.testing.assert_allclose(kind.means(model), means, atol=0.15)


@degenerate
@kinds(lambda kind: kind.estimator in ("bayesian", "student"))
def test_or_a_prior_or_heavy_tails_draw_it_to_the_data_and_not_to_the_origin(kind):
    model = kind.fit(X + 50, 4, means=[*(CENTRES + 50), [1000] * 3])
    assert_finite(kind, model, X)
    assert kind.means(model).min() > 45


@kinds(lambda kind: kind.covariance not in SPHERICAL)
def test_parallel_strips_get_a_component_each(kind):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=4000)
    rows = rng.normal(size=(4000, 2)) * [30, 0.3] + np.outer(labels, [0, 3])
    assert adjusted_rand_score(labels, kind.fit(rows, 2).predict(rows)) > 0.99


@degenerate
@kinds(lambda kind: kind.estimator != "bayesian")  # whose score averages over the posterior
def test_the_reported_likelihood_is_that_of_the_best_restart(kind):
    rows = np.random.default_rng(0).uniform(size=(2000, 2))
    one, best = (kind.fit(rows, 5, n_init=n, max_iter=3, search=False) for n in (1, 8))
    total = -best.free_energy_ if kind.kmeans else best.log_likelihood_
    assert total == pytest.approx(best.score_samples(rows).sum(), rel=1e-10)
    assert best.history_[-1] >= one.history_[-1]


@kinds(lambda kind: kind.estimator != "bayesian" and not kind.kmeans)
def test_repeating_the_data_changes_nothing(kind):
    rows = blobs(1000, gap=2)[0]
    fits = (
        kind.from_start(np.tile(rows, (n, 1)), rows[:3], tol=1e-3, max_iter=99) for n in (1, 50)
    )
    assert_same_fit(kind, *fits)


@kinds()
def test_integer_weights_are_repeated_rows(kind):
    rows, w = blobs(1000, gap=2)[0], np.random.default_rng(0).integers(4, size=1000)
    weighted = kind.from_start(rows, rows[:3], sample_weight=w)
    assert_same_fit(kind, weighted, kind.from_start(rows.repeat(w, axis=0), rows[:3]))


@kinds()
def test_odd_chunks_equal_one_chunk(kind):
    rows = blobs(38, k=2, gap=3)[0]
    chunked = da.from_array(rows, chunks=((0, 7, 0, 1, 30), (1, 2)))
    assert_same_fit(kind, *(kind.from_start(each, CENTRES[:2] * 3 / 8) for each in (chunked, rows)))


def tables():
    """What else real tables hold, beside three clear clusters."""
    rng, n = np.random.default_rng(0), len(X)
    yield "nanoseconds since 1970", 1.7e18 + 1e9 * rng.normal(size=n)
    yield "a flag of one cluster", LABELS == 1
    yield "one-hot levels", np.eye(3)[LABELS]
    yield "a rounded total", X.sum(axis=1).round(6)
    yield "denormal noise", 1e-320 * rng.integers(5, size=n)
    yield "a column with a single value", np.where(np.arange(n) == 9, 1.0, np.nan)
    yield (
        "a column that one cluster lacks",
        np.where(LABELS == 0, np.nan, X[:, 0] + rng.normal(size=n)),
    )


@degenerate
@kinds(lambda kind: kind.scale_free)
@pytest.mark.parametrize("column", dict(tables()).values(), ids=dict(tables()))
def test_an_awkward_column_does_not_spoil_the_clusters(kind, column):
    rows = np.column_stack([X, column])
    model = kind.fit(rows, max_iter=20)
    assert_finite(kind, model, rows)
    assert adjusted_rand_score(LABELS, model.predict(rows)) > 0.99


@degenerate
@kinds(lambda kind: kind.scale_free)
def test_a_flag_that_is_set_once(kind):
    model = kind.fit(rows := np.column_stack([X, np.arange(len(X)) == 700]), max_iter=20)
    assert_finite(kind, model, rows)
    # Under equal volumes or a prior, the highest objective does give that row a component.
    if kind.covariance not in ("EVI", "EVV") and kind.estimator != "bayesian":
        assert adjusted_rand_score(LABELS, model.predict(rows)) > 0.99


@degenerate
@kinds()
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_sentinel_value_gets_a_component_and_leaves_the_rest_alone(kind, dtype):
    rows = np.vstack([X, np.full((5, 3), -9.99e8)]).astype(dtype)
    model = kind.fit(rows, 4, max_iter=20)
    assert_finite(kind, model, rows)
    if kind.estimator != "bayesian":  # whose default prior takes the sentinel's width
        assert adjusted_rand_score(LABELS, model.predict(rows[:-5])) > 0.99
