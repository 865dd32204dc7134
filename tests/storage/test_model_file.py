import json
import zipfile
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

import daskem
from daskem import GaussianMixture, Mixture, SoftKMeans, families, priors
from daskem.errors import ModelFileError
from daskem.storage.archive import MODEL
from tests.helpers import COVARIANCE_TYPES, REFERENCE, STORED, bits, blobs
from tests.storage.stored.checkpointed import FITS, Bumps, UnitNormal

TABLE = pd.DataFrame(np.abs(blobs(gap=3)[0]).round(), columns=["a", "größe", "=1+1"])
ESTIMATORS = [
    *(GaussianMixture(3, covariance_type=kind, random_state=0) for kind in COVARIANCE_TYPES),
    GaussianMixture(2, means_init=np.eye(3)[:2], weight_concentration_prior=2.0),
    GaussianMixture(2, random_state=np.random.RandomState(0)),
    SoftKMeans(3, random_state=np.random.default_rng(0)),
    SoftKMeans(3, beta=0, random_state=0),
    Mixture(families.Poisson(), 2, params_init={"rates": [[1, 1, 1], [5, 5, 5]]}),
    Mixture(families.Gaussian("tied"), 2, random_state=0),
]


@pytest.fixture
def saved(tmp_path):
    GaussianMixture(3, random_state=0).fit(TABLE).save(tmp_path / "m.npz")
    return tmp_path / "m.npz"


def edit(path, change):
    """Let `change` alter the manifest and the arrays of a model file."""
    arrays = dict(np.load(path))
    manifest = json.loads(arrays["manifest"].tobytes())
    change(manifest, arrays)
    np.savez(path, **arrays | {"manifest": np.frombuffer(json.dumps(manifest).encode(), np.uint8)})


@pytest.mark.parametrize("model", ESTIMATORS, ids=lambda model: type(model).__name__)
def test_a_loaded_model_is_the_saved_one(model, tmp_path):
    model.fit(TABLE).save(tmp_path / "any name")
    loaded = daskem.load(tmp_path / "any name")
    assert vars(loaded).keys() == vars(model).keys() - {"labels_"}
    assert list(loaded.feature_names_in_) == list(TABLE)
    assert bits(loaded) == bits(model)
    assert loaded.predict_proba(TABLE).tobytes() == model.predict_proba(TABLE).tobytes()
    assert bits(loaded.fit(TABLE)) == bits(model.fit(TABLE))  # so the settings came along too


@pytest.mark.parametrize(
    "path", sorted(STORED.glob("v*/*.npz")), ids=lambda p: "/".join(p.parts[-2:])
)
def test_files_of_every_format_version_still_open(path):
    expected = json.loads((path.parent / "expected.json").read_bytes())[path.stem]
    model, rows = daskem.load(path), pd.DataFrame(expected["rows"])
    rows = rows.to_xarray() if hasattr(model, "feature_layout_") else rows
    np.testing.assert_allclose(model.score_samples(rows), expected["scores"], rtol=1e-12)
    if "percentiles" in expected:
        found = model.assign(rows, percentile=True)["percentile"]
        np.testing.assert_allclose(found, expected["percentiles"], rtol=1e-9)
    assert sorted(set(expected["attributes"]) - set(dir(model))) == []


@pytest.mark.parametrize(
    "path", sorted(STORED.glob("extra_v*/*.npz")), ids=lambda p: "/".join(p.parts[-2:])
)
def test_released_files_give_their_old_scores_also_once_saved_again(path, tmp_path):
    expected = json.loads((path.parent / "expected.json").read_bytes())[path.stem]["score"]
    rows = FITS[path.stem]()[1]
    own = [UnitNormal(), Bumps(widths=np.ones(2))]  # the file has the widths of the fit
    model = daskem.load(path, family=own)
    assert model.score(rows) == pytest.approx(expected, rel=1e-12)
    model.save(tmp_path / "m.npz")
    assert daskem.load(tmp_path / "m.npz", family=own).score(rows) == model.score(rows)


def test_partial_fit_goes_on_from_tied_parts_of_a_product_of_format_1():
    batch = FITS["tied_parts"]()[1][:100]
    old, new = (daskem.load(STORED / f"extra_v{v}/tied_parts.npz") for v in (1, 2))
    before = old.score(batch)
    assert before < old.partial_fit(batch).score(batch)
    assert old.score(batch) == pytest.approx(new.partial_fit(batch).score(batch), rel=1e-6)


@pytest.mark.parametrize("name", ["gaussian_tied", "student_t_tied"])
def test_partial_fit_goes_on_from_a_tied_model_of_every_format(name):
    batch = pd.read_csv(REFERENCE / "faithful.csv")[:100] + 0.1
    paths = sorted(STORED.glob(f"v*/{name}_online.npz"))
    first, *later = (daskem.load(path).partial_fit(batch).score(batch) for path in paths)
    assert first > daskem.load(paths[0]).score(batch)
    assert later == pytest.approx([first] * (MODEL.version - 1), rel=1e-9)


def test_the_current_format_has_stored_samples():
    assert list((STORED / f"v{MODEL.version}").glob("*.npz"))


def test_a_failed_save_leaves_the_old_file_and_nothing_else(saved, monkeypatch):
    def full_disk(file, **_):
        file.write(b"PK")
        raise OSError("No space left on device")

    before, model = saved.read_bytes(), daskem.load(saved)
    monkeypatch.setattr(np, "savez", full_disk)
    with pytest.raises(OSError, match="No space"):
        model.save(saved)
    assert (list(saved.parent.iterdir()), saved.read_bytes()) == ([saved], before)


def test_saving_needs_a_fit_and_makes_its_folder(saved):
    with pytest.raises(NotFittedError):
        GaussianMixture().save(saved)
    with pytest.raises(IsADirectoryError):
        daskem.load(saved).save(saved.parent)
    assert list(saved.parent.iterdir()) == [saved]
    daskem.load(saved).save(path := saved.parent / "day=1/new/m.npz")
    assert bits(daskem.load(path)) == bits(daskem.load(saved))


def test_every_truncation_is_refused(saved):
    whole = saved.read_bytes()
    for length in range(0, len(whole), 97):
        saved.write_bytes(whole[:length])
        with pytest.raises(ModelFileError, match="not a daskem model file, or is damaged"):
            daskem.load(saved)


def test_a_flipped_bit_in_a_parameter_is_noticed(saved):
    whole = bytearray(saved.read_bytes())
    whole[whole.index(daskem.load(saved).means_.tobytes())] ^= 1
    saved.write_bytes(whole)
    with pytest.raises(ModelFileError, match="damaged"):
        daskem.load(saved)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m, _: m.update(version=99), "format version 99.*Upgrade daskem"),
        (lambda m, _: m.update(estimator="os.system"), "does not hold a model"),
        (lambda m, _: m["fitted"].update(x_={"$rule": "Free", "fields": {}}), "rule.Free"),
        (lambda m, _: m["fitted"].update(x_={"$custom": "Path", "fields": {}}), "holds no code"),
        (lambda _, a: a.update({"fitted.means_": np.ones((3, 9))}), "shape"),
        (lambda _, a: a.update({"fitted.weights_": np.ones(3)}), "sum to 1"),
        (lambda _, a: a.update({"fitted.covariances_": np.ones((3, 3, 3))}), "positive definite"),
        (lambda _, a: a.update({"fitted.means_": np.array([print])}), "damaged"),
    ],
)
def test_a_file_that_holds_no_valid_model_is_refused(saved, change, message):
    edit(saved, change)
    with pytest.raises(ModelFileError, match=message):
        daskem.load(saved)


def test_the_file_holds_only_plain_arrays(saved):
    assert all(name.endswith(".npy") for name in zipfile.ZipFile(saved).namelist())
    assert {array.dtype.kind for array in np.load(saved, allow_pickle=False).values()} == set("fiu")


AMOUNTS = np.random.default_rng(0).poisson(np.repeat([[6], [20]], 50, axis=0), (100, 2)) + 1.0


@pytest.mark.parametrize(
    ("base", "setting"),
    [
        (families.Gaussian, {"prior": priors.NormalInverseWishart()}),
        (families.Hurdle, {"family": families.LogNormal()}),
        (families.Product, {"parts": {0: families.Gaussian(), 1: families.Categorical()}}),
    ],
)
def test_a_subclass_keeps_what_its_prior_and_its_members_took_from_the_data(
    base, setting, tmp_path
):
    class Subclass(base):
        pass

    family = Subclass(**setting)
    model = Mixture(family, 2, search=False, random_state=0).fit(AMOUNTS)
    model.save(tmp_path / "m.npz")
    loaded = daskem.load(tmp_path / "m.npz", family=family)
    assert loaded.partial_fit(AMOUNTS).score(AMOUNTS) == model.partial_fit(AMOUNTS).score(AMOUNTS)


def test_parts_of_one_class_each_keep_their_own_function(tmp_path):
    @dataclass(frozen=True)
    class Linked(families.Gaussian):
        link: object = field(kw_only=True)

        def log_density(self, params, rows):
            return super().log_density(params, self.link(rows))

        def statistics(self, params, rows, resp):
            return super().statistics(params, self.link(rows), resp)

    parts = [Linked(link=np.log), Linked(link=np.sqrt)]
    model = Mixture(families.Product(dict(enumerate(parts)))).fit(AMOUNTS)
    model.save(tmp_path / "m.npz")
    for given in (model.family, parts):
        loaded = daskem.load(tmp_path / "m.npz", family=given)
        assert loaded.score(AMOUNTS) == model.score(AMOUNTS)
        assert loaded.family == model.family
