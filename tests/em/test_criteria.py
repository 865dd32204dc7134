"""The entropy, SABIC, CAIC and the number of parameters, by which users choose K."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import daskem
from daskem import (
    BayesianGaussianMixture,
    GaussianMixture,
    Mixture,
    MixtureRegressor,
    MixtureSearch,
    SoftKMeans,
    families,
)
from daskem.display.summary import print_selection
from tests.helpers import STORED, blobs, ragged

pytestmark = pytest.mark.filterwarnings("ignore::daskem.errors.GridEdgeWarning")
X, LABELS, _ = blobs(300, d=2, gap=2)
WEIGHTS = np.arange(300) % 3


@pytest.fixture(scope="module")
def search():
    grid = {"n_components": [1, 2, 3]}
    return MixtureSearch(GaussianMixture(random_state=0), grid).fit(X, sample_weight=WEIGHTS)


def test_the_methods_follow_their_definitions_and_skip_rows_that_do_not_count():
    model = GaussianMixture(3, random_state=0).fit(X)
    repeated = X.repeat(WEIGHTS, axis=0)
    n, p, deviance = len(repeated), 3 * 5 + 2, -2 * model.score_samples(repeated).sum()
    entropy = 1 - stats.entropy(model.predict_proba(repeated), axis=1, base=3).mean()
    rows, weights = ragged(np.vstack([X, [np.nan, np.nan]])), np.append(WEIGHTS, 5)
    assert model.sabic(rows, weights) == pytest.approx(deviance + p * np.log((n + 2) / 24))
    assert model.caic(rows, weights) == pytest.approx(deviance + p * (np.log(n) + 1))
    assert model.entropy(rows, weights) == pytest.approx(entropy)
    assert model.entropy(X, labels=LABELS) == 1


def test_the_table_of_a_search_has_the_figures_of_each_fit_alone(search):
    for row in search.results_.itertuples():
        alone = GaussianMixture(row.n_components, random_state=0).fit(X, sample_weight=WEIGHTS)
        expected = [alone.sabic(X, WEIGHTS), alone.caic(X, WEIGHTS), alone.entropy(X, WEIGHTS)]
        np.testing.assert_allclose([row.sabic, row.caic, row.entropy], expected)
        assert row.n_parameters == alone.n_parameters_
    assert search.results_.entropy.isna().tolist() == [True, False, False]
    assert search.n_parameters_ == search.results_.n_parameters[search.best_index_]


@pytest.mark.parametrize("criterion", ["sabic", "caic"])
def test_a_search_ranks_by_either_criterion_and_saves_it(criterion, search, tmp_path):
    other = MixtureSearch(search.estimator, search.param_grid, criterion=criterion)
    other.fit(X, sample_weight=WEIGHTS).save(tmp_path / "best.npz")
    scores = search.results_[criterion]
    np.testing.assert_allclose(other.results_.behind, scores - scores.min(), atol=1e-6)
    assert daskem.load(tmp_path / "best.npz").selection_["criterion"] == criterion


def test_the_entropy_of_groups_counts_each_group_once():
    table = pd.DataFrame({"x": X[:, 0], "group": 100 * LABELS + np.arange(300) % 40})
    model = Mixture(families.Gaussian(), 2, groups="group", random_state=0).fit(table)
    resp = model.predict_proba(table)[~table.group.duplicated()]
    assert model.entropy(table) == pytest.approx(1 - stats.entropy(resp, axis=1, base=2).mean())


def test_every_estimator_with_a_likelihood_counts_its_free_parameters():
    fixed = GaussianMixture(2, means_init=X[:2], fixed={"means": True})
    assert not hasattr(fixed, "n_parameters_")
    assert fixed.fit(X).n_parameters_ == 2 * 3 + 1
    assert BayesianGaussianMixture(2, random_state=0).fit(X).n_parameters_ == 2 * 5 + 1
    assert MixtureRegressor(2, random_state=0).fit(X[:, :1], X[:, 1]).n_parameters_ == 2 * 3 + 1
    assert not hasattr(SoftKMeans(2, random_state=0).fit(X), "n_parameters_")
    old = daskem.load(STORED / "v1" / "gaussian_diag.npz")
    assert old.n_parameters_ == 2 * old.means_.size + len(old.weights_) - 1


@pytest.mark.parametrize(("scale", "has_room"), [(1, True), (1e9, False)])
def test_the_command_prints_the_further_figures_that_fit(
    search, scale, has_room, capsys, monkeypatch
):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr("daskem.display.summary.print_model", lambda report: None)
    table = search.results_.copy()
    table[["bic", "sabic", "caic"]] *= scale
    results = table.astype(object).where(table.notna(), None).to_dict("records")
    print_selection({"results": results, "criterion": "bic", "best": search.best_params_})
    printed = capsys.readouterr().out
    assert f"{table.entropy[2]:.3f}" in printed
    assert f"{table.bic[2]:,.1f}" in printed
    assert (f"{table.caic[2]:,.1f}" in printed) == has_room
