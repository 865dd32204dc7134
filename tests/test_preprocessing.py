import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr
from sklearn import decomposition, preprocessing

import daskem
from daskem import GaussianMixture, Mixture, MixtureSearch, SoftKMeans, families
from daskem.errors import ArgumentError, DataError, ModelFileError
from daskem.preprocessing import PCA, Normalize, Standardize
from tests.helpers import CountingStore, bits, blobs, matched, ragged

LATENT, LABELS, CENTRES = blobs(d=2)
MIXING = np.random.default_rng(1).normal(size=(2, 6)) * [1, 1e3, 1e-3, 5, 1, 1]
X = 1e4 + (LATENT @ MIXING) * (1 + 1e-3 * np.random.default_rng(2).normal(size=(len(LATENT), 6)))
COUNTS = np.random.default_rng(3).integers(4, size=len(X))


def reduced(k=3, **settings):
    return GaussianMixture(
        k, **{"preprocess": [Standardize(), PCA(2)], "random_state": 0} | settings
    )


@pytest.mark.parametrize("form", [np.asarray, ragged])
@pytest.mark.parametrize("whiten", [False, True])
def test_weighted_steps_equal_scikit_learns_on_repeated_rows(form, whiten):
    model = reduced(preprocess=[Standardize(), PCA(2, whiten), Normalize()])
    scaled, projected, _ = model.fit(form(X), sample_weight=COUNTS).preprocess_
    scaler = preprocessing.StandardScaler().fit(repeated := X.repeat(COUNTS, axis=0))
    pca = decomposition.PCA(2, whiten=whiten, svd_solver="full").fit(scaler.transform(repeated))
    np.testing.assert_allclose([scaled.mean, scaled.scale], [scaler.mean_, scaler.scale_], 1e-8)
    np.testing.assert_allclose(projected.components, pca.components_, atol=1e-7)
    np.testing.assert_allclose(projected.explained_variance_ratio, pca.explained_variance_ratio_)
    wanted = preprocessing.normalize(pca.transform(scaler.transform(X)))
    np.testing.assert_allclose(model.preprocessed(form(X)), wanted, atol=1e-5)


@pytest.mark.parametrize("cls", [GaussianMixture, daskem.BayesianGaussianMixture, SoftKMeans])
def test_a_saved_model_takes_raw_rows_and_gives_means_in_their_units(cls, tmp_path):
    table = pd.DataFrame(X, columns=list("abcdef"))
    model = cls(3, preprocess=[Standardize(), PCA(2)], random_state=0).fit(table)
    plain = cls(3, random_state=0).fit(rows := model.preprocessed(table))
    assert bits(plain) == bits(model)
    assert model.n_passes_ == plain.n_passes_ + 2
    model.save(tmp_path / "m.npz")
    loaded = daskem.load(tmp_path / "m.npz")
    np.testing.assert_array_equal(loaded.predict_proba(table), plain.predict_proba(rows))
    assert (loaded.n_features_in_, loaded.score(table)) == (6, plain.score(rows))
    means, wanted = loaded.original_means(), table.groupby(loaded.predict(table)).mean()
    assert (abs(means - wanted) / table.std()).to_numpy().max() < 0.02


def test_drawn_rows_are_in_the_original_units():
    model = reduced().fit(X)
    rows, labels = model.sample(3000)
    np.testing.assert_allclose(rows.std(axis=0), X.std(axis=0), 0.05)
    assert (model.predict(rows) == labels).mean() > 0.99


def test_a_share_of_the_variance_chooses_the_components():
    rows = np.random.default_rng(0).normal(size=(5000, 5)) * [10, 5, 3, 0.1, 0.1]
    for share in (0.5, 0.9, 0.99):
        model = GaussianMixture(preprocess=PCA(share)).fit(rows)
        assert model.means_.shape[1] == decomposition.PCA(share).fit(rows).n_components_


def test_later_fits_keep_the_steps_and_a_new_fit_drops_them():
    model = reduced(warm_start=True).fit(X)
    mean = model.preprocess_[0].mean
    for later in (model.partial_fit, model.fit):
        assert later(X[LABELS > 0]).preprocess_[0].mean is mean
    assert not hasattr(
        model.set_params(preprocess=None, warm_start=False).fit(LATENT), "preprocess_"
    )


def test_a_search_shares_the_steps_and_a_checkpoint_holds_them(tmp_path):
    store = zarr.create_array(CountingStore(tmp_path / "x"), data=X, chunks=(1000, 6))
    search = MixtureSearch(reduced(cache=False), {"n_components": [2, 3, 4]}).fit(store)
    assert search.n_passes_ == store.store.sweeps(3)
    assert search.best_params_ == {"n_components": 3}
    first, again = (reduced(checkpoint=tmp_path / "c").fit(X) for _ in range(2))
    assert (bits(first), first.n_passes_) == (bits(again), again.n_passes_)
    np.testing.assert_array_equal(daskem.load(tmp_path / "c").predict(X), first.predict(X))


def test_missing_values_are_standardised_around_but_a_projection_needs_them_omitted():
    rows = np.where(np.random.default_rng(0).random(X.shape) < 0.05, np.nan, X)
    rows[:, 5], rows[7] = 0.3, np.nan
    (step,) = SoftKMeans(3, preprocess=Standardize()).fit(rows).preprocess_
    np.testing.assert_allclose(step.scale, [*np.nanstd(rows[:, :5], axis=0), 1], 1e-8)
    with pytest.raises(DataError, match=r"PCA needs rows without missing values.*missing='omit'"):
        reduced().fit(rows)
    model, partial = reduced(missing="omit").fit(rows), np.isnan(rows).any(axis=1)
    np.testing.assert_array_equal(model.predict(ragged(rows)) < 0, partial)
    assert model.n_omitted_ == partial.sum()


def test_a_bad_raw_value_is_named_and_never_becomes_missing():
    model, rows = reduced().fit(X), X.copy()
    rows[2500, 1:3] = np.inf, -np.inf
    for call in (
        model.predict,
        reduced().fit,
        lambda x: model.predict(da.from_array(x, 700)).compute(),
    ):
        with pytest.raises(DataError, match="column 1 holds inf at row 2500"):
            call(rows)


def test_sparse_rows_are_normalised_for_directions():
    rows = scipy.sparse.csr_array(
        np.eye(3)[LABELS] * (1 + COUNTS)[:, None] + 0.1 * (LATENT[:, :1] > 8)
    )
    rows += scipy.sparse.csr_array((np.random.default_rng(0).random(rows.shape) - 0.7).clip(0) / 3)
    model = Mixture(families.VonMisesFisher(), 3, preprocess=Normalize(), random_state=0).fit(rows)
    wanted = preprocessing.normalize(rows).toarray()
    np.testing.assert_allclose(model.preprocessed(rows).toarray(), wanted)
    assert len(set(matched(model.params_.means, np.eye(3)))) == 3


@pytest.mark.parametrize("scale", [1e-140, 1e140])
def test_rows_of_any_length_are_normalised(scale):
    model = SoftKMeans(2, preprocess=Normalize()).fit(scale * LATENT)
    np.testing.assert_allclose(model.preprocessed(scale * LATENT), preprocessing.normalize(LATENT))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"preprocess": preprocessing.StandardScaler()}, "steps from daskem.preprocessing"),
        ({"preprocess": PCA(7)}, "7 components in 6 columns"),
        ({"max_iter": -1}, "max_iter"),
        ({"means_init": X[:3]}, r"shape \(3, 2\)"),
    ],
)
def test_bad_settings_are_refused_before_any_read(settings, message):
    unread = da.from_array(X).map_blocks(lambda _: 1 / 0, meta=X[:0])
    with pytest.raises(ArgumentError, match=message):
        reduced(**settings).fit(unread)


def test_what_a_step_cannot_take_is_refused():
    for n in (0, 1.5, True, "2"):
        with pytest.raises(ArgumentError, match="number of components"):
            PCA(n)
    with pytest.raises(DataError, match="'b' holds text"):
        reduced().fit(pd.DataFrame({"a": [1, 2], "b": ["x", "y"]}))
    with pytest.raises(DataError, match="nonzero value in each row, but row 1"):
        SoftKMeans(1, preprocess=Normalize()).fit([[1, 2], [0, 0]])
    with pytest.raises(ArgumentError, match="without preprocess"):
        reduced().fit(X).impute(X)


@pytest.mark.parametrize("name", ["mean", "scale", "components"])
def test_a_file_with_a_bent_step_is_refused(name, tmp_path):
    reduced().fit(X).save(path := tmp_path / "m.npz")
    arrays = dict(np.load(path))
    key = next(key for key in arrays if "preprocess_" in key and key.endswith(name))
    np.savez(path, **arrays | {key: arrays[key][..., :-1]})
    with pytest.raises(ModelFileError, match=name):
        daskem.load(path)
