"""What a model shows in a notebook."""

import html
import re

import numpy as np
import pandas as pd
import pytest
import sklearn

import daskem
from daskem import GaussianMixture, Mixture, MixtureSearch, SoftKMeans
from daskem.estimators.base import fitted_model
from daskem.preprocessing import Standardize
from tests.helpers import STORED, blobs

TABLE = pd.DataFrame(blobs()[0], columns=["<script>alert(1)</script>", "b", "c"])


def tables(model):
    page = model._repr_mimebundle_()["text/html"]
    assert page == model._repr_html_()
    assert "<script" not in page
    return [
        [
            list(map(html.unescape, re.findall(r"<t[dh]\b.*?>(.*?)</t[dh]>", row)))
            for row in table.split("<tr>")[1:]
        ]
        for table in page.split("<table>")[1:]
    ]


def test_the_table_has_weights_and_means_in_the_original_units():
    model = GaussianMixture(3, preprocess=Standardize(), random_state=0).fit(TABLE)
    ((headings, *rows),) = tables(model)
    assert headings == ["component", "weight", *TABLE.columns]
    expected = np.column_stack([range(3), model.weights_, model.original_means()])
    np.testing.assert_allclose(np.array(rows, float), expected, rtol=1e-3, atol=0.005)
    assert f"Converged after {model.n_iter_} iteration" in model._repr_html_()


@pytest.mark.filterwarnings("ignore:The fit did not converge")
def test_a_large_unfinished_model_says_both():
    model = SoftKMeans(60, max_iter=1, tol=0, search=False).fit(blobs(d=30)[0])
    assert np.shape(tables(model)) == (1, 41, 22)
    assert "20 of 30 columns and 40 of 60 components" in model._repr_html_()
    assert "Stopped without converging" in model._repr_html_()


def test_a_search_adds_its_candidates_which_the_model_file_keeps(tmp_path):
    search = MixtureSearch(GaussianMixture(random_state=0), {"n_components": [2, 3, 4]}).fit(TABLE)
    assert [row[:2] for row in tables(search)[1][1:]] == [["1", "3"], ["2", "4"], ["3", "2"]]
    search.save(tmp_path / "m.npz")
    assert tables(loaded := daskem.load(tmp_path / "m.npz")) == tables(search)
    assert len(tables(loaded.fit(TABLE))) == 1


@pytest.mark.parametrize("path", sorted(STORED.glob("v*/*.npz")), ids=lambda path: path.stem)
def test_every_stored_model_has_a_row_for_each_component(path):
    model = daskem.load(path)
    assert len(tables(model)[0]) - 1 == fitted_model(model).n_components


def test_without_a_fit_it_is_scikit_learns_diagram():
    part = GaussianMixture(3).fit(TABLE).marginal(["b"])
    for model in (GaussianMixture(), Mixture(daskem.families.Poisson()), part):
        assert "sk-estimator" in model._repr_mimebundle_()["text/html"]
    with sklearn.config_context(display="text"):
        assert list(GaussianMixture().fit(TABLE)._repr_mimebundle_()) == ["text/plain"]
