import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import daskem
from daskem import Mixture
from daskem import families as f
from daskem.errors import ArgumentError, DataError
from tests.families.mixed_table import table


def family(**settings):
    return f.Product(
        {
            ("town", "plan"): f.Categorical(**settings),
            "age": f.Gaussian(),
            "spent": f.Hurdle(f.LogNormal()),
            4: f.NegativeBinomial(),
        }
    )


@pytest.mark.slow
def test_a_mixed_table_with_nans_fits_alike_in_pandas_in_parquet_and_on_a_cluster(client, tmp_path):
    X, labels = table()
    model = Mixture(family(), 2, random_state=0).fit(X)
    assert adjusted_rand_score(labels, model.predict(X)) > 0.97
    assert model.family_.parts[0][1].levels == [["1", "Oslo", "Åre"], ["free", "gold"]]
    np.testing.assert_array_equal(model.n_missing_, X.isna().sum())
    dd.from_pandas(X.assign(w=1.0), npartitions=4).to_parquet(tmp_path / "x")
    stored, scores = dd.read_parquet(tmp_path / "x"), model.score_samples(X)
    with client.as_current():
        lazy = Mixture(family(), 2, random_state=0).fit(stored[list(X)], sample_weight=stored.w)
        np.testing.assert_allclose(lazy.score_samples(stored[list(X)]).compute(), scores, atol=1e-6)


@pytest.mark.slow
def test_text_survives_saving_and_sampling(tmp_path):
    X, _ = table()
    Mixture(family(), 2, random_state=0).fit(X).save(tmp_path / "m.npz")
    model = daskem.load(tmp_path / "m.npz")
    rows = pd.DataFrame(model.sample(3000, chunks=700)[0].compute(), columns=list(X))
    assert set(rows.town) == {"1", "Oslo", "Åre"}
    assert model.score(rows) == pytest.approx(model.score(X.dropna()), abs=0.2)


@pytest.mark.slow
def test_a_new_level_is_an_error_or_missing_as_the_user_chooses():
    X, _ = table()
    new = X.dropna()[:9].assign(town=["Oslo"] * 7 + ["Rome", "Oslo"])
    with pytest.raises(DataError, match="column 'town' holds 'Rome' at row 7"):
        Mixture(family(), 2, random_state=0).fit(X).predict(new)
    model = Mixture(family(unseen="missing"), 2, random_state=0).fit(X)
    np.testing.assert_array_equal(
        model.score_samples(new), model.score_samples(new.replace("Rome", None))
    )


def test_a_level_of_one_row_in_a_late_chunk_is_found():
    X = pd.DataFrame({"a": np.where(np.arange(200_000) == 190_001, "rare", "usual"), "b": 7})
    model = Mixture(f.Categorical()).fit(dd.from_pandas(X, npartitions=9))
    assert model.family_.levels == [["rare", "usual"], [7]]
    assert model.params_.probs[0][0, 0] == pytest.approx(1 / 200_000)


def test_a_warm_start_keeps_the_levels():
    model = Mixture(f.Categorical(), warm_start=True).fit([["a"], ["b"], ["c"]]).fit([["b"], ["c"]])
    np.testing.assert_allclose(model.params_.probs[0], [[0, 0.5, 0.5]])


def test_an_identifier_is_refused():
    with pytest.raises(DataError, match="Column 0 has over 100,000 levels"):
        Mixture(f.Categorical()).fit(np.arange(150_000)[:, None])


@pytest.mark.parametrize(
    ("parts", "error", "message"),
    [
        ({"age": f.Gaussian()}, ArgumentError, "The Product gives no family to 'town'"),
        ({"age": f.Gaussian(), (0, 1): f.Categorical()}, ArgumentError, "'age' is in 2 parts"),
        ({"Age": f.Gaussian()}, ArgumentError, "no column 'Age'. Choose among 'town', 'age'"),
        ({"age": f.Gaussian(), "town": f.Poisson()}, DataError, "'town' holds text, but Poisson"),
        ({"town": f.Categorical(), "age": f.Beta()}, DataError, "Beta needs .* column 'age' holds"),
    ],
)
def test_a_product_that_does_not_match_the_table_says_how(parts, error, message):
    with pytest.raises(error, match=message):
        Mixture(f.Product(parts), 2).fit(table()[0][["town", "age"]])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_parts_that_say_nothing_of_the_clusters_do_not_mislead_the_start(seed):
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, 5000, p=[0.5, 0.3, 0.2])
    X = np.column_stack([rng.normal(10 * labels), rng.integers(2, size=(5000, 4))])
    model = Mixture(f.Product({0: f.Gaussian(), range(1, 5): f.Bernoulli()}), 3, random_state=seed)
    assert adjusted_rand_score(labels, model.fit(X).predict(X)) == 1


def test_binned_columns_and_declared_levels():
    bins = pd.cut(pd.Series([25, 5, 5, 5]), [0, 10, 20, 30])
    assert Mixture(f.Categorical()).fit(bins.to_frame()).family_.levels == [["(0, 10]", "(20, 30]"]]
    model = Mixture(f.Categorical([bins.cat.categories])).fit(bins.to_frame())
    np.testing.assert_allclose(model.params_.probs[0], [[0.75, 0, 0.25]])
    with pytest.raises(DataError, match="loses digits as a float"):
        Mixture(f.Categorical()).fit(2.0**60 + np.arange(3)[:, None])
