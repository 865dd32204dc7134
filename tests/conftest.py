import os
import signal

import numpy as np
import pytest
from distributed import Client, LocalCluster
from hypothesis import Phase, settings

from tests.helpers import force_backend, has_gpu

# Shrinking a failure of a whole fit takes minutes.
PHASES = Phase.explicit, Phase.generate
settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, phases=PHASES
)
settings.load_profile("seeded")
# A shell's background job ignores SIGINT, and so would the tests of Ctrl-C and their children.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs CuPy and an NVIDIA GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(params=["plain", pytest.param("compiled", marks=pytest.mark.slow)])
def either_backend(request, monkeypatch):
    """Run jobs of any size in NumPy, and then on the compiled kernels."""
    force_backend(monkeypatch, request.param)


@pytest.fixture
def compiled_backend(monkeypatch):
    force_backend(monkeypatch, "compiled")


@pytest.fixture
def xp(device):
    """NumPy or CuPy."""
    return np if device == "cpu" else pytest.importorskip("cupy")


@pytest.fixture(scope="session")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": "4GB"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    """A client of two real worker processes. daskem uses it only inside `client.as_current()`."""
    with Client(cluster, set_as_default=False) as client:
        client.wait_for_workers(2)
        yield client


@pytest.fixture
def s3():
    """A real S3 server, and the environment that leads to it."""
    import s3fs
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    url = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    fs = s3fs.S3FileSystem(
        endpoint_url=url, key="test", secret="hush-hush", use_listings_cache=False
    )
    fs.mkdir("bucket")
    keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "hush-hush"}
    yield fs, os.environ | keys | {"AWS_ENDPOINT_URL": url, "AWS_EC2_METADATA_DISABLED": "true"}
    fs.rm("bucket", recursive=True)  # the servers of one process share their objects
    server.stop()
