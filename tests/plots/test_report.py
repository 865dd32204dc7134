"""That every kind of model has a report, and what that costs."""

import html
import re

import numpy as np
import pandas as pd
import pytest
import zarr
from matplotlib.figure import Figure
from scipy import sparse, stats

import daskem
from daskem import GaussianMixture, Mixture, MixtureSearch, SoftKMeans, families, plots
from daskem.plots.sections.column_charts import column_chart
from daskem.plots.sections.columns import ColumnProfile
from daskem.plots.sections.survival import kaplan_meier
from daskem.preprocessing import PCA, Normalize
from tests.families.catalogue import CASES
from tests.helpers import STORED, CountingStore
from tests.plots.tables import EXAMPLES, FAITHFUL, WITH_OUTLIER

X = FAITHFUL.to_numpy()


@pytest.fixture
def words(tmp_path):
    """Returns the text of a model's report, which must hold no number that is not finite."""

    def words(model, X=None, **options):
        plots.report(model, tmp_path / "r.html", X, **options)
        page = re.sub(r"<(style|svg).*?</\1>", "", (tmp_path / "r.html").read_text(), flags=re.S)
        assert not re.search(r"\b(nan|inf)\b", page)
        return html.unescape(" ".join(re.sub("<[^>]*>", " ", page).split()))

    return words


@pytest.mark.parametrize("steps", [None, pytest.param(PCA(1), marks=pytest.mark.slow)])
def test_pictures_firmness_and_drift_share_one_read(steps, words, tmp_path):
    store = CountingStore(tmp_path / "rows")
    rows = zarr.create_array(store, data=X, chunks=(68, 2))
    text = words(GaussianMixture(2, preprocess=steps, random_state=0).fit(X), rows)
    assert "shows no drift" in text
    assert "all 272 given rows" in text
    assert store.sweeps(4) == 1


@pytest.mark.slow
def test_groups_take_one_more_read(words, tmp_path):
    values = np.column_stack([X[X[:, 0].argsort()], np.arange(272) // 4])
    store = CountingStore(tmp_path / "rows")
    rows = zarr.create_array(store, data=values, chunks=(68, 3))
    model = Mixture(families.Gaussian(), 2, groups=2, random_state=0).fit(values)
    assert "about 24 groups" in words(model, rows)
    assert store.sweeps(4) == 2


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(STORED.glob("v[12]/*.npz")), ids=lambda path: path.stem)
def test_every_older_file_has_a_report_that_says_it_holds_no_findings(path, words):
    text = words(daskem.load(path))
    assert "holds no findings" in text
    assert "Cluster" in text


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::daskem.errors.DegenerateFitWarning")
@pytest.mark.parametrize("name", CASES)
def test_every_family_has_a_report_of_its_own_rows(name, words):
    rows = CASES[name].rows(400)
    text = words(Mixture(CASES[name].family, 2, params_init=CASES[name].truth).fit(rows), rows)
    assert "shows no drift" in text
    assert "belong firmly" in text


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        SoftKMeans(2, beta=0, random_state=0),
        SoftKMeans(2, metric="cosine", beta=0, random_state=0),
        SoftKMeans(2, preprocess=Normalize(), random_state=0),
        Mixture(families.Poisson(), 2, random_state=0),
    ],
)
def test_sparse_rows_have_a_report(model, words):
    rows = sparse.csr_array(
        np.random.default_rng(0).poisson([[9, 0.1, 1], [1, 9, 0.1]] * 100) * 1.0
    )
    assert words(model.fit(rows), rows).count("50%, about 100 rows") == 2


@pytest.mark.slow
def test_impossible_rows_are_reported_and_are_no_error(words):
    model = Mixture(families.Bernoulli(), 2, random_state=0).fit([[1, 1, 1, 0], [0, 0, 0, 0]] * 50)
    assert "impossible under the model" in words(model, [[1, 1, 1, 0], [0, 0, 0, 1]] * 50)
    assert "no drift" not in words(model, [[1, 1, 1, 0], [0, 0, 0, 0]] * 50 + [[0, 0, 0, 1]])
    assert "None of the sampled rows" in words(model, [[0, 0, 0, 1]] * 50)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::daskem.errors.DegenerateFitWarning")
def test_a_cluster_that_outlives_the_study_gets_no_median(words):
    times = np.append(np.random.default_rng(0).exponential(size=100), np.full(100, 20))
    table = pd.DataFrame({"time": times, "died": times < 20})
    family = families.Censored(families.Exponential(), "time", "died")
    text = words(Mixture(family, 2, random_state=0).fit(table))
    assert (text.count("has a median"), text.count("to the event is over")) == (1, 1)


@pytest.mark.slow
def test_of_many_levels_the_rarest_are_pooled(words):
    table = pd.DataFrame({"town": [f"t{i}" for i in range(20) for _ in range(1 + 10 * (i < 8))]})
    assert "t7: 11% 12 others: 12%" in words(Mixture(families.Categorical(), 1).fit(table))


def test_kaplan_meier_is_scipys_with_weights_as_repeats():
    table = pd.read_csv(EXAMPLES / "lung.csv").assign(n=lambda rows: 1 + rows.index % 3)
    times, survival = kaplan_meier(*table.to_numpy().T)
    repeated = table.loc[table.index.repeat(table.n)]
    expected = stats.ecdf(stats.CensoredData.right_censored(repeated.time, repeated.died == 0))
    np.testing.assert_allclose(survival, expected.sf.evaluate(times))


def test_a_frequency_table_is_drawn_by_its_weights_and_without_gaps():
    table = FAITHFUL.assign(waiting=FAITHFUL.waiting // 5 * 5).round(1).value_counts().reset_index()
    rows, counts = table.iloc[:, :2], table["count"]
    model = GaussianMixture(2, random_state=0).fit(rows, sample_weight=counts)
    left, middle, right = Figure().subplots(1, 3)
    areas = plots.ellipses(model, rows, sample_weight=counts, ax=left).collections[0].get_sizes()
    np.testing.assert_allclose(areas / areas.min(), counts)
    plots.density(model, rows, column="waiting", sample_weight=counts, ax=middle)
    heights = middle.patches[0].get_data()[0]
    np.testing.assert_allclose(5 * 272 * np.trim_zeros(heights), counts.groupby(rows.waiting).sum())
    assert "without the fit's weights" in plots.density(model, rows, ax=right).get_xlabel()


def test_long_names_on_an_axis_stay_distinct():
    names = [f"quarterly_customer_survey_item_{j}_rolling_mean_of_the_year" for j in (1, 2)]
    model = GaussianMixture(2, random_state=0).fit(FAITHFUL.set_axis(names, axis=1))
    first, second = plots.profiles(model, ax=Figure().subplots()).get_xticklabels()
    assert ("_1_" in first.get_text(), "_2_" in second.get_text()) == (True, True)


@pytest.mark.slow
def test_weights_are_mentioned_only_if_there_are_some(words):
    model = GaussianMixture(2, random_state=0).fit(FAITHFUL)
    plain, weighted = (words(model, FAITHFUL, sample_weight=w) for w in (None, X[:, 0]))
    for phrase in ("larger dot", "counted by their weights"):
        assert (phrase in plain, phrase in weighted) == (False, True)
    assert 0.995 < model.entropy(FAITHFUL) < 1
    assert "entropy is above 0.99" in plain


@pytest.mark.slow
def test_a_search_with_gaps_does_not_claim_to_have_tried_every_number(words):
    search = MixtureSearch(GaussianMixture(random_state=0), {"n_components": [1, 2, 5]}).fit(X)
    assert "2 was chosen by BIC, among 3 numbers from 1 to 5" in words(search)


@pytest.mark.slow
def test_drift_that_was_only_partly_tested_is_not_green(words, tmp_path):
    model = daskem.load(STORED / "v2" / "searched.npz")
    rows = pd.DataFrame(model.sample(50)[0], columns=model.feature_names_in_)
    assert "no drift in the tests that could be run" in words(model, rows)
    assert 'class="verdict good"' not in (tmp_path / "r.html").read_text()


def test_a_column_whose_spreads_are_not_known_claims_no_separation():
    def separation(variance):
        means, variances = np.c_[[-1.0, 1.0]], np.full((2, 1), variance)
        profile = ColumnProfile(name="x", weights=np.full(2, 0.5), means=means, variances=variances)
        return column_chart(profile, np.arange(2)).separation

    assert (separation(3.0), separation(np.nan)) == ("25%", "")


@pytest.mark.parametrize("family", [families.Gaussian(), families.Poisson()])
def test_one_far_value_does_not_stretch_a_densitys_axis(family):
    model = Mixture(family, 2, random_state=0).fit(FAITHFUL[["waiting"]])
    left, right = Figure().subplots(1, 2)
    plots.density(model, WITH_OUTLIER[["waiting"]], ax=left)
    assert (left.get_xscale(), left.get_xlim()[1] < 130) == ("linear", True)
    assert "far values" in left.get_xlabel()
    assert plots.density(model, FAITHFUL[["waiting"]], ax=right).get_xlabel() == "waiting"


def test_rows_that_have_no_dot_are_counted():
    model = GaussianMixture(2, random_state=0).fit(FAITHFUL)
    gappy = FAITHFUL.assign(waiting=FAITHFUL.waiting.where(FAITHFUL.index >= 7))
    label = plots.ellipses(model, gappy, ax=Figure().subplots()).get_xlabel()
    assert "without 7 incomplete rows" in label
