import uuid

import fsspec
import pytest


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def bucket(s3, monkeypatch):
    """The URL of an empty folder on a real S3 server. Its listings are cached, as by default."""
    options = s3[0].storage_options | {"use_listings_cache": True}
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setitem(fsspec.config.conf, "s3", options)
    return "s3://bucket/out"


@pytest.fixture(params=["file", pytest.param("s3", marks=pytest.mark.slow)])
def shared(request, tmp_path):
    """An empty folder that other processes can reach."""
    return request.getfixturevalue("bucket") if request.param == "s3" else f"{tmp_path}/out"


@pytest.fixture
def in_memory():
    """An empty folder that no other process can reach."""
    yield (url := f"memory://{uuid.uuid4().hex}")
    if (fs := fsspec.filesystem("memory")).exists(url):
        fs.rm(url, recursive=True)
