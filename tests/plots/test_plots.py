"""What is drawn, read back from the axes."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from matplotlib.figure import Figure
from scipy import sparse, stats
from sklearn.exceptions import NotFittedError

import daskem
from daskem import GaussianMixture, Mixture, MixtureSearch, SoftKMeans, families, plots
from daskem.errors import ArgumentError, DataError
from daskem.preprocessing import PCA, Standardize
from tests.cli.running import report_of, run
from tests.families.catalogue import CASES
from tests.helpers import COVARIANCE_TYPES, CountingStore, as_matrices, blobs

X = blobs(gap=5)[0] @ [[1, 0.5, 0], [0, 2, 1], [0, 0, 30]]
TABLE = pd.DataFrame(X, columns=["a", "$\\nonsense$", "c"])


@pytest.fixture
def ax():
    yield (ax := Figure().subplots())
    ax.figure.draw_without_rendering()


@pytest.fixture(scope="module")
def model():
    return GaussianMixture(3, random_state=0).fit(X)


def shapes(ax, n_std=2):
    """Return the means and covariances for which the ellipses stand."""
    maps = np.array([patch.get_patch_transform().get_matrix() for patch in ax.patches])
    return maps[:, :2, 2], maps[:, :2, :2] @ maps[:, :2, :2].mT / n_std**2


def histogram(ax):
    return ax.patches[0].get_data()[:2]


def test_convergence_is_the_history(ax, model):
    assert plots.convergence(model, ax=ax) is ax
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), model.history_)


@pytest.mark.parametrize("kind", [*COVARIANCE_TYPES, "EVI", "VEV"])
def test_ellipses_are_the_covariances(kind, ax):
    model = GaussianMixture(3, covariance_type=kind, random_state=0).fit(TABLE)
    means, covariances = shapes(plots.ellipses(model, columns=["c", 1], n_std=3, ax=ax), 3)
    expected = as_matrices(model.covariances_, kind, 3, 3)[:, [2, 1]][:, :, [2, 1]]
    np.testing.assert_allclose(means, model.means_[:, [2, 1]])
    np.testing.assert_allclose(covariances, expected, atol=1e-8)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("c", "$\\nonsense$")


def test_standardised_models_are_plotted_in_the_original_units(model):
    other = GaussianMixture(3, preprocess=Standardize(), random_state=0).fit(X)
    other.align_to(model)
    actual = []
    for each in (model, other):
        left, right = Figure().subplots(1, 2)
        plots.ellipses(each, X, columns=[0, 2], ax=left)
        plots.density(each, X, column=2, ax=right)
        (x, y), (heights, edges) = right.lines[-1].get_data(), histogram(right)
        areas = np.trapezoid(y, x), heights @ np.diff(edges)
        np.testing.assert_allclose(areas, 1, atol=0.01)
        actual.append([*shapes(left), left.collections[0].get_offsets().data])
    for pair in zip(*actual, strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-3, atol=1e-2)


def test_after_a_pca_the_columns_are_its_components(ax):
    model = GaussianMixture(3, preprocess=PCA(2), random_state=0).fit(X)
    plots.ellipses(model, X, ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("pc1", "pc2")
    np.testing.assert_allclose(ax.collections[0].get_offsets(), model.preprocessed(X))


def test_the_sample_is_bounded_and_takes_one_read(ax, model, tmp_path):
    store = CountingStore(tmp_path)
    rows = zarr.create_array(store, data=X[X[:, 0].argsort()], chunks=(500, 3))
    points = plots.ellipses(model, rows, columns=[0, 1], max_rows=400, ax=ax).collections[0]
    assert (len(points.get_offsets()), store.sweeps(6)) == (400, 1)
    assert stats.ks_2samp(points.get_offsets()[:, 0], X[:, 0]).pvalue > 0.01
    assert len(np.unique(points.get_facecolors(), axis=0)) == 3


def test_a_mostly_masked_cube_still_fills_the_sample(ax):
    values = np.full((100, 1000, 3), np.nan)
    values[:3] = X.reshape(3, 1000, 3)
    cube = xr.DataArray(da.from_array(values, (10, -1, -1)), dims=["y", "x", "band"])
    model = SoftKMeans(3, feature_dims="band", random_state=0).fit(cube)
    assert len(plots.ellipses(model, cube, max_rows=500, ax=ax).collections[0].get_offsets()) == 500


@pytest.mark.parametrize("d", [1, 3, 70])
def test_a_gaussian_density_is_the_marginal(d, ax):
    model = GaussianMixture(3, search=False, random_state=0).fit(blobs(d=d)[0])
    (x, total), j = plots.density(model, column=d - 1, ax=ax).lines[-1].get_data(), d - 1
    each = stats.norm.pdf(x[:, None], model.means_[:, j], np.sqrt(model.covariances_[:, j, j]))
    np.testing.assert_allclose(total, each @ model.weights_)


def test_the_histogram_follows_the_weights(ax, model):
    heights, edges = histogram(plots.density(model, X, sample_weight=X[:, 0] > 7.5, ax=ax))
    expected = np.histogram(X[X[:, 0] > 7.5, 0], edges)[0] / (X[:, 0] > 7.5).sum()
    np.testing.assert_allclose(heights * np.diff(edges), expected)


def test_counts_are_stacked_probabilities_even_if_sparse(ax):
    rows = sparse.csr_array(np.random.default_rng(0).poisson([[1, 0.1], [9, 3]] * 500))
    model = Mixture(families.Poisson(), 2, random_state=0).fit(rows)
    bars = plots.density(model, rows, ax=ax).containers[-1]
    x, tops = np.transpose([(bar.get_center()[0], bar.get_bbox().y1) for bar in bars])
    expected = stats.poisson.pmf(x.round()[:, None], model.params_.rates[:, 0]) @ model.weights_
    np.testing.assert_allclose(tops, expected)


@pytest.mark.slow
def test_levels_are_named_and_have_no_profile(ax):
    table = TABLE.assign(kind=np.where(X[:, 0] > 2.5, "$high", "_low$"))
    family = families.Product({(0, 1, 2): families.Gaussian(), "kind": families.Categorical()})
    model = Mixture(family, 3, random_state=0).fit(table)
    plots.density(model, table, column="kind", ax=ax)
    assert [label.get_text() for label in ax.get_xticklabels()] == ["$high", "_low$"]
    np.testing.assert_allclose(histogram(ax)[0], table.kind.value_counts(normalize=True))
    assert "without 1 column of levels" in plots.profiles(model, ax=ax).get_xlabel()


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_every_family_has_a_density_that_matches_its_rows(name, ax):
    rows = CASES[name].rows(4000)
    model = Mixture(CASES[name].family, 2, params_init=CASES[name].truth).fit(rows)
    heights, edges = histogram(plots.density(model, rows, ax=ax))
    if ax.containers:
        actual, step = [bar.get_bbox().y1 for bar in ax.containers[-1]], 1
    else:
        axis, (x, y) = ax.xaxis.get_transform().transform, ax.lines[-1].get_data()
        step = np.diff(axis(edges))[0]
        actual = np.interp(axis(edges[1:]) - step / 2, axis(x), y)
    assert 0.7 < step * heights.sum() < 1.001
    assert step * np.abs(np.cumsum(actual - heights)).max() < 0.06


def test_profiles_are_means_or_standard_scores(ax, model):
    raw = [line.get_ydata() for line in plots.profiles(model, standardize=False, ax=ax).lines]
    scores = [line.get_ydata() for line in plots.profiles(model, ax=ax).lines[3:]]
    np.testing.assert_allclose(raw, model.means_)
    np.testing.assert_allclose(scores, (model.means_ - X.mean(0)) / X.std(0), atol=0.01)


@pytest.mark.slow
def test_the_criterion_has_a_line_for_each_other_setting(ax):
    grid = {"n_components": [4, 2, 3], "covariance_type": ["tied", "full"]}
    search = MixtureSearch(GaussianMixture(random_state=0), grid).fit(X)
    expected = search.results_.pivot(index="n_components", columns="covariance_type", values="bic")
    for line in plots.criterion(search, ax=ax).lines:
        np.testing.assert_array_equal(line.get_data(), [[2, 3, 4], expected[line.get_label()]])
    assert ax.collections[0].get_offsets().tolist() == [[3, search.best_score_]]


@pytest.mark.parametrize(
    ("plot", "error", "message"),
    [
        (lambda _: plots.profiles(GaussianMixture()), NotFittedError, "not fitted"),
        (lambda m: plots.ellipses(m, columns=[0, 0]), ArgumentError, "two columns"),
        (lambda m: plots.ellipses(m.marginal([0])), ArgumentError, "two columns"),
        (lambda m: plots.density(m, column="z"), ArgumentError, "no column 'z'"),
        (lambda m: plots.density(m, X[:, :2]), DataError, "features"),
        (lambda m: plots.density(m, X * np.nan), DataError, "row"),
        (lambda m: plots.density(m, X * np.inf), DataError, "inf"),
        (lambda _: plots.density(SoftKMeans(3).fit(X)), ArgumentError, "no density"),
        (plots.criterion, ArgumentError, "MixtureSearch"),
    ],
)
def test_what_cannot_be_plotted_says_why(plot, error, message, model):
    with pytest.raises(error, match=message):
        plot(model)


def test_the_command_replaces_only_its_own_reports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    SoftKMeans(3).fit(X).save("m.npz")
    (tmp_path / "theirs.html").write_text("<p>mine")
    for _ in range(2):
        assert report_of("report m.npz --out r.html")["out"] == "r.html"
    assert (tmp_path / "r.html").read_text().count("<svg") == 2
    assert "exists" in run("report m.npz --out theirs.html", 2).stderr
    assert ".html" in run("report m.npz --out m.npz", 2).stderr
    assert daskem.load("m.npz").n_clusters == 3


@pytest.mark.slow
@pytest.mark.parametrize("n", [1, 2])
def test_profiles_are_of_the_inputs_columns_after_a_pca_that_drops_some(n, ax, tmp_path):
    model = GaussianMixture(3, preprocess=PCA(n), random_state=0).fit(X)
    actual = [line.get_ydata() for line in plots.profiles(model, standardize=False, ax=ax).lines]
    np.testing.assert_allclose(actual, model.original_means())
    plots.report(model, tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert all(f"<h3>column {j}</h3>" in page for j in range(3))


@pytest.mark.parametrize("beta", [0, 1e-3])
def test_k_means_profiles_are_in_each_columns_own_deviations(beta, ax):
    model = SoftKMeans(3, beta=beta, random_state=0).fit(X)
    actual = [line.get_ydata() for line in plots.profiles(model, ax=ax).lines]
    np.testing.assert_allclose(actual, (model.cluster_centers_ - X.mean(0)) / X.std(0), atol=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"n_components": 2, "noise": True}, {"n_components": 60}])
def test_a_wide_mixtures_density_holds_all_of_its_mass(settings, ax):
    rng = np.random.default_rng(0)
    rows = np.vstack([rng.normal(size=(2100, 70)), rng.uniform(-6, 6, (900, 70))])
    model = GaussianMixture(**settings, covariance_type="spherical", search=False, random_state=0)
    x, y = plots.density(model.fit(rows), rows, ax=ax).lines[-1].get_data()
    assert np.trapezoid(y, x) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("shape", [0.3, 0.5])
def test_a_pole_does_not_flatten_the_density(shape, ax):
    rows = np.random.default_rng(0).gamma(np.repeat([shape, 8], 1000))[:, None]
    plots.density(Mixture(families.Gamma(), 2, random_state=0).fit(rows), rows, ax=ax)
    assert ax.get_ylim()[1] < 3 * histogram(ax)[0].max()


def test_far_rows_are_counted_and_do_not_shrink_the_ellipses(ax, model):
    plots.ellipses(model, np.vstack([X, 1000 * X[:5]]), columns=[0, 1], ax=ax)
    assert np.ptp(ax.get_xlim()) < 1.3 * np.ptp(X[:, 0])
    assert "without 5 far rows" in ax.get_xlabel()


def test_a_bayesian_mixtures_empty_components_are_not_drawn(ax):
    model = daskem.BayesianGaussianMixture(8, random_state=0).fit(X)
    assert len(plots.ellipses(model, ax=ax).patches) == len({*model.predict(X)}) < 8
