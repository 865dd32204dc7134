import re
import time
from dataclasses import replace
from types import SimpleNamespace
from urllib.error import HTTPError
from urllib.request import urlopen

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client

from daskem import GaussianMixture, MixtureSearch, SoftKMeans
from daskem.display.curves import MAX_POINTS
from daskem.display.dashboard import DashboardFeed, DashboardPlugin, page_link
from daskem.display.events import FitStatus, ProgressEvent
from daskem.display.monitor import monitor_fit
from daskem.display.pages import render
from daskem.errors import DataError
from daskem.preprocessing import Standardize
from tests.engine.clusters import after_each_pass
from tests.helpers import bits, blobs

ROWS = da.from_array(blobs()[0], chunks=(1000, 3))


def page_of(client):
    with urlopen(page_link(client)) as response:
        return response.read().decode()


def latest(client):
    return re.search(r'"title">(.*?)<.*?"state .*?">(.*?)<', page_of(client), re.S).groups()


@pytest.mark.slow
def test_the_page_tells_how_each_fit_ended(client):
    def interrupt(_):
        raise KeyboardInterrupt

    with client.as_current():
        SoftKMeans(3).fit(ROWS)
        assert latest(client) == ("SoftKMeans", "converged")
        MixtureSearch(GaussianMixture(), {"n_components": [2, 3, 4]}).fit(ROWS)
        assert latest(client) == ("MixtureSearch", "finished")
        with pytest.raises(DataError):
            GaussianMixture(3).fit(ROWS * np.inf)
        assert latest(client) == ("GaussianMixture", "failed with DataError")
        with pytest.raises(DataError):
            SoftKMeans(3, preprocess=Standardize()).fit(ROWS * np.inf)
        assert latest(client) == ("SoftKMeans", "failed with DataError")
        GaussianMixture(3).fit(ROWS).partial_fit(ROWS)
        assert latest(client) == ("GaussianMixture", "updated")
        with pytest.raises(KeyboardInterrupt), after_each_pass(interrupt):
            GaussianMixture(3).fit(ROWS)
        assert latest(client) == ("GaussianMixture", "interrupted")


def test_a_fit_whose_client_has_gone_is_no_longer_running(client, cluster):
    with Client(cluster, set_as_default=False) as other:
        DashboardFeed(other).redraw(ProgressEvent("Mixture"))
        assert latest(client) == ("Mixture", "running")
    for _ in range(100):
        if "state running" not in page_of(client):
            break
        time.sleep(0.1)
    assert latest(client) == ("Mixture", "lost its client")
    assert 'class="ended"' in page_of(client).split('"title">')[1]


@pytest.mark.slow
@pytest.mark.parametrize("broken", ["start", "log_event", "register_plugin"])
def test_a_broken_page_changes_no_fit(broken, client, monkeypatch):
    def fail(*_):
        raise RuntimeError("broken")

    expected = bits(GaussianMixture(3, random_state=0).fit(ROWS))
    monkeypatch.setattr(DashboardPlugin, "name", "broken")
    monkeypatch.setattr(
        DashboardPlugin if hasattr(DashboardPlugin, broken) else Client, broken, fail
    )
    with client.as_current():
        assert bits(GaussianMixture(3, random_state=0).fit(ROWS)) == expected
    client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.plugins.pop("broken", 0) and 0)


def test_each_fit_is_one_span_of_tasks_with_readable_names(client):
    def spans(dask_scheduler):
        actual = dask_scheduler.extensions["spans"].spans.values()
        return {s.id: (s.name, {g.prefix.name for g in s.groups}) for s in actual if s.groups}

    before = client.run_on_scheduler(spans)
    with client.as_current():
        for _ in range(2):
            GaussianMixture(3, preprocess=Standardize()).fit(ROWS)
    new = [each for key, each in client.run_on_scheduler(spans).items() if key not in before]
    assert [name for name, _ in new] == [("daskem", "GaussianMixture.fit")] * 2
    assert {"daskem-prepare", "daskem-survey", "daskem-estep"} <= new[0][1]


def test_what_the_scheduler_keeps_is_bounded():
    plugin, event = DashboardPlugin(), ProgressEvent("long")
    for n_passes in range(2000):
        event = event.after_pass(n_passes, FitStatus("", 0, n_passes, np.arange(100) / 4950))
    assert len(event.curve) <= MAX_POINTS
    assert (event.curve[0], event.curve[-1]) == ((0, 0), (1999, 1999))
    assert [number for number, _ in event.weights] == list(range(36, 100))
    for each in [
        event,
        *(ProgressEvent(str(i), end_time=i + 1, state="converged") for i in range(50)),
    ]:
        plugin.log_event("daskem", vars(each) | {"client": "one"})
    assert [each.title for each in plugin.fits()] == ["long", *map(str, range(49, 29, -1))]
    assert "the largest of 100" in render("dashboard.html", fits=plugin.fits())


def test_a_fit_whose_client_falls_silent_looks_stalled_and_an_ended_one_does_not(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 1000.0)
    monkeypatch.setattr("daskem.display.dashboard.time", clock)
    plugin = DashboardPlugin()
    frozen = ProgressEvent("frozen", start_time=0, elapsed_seconds=10, silent_seconds=2)
    running = ProgressEvent("done", start_time=0, elapsed_seconds=3)
    ended = replace(running, state="converged", end_time=3)
    for event in (frozen, ended, running):  # the last one arrives late
        plugin.log_event("daskem", vars(event) | {"client": "one"})
    assert [each.shown_state for each in plugin.fits()] == ["running", "converged"]
    clock.monotonic = lambda: 1100.0
    shown = [(each.shown_state, each.elapsed_seconds) for each in plugin.fits()]
    assert shown == [("stalled", 110), ("converged", 3)]
    assert "last heard from 1 min 42 s ago" in render("dashboard.html", fits=plugin.fits())
    plugin.remove_client(None, "one")
    page = render("dashboard.html", fits=plugin.fits())
    assert re.findall(r"ended 1970-01-01 (\S+)", page) == ["00:01:50", "00:00:03"]


def test_a_scheduler_that_is_to_serve_no_pages_does_not_serve_this_one():
    local = {"processes": False, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set({"distributed.scheduler.http.routes": []}),
        Client(n_workers=1, protocol="tcp://", **local) as client,
    ):
        GaussianMixture(3).fit(ROWS)
        with pytest.raises(HTTPError, match="404"):
            page_of(client)


def test_rounding_is_drawn_as_a_level_line():
    event = (
        ProgressEvent("")
        .after_pass(1, FitStatus("", 0, -5.2))
        .after_pass(2, FitStatus("", 1, -5.2 + 1e-9))
    )
    assert 'points="0.0,0.0 340.0,0.0"' in render("dashboard.html", fits=[event])


def test_a_client_gets_the_workers_counts_only_while_one_of_its_fits_runs(client):
    def is_subscribed():
        client.submit(int, pure=False).result()  # which follows any change in the same stream
        return client.id in client.run_on_scheduler(
            lambda dask_scheduler: list(dask_scheduler._broker._topics["daskem-work"].subscribers)
        )

    with client.as_current():
        with monitor_fit("first", verbose=False):
            with monitor_fit("second", verbose=False):
                assert is_subscribed()
            assert is_subscribed()
        assert not is_subscribed()
