"""Which candidates may win a search: columns of few values, outliers, and too many classes."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from daskem import GaussianMixture, Mixture, MixtureSearch, families
from daskem.errors import DataError, DegenerateFitWarning
from tests.helpers import REFERENCE, blobs

pytestmark = pytest.mark.filterwarnings("ignore::daskem.errors.GridEdgeWarning")
X, LABELS, _ = blobs(450, d=2)


def search(rows, model=None, most=4):
    model = (model or GaussianMixture()).set_params(random_state=0)
    return MixtureSearch(model, {"n_components": range(1, most + 1)}).fit(rows)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("column", "kind"), [(LABELS == 1, "full"), (LABELS == 0, "diag"), (5 * LABELS, "tied")]
)
def test_clusters_that_a_column_marks_are_found(column, kind):
    rows = np.column_stack([X, column])
    with pytest.warns(DegenerateFitWarning, match="constant or determine one another: 2"):
        found = search(rows, GaussianMixture(covariance_type=kind))
    assert adjusted_rand_score(LABELS, found.predict(rows)) == 1
    assert found.best_score_ == pytest.approx(found.bic(rows))


@pytest.mark.filterwarnings("error::daskem.errors.DegenerateFitWarning")
@pytest.mark.parametrize("share", [pytest.param(0.5, marks=pytest.mark.slow), 0.1])
def test_a_flag_that_marks_nothing_splits_nothing(share):
    rows = np.column_stack([X, np.random.default_rng(1).random(len(X)) < share])
    assert search(rows, most=6).best_params_ == {"n_components": 3}


def test_a_flag_that_marks_overlapping_groups_is_named():
    rows, labels, _ = blobs(450, d=1, k=2, gap=2.5)
    with pytest.raises(DataError, match=r"splits the rows into groups.*: .member."):
        search(pd.DataFrame({"x": rows[:, 0], "member": labels}), most=3)


@pytest.mark.slow
@pytest.mark.parametrize("family", [families.Gaussian(), families.Gamma()], ids=["normal", "gamma"])
def test_a_far_outlier_gets_a_component_beside_the_clusters(family):
    rows = np.vstack([X + 20, [1e4, 1e3]])
    with pytest.warns(DegenerateFitWarning, match="collapsed"):
        found = search(rows, Mixture(family), most=5)
    assert found.best_params_ == {"n_components": 4}
    assert adjusted_rand_score(LABELS, found.predict(rows[:-1])) == 1


@pytest.mark.filterwarnings("error::daskem.errors.DegenerateFitWarning")
def test_components_on_rounded_values_do_not_win():
    assert search(blobs(450, d=1, k=1)[0].round()).best_params_ == {"n_components": 1}


FLAGS = 1 * (np.random.default_rng(0).random((450, 3)) < np.where(LABELS, 0.85, 0.15)[:, None])
BOTH = families.Product({(0, 1): families.Bernoulli(), 2: families.Categorical()})


@pytest.mark.parametrize(
    ("family", "rows", "most"),
    [
        (families.Bernoulli(), FLAGS, 2),
        (families.Categorical(), FLAGS, 2),
        (BOTH, FLAGS, 2),
        (families.Binomial(3), FLAGS.sum(axis=1, keepdims=True), 2),
        (families.Binomial(trials_column=1), np.column_stack([FLAGS[:, 0], FLAGS[:, 0] | 2]), 2),
        (families.Multinomial(), np.eye(3)[LABELS], 1),
    ],
    ids=["bernoulli", "categorical", "product", "binomial", "column of trials", "multinomial"],
)
def test_more_classes_than_the_columns_identify_are_warned_of(family, rows, most):
    with warnings.catch_warnings(action="error", category=DegenerateFitWarning):
        Mixture(family, most, search=False, random_state=0).fit(rows)
    with pytest.warns(DegenerateFitWarning, match="not identified"):
        Mixture(family, most + 1, search=False, random_state=0).fit(rows)


@pytest.mark.filterwarnings("error::daskem.errors.DegenerateFitWarning")
def test_they_cannot_win_a_search_and_known_labels_identify_them():
    found = search(FLAGS, Mixture(families.Bernoulli()), most=3)
    assert found.results_.degenerate.tolist() == [False, False, True]
    Mixture(families.Bernoulli(), 3, random_state=0).fit(FLAGS, labels=LABELS)


def test_a_collapse_along_common_axes_is_found_where_other_axes_would_hide_it():
    rows = pd.read_csv(REFERENCE / "iris.csv").iloc[:, :4].to_numpy()
    is_repeated = rows[:, 3] == 0.2
    means = [rows[~is_repeated].mean(axis=0), rows[is_repeated].mean(axis=0)]
    precisions = [np.diag([10, 10, 10, 10]), np.diag([10, 10, 10, 1e7])]
    model = GaussianMixture(2, covariance_type="VVE", means_init=means, precisions_init=precisions)
    with pytest.warns(DegenerateFitWarning, match="Component 1 collapsed"):
        model.fit(rows)
