"""A function is applied to many items on the active scheduler."""

import os
import threading
from functools import partial
from operator import add

import dask
import pytest

from daskem.engine.cancellation import CancelToken
from daskem.engine.maps.items import map_items
from daskem.errors import DataError


@pytest.mark.parametrize("concurrency", [1, 4])
@pytest.mark.parametrize("n_items", [0, 1, 101])
def test_results_keep_the_order_of_the_items(n_items, concurrency):
    results = map_items(partial(add, 10), range(n_items), label="add", concurrency=concurrency)
    assert results == list(range(10, 10 + n_items))


def test_workers_do_all_but_tiny_jobs(client):
    def process_of(item):
        return os.getpid()

    with client.as_current():
        assert os.getpid() not in map_items(process_of, range(20), label="ask")
        assert map_items(process_of, range(2), label="ask", is_tiny=True) == [os.getpid()] * 2


def test_only_the_item_that_failed_is_tried_again():
    calls = []

    def fail_once_at_three(item):
        calls.append(item)
        if item == 3 and calls.count(3) == 1:
            raise OSError("connection reset")
        return item

    assert map_items(fail_once_at_three, range(40), label="read") == list(range(40))
    assert sorted(calls) == sorted([*range(40), 3])


def test_after_an_error_no_task_starts_on_a_further_item(monkeypatch):
    both_running = threading.Barrier(2)
    is_closed = threading.Event()
    calls = []
    close = CancelToken.close

    def close_and_tell(token):
        token._is_closed = True
        is_closed.set()
        close(token)

    def fail_first(item):
        calls.append(item)
        is_first = both_running.wait(60) == 0
        if is_first:
            raise DataError("faulty")
        is_closed.wait(60)

    monkeypatch.setattr(CancelToken, "close", close_and_tell)
    with dask.config.set(num_workers=2), pytest.raises(DataError, match="faulty"):
        map_items(fail_first, range(80), label="read")
    assert len(calls) == 2


def test_an_error_shows_no_credentials():
    def fail(url):
        raise MemoryError(f"while reading {url}")

    with pytest.raises(MemoryError, match=r"s3://\*\*\*@bucket/a"):
        map_items(fail, ["s3://user:hunter2222@bucket/a"], label="read")


def test_what_the_results_of_a_task_share_is_sent_once(client):
    shared = list(range(100))
    with client.as_current():
        results = map_items(
            lambda item: {"item": item, "shared": shared}, range(200), label="share"
        )
    assert len({id(result["shared"]) for result in results}) <= 8  # the tasks for two threads
