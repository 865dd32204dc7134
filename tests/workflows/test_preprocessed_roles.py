"""Preprocessing and plots of the modelled columns, in a model that has covariates or groups."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.stats import norm
from sklearn.decomposition import PCA as ReferencePCA

import daskem
from daskem import Mixture, MixtureSearch, plots
from daskem import families as f
from daskem.errors import DataError, InvalidValuesWarning
from daskem.preprocessing import PCA, Standardize

ITEMS = ["a", "b", "c"]


def simulated(n=400, seed=0):
    """Two classes in columns of very different units, between the columns that have roles."""
    rng = np.random.default_rng(seed)
    age, town = rng.normal(50, 10, n), rng.choice(["Bath", "Ely"], n)
    classes = rng.logistic(size=n) < (age - 50) / 10 + (town == "Ely")
    a, b, c = (rng.normal(3 * classes[:, None], size=(n, 3)) * [1, 10, 100] + 7).T
    return pd.DataFrame({"town": town, "a": a, "b": b, "age": age, "c": c})


TABLE = simulated()
WEIGHTS = 1 + TABLE.index.to_numpy() % 3
VISITS = TABLE.assign(town=[f"p{i // 3}" for i in TABLE.a.rank().astype(int)]).drop(columns="age")


def mixture(**settings):
    own = {"covariates": ["age", "town"], "random_state": 0, "tol": 1e-10, "search": False}
    return Mixture(f.Gaussian("diag"), 2, **{**own, **settings})


def projected(table, weights):
    """Return a table with its modelled columns standardized and projected by other code."""
    repeated = table[ITEMS].to_numpy().repeat(weights, axis=0)
    mean, scale = repeated.mean(axis=0), repeated.std(axis=0)
    pca = ReferencePCA(2).fit((repeated - mean) / scale)
    scores = pca.transform((table[ITEMS].to_numpy() - mean) / scale)
    return table.drop(columns=ITEMS).assign(pc1=scores[:, 0], pc2=scores[:, 1])


@pytest.fixture(scope="module")
def model():
    return mixture(preprocess=[Standardize(), PCA(2)]).fit(TABLE, sample_weight=WEIGHTS)


def test_the_steps_transform_the_modelled_columns_and_leave_the_covariates(model, tmp_path):
    by_hand = projected(TABLE, WEIGHTS)
    expected = mixture().fit(by_hand, sample_weight=WEIGHTS)
    assert model.bic(TABLE) == pytest.approx(expected.bic(by_hand))
    np.testing.assert_allclose(
        abs(model.weight_coefficients_), abs(expected.weight_coefficients_), 1e-3
    )
    model.save(tmp_path / "model.npz")
    loaded, lazy = daskem.load(tmp_path / "model.npz"), dd.from_pandas(TABLE, npartitions=3)
    np.testing.assert_allclose(loaded.preprocessed(lazy), by_hand[["pc1", "pc2"]], atol=1e-9)
    results = loaded.assign(lazy, percentile=True).compute()
    np.testing.assert_allclose(results.log_density, expected.score_samples(by_hand), 1e-4)
    np.testing.assert_allclose(results.percentile, model.assign(TABLE, percentile=True).percentile)
    assert results.percentile.mean() == pytest.approx(50, abs=5)
    assert list(model.original_means()) == ITEMS
    assert model.sample(5)[0].shape == (5, 3)
    assert {"pc1", "pc2", "age"} <= set(model.summary().to_frame().term)


def test_shuffled_partitions_and_arrays_give_the_same_fit(model):
    X = dd.from_pandas(TABLE.assign(w=WEIGHTS), npartitions=3).shuffle("a")
    lazy = mixture(preprocess=[Standardize(), PCA(2)]).fit(X[[*TABLE]], sample_weight=X.w)
    rows = TABLE.assign(town=TABLE.town == "Ely").to_numpy(float)
    by_position = mixture(covariates=[3, 0], preprocess=[Standardize(), PCA(2)])
    by_position.fit(rows, sample_weight=WEIGHTS)
    for other in (lazy, by_position):
        assert other.log_likelihood_ == pytest.approx(model.log_likelihood_)


def test_a_checkpoint_and_a_warm_start_keep_the_steps(model, tmp_path):
    settings = {"preprocess": [Standardize(), PCA(2)], "checkpoint": tmp_path / "fit"}
    for _ in range(2):
        resumed = mixture(**settings).fit(TABLE, sample_weight=WEIGHTS)
        np.testing.assert_array_equal(resumed.history_, model.history_)
    resumed.set_params(checkpoint=None, warm_start=True).fit(TABLE, sample_weight=WEIGHTS)
    assert resumed.history_[0] == pytest.approx(model.history_[-1])


@pytest.mark.parametrize("steps", [[Standardize()], [Standardize(), PCA(2)]], ids=["kept", "PCA"])
def test_invalid_values_and_drift_are_reported_by_the_inputs_columns(steps):
    table = TABLE.assign(b=TABLE.b.mask(TABLE.index == 3, np.inf))
    table["age"] = table.age.mask(table.index.isin([5, 6]), np.inf)
    with pytest.raises(DataError, match="column 'b' holds inf at row 3"):
        mixture(preprocess=steps).fit(table)
    with pytest.warns(InvalidValuesWarning, match="2 in column 'age', 1 in column 'b'"):
        model = mixture(preprocess=steps, invalid="omit").fit(table)
    np.testing.assert_allclose(model.preprocess_[0].mean, TABLE.drop([3, 5, 6])[ITEMS].mean())
    assert model.count_invalid(table).to_dict() == {"town": 0, "a": 0, "b": 1, "age": 2, "c": 0}
    new = simulated(seed=1)
    assert not model.drift(new).drifted
    assert model.drift(new.assign(age=new.age + 30)).drifted_columns[0] == "age"
    gappy = new.assign(c=new.c.mask(new.index % 2 == 0))
    missing = model.set_params(missing="omit").drift(gappy).columns.missing
    assert missing.to_dict() == {"a": 0, "b": 0, "c": 0.5, "age": 0, "town": 0}
    assert not model.partial_fit(new).drift(simulated(seed=2)).drifted


@pytest.mark.filterwarnings("ignore::daskem.errors.GridEdgeWarning")
def test_groups_are_preprocessed_row_by_row(tmp_path, monkeypatch):
    monkeypatch.setattr("daskem.workflows.groups.table._CHUNK_CELLS", 1500)
    settings, by_hand = {"covariates": None, "groups": "town"}, projected(VISITS, 1)
    expected = mixture(**settings).fit(by_hand)
    grouped = mixture(**settings, preprocess=[Standardize(), PCA(2)])
    search = MixtureSearch(grouped, {"n_components": [1, 2]})
    search.fit(dd.from_pandas(VISITS, npartitions=3)).best_estimator_.save(tmp_path / "model.npz")
    model = daskem.load(tmp_path / "model.npz")
    assert model.log_likelihood_ == pytest.approx(expected.log_likelihood_)
    np.testing.assert_allclose(model.score_samples(VISITS), expected.score_samples(by_hand), 1e-4)
    assert model.partial_fit(VISITS).n_rows_ == 2 * len(VISITS)


def test_a_density_has_the_mean_weights_and_a_sample_has_the_labels_of_predict(tmp_path):
    model = mixture(preprocess=Standardize()).fit(TABLE)
    x, heights = (
        plots.density(model, TABLE, column="b", ax=Figure().subplots()).lines[-1].get_data()
    )
    scale = TABLE.b.std(ddof=0)
    means = model.params_.means[:, 1] * scale + TABLE.b.mean()
    densities = norm.pdf(x[:, None], means, model.params_.covariances[:, 1] ** 0.5 * scale)
    np.testing.assert_allclose(heights, densities @ model.weights_)
    ax = plots.profiles(model, standardize=False, ax=Figure().subplots())
    np.testing.assert_allclose([line.get_ydata() for line in ax.lines], model.original_means())
    grouped = mixture(covariates=None, groups="town").fit(VISITS)
    for fitted, table in [(model, TABLE), (grouped, VISITS)]:
        (dots,) = plots.ellipses(
            fitted, table, columns=["a", "c"], ax=Figure().subplots()
        ).collections
        order = dots.get_offsets()[:, 0].argsort()
        np.testing.assert_allclose(dots.get_offsets()[order], table.sort_values("a")[["a", "c"]])
        colours = [tuple(colour) for colour in dots.get_facecolors()[order]]
        labels = fitted.predict(table)[table.a.argsort()]
        np.testing.assert_array_equal(pd.factorize(pd.Series(colours))[0], pd.factorize(labels)[0])


def test_a_plot_calls_an_arrays_columns_by_their_positions_in_it():
    rows = TABLE[["age", *ITEMS]].to_numpy()
    ax = plots.ellipses(mixture(covariates=[0]).fit(rows), columns=[1, 3], ax=Figure().subplots())
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("column 1", "column 3")
    assert np.ptp([patch.center[1] for patch in ax.patches]) == pytest.approx(300, rel=0.1)


@pytest.mark.slow
def test_a_report_shows_the_modelled_columns(model, tmp_path):
    plots.report(model, tmp_path / "report.html", TABLE)
    assert (tmp_path / "report.html").read_text().count("<svg") == 4
