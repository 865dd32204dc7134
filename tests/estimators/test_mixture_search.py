import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import zarr
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from daskem import (
    BayesianGaussianMixture,
    GaussianMixture,
    Mixture,
    MixtureSearch,
    SoftKMeans,
    families,
    load,
)
from daskem.errors import (
    ArgumentError,
    DataError,
    DegenerateFitWarning,
    GridEdgeWarning,
)
from tests.helpers import REFERENCE, CountingStore, bits, blobs

pytestmark = pytest.mark.filterwarnings("error::daskem.errors.GridEdgeWarning")
CODES = [
    "EII",
    "VII",
    "EEI",
    "VEI",
    "EVI",
    "VVI",
    "EEE",
    "VEE",
    "EVE",
    "VVE",
    "EEV",
    "VEV",
    "EVV",
    "VVV",
]
BASE = GaussianMixture(random_state=0)


def over_k(most, estimator=BASE, **settings):
    return MixtureSearch(estimator, {"n_components": range(1, most + 1)}, **settings)


def mclusts_search(name):
    X = pd.read_csv(REFERENCE / f"{name}.csv").select_dtypes("number")
    return MixtureSearch(BASE, {"n_components": range(1, 10), "covariance_type": CODES}).fit(X)


@pytest.mark.slow
def test_on_faithful_it_chooses_as_mclust_does():
    search = mclusts_search("faithful")
    assert search.best_params_ == {"covariance_type": "EEE", "n_components": 3}
    assert search.best_score_ == pytest.approx(2314.2957, abs=0.01)


@pytest.mark.slow
def test_on_iris_its_bic_is_at_least_as_good_as_mclusts():
    assert mclusts_search("iris").best_score_ < 561.7286


@pytest.mark.slow
def test_twelve_candidates_share_their_reads(tmp_path):
    X = blobs(200_000, d=2)[0] * [1, 3]
    zarr.create_array(tmp_path, data=X, chunks=(50_000, 2))
    store, base = CountingStore(tmp_path), clone(BASE).set_params(cache=False)
    grid = {"n_components": [1, 2, 3, 4], "covariance_type": ["full", "diag", "spherical"]}
    search = MixtureSearch(base, grid).fit(rows := zarr.open_array(store, mode="r"))
    reads, slowest = store.sweeps(4), search.results_.iloc[search.results_.n_passes.argmax()]
    base.set_params(**slowest[list(grid)]).fit(rows)
    assert reads == search.n_passes_ <= store.sweeps(4) + 1
    assert search.best_params_ == {"covariance_type": "diag", "n_components": 3}


def test_each_row_of_the_table_is_that_of_the_fit_alone(tmp_path):
    X, w = blobs(600, gap=2.5)[0], np.arange(600) % 3
    search = over_k(5).fit(X, sample_weight=w)
    for row in search.results_.itertuples():
        alone = GaussianMixture(row.n_components, random_state=0).fit(X, sample_weight=w)
        assert row.log_likelihood == pytest.approx(alone.log_likelihood_)
        assert [row.bic, row.aic, row.icl] == pytest.approx(
            [alone.bic(X, w), alone.aic(X, w), alone.icl(X, w)]
        )
    search.save(tmp_path / "best.npz")
    alone = clone(BASE).set_params(**search.best_params_).fit(X, sample_weight=w)
    assert (
        bits(load(tmp_path / "best.npz")) == bits(pickle.loads(pickle.dumps(search))) == bits(alone)
    )
    np.testing.assert_array_equal(search.predict(X), alone.predict(X))


@pytest.mark.slow
def test_icl_prefers_separate_clusters_where_bic_counts_components():
    X = blobs(6000, d=1, k=2, gap=2.5)[0] + 30 * (np.arange(6000) % 2)[:, None]
    found = [over_k(5, criterion=name).fit(X).best_params_ for name in ("bic", "icl")]
    assert found == [{"n_components": 4}, {"n_components": 2}]


@pytest.mark.slow
def test_held_out_rows_expose_overfitting_and_the_winner_gets_all_rows():
    X = blobs(600, d=5)[0]
    grid = {"n_components": [1, 3, 8]}
    search = MixtureSearch(BASE, grid, criterion="heldout", holdout=0.5, n_repeats=2).fit(X)
    table = search.results_
    assert table.log_likelihood.idxmax() == 2
    assert table.heldout.idxmax() == search.best_index_ == 1
    assert table.heldout[1] == pytest.approx(-2.5 * np.log(2 * np.pi * np.e) - np.log(3), abs=0.4)
    assert bits(search.best_estimator_) == bits(GaussianMixture(3, random_state=0).fit(X))


@pytest.mark.slow
def test_on_skewed_clusters_bic_runs_to_the_edge_unless_the_size_is_tempered():
    rng = np.random.default_rng(0)
    X = rng.gamma(30, 1, (60_000, 1)) + 80 * rng.integers(2, size=(60_000, 1))
    with pytest.warns(
        GridEdgeWarning, match="n_components, 4, is the highest.*effective_size"
    ) as said:
        over_k(4).fit(X)
    assert {each.filename for each in said if each.category is GridEdgeWarning} == {__file__}
    tempered = over_k(4, effective_size=300).fit(X)
    row = tempered.results_.iloc[tempered.best_index_]
    assert row.n_components == 2
    assert row.bic == pytest.approx(-600 * tempered.score(X) + 5 * np.log(300))

    table = over_k(4, subsample=300, n_repeats=5).fit(X).results_
    assert table["rank"][1] == 1
    assert table.wins.sum() == 5
    assert (table.behind_std > 0).tolist() == [True, False, True, True]
    assert table.bic[1] == pytest.approx(row.bic, rel=0.1)


def test_the_lower_edge_counts_unless_it_is_one_component():
    over_k(2).fit(blobs(k=1)[0])
    with pytest.warns(GridEdgeWarning, match="3, is the lowest"):
        MixtureSearch(BASE, {"n_components": [3, 4]}).fit(blobs()[0])


@pytest.mark.slow
def test_degenerate_candidates_are_marked_and_cannot_win():
    X = np.random.default_rng(0).normal(size=(60, 10)).astype("float32")
    search = MixtureSearch(BASE, {"n_components": [*range(1, 41), 61]}).fit(X)
    table = search.results_
    assert table.degenerate[table.bic.idxmin()]
    assert table.degenerate[5:].all()
    assert table["rank"].isna().equals(table.degenerate)
    assert "fewer rows" in table.problem.iloc[-1]
    assert search.best_params_ == {"n_components": 1}


def test_a_constant_column_disqualifies_nobody_but_a_component_for_each_value_does():
    X = np.column_stack([blobs(900, d=2)[0], np.ones(900)])
    with pytest.warns(UserWarning, match="constant"):
        assert over_k(4).fit(X).best_params_ == {"n_components": 3}
    X = np.column_stack([blobs(900, d=1, k=1)[0], np.arange(900) % 2])
    assert over_k(2).fit(X).results_.degenerate.tolist() == [False, True]


def test_if_all_are_degenerate_the_table_is_kept():
    search = MixtureSearch(BASE, {"n_components": [3, 4]})
    with pytest.raises(DataError, match="Every candidate is degenerate"):
        search.fit(np.tile([[0.0], [1.0], [2.0]], (20, 1)))
    assert len(search.results_) == 2
    with pytest.raises(NotFittedError):
        search.predict([[0.0]])


def test_families_and_their_settings_can_be_compared():
    X = np.random.default_rng(0).standard_t(3, (3000, 1))
    grid = [{"family": [families.Gaussian(), families.Gamma()]}, {"family__dof": [1, 3, 30]}]
    search = MixtureSearch(Mixture(families.StudentT()), grid).fit(X)
    assert search.best_estimator_.family.dof == 3
    assert "Gamma needs" in search.results_.problem[1]


def test_a_bayesian_winner_reports_its_own_likelihood():
    X, grid = blobs()[0], {"covariance_type": ["full", "spherical"]}
    search = MixtureSearch(BayesianGaussianMixture(3), grid, random_state=0).fit(X)
    assert search.best_score_ == pytest.approx(search.bic(X))
    assert search.log_likelihood_ == pytest.approx(
        search.results_.log_likelihood[search.best_index_]
    )


@pytest.mark.slow
def test_a_cluster_gives_the_table_of_threads(client):
    X = zarr.array(blobs(60_000)[0], chunks=(20_000, 3))
    search = MixtureSearch(BASE, {"n_components": [2, 3, 10**5]}, subsample=0.5)
    expected = search.fit(X).results_
    with client.as_current():
        pd.testing.assert_frame_equal(search.fit(X).results_, expected, check_exact=True)


def test_bad_data_is_an_error_and_not_a_table_of_failures():
    with pytest.raises(DataError, match="holds inf at row 1"):
        over_k(2).fit([[0.0], [np.inf], [1.0]])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"estimator": SoftKMeans()}, "have a likelihood"),
        ({"param_grid": {"k": [1]}}, "but not 'k'"),
        ({"param_grid": {"missing": ["omit"]}}, "but not 'missing'"),
        ({"param_grid": {"n_components": 3}}, "must map settings to lists"),
        ({"param_grid": {"n_components": range(10**9)}}, "2,000 fits"),
        ({"param_grid": {"covariance_type": ["full", "XYZ"]}}, "'XYZ'"),
        ({"criterion": "mdl"}, "criterion must be one of"),
        ({"effective_size": 1}, "at least 2"),
        ({"subsample": -1}, "subsample must"),
        ({"criterion": "heldout", "holdout": 1}, "holdout must"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ArgumentError, match=message):
        over_k(2).set_params(**settings).fit(blobs()[0])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_column_that_others_determine_does_not_sway_the_choice(seed):
    X = blobs(900, d=2, seed=seed)[0]
    with pytest.warns(DegenerateFitWarning, match="determine one another"):
        assert over_k(6).fit(np.column_stack([X, X.sum(axis=1)])).best_params_["n_components"] == 3


@pytest.mark.filterwarnings("ignore::daskem.errors.GridEdgeWarning")
@pytest.mark.parametrize("settings", [{"criterion": "heldout"}, {"subsample": np.float32(0.3)}])
def test_levels_of_rows_that_are_left_out_are_known(settings):
    X = np.column_stack([blobs(900)[1], np.append(np.arange(1, 13), np.zeros(888))])
    with warnings.catch_warnings(action="ignore", category=GridEdgeWarning):
        search = over_k(2, Mixture(families.Categorical(), random_state=0), **settings).fit(X)
    assert not search.results_.degenerate.any()
    assert np.isfinite(search.best_score_)
