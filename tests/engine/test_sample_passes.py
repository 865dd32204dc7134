"""Where the search for a start runs."""

import time

import dask
import dask.array as da
import pytest
from distributed import Event, get_worker

from daskem import GaussianMixture
from daskem.engine import sample_passes
from tests.helpers import bits, blobs


@pytest.mark.slow
@pytest.mark.parametrize(("min_rows", "is_on_client"), [(3000, False), (3001, True)])
def test_workers_search_for_the_starts_of_many_rows_and_find_the_same(
    min_rows, is_on_client, client, monkeypatch
):
    X = da.from_array(blobs(3000)[0], chunks=1000)
    model = GaussianMixture(3, n_init=2, random_state=0)
    expected = bits(model.fit(X))
    searches_here = []
    open_rows = sample_passes._open_rows

    def counting_open(*arguments):
        searches_here.append(arguments)
        return open_rows(*arguments)

    monkeypatch.setattr(sample_passes, "_open_rows", counting_open)
    monkeypatch.setattr(sample_passes, "_MIN_ROWS_OF_REMOTE_SEARCH", min_rows)
    with client.as_current():
        assert bits(model.fit(X)) == expected
    assert bool(searches_here) == is_on_client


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
    future = client.submit(search_once_cancelled, blobs(3000)[0])
    assert Event("search started", client).wait(60)
    future.cancel()
    assert Event("search ended", client).wait(60)
    assert not Event("search finished", client).is_set()
