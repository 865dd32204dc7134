"""The warnings that a model keeps, and what `daskem info` and a notebook say of a model."""

import html
import warnings

import numpy as np
import pytest

import daskem
from daskem import GaussianMixture, Mixture, MixtureSearch, families
from daskem.display.searches import candidate_labels
from daskem.errors import ModelFileError
from daskem.priors import NormalInverseWishart
from daskem.workflows.fitting.candidate_settings import distinguishing_settings
from tests.cli.running import report_of, run
from tests.helpers import STORED
from tests.plots.tables import CHURN, FAITHFUL, WITH_OUTLIER, churn_family


def warnings_of(fit, rows):
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit(rows)
    return [str(warning.message) for warning in caught]


@pytest.mark.parametrize(
    ("model", "rows", "word"),
    [
        (GaussianMixture(3, random_state=0), WITH_OUTLIER, "collapsed"),
        (GaussianMixture(3, max_iter=1, tol=0, random_state=0), FAITHFUL, "did not converge"),
        (GaussianMixture(invalid="omit"), FAITHFUL.replace(79, np.inf), "invalid values"),
        (Mixture(families.Categorical(), 2, random_state=0), CHURN[["churn"]], "not identified"),
        (MixtureSearch(GaussianMixture(), {"n_components": [1, 2]}), FAITHFUL, "highest tried"),
    ],
)
def test_a_fits_warnings_are_saved_and_shown_first(model, rows, word, tmp_path):
    (warning,) = warnings_of(model.fit, rows)
    assert word in warning
    model.save(path := tmp_path / "m.npz")
    assert daskem.load(path).findings_ == report_of(f"info {path}")["findings"] == [warning]
    assert run(f"info {path}").stdout.startswith(f"Warning: {warning}\n")
    card = html.unescape(daskem.load(path)._repr_html_())
    assert card.index(warning) < card.index("rows, ")
    assert ">converged<" not in card


def test_a_new_fit_replaces_the_findings_also_in_its_checkpoint(tmp_path):
    model = GaussianMixture(3, random_state=0)
    assert warnings_of(model.fit, WITH_OUTLIER)
    model.set_params(n_components=2, checkpoint=tmp_path / "fit.ckpt").fit(FAITHFUL)
    assert model.findings_ == daskem.load(tmp_path / "fit.ckpt").findings_ == []
    assert ">converged<" in model._repr_html_()


def test_an_update_keeps_the_searchs_findings_once_and_calls_its_scores_old():
    search = MixtureSearch(GaussianMixture(random_state=0), {"n_components": [1, 2]})
    (warning,) = warnings_of(search.fit, FAITHFUL)
    assert "old BIC" not in search._repr_html_()
    search.partial_fit(FAITHFUL).partial_fit(FAITHFUL)
    assert search.findings_ == [f"From the search, before any update: {warning}"]
    assert "old BIC" in search._repr_html_()


def test_an_older_file_says_that_it_holds_none_also_once_saved_again(tmp_path):
    daskem.load(STORED / "v2" / "noise.npz").save(tmp_path / "m.npz")
    assert "holds no findings" in run(f"info {tmp_path / 'm.npz'}").stdout.splitlines()[0]


def test_findings_that_are_no_texts_are_refused(tmp_path):
    model = GaussianMixture().fit(FAITHFUL)
    model.findings_ = [3]
    model.save(tmp_path / "m.npz")
    with pytest.raises(ModelFileError, match="findings"):
        daskem.load(tmp_path / "m.npz")


def test_info_and_a_notebook_give_each_levels_share(tmp_path):
    model = Mixture(churn_family(), 3, random_state=0).fit(CHURN)
    model.save(tmp_path / "m.npz")
    (line,) = [x for x in run(f"info {tmp_path / 'm.npz'}").stdout.splitlines() if "yes" in x]
    assert sorted(line.split()) == ["2%", "45%", "9%", "churn", "yes"]
    assert "<td>45%</td>" in model._repr_html_()


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (map(churn_family, ["full", "diag"]), [{"covariance": "full"}, {"covariance": "diag"}]),
        ([families.Gamma(), families.Weibull()], [{"x": "Gamma"}, {"x": "Weibull"}]),
        ([None, NormalInverseWishart()], [{"x": None}, {"x": "NormalInverseWishart"}]),
        ([np.arange(99), np.arange(1, 100)], [{"x": "option 1"}, {"x": "option 2"}]),
        ([0.5, 0.5], [{"x": 0.5}, {"x": 0.5}]),
    ],
)
def test_candidates_are_told_apart_by_what_differs(values, expected):
    assert distinguishing_settings([{"x": value} for value in values]) == expected


def test_an_older_files_equal_labels_become_separate_lines():
    selection = {"settings": ["family=[...]"] * 4, "n_components": [2, 3, 2, 3]}
    assert [label[:8] for label in candidate_labels(selection)] == [
        *["option 1"] * 2,
        *["option 2"] * 2,
    ]


@pytest.mark.filterwarnings("ignore::daskem.errors.DegenerateFitWarning")
def test_findings_follow_their_components_through_an_alignment():
    model = GaussianMixture(3, random_state=0).fit(WITH_OUTLIER)
    before = model.weights_.argmin()
    means = np.roll(model.means_, 1, axis=0)
    model.align_to(GaussianMixture(3, means_init=means).fit(WITH_OUTLIER))
    assert model.weights_.argmin() != before
    assert model.findings_[0].startswith(f"Component {model.weights_.argmin()} collapsed")
