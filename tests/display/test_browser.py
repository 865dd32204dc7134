"""The pages, in a real browser."""

import threading
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from daskem import GaussianMixture
from tests.cli.running import run
from tests.engine.clusters import SHORT, after_each_pass, own_cluster
from tests.helpers import blobs
from tests.notebooks import outputs_of

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:The fit did not converge")]

NAMES = ["<script>alert(1)</script>", "<img src=x onerror=alert(2)>", "$\\frac$ &amp;"]
expect.set_options(timeout=60_000)


def test_the_dashboard_follows_a_fit(page, monkeypatch):
    monkeypatch.setattr("daskem.display.progress._MIN_SECONDS_BETWEEN_EVENTS", 0)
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
        shown = [float(each.split()[1]) for each in card.locator("rect").all_text_contents()]
        np.testing.assert_allclose(shown, model.weights_, atol=5e-3)
    expect(page.locator("#silent")).to_be_visible()


def test_a_report_shows_its_pictures_and_names_as_text(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(blobs()[0], columns=NAMES).to_parquet("rows.parquet")
    run("select rows.parquet -k 2-4 --seed 0 --out model.npz")
    run(f"report model.npz rows.parquet --out report.html --title {NAMES[0]}")
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator("h1")).to_have_text(NAMES[0])
    expect(page.locator("table").first.locator("th")).to_have_text(["component", "weight", *NAMES])
    widths = page.locator("img").evaluate_all("all => all.map(each => each.naturalWidth)")
    assert len(widths) == 5
    assert min(widths) > 500
    assert not page.locator("script").count()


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
