"""Where the search for a start runs."""

import time
from unittest.mock import patch

import dask
import dask.array as da
import pytest
from distributed import Event, get_worker

from daskem import GaussianMixture
from daskem.em.initialization.starts import Starts
from daskem.engine import sample_passes
from tests.helpers import bits, blobs


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limit", "value", "is_on_client"),
    [("ROWS", 3000, False), ("ROWS", 3001, True), ("CELLS", 3000, False)],
)
def test_workers_search_for_the_starts_of_many_rows_and_find_the_same(
    limit, value, is_on_client, client, monkeypatch
):
    X = da.from_array(blobs(3000)[0], chunks=1000)
    model = GaussianMixture(3, n_init=2, random_state=0)
    expected = bits(model.fit(X))
    monkeypatch.setattr(sample_passes, f"_MIN_{limit}_OF_REMOTE_SEARCH", value)
    with client.as_current(), patch.object(Starts, "of", wraps=Starts.of) as seeded_here:
        assert bits(model.fit(X)) == expected
    assert seeded_here.called == is_on_client


def search_once_cancelled(X):
    """Wait until the running task is cancelled, and then fit. Say whether the fit has finished."""
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    Event("search started").set()
    while task.state != "cancelled":
        time.sleep(0.01)
    try:
        with dask.config.set(scheduler="synchronous"):
            GaussianMixture(3, random_state=0).fit(X)
        Event("search finished").set()
    finally:
        Event("search ended").set()


@pytest.mark.slow
def test_a_worker_gives_up_a_search_that_is_cancelled(client):
    future = client.submit(search_once_cancelled, blobs(30_000)[0])  # too many rows to stack
    assert Event("search started", client).wait(60)
    future.cancel()
    assert Event("search ended", client).wait(60)
    assert not Event("search finished", client).is_set()
