"""A fill value that takes several components stops the fit, and nothing else does."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from daskem import (
    BayesianGaussianMixture,
    GaussianMixture,
    Mixture,
    MixtureSearch,
    SoftKMeans,
    families,
)
from daskem.core.rows import Rows
from daskem.em.fill_values import find_fill_values
from daskem.errors import FillValueError
from daskem.passes.samples.weighted import WeightedSample
from daskem.preprocessing import PCA, Standardize
from tests.helpers import blobs

pytestmark = pytest.mark.filterwarnings("ignore::daskem.errors.DegenerateFitWarning")
X, LABELS, _ = blobs(450)
CELLS = np.random.default_rng(3).random(X.shape) < 0.04


@pytest.mark.slow
@pytest.mark.parametrize(
    ("value", "unit", "spelling"),
    [
        (-9999, 1, "-9999"),
        (-9999, 600, "-9999"),
        (999.9, 1, "999.9"),
        (9.96921e36, 1, r"9.96921e\+36"),
        (2**31 - 1, 1, "2147483647"),
        (-7777, 1, "-7777"),
        (-999.25, 1, "-999.25"),
        (-1000, 1, "-1000"),
        (99, 0.7, "99"),
    ],
)
def test_the_value_and_its_columns_are_named(value, unit, spelling):
    table = pd.DataFrame(np.where(CELLS, value, unit * X), columns=list("abc"))
    with pytest.raises(FillValueError, match=f"^{spelling} looks like.*'a', 'b', 'c'.*NaN"):
        GaussianMixture(4, covariance_type="tied", random_state=0).fit(table)


@pytest.mark.parametrize(
    "model",
    [
        BayesianGaussianMixture(6),
        SoftKMeans(4),
        Mixture(families.Poisson(), 4),
        MixtureSearch(GaussianMixture(), {"n_components": [1, 4]}),
    ],
    ids=lambda model: type(model).__name__,
)
def test_every_estimator_stops(model):
    with pytest.raises(FillValueError, match="99999"):
        model.set_params(random_state=0).fit(np.where(CELLS, 99999, (X + 5).round()))


@pytest.mark.parametrize("steps", [[Standardize()], [PCA(2)], [Standardize(), PCA(3)]], ids=str)
def test_a_value_is_named_as_it_was_before_preprocessing(steps, tmp_path):
    model = GaussianMixture(4, preprocess=steps, random_state=0, checkpoint=tmp_path / "c")
    for _ in ("fit", "resume"):
        with pytest.raises(FillValueError, match=r"^-9999 looks like.*columns 0, 1, 2,"):
            model.fit(np.where(CELLS, -9999, X), sample_weight=np.full(len(X), 0.001))


def test_huge_outliers_that_differ_are_no_fill_value():
    rows = np.vstack([X, [3e16, 0, 0], [0, 5e16, 0]])
    labels = GaussianMixture(5, covariance_type="diag", random_state=0).fit_predict(rows)
    assert adjusted_rand_score(LABELS, labels[:-2]) > 0.99


def test_a_noise_component_takes_scattered_ones():
    clean = ~CELLS.any(axis=1)
    labels = GaussianMixture(3, noise=True, random_state=0).fit_predict(np.where(CELLS, -9999, X))
    assert adjusted_rand_score(LABELS[clean], labels[clean]) > 0.99


@pytest.mark.parametrize(
    ("family", "others", "value"),
    [
        (families.Gaussian(), 1000 + X[:, 0] / 100, 0),
        (families.Gaussian(), 25 + 5 * X[:, 0], 99),
        (families.Categorical(), np.arange(450) % 3, -9999),
    ],
    ids=["zero", "a price", "a level"],
)
def test_a_real_value_may_be_shared_by_several_components(family, others, value):
    rows = np.column_stack([X, np.where(LABELS > 0, value, others)])
    product = families.Product({(0, 1, 2): families.Gaussian(), 3: family})
    assert adjusted_rand_score(LABELS, Mixture(product, 3, random_state=0).fit_predict(rows)) == 1


def test_a_value_that_only_two_rows_of_a_large_sample_hold_is_found():
    values = np.random.default_rng(0).normal(size=(30_000, 2))
    values[[1, 3], 1] = -9999
    ones = np.ones(len(values))
    sample = WeightedSample(Rows(values, {"sample_weight": ones}), ones)
    filled = find_fill_values(sample, ["a", "b"], [0, 1], preprocessed=False)
    assert (filled.value, filled.columns, len(filled.sample.rows)) == (-9999, ("b",), 2)
