"""The pages, in a real browser."""

import math
import re
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from daskem import GaussianMixture, MixtureSearch, fit_name
from daskem.display.dashboard import install_page, page_link
from daskem.display.events import FitStatus, ProgressEvent
from daskem.display.pages import render
from tests.engine.clusters import SHORT, after_each_pass, own_cluster
from tests.helpers import blobs
from tests.notebooks import outputs_of

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:The fit did not converge")]

NAMES = ["<script>alert(1)</script>", "<img src=x onerror=alert(2)>", "$\\frac$ &amp;"]
expect.set_options(timeout=60_000)


def weights_on(card):
    titles = card.locator(".bar").evaluate_all("all => all.map(each => each.title)")
    return [float(title.split()[1]) for title in titles]


def set_memory_pause(fraction, dask_worker):
    dask_worker.memory_manager.memory_pause_fraction = fraction


def test_the_dashboard_shows_paused_workers_as_a_stall_and_then_names_the_winner(page, monkeypatch):
    monkeypatch.setattr("daskem.display.events._STALLED_AFTER_SECONDS", 3)
    frame = pd.DataFrame(blobs(1500)[0], columns=["secret_a", "secret_b", "secret_c"])
    search = MixtureSearch(GaussianMixture(random_state=0), {"n_components": [2, 3, 5]})

    def fit(client):
        with client.as_current(), fit_name(NAMES[1]):
            search.fit(dd.from_pandas(frame, npartitions=2))

    # The scheduler runs in this process, so it has the lower limit for a stall too.
    with own_cluster(1) as client, ThreadPoolExecutor() as pool:
        install_page(client)
        page.goto(page_link(client))
        client.run(set_memory_pause, 1e-9)
        while client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.running)):
            page.wait_for_timeout(50)
        fitting = pool.submit(fit, client)
        try:
            expect(page.locator(".state")).to_have_text("stalled")
            expect(page.locator(".heard")).to_have_text(re.compile(r"from ([5-9]|\d\d) s ago"))
        finally:
            client.run(set_memory_pause, 0.9)
        fitting.result()
        expect(page.locator(".state")).to_have_text("finished")
        expect(page.locator(".title")).to_have_text(NAMES[1])
        expect(page.locator(".winner")).to_contain_text("of 3 candidates: n_components=3, BIC")
        np.testing.assert_allclose(weights_on(page), search.weights_, atol=5e-3)
        assert "secret" not in page.content()
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_a_card_reads_well_without_its_styles_and_svg(page):
    event = ProgressEvent("Mixture", "churn", start_time=0, n_rows=5000, rows_per_second=900)
    for n_passes in (1, 2):
        event = event.after_pass(n_passes, FitStatus("iteration 1", 1, -9 / n_passes, [0.25, 0.75]))
    event = replace(event, elapsed_seconds=65, silent_seconds=2, step="estep", share_done=0.4)
    page.set_content(render("notebook.html", event=event, link=""))
    # JupyterLab's sanitiser drops a style sheet whole, but keeps the text within an SVG.
    page.evaluate("""() => {
        document.querySelectorAll("style").forEach(each => each.remove());
        document.querySelectorAll("svg").forEach(each => each.replaceWith(each.textContent));
    }""")
    assert page.inner_text("body").strip().splitlines() == [
        "churn: running",
        "Mixture · started 1970-01-01 00:00:00 UTC",
        "2 passes in 1 min 5 s · 5,000 rows · 900 rows/s",
        "Iteration 1",
        " 40% of this pass · last heard from 2 s ago",
        "Objective per row: -4.5",
        "Weights: 0.250, 0.750",
    ]


def test_a_long_fit_is_drawn_with_its_true_curve_and_its_end(page):
    t = np.arange(3000)
    values = -np.exp(-t / 5) + 0.3 * np.tanh((t - 2000) / 100)
    event = ProgressEvent("Mixture", start_time=0)
    for n_passes, value in enumerate(values):
        event = event.after_pass(n_passes, FitStatus("", objective=value))
    ended = replace(event, state="converged", end_time=3700)
    page.set_content(render("notebook.html", event=ended, link=""))
    drawn = page.locator("polyline").evaluate("line => [...line.points].map(p => [p.x, p.y])")
    x, y = np.transpose(drawn) / [[340], [90]]
    # The first passes share a few pixels, so there only the end of the rise is compared.
    heights = (values - values.min()) / np.ptp(values)
    np.testing.assert_allclose(np.interp(t[30:] / t[-1], x, 1 - y), heights[30:], atol=0.01)
    assert x[np.argmax(1 - y >= heights[15] - 0.002)] < 30 / t[-1]
    expect(page.locator(".ended")).to_have_text("ended 1970-01-01 01:01:40 UTC")


def test_the_dashboard_follows_a_fit(page, monkeypatch):
    monkeypatch.setattr("daskem.display.events._STALLED_AFTER_SECONDS", math.inf)
    rows, turns = da.from_array(blobs(gap=2)[0], chunks=(1000, 3)), threading.Semaphore(0)
    model = GaussianMixture(3, accelerate=False, **SHORT)

    def fit(client):
        with client.as_current(), after_each_pass(lambda _: turns.acquire(timeout=90)):
            model.fit(rows)

    with own_cluster(2) as client, ThreadPoolExecutor() as pool:
        with client.as_current():
            GaussianMixture(1).fit(rows)
        fitting = pool.submit(fit, client)
        page.goto(client.dashboard_link.replace("status", "daskem"))
        states, card = page.locator(".state"), page.locator(".daskem").first
        expect(states).to_have_text(["running", "converged"])
        for n_passes in (3, 5):
            turns.release(3 if n_passes == 3 else 2)
            expect(card.locator(".pass")).to_have_text(str(n_passes))
            assert len(card.locator("polyline").get_attribute("points").split()) == n_passes - 1
        expect(card).to_contain_text("rows/s")
        turns.release(100)
        fitting.result()
        expect(states).to_have_text(["not converged", "converged"])
        np.testing.assert_allclose(weights_on(card), model.weights_, atol=5e-3)
        expect(card.locator(".ended")).to_be_visible()
    expect(page.locator("#silent")).to_be_visible()


def test_a_notebooks_card_is_redrawn_in_place_during_a_pass(tmp_path):
    cell = """
        import threading, daskem, dask.array as da, numpy as np
        from daskem.display import progress
        redraw, was_redrawn = progress._NotebookCard.redraw, threading.Event()
        def redraw_and_tell(card, event):
            redraw(card, event)
            if event.step:
                was_redrawn.set()
        progress._NotebookCard.redraw = redraw_and_tell
        def read(block):
            assert was_redrawn.wait(60)
            return block
        rows = da.from_array(np.arange(200.0).reshape(-1, 2) % 7)
        rows = rows.map_blocks(read, meta=rows._meta)
        daskem.GaussianMixture(1, verbose=1).fit(rows);
    """
    ((card,),) = outputs_of([textwrap.dedent(cell)], tmp_path)
    assert card.data["text/plain"].startswith("converged: pass")


def test_a_notebook_shows_progress_and_then_the_model_with_names_as_text(page, tmp_path):
    pd.DataFrame(blobs()[0], columns=NAMES).to_parquet(tmp_path / "rows.parquet")
    _, (progress, model), (link,) = outputs_of(
        [
            "import daskem, distributed\n"
            "client = distributed.Client(n_workers=1, dashboard_address='127.0.0.1:0')",
            "daskem.GaussianMixture(3, verbose=1).fit('rows.parquet')",
            "print(client.dashboard_link.replace('status', 'daskem'), end=''); client.shutdown()",
        ],
        tmp_path,
    )
    page.set_content(progress.data["text/html"] + model.data["text/html"])
    expect(page.locator(".state")).to_have_text(["converged"] * 2)
    expect(page.get_by_role("link", name="Dashboard")).to_have_attribute("href", link.text)
    expect(page.locator("polyline")).to_have_count(1)
    expect(page.locator("th")).to_have_text(["component", "weight", *NAMES])
    assert not page.locator("script, img").count()
