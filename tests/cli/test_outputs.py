"""What a command replaces, and what it must leave alone."""

import itertools
import os
import uuid
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pytest
import zarr

import daskem
from daskem import GaussianMixture
from daskem.engine.reduction.runner import PassRunner
from daskem.errors import ArgumentError
from daskem.io.output import file_writers, zarr_writer
from tests.cli.running import X, report_of, run, started


@pytest.fixture
def model():
    model = GaussianMixture(3, search=False, random_state=0).fit(X)
    model.save("m.npz")
    return model


@pytest.fixture(params=["file", "memory", pytest.param("s3", marks=pytest.mark.slow)])
def root(request, tmp_path, monkeypatch):
    """The URL of an empty folder."""
    if request.param == "s3":
        options = request.getfixturevalue("s3")[0].storage_options
        monkeypatch.setitem(fsspec.config.conf, "s3", options)
        yield "s3://bucket/out"
    elif request.param == "memory":
        yield (url := f"memory://{uuid.uuid4().hex}")
        fsspec.filesystem("memory").rm(url, recursive=True)
    else:
        yield f"file://{tmp_path}/out"


def contents(root):
    fs, path = fsspec.url_to_fs(root)
    fs.invalidate_cache()
    return {each.removeprefix(f"{path}/"): fs.cat_file(each) for each in fs.find(path)}


@pytest.mark.parametrize("name", ["run[1]", "run*", "run?", "day[1]/run1"])
def test_a_name_is_no_glob(root, model, name):
    for neighbour in ("run1", "day1/run1"):
        model.assign(X[:10]).save(f"{root}/{neighbour}.zarr")
        model.save(f"{root}/{neighbour}.npz")
    before = contents(root)
    for n_rows in (30, 20):
        model.assign(X[:n_rows]).save(f"{root}/{name}.zarr")
        model.save(f"{root}/{name}.npz")
    after = contents(root)
    assert {path: after[path] for path in after if not path.startswith(f"{name}.")} == before
    assert len(daskem.read(f"{root}/{name}.zarr", array="label")) == 20
    assert daskem.load(f"{root}/{name}.npz").n_components == 3


def test_an_output_is_not_taken_for_a_glob_of_the_input(model):
    run("predict m.npz x.zarr --out [x].zarr")
    np.testing.assert_array_equal(zarr.open("[x].zarr")[:], model.predict(X))


def test_outputs_make_their_folders(root):
    run(f"fit x.npy -k 2 --no-search --out {root}/a/b/m.npz --checkpoint {root}/c/d/fit.ckpt")
    run(f"predict {root}/a/b/m.npz x.npy --out {root}/scored/day=1/part.parquet")
    assert {*contents(root)} == {"a/b/m.npz", "c/d/fit.ckpt", "scored/day=1/part.parquet"}


def test_a_job_that_fails_makes_no_folder():
    run("fit absent.csv -k 2 --out a/m.npz --checkpoint a/c", 3)
    assert not Path("a").exists()


COMMANDS = ("convert x.npy", "predict m.npz x.npy", "sample m.npz -n 5")


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["zarr", "parquet", "csv", "npy"])
def test_an_output_replaces_only_one_of_its_own_kind_unasked(model, suffix):
    for first, second in itertools.permutations(COMMANDS, 2):
        run(f"{first} --out out/y.{suffix} --overwrite")
        before = contents(f"{Path.cwd()}/out")
        assert "--overwrite" in report_of(f"{second} --out out/y.{suffix}", 2)["error"]
        assert contents(f"{Path.cwd()}/out") == before
        if suffix in ("zarr", "parquet"):  # the others need a file system with extended attributes
            run(f"{first} --out out/y.{suffix}")


def test_assignments_are_of_the_kind_that_predict_writes(model):
    run("convert x.npy --out rows.zarr")
    with pytest.raises(ArgumentError, match="exists"):
        model.assign(X).save("rows.zarr")
    run("predict m.npz x.npy --out labels.zarr")
    model.assign(X[:7]).save("labels.zarr")
    assert zarr.open("labels.zarr")["label"].shape == (7,)


def meanwhile(monkeypatch, action):
    """Do something during the command's first pass."""
    read_once = PassRunner.read_once

    def after_action(*args):
        monkeypatch.setattr(PassRunner, "read_once", read_once)
        action()
        return read_once(*args)

    monkeypatch.setattr(PassRunner, "read_once", after_action)


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "fit x.npy -k 3 --no-search --out m.npz",
        "fit x.npy -k 3 --no-search --out new.npz --overwrite",
        "fit x.npy -k 3 --no-search --align-to m.npz --out m.npz",
        "fit x.npy --init m.npz --out m.npz",
        "select x.npy -k 2,3 --no-search --out m.npz",
        "update m.npz x.npy",
        "update m.npz x.npy --out simplecache::file://m.npz",
        "update m.npz x.npy --out new.npz",
    ],
)
def test_a_model_that_changed_meanwhile_stays_and_so_does_the_commands(model, monkeypatch, line):
    newer, out = GaussianMixture(1).fit(X), "new.npz" if "new.npz" in line else "m.npz"
    meanwhile(monkeypatch, lambda: newer.save(out))
    error = report_of(line, 1)["error"]
    assert daskem.load(out).n_components == 1
    (rescued,) = Path().glob("*.conflict-*.npz")
    assert rescued.name in error
    assert daskem.load(rescued).n_components > 1


@pytest.mark.parametrize("action", [Path.touch, Path.unlink, lambda path: path.chmod(0o600)])
def test_touching_or_removing_a_model_is_no_conflict(model, monkeypatch, action):
    meanwhile(monkeypatch, lambda: action(Path("m.npz")))
    run("update m.npz x.npy")
    assert daskem.load("m.npz").n_rows_ == 2 * len(X)


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["--json", ""])
def test_a_full_standard_output_gets_one_line(flag):
    with Path("/dev/full").open("w") as full, started(f"info x.npy {flag}", stdout=full) as process:
        log = process.stderr.read()
    assert process.returncode == 1
    assert log == "error: Cannot write to standard output: No space left on device.\n"


@pytest.mark.parametrize("suffix", ["zarr", "parquet", "csv", "npy"])
def test_an_output_that_records_no_kind_is_told_by_its_columns(model, monkeypatch, suffix):
    pd.DataFrame(X).add_prefix("x").assign(label=1).to_csv("labelled.csv", index=False)
    flags = "" if suffix == "npy" else "--top 2 --probabilities"
    with monkeypatch.context() as earlier:  # as releases before 0.3 marked their outputs
        for module in (file_writers, zarr_writer):
            earlier.setattr(module, "mark_of", lambda _: {"written_by": "daskem"})
        run(f"predict m.npz x.npy {flags} --out p.{suffix}")
        run(f"convert x.npy --out c.{suffix}")
        run(f"convert labelled.csv --out l.{suffix}")
    for path in Path().glob(f"?.{suffix}"):
        if path.stem != "x" and suffix in ("csv", "npy"):
            try:
                stamp = os.getxattr(path, "user.daskem")
            except (AttributeError, OSError):
                pytest.skip("This file system has no extended attributes.")
            os.setxattr(path, "user.daskem", stamp.partition(b" ")[2])
    for line in (
        "predict m.npz x.npy --out c",
        "predict m.npz x.npy --out l",
        "convert x.npy --out p",
    ):
        assert "--overwrite" in report_of(f"{line}.{suffix}", 2)["error"]
    run(f"predict m.npz x.npy --out p.{suffix}")
    run(f"convert x.npy --out c.{suffix}")


def test_what_is_written_through_a_cache_is_what_is_read_through_it(tmp_path):
    url = f"simplecache::file://{tmp_path}/m.npz"
    for n_components in (1, 2):
        GaussianMixture(n_components, search=False).fit(X).save(url)
        assert daskem.load(url).n_components == n_components
