"""No output shows the credentials of a URL, and no copy of rows is more open than they are."""

import base64
import functools
import http.server
import os
import stat
import threading
import traceback
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_html_repr

import daskem
from daskem import GaussianMixture, MixtureSearch
from daskem.io.atomic import OWNER_ONLY, atomic_write
from daskem.io.paths import FilePath
from daskem.redaction import redact, without_credentials
from tests.cli.running import X, report_of, run

# The tests' tracebacks quote their source, so they name these and do not spell them.
PASSWORD, SIGNATURE = "hunter2-hush", "sig-hush/abc%2B"
HEADER = base64.b64encode(f"me:{PASSWORD}".encode()).decode()


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:pw@host/x.csv", "https://host/x.csv"),
        ("https://token@host:8443/x.csv?sig=a/b&se=1", "https://host:8443/x.csv"),
        ("https://host/x.csv?token#more", "https://host/x.csv"),
        ("ftp://me@work.org:p@ss@host/x.csv", "ftp://host/x.csv"),
        ("s3://KEY:se/cr+et@bucket/x.csv", "s3://bucket/x.csv"),
        ("az://box/x.csv?sv=1&sig=abc", "az://box/x.csv"),
        ("zip://x.csv::https://me:pw@host/x.zip?sig=abc", "zip://x.csv::https://host/x.zip"),
    ],
)
def test_a_label_leaves_credentials_out(url, shown):
    assert without_credentials(url) == shown
    text = redact(f"Cannot read ('{url}').")
    assert text.replace("***@", "").replace("?***", "") == f"Cannot read ('{shown}')."


@pytest.mark.parametrize(
    "url",
    [
        "s3://bucket/part-?.csv",
        "http://host:80/a@b.csv",
        "zip://a.csv::s3://b/v@1.zip",
        "a:b@c?d=e",
    ],
)
def test_globs_ports_and_names_are_no_credentials(url):
    assert without_credentials(url) == redact(url) == url


@pytest.fixture
def host():
    """Serve the test's folder. Paths under /denied, and files beside a `.denied` one, get a 403."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def send_head(self):
            if "denied" in self.path or os.path.exists(self.translate_path(self.path) + ".denied"):  # noqa: PTH110
                return self.send_error(403)
            return super().send_head()

    handler = functools.partial(Handler, directory=Path.cwd())
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(
    params=[
        "http://me:{password}@{host}/{name}",
        "http://{host}/{name}?signature={signature}",
        "simplecache::http://me:{password}@{host}/{name}?signature={signature}",
    ]
)
def url(request, host):
    secrets = {"password": PASSWORD, "signature": SIGNATURE}
    return lambda name: request.param.format(host=host, name=name, **secrets)


def assert_clean(text):
    assert "hush" not in text
    assert HEADER not in text


def assert_fails_cleanly(call):
    with pytest.raises((OSError, ValueError, NotImplementedError)) as caught:
        call()
    assert_clean("".join(traceback.format_exception(error := caught.value)))
    while error is not None:
        assert_clean(f"{error} {error!r}")
        error = error.__cause__ or error.__context__


def test_no_command_prints_a_secret(url):
    GaussianMixture(3, search=False).fit(X).save("m.npz")
    lines = {
        f"score {url('absent.npz')} x.csv": 1,
        f"score {url('x.csv')} x.csv": 1,
        f"score m.npz {url('denied.csv')}": 3,
        f"fit {url('x.csv')} -k 3 --out y.npz --weights absent": 3,
        f"fit x.csv -k 3 --out y.npz --spec {url('denied.toml')}": 2,
        f"fit x.csv -k 3 --out {url('y.npz')}": 2,
        f"fit x.csv -k 3 --out y.npz --checkpoint {url('fit.ckpt')}": 2,
        f"fit x.csv -k {url('x.csv')} --out y.npz": 2,
        f"info m.npz {url('x.csv')}": 2,
        f"info {url('x.csv')}": 0,
    }
    for line, status in lines.items():
        assert_clean(run(f"{line} --json", status).output)


def test_no_file_holds_a_secret(url):
    assert_clean(run(f"fit {url('x.csv')} -k 2 --no-search --out m.npz --checkpoint c").output)
    assert_clean(run(f"convert {url('x.csv')} --out y.parquet").output)
    for name in ("m.npz", "c", "y.parquet"):
        assert b"hush" not in Path(name).read_bytes()


def test_no_error_in_python_shows_a_secret_or_was_raised_from_one_that_does(url):
    model = GaussianMixture(1).fit(X)
    for name in ("absent", "denied"):
        assert_fails_cleanly(lambda name=name: daskem.load(url(f"{name}.npz")))
        assert_fails_cleanly(lambda name=name: daskem.read(url(f"{name}.parquet")))
    assert_fails_cleanly(lambda: daskem.read(url("x.csv"), format="parquet"))
    assert_fails_cleanly(lambda: daskem.read(Path(url("x.csv"))))
    assert_fails_cleanly(lambda: model.save(url("m.npz")))
    assert_fails_cleanly(lambda: model.assign(X).save(url("y.csv")))
    assert_fails_cleanly(lambda: run(f"score {url('denied.npz')} x.csv --debug"))


def test_a_signature_that_expires_before_a_lazy_read(host, monkeypatch):
    monkeypatch.setattr("daskem.engine.retries._PAUSES", ())
    table = daskem.read(f"http://me:{PASSWORD}@{host}/x.npy?signature={SIGNATURE}")
    labels = GaussianMixture(1).fit(X).predict(table)
    assert_clean(f"{table!r} {table.blocks!r} {table.sources!r} {dict(labels.dask)!r}")
    Path("x.npy.denied").touch()
    assert_fails_cleanly(labels.compute)


def test_storage_options_stay_out_of_errors(host):
    options = {"headers": {"X-Api-Token": f"token-{PASSWORD}"}}
    table = daskem.read(f"http://{host}/x.npy", storage_options=options)
    Path("x.npy.denied").touch()
    assert_fails_cleanly(lambda: da.compute(table.to_dask_array()))


@pytest.mark.slow
def test_keys_that_s3_takes_for_a_bucket(s3):
    for secret in (PASSWORD, f"hush/{PASSWORD}"):
        url = f"s3://KEY:{secret}@bucket/x.csv"
        with pytest.raises(Exception, match=r"Invalid bucket|does not exist") as caught:
            daskem.read(url, storage_options=s3[0].storage_options)
        assert_clean("".join(traceback.format_exception(caught.value)))


def test_a_schedulers_address():
    line = f"fit x.csv -k 2 --out m.npz --scheduler nope://me:{PASSWORD}@127.0.0.1:1"
    assert_clean(run(line, 1).output)


def test_no_repr_shows_a_checkpoints_secret_and_clones_keep_it():
    url = f"sftp://me:{PASSWORD}@host/fit.ckpt"
    model = GaussianMixture(2, checkpoint=url)
    search = MixtureSearch(model, {"n_components": [1, 2]}, checkpoint=url)
    for each in (model, search, make_pipeline(model)):
        assert_clean(f"{each!r} {each.get_params()} {estimator_html_repr(each)}")
    assert "sftp://host/fit.ckpt" in repr(model)
    assert clone(model).checkpoint == url


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def test_only_its_owner_can_read_a_checkpoint_and_the_model_holds_no_row(usual_umask):
    rows = np.random.default_rng(0).normal(size=(500, 2))
    np.save("rows.npy", rows)
    for _ in ("new", "finished, and open to all"):
        run("fit rows.npy -k 2 --no-search --out m.npz --checkpoint c")
        assert (mode("c"), mode("m.npz")) == (0o600, 0o644)
        Path("c").chmod(0o644)
    assert not any(value.tobytes() in Path("m.npz").read_bytes() for value in rows.flat)


@pytest.mark.parametrize(("old", "allowed"), [(0o755, OWNER_ONLY), (0o700, 0o777)])
def test_a_draft_is_as_private_as_its_output_will_be(usual_umask, old, allowed):
    Path("out").touch(old)
    with atomic_write(FilePath.of("out"), allowed=allowed) as draft:
        assert mode(draft.path) & 0o077 == 0
    assert mode("out") == 0o700


@pytest.mark.parametrize(("source", "copy"), [(0o600, 0o600), (0o640, 0o640), (0o444, 0o644)])
def test_a_copy_of_rows_is_closed_to_those_who_cannot_read_them(usual_umask, source, copy):
    Path("days").mkdir()
    pd.read_csv("x.csv").assign(id=range(len(X))).to_parquet("days/1.parquet")
    run("fit days -k 2 --no-search --exclude id --out m.npz")
    Path("days/1.parquet").chmod(source)
    run("convert days/*.parquet --out y.parquet")
    run("convert days --out y.zarr")
    run("predict m.npz days/1.parquet --keys id --out keyed.csv")
    assert mode("y.parquet") == mode("keyed.csv") == mode("y.zarr") & 0o666 == copy
    assert report_of("predict m.npz days --out labels.csv")["n_rows"] == len(X)
    assert mode("labels.csv") == 0o644
