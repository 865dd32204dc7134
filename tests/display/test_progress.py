"""What the displays are told during a fit, and what a log and a terminal make of it."""

import io
import re
import sys
import threading
import time
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import daskem
from daskem import GaussianMixture, Mixture, MixtureSearch, families, fit_name
from daskem.display.events import ProgressEvent
from daskem.display.pages import render
from daskem.display.progress import Display, progress_display
from daskem.engine.maps.items import map_items
from daskem.engine.work_meter import (
    WorkMeter,
    counted_background_step,
    counted_step,
    measuring_work,
    note_work,
    receiving_counts,
)
from daskem.errors import ArgumentError
from daskem.preprocessing import Standardize
from tests.helpers import bits, blobs

X = blobs(1200)[0]


class Recorder(Display):
    def __init__(self):
        self.events = []
        self.on_event = lambda event: None

    def redraw(self, event):
        self.events.append(event)
        self.on_event(event)


@pytest.fixture
def shown(monkeypatch):
    recorder = Recorder()
    monkeypatch.setattr("daskem.display.monitor._SECONDS_BETWEEN_REDRAWS", 0.02)
    monkeypatch.setattr("daskem.display.monitor.progress_display", lambda *_: nullcontext(recorder))
    return recorder


def wait_for(gate):
    deadline = time.monotonic() + 60
    while not gate.exists():
        assert time.monotonic() < deadline, "No display saw the expected progress."
        time.sleep(0.01)


def read_last_after(gate, block, block_id=None):
    if block_id[0] == 3:
        wait_for(gate)
    return block


@pytest.mark.parametrize("where", ["threads", pytest.param("client", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"cache": False}, "75% of this pass"),
        ({"cache": False, "preprocess": Standardize()}, "75% of this pass"),
        ({"cache": True}, "75% of the rows cached"),
    ],
)
def test_a_read_that_hangs_shows_how_far_it_got_and_then_a_stall(
    where, settings, expected, shown, request, tmp_path, monkeypatch
):
    monkeypatch.setattr("daskem.engine.devices.cpu.Device.leaf_rows", lambda *_: 300)
    monkeypatch.setattr("daskem.display.events._STALLED_AFTER_SECONDS", 0.1)
    gate = tmp_path / "open"
    plain = da.from_array(X, chunks=(300, 3))
    rows = plain.map_blocks(partial(read_last_after, gate), meta=plain._meta)
    shown.on_event = lambda e: e.is_stalled and e.step_progress == expected and gate.touch()
    model = GaussianMixture(3, random_state=0, search=False, **settings)
    calm = bits(model.fit(plain))
    with request.getfixturevalue(where).as_current() if where == "client" else nullcontext():
        model.set_params(verbose=1).fit(rows)
    assert bits(model) == calm
    last = shown.events[-1]
    assert last.shown_state == "converged"
    assert last.end_time - last.start_time >= 0.1


def work_until(gate, _):
    while not gate.exists():
        note_work()
        time.sleep(0.01)


@pytest.mark.slow
def test_a_long_task_on_a_worker_is_heard_from_while_it_works(client, tmp_path):
    gate, signs = tmp_path / "open", []
    meter = WorkMeter(on_work=lambda: signs.append(1) or (len(signs) == 3 and gate.touch()))
    giving_up = threading.Timer(60, gate.touch)
    giving_up.start()
    with client.as_current(), receiving_counts(client), measuring_work(meter):
        map_items(partial(work_until, gate), [0], label="search")
    giving_up.cancel()
    assert len(signs) > 3


def test_a_pass_takes_over_from_caching_and_counts_only_its_own_rows():
    meter = WorkMeter()
    with measuring_work(meter):
        counted_background_step("keep", 10).add(5)
        with counted_step("estep", 10) as counter:
            assert meter.progress() == ("keep", 0.5)
            counter.add(2)
            with counted_step("files", 1) as inner:
                inner.add(1)
            assert meter.progress() == ("estep", 0.2)
            counter.add(20)  # as when tasks are run again
            assert meter.progress() == ("estep", 1)
    assert meter.progress() == ("", 0)


@pytest.mark.parametrize("settings", [{}, {"subsample": 0.5}, {"criterion": "heldout"}])
def test_a_finished_search_shows_and_names_its_winner(settings, shown):
    grid = {"n_components": [2, 3, 5], "covariance_type": ["full"]}
    search = MixtureSearch(GaussianMixture(random_state=0), grid, verbose=1, **settings).fit(X)
    last = shown.events[-1]
    assert search.best_params_["n_components"] == 3
    assert last.winner.startswith("winner of 3 candidates: covariance_type=full, n_components=3, ")
    assert float(last.winner.split()[-1].replace(",", "")) == pytest.approx(search.best_score_)
    np.testing.assert_allclose([w for _, w in last.weights], search.weights_, atol=5e-3)
    assert last.curve[-1][1] == pytest.approx(search.lower_bound_, abs=1e-3)
    assert (last.state, last.subject) == ("finished", "the winner")


def test_a_winner_is_named_without_the_columns_of_its_family(shown):
    frame = pd.DataFrame(X, columns=["secret_a", "secret_b", "secret_c"])
    parts = [{tuple(frame): families.Gaussian(kind)} for kind in ("spherical", "full")]
    choices = list(map(families.Product, parts))
    model = Mixture(choices[0], 3, random_state=0)
    search = MixtureSearch(model, {"family": choices}, verbose=1).fit(frame)
    page = render("dashboard.html", fits=shown.events)
    assert f"family=Product (choice {search.best_index_ + 1} of 2)" in page
    assert "secret" not in page


def test_a_name_starts_each_line_and_changes_no_file(tmp_path, capsys):
    model = GaussianMixture(3, random_state=0, verbose=1, checkpoint=tmp_path / "fit.ckpt")
    with fit_name("first\nname"):
        model.fit(X).save(tmp_path / "model.npz")
    lines = capsys.readouterr().err.splitlines()
    assert lines
    assert all(line.startswith("[first name] pass ") for line in lines)
    with fit_name("second"):
        model.fit(X)
    assert capsys.readouterr().err.startswith("[second] resuming after pass")
    unnamed = GaussianMixture(3, random_state=0, verbose=1).fit(X)
    assert capsys.readouterr().err.startswith("pass ")
    assert bits(model) == bits(unnamed) == bits(daskem.load(tmp_path / "model.npz"))


@pytest.mark.parametrize("name", ["", " ", None, 3, "x" * 101, "\x1b[2J"])
def test_a_name_that_cannot_be_shown_is_refused(name):
    with pytest.raises(ArgumentError, match="1 to 100 printable characters"), fit_name(name):
        pass


WORKING = ProgressEvent("Mixture", step="estep", share_done=0.4)
STALLED = replace(WORKING, silent_seconds=45)
WON = replace(WORKING, state="finished", winner="winner of 2 candidates")


def test_a_log_tells_of_a_stall_of_a_long_pass_and_of_a_winner(capsys, monkeypatch):
    with progress_display(True, interval=10) as display:
        for event in (WORKING, STALLED, STALLED, WORKING, WORKING):
            display.redraw(event)
        monkeypatch.setattr("daskem.display.progress._SECONDS_BETWEEN_LINES_IN_PASS", 0)
        display.redraw(replace(WORKING, share_done=0.9))
        display.redraw(WON)
    assert capsys.readouterr().err.splitlines() == [
        "stalled: 40% of this pass, last heard from 45 s ago",
        "running: 40% of this pass, last heard from 0 s ago",
        "running: 90% of this pass, last heard from 0 s ago",
        "winner of 2 candidates",
    ]


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_narrow_terminal_shows_the_share_and_a_stall_on_one_line(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    with fit_name("[red]"), progress_display(True) as display:
        display.log("pass 3, " + "and so on, " * 20)
        display.redraw(WON)
        display.redraw(STALLED)
    text = re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", terminal.getvalue())
    assert "[[red]] winner of 2 candidates\n" in text
    assert re.search(r" 40% stalled, last heard from 45 s ago; \[\[red\]\] pass 3.*…\n", text)


@pytest.mark.parametrize("broken", ["after_pass", "redraw", "__enter__", "__exit__"])
def test_a_display_that_fails_changes_no_fit(broken, monkeypatch):
    calls = []

    def fail(*_):
        calls.append(broken)
        raise BrokenPipeError

    methods = {"__enter__": lambda self: self, "__exit__": lambda *_: None, broken: fail}
    display = type("Broken", (Display,), methods)()
    monkeypatch.setattr("daskem.display.monitor.progress_display", lambda *_: display)
    model = GaussianMixture(3, random_state=0)
    assert bits(model.fit(X)) == bits(model.set_params(verbose=1).fit(X))
    assert calls
    assert "daskem-progress" not in [thread.name for thread in threading.enumerate()]
