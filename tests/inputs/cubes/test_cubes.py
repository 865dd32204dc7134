import dask.array as da
import numpy as np
import pytest
import xarray as xr

import daskem
from daskem import GaussianMixture, SoftKMeans
from daskem.errors import ArgumentError, DataError
from daskem.preprocessing import PCA, Standardize

RNG = np.random.default_rng(0)
COORDS = {
    "time": np.arange("2026-01", "2026-06", dtype="M8[M]").astype("M8[ns]"),
    "depth": np.float32([0.1, 10, 55.5]),
    "lat": np.linspace(-60, 60, 13),
    "lon": np.arange(17.0),
}
GRID = xr.Dataset(coords=COORDS)
KIND = xr.DataArray(RNG.integers(2, size=(5, 13, 17)), dims=["time", "lat", "lon"])
SEA = xr.DataArray(RNG.random((13, 17)) < 0.7, dims=["lat", "lon"])
CUBE = (xr.DataArray(RNG.normal(size=(5, 3, 13, 17)), COORDS) + 6 * KIND).where(SEA)
CUBE = CUBE.assign_coords(basin=SEA * 2).rename("heat")
OCEAN = xr.Dataset({"heat": CUBE, "salt": (KIND + RNG.normal(size=KIND.shape)).where(SEA).T})
AREA = np.cos(np.radians(GRID.lat))
CHUNKS = {"time": 2, "depth": 1, "lat": (4, 9), "lon": 10}
MEANS = np.array([[0.0], [5.0]])


def stacked(array):
    cells = array.broadcast_like(KIND).transpose("time", "lat", "lon", ...)
    return cells.values.reshape(KIND.size, -1)


def textbook(d=3, **settings):
    start = {"means_init": MEANS.repeat(d, 1), "precisions_init": [np.eye(d)] * 2}
    start |= {"weights_init": [0.5, 0.5], "reg_covar": 1e-6, "accelerate": False}
    return GaussianMixture(2, **start, **settings)


@pytest.fixture(scope="module")
def model():
    return textbook(feature_dims="depth").fit(CUBE)


@pytest.mark.parametrize("chunks", [None, CHUNKS])
def test_a_dataset_with_broadcast_weights_fits_as_its_stacked_rows(chunks):
    ocean = OCEAN.chunk(chunks) if chunks else OCEAN
    actual = textbook(4, feature_dims="depth").fit(ocean, sample_weight=AREA.where(SEA))
    rows = np.hstack([stacked(CUBE), stacked(OCEAN.salt)])
    wanted = textbook(4).fit(rows, sample_weight=stacked(AREA)[:, 0])
    np.testing.assert_allclose(actual.covariances_, wanted.covariances_, 1e-9)
    names = ["heat[depth=0.1]", "heat[depth=10]", "heat[depth=55.5]", "salt"]
    assert (list(actual.feature_names_in_), actual.n_omitted_) == (names, 5 * (~SEA).sum())
    for method in ("predict", "predict_proba", "score_samples"):
        result = getattr(actual, method)(ocean)
        assert isinstance(result.data, da.Array)
        xr.testing.assert_identical(result.coords["basin"], CUBE.coords["basin"])
        expected = getattr(wanted, method)(rows).reshape(len(rows), -1)
        np.testing.assert_allclose(stacked(result), expected, 1e-7)
    means = actual.original_means()
    np.testing.assert_array_equal(means.heat.sel(depth=10), actual.means_[:, 1])
    assert means.salt.dims == ("component",)


@pytest.mark.slow
def test_masked_cells_stay_masked_through_zarr_and_a_saved_model(tmp_path, client):
    CUBE.chunk(time=2, lat=5).to_zarr(tmp_path / "raw", consolidated=False)
    raw = xr.open_zarr(tmp_path / "raw", consolidated=False)
    model = SoftKMeans(2, feature_dims="depth", preprocess=[Standardize(), PCA(1)], random_state=0)
    with client.as_current():
        model.fit(raw, sample_weight=AREA).save(tmp_path / "m.npz")
        result = daskem.load(tmp_path / "m.npz").assign(raw, top=2, anomaly_rate=0.01)
        result.to_zarr(tmp_path / "out", consolidated=False)
    out = xr.open_zarr(tmp_path / "out", consolidated=False).load()
    assert out.top_labels.dims == ("time", "lat", "lon", "rank")
    flipped = out.label.where(KIND == 0).max().item()
    np.testing.assert_array_equal(out.label, (KIND ^ int(flipped)).where(SEA, -1))
    assert (out.percentile.notnull() == SEA).all()
    assert not (out.anomaly & ~SEA).any()


def test_the_order_of_dimensions_and_features_does_not_matter(model):
    other = CUBE.T.isel(depth=[2, 0, 1]).to_dataset()
    other["depth"] = [55.5, 0.1, 10]  # in float64
    xr.testing.assert_identical(model.predict(other).T, model.predict(CUBE))
    one = CUBE.isel(time=1).where(SEA, 0).isel(lat=2, lon=3)
    assert model.predict(one).compute().item() == model.predict(one.expand_dims("x"))[0]


def test_large_blocks_are_cut_evenly_and_an_open_file_stays_unread(model, monkeypatch, tmp_path):
    CUBE.to_zarr(tmp_path, consolidated=False)
    unread, wanted = xr.open_zarr(tmp_path, chunks=None, consolidated=False), model.predict(CUBE)
    monkeypatch.setattr("daskem.inputs.cubes.cube.DEFAULT_BLOCK_VALUES", 3 * 70)
    actual = model.predict(unread)
    assert actual.chunks == ((1,) * 5, (4, 4, 4, 1), (17,))
    assert not unread.heat.variable._in_memory
    xr.testing.assert_equal(actual, wanted)


def test_weights_and_labels_may_be_variables_and_features_may_have_two_dimensions():
    ocean = CUBE.to_dataset().assign(area=AREA, known=(1 - KIND).where(GRID.lon < 3))
    model = GaussianMixture(2, feature_dims=["depth"], random_state=0)
    model.fit(ocean, sample_weight="area", labels="known")
    assert (model.n_features_in_, model.means_[0, 0] > 5) == (3, True)
    series = SoftKMeans(2, feature_dims=("time", "depth"), random_state=0).fit(CUBE)
    assert series.transform(CUBE).dims == ("lat", "lon", "component")
    assert series.original_means().shape == (2, 5, 3)


def test_other_variables_are_described_on_their_own_dimensions(model):
    ocean = OCEAN.chunk(CHUNKS)
    actual = model.describe(ocean.heat, ocean.assign(lats=GRID.lat), AREA)
    weights = (model.predict_proba(CUBE) * AREA).fillna(0).compute()
    for name, values in OCEAN.assign(lats=GRID.lat.broadcast_like(KIND)).items():
        weighted = values.weighted(weights)
        for statistic, method in {"mean": weighted.mean, "std": weighted.std}.items():
            wanted = method(KIND.dims).transpose("component", ...)
            np.testing.assert_allclose(actual[name].sel(statistic=statistic), wanted, 1e-9)
    assert actual.heat.dims == ("statistic", "component", "depth")
    assert set(model.describe(CUBE, ["lat", "basin"])) == {"lat", "basin"}


def test_a_plain_table_in_a_data_array_gives_plain_results():
    table = xr.DataArray(stacked(CUBE), dims=["cell", "depth"])
    assert isinstance(textbook().fit(table).predict(table), np.ndarray)
    assert textbook(feature_dims="depth").fit(table.T).predict(table).dims == ("cell",)


def test_an_error_names_the_cell(model):
    cube = CUBE.copy()
    cube[3, 1, 11, 12] = np.inf
    with pytest.raises(DataError, match=r"'depth=10' holds inf at .*\(time=3, lat=11, lon=12\)"):
        model.predict(cube.chunk(CHUNKS)).compute()


@pytest.mark.parametrize(
    ("X", "weights", "message"),
    [
        (OCEAN.assign(bounds=(("time", "side"), np.ones((5, 2)))), None, "'bounds' has the dim"),
        (OCEAN.assign(crs=0), None, "'crs' is the same for all cells"),
        (OCEAN.assign(when=GRID.time), None, "'when' has type"),
        (CUBE, AREA[::-1], "differ in 'lat'"),
        (CUBE, GRID.depth, "dimension 'depth'"),
        (CUBE, AREA.values, "broadcasts by name"),
        (CUBE, "area", "no such variable"),
        (CUBE, AREA.where(GRID.lat < 0), "sample_weight is NaN"),
        (CUBE.isel(time=[]), None, "no rows"),
        (CUBE.isel(depth=[]), None, "length 0"),
    ],
)
def test_an_unusable_cube_is_refused(X, weights, message):
    with pytest.raises(DataError, match=message):
        GaussianMixture(feature_dims="depth").fit(X, sample_weight=weights)


def test_features_that_do_not_match_are_refused(model):
    for X, message in [
        (CUBE.isel(depth=[0, 1]), "differ in 55.5"),
        (CUBE.isel(depth=0), "lacks the model's dimension"),
        (OCEAN, "fitted to one variable, but X has"),
    ]:
        with pytest.raises(DataError, match=message):
            model.predict(X)
    with pytest.raises(DataError, match="feature_dims="):
        GaussianMixture().fit(CUBE)
    for dims, X in [("level", CUBE), (3, CUBE), ("depth", stacked(CUBE))]:
        with pytest.raises(ArgumentError, match="feature_dims"):
            GaussianMixture(feature_dims=dims).fit(X)


@pytest.mark.parametrize("kind", ["M8", "m8"])
def test_features_that_are_times_match_in_any_unit_and_come_back_as_times(kind, tmp_path):
    times = np.array([0, 1500, 86_400_000, 2 * 86_400_000, 3 * 86_400_000], f"{kind}[ms]")
    cube = CUBE.assign_coords(time=times.astype(f"{kind}[ns]"))
    GaussianMixture(2, feature_dims="time", random_state=0).fit(cube).save(tmp_path / "m.npz")
    model = daskem.load(tmp_path / "m.npz")
    np.testing.assert_array_equal(model.original_means().time, times)
    coarse = cube.assign_coords(time=times.astype(f"{kind}[us]"))[::-1]
    np.testing.assert_array_equal(model.predict(coarse), model.predict(cube))


def test_bare_weights_are_refused_where_the_variables_differ_in_their_order():
    with pytest.raises(DataError, match="differ in their order"):
        GaussianMixture(feature_dims="depth").fit(OCEAN, sample_weight=np.ones(KIND.shape))


@pytest.mark.parametrize("place", ["attrs", "encoding"])
@pytest.mark.parametrize("text", ["crs", "crs: lat lon"])
def test_results_keep_the_grid_mapping(model, place, text):
    heat = CUBE.copy()
    getattr(heat, place)["grid_mapping"] = text
    ocean = xr.Dataset({"heat": heat, "crs": ((), 0, {"grid_mapping_name": "latitude_longitude"})})
    on_array = model.predict_proba(ocean.set_coords("crs")["heat"])
    for result in (on_array, *model.assign(ocean).values()):
        assert getattr(result, place)["grid_mapping"] == text
        assert result["crs"].attrs == ocean["crs"].attrs
    assert "grid_mapping" not in getattr(model.predict(heat), place)  # it would lead nowhere
