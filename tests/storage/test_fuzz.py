"""Whatever a file holds, it gives a working model or daskem's own error."""

import json
import tracemalloc
import zipfile
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

import daskem
from daskem.errors import CheckpointError, DaskemError, ModelFileError
from daskem.storage import archive
from tests.helpers import STORED
from tests.storage.stored.checkpointed import FITS

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore::daskem.errors.DegenerateFitWarning"
)
ROWS = {
    k: pd.DataFrame(v["rows"])
    for k, v in json.loads((STORED / "v1/expected.json").read_bytes()).items()
}
CHECKPOINTS = sorted(p for p in STORED.glob("checkpoint_v*/*.ckpt") if "sampled" not in p.name)
VALUES = [
    None,
    True,
    -1,
    0,
    2**70,
    0.5,
    float("nan"),
    "",
    "full",
    [],
    [[]],
    [0, 1],
    {},
    {"$array": "x"},
]
ARRAYS = [
    *(
        np.negative,
        np.zeros_like,
        np.ravel,
        np.transpose,
        lambda a: a * np.nan,
        lambda a: a * 1e300,
    ),
    *(lambda a: a[:0], lambda a: a[..., :1], lambda a: a[None], lambda a: a.sum()),
    *(
        lambda a, dtype=dtype: a.astype(dtype)
        for dtype in ("U3", "i1", "c16", ">f8", "f2", "M8[s]")
    ),
]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "file.npz"


def slots(tree):
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from slots(tree[key])


def mutate(source, path, seed, reseal=True):
    rng, arrays = np.random.default_rng(seed), dict(np.load(source))
    manifest = json.loads(arrays.pop("manifest").tobytes())
    if rng.random() < 0.4:
        name = rng.choice(sorted(arrays))
        with np.errstate(all="ignore"):
            arrays[name] = rng.choice(ARRAYS)(np.atleast_1d(arrays[name]).astype(float))
    else:
        tree, key = (every := list(slots(manifest)))[rng.integers(len(every))]
        tree[key] = VALUES[rng.integers(len(VALUES))]
        if rng.random() < 0.2:
            del tree[key]
    if reseal and manifest.pop("checksum", None):  # so that the damage gets past the checksum
        manifest["checksum"] = archive.checksum(manifest, arrays)
    np.savez(path, **arrays, manifest=np.frombuffer(json.dumps(manifest).encode(), np.uint8))


@pytest.mark.slow
@settings(max_examples=600)
@given(st.sampled_from(sorted(ROWS)), st.integers(0, 10**6))
@example("mixed_table", 7974)  # whole-number parameters, and incomplete rows
@example("bayesian", 5950)  # complex ones
@example("soft_kmeans", 132)  # complex centres
def test_a_mutated_model_works_or_is_refused(path, name, seed):
    mutate(STORED / "v1" / f"{name}.npz", path, seed)
    try:
        model = daskem.load(path)
    except ModelFileError:
        return
    try:
        with np.errstate(all="ignore"):
            shares = model.predict_proba(ROWS[name])
    except DaskemError:  # a valid model, of other rows
        return
    np.testing.assert_allclose(shares.sum(axis=1), 1, atol=1e-6)
    model.save(path)
    with suppress(DaskemError), np.errstate(all="ignore"):
        model.partial_fit(ROWS[name], batch_id="new")


@pytest.mark.slow
@settings(max_examples=200)
@given(st.sampled_from(CHECKPOINTS), st.integers(0, 10**6))
def test_a_mutated_checkpoint_loads_a_working_model_or_is_refused(path, source, seed):
    mutate(source, path, seed)
    rows = FITS[source.stem.rpartition("_")[0]]()[1]
    with suppress(DaskemError), np.errstate(all="ignore"):
        assert np.isfinite(daskem.load(path).predict_proba(rows)).all()


@pytest.mark.slow
@settings(max_examples=100)
@given(st.sampled_from(CHECKPOINTS), st.integers(0, 10**6))
def test_a_fit_never_resumes_from_a_checkpoint_that_was_altered(path, source, seed):
    mutate(source, path, seed, reseal=False)
    before, after = (dict(np.load(each)) for each in (source, path))
    assume(
        any(
            after[k].tobytes() != v.tobytes() or after[k].shape != v.shape
            for k, v in before.items()
        )
    )
    model, rows = FITS[source.stem.rpartition("_")[0]]()
    with pytest.raises(CheckpointError):
        model.set_params(checkpoint=path).fit(rows)


@pytest.mark.slow
@settings(max_examples=300)
@given(st.sampled_from([STORED / "v1/gaussian_full.npz", CHECKPOINTS[0]]), st.integers(0, 10**6))
def test_damaged_bytes_change_nothing_or_are_refused(path, source, seed):
    rng, whole = np.random.default_rng(seed), bytearray(source.read_bytes())
    at = int(len(whole) * rng.beta(0.5, 0.3))  # often in the directory, at the end
    whole[at : at + rng.integers(4)] = rng.bytes(rng.integers(4))
    path.write_bytes(whole)
    try:
        model = daskem.load(path)
    except ModelFileError:
        return
    np.testing.assert_array_equal(model.covariances_, daskem.load(source).covariances_)


def declaring(shape):
    def write(file):
        header = {"descr": "<f8", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)

    return "fitted.means_.npy", write


def nested(depth):
    text = '{"format": "daskem-model", "version": 1, "x": ' + "[" * depth + "]" * depth + "}"
    return "manifest.npy", lambda file: np.save(file, np.frombuffer(text.encode(), np.uint8))


@pytest.mark.parametrize(
    ("member", "message"),
    [
        (declaring((10**9, 10**9)), "declares the shape"),
        (declaring((10**15, 0)), "declares the shape"),
        (("bomb.npy", lambda file: file.write(bytes(10**8))), "unpacks to 100,0.* its limit is"),
        (nested(101), "nested over 100 deep"),
        (nested(10**6), "recursion"),
    ],
)
def test_past_a_limit_a_file_is_refused_before_any_allocation(path, member, message):
    name, write = member
    with (
        zipfile.ZipFile(STORED / "v1/gaussian_full.npz") as source,
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as made,
    ):
        for other in set(source.namelist()) - {name}:
            made.writestr(other, source.read(other))
        with made.open(name, "w") as file:
            write(file)
    tracemalloc.start()
    try:
        with pytest.raises(ModelFileError, match=message):
            daskem.load(path)
        assert tracemalloc.get_traced_memory()[1] < 2e7
    finally:
        tracemalloc.stop()
