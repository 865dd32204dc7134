"""--dashboard, --dashboard-address and --name."""

import json
import socket
from urllib.error import HTTPError
from urllib.parse import urljoin, urlsplit
from urllib.request import urlopen

import psutil
import pytest

from daskem.cli.dashboards import DashboardAddress, announce_dashboard
from daskem.cli.outcomes import Outcome
from tests.cli.running import report_of, run, started

FIT = "fit x.zarr -k 3 --seed 0 --out m.npz"


def text_at(url):
    with urlopen(url, timeout=60) as response:
        return response.read().decode()


@pytest.mark.slow
def test_the_commands_own_dashboard_is_on_loopback_and_shows_the_fit_by_name():
    endless = "--tol 0 --max-iter 100000 --no-accelerate"
    with started(f"{FIT} --workers 1 --dashboard --name nightly {endless} --json") as process:
        try:
            link = next(line for line in process.stderr if line.startswith("dashboard")).split()[1]
            next(line for line in process.stderr if line.startswith("[nightly] pass 2,"))
            page = text_at(link)
            assert '"title">nightly<' in page
            assert "x.zarr" not in page
            assert "Dask" in text_at(urljoin(link, "status"))
            for path in ("info/main/logs.html", "json/identity.json", "metrics"):
                with pytest.raises(HTTPError, match="404"):
                    text_at(urljoin(link, path))
            processes = [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
            sockets = [s for each in processes for s in each.net_connections()]
            listening = [s.laddr for s in sockets if s.status == "LISTEN"]
            assert {address.ip for address in listening} == {"127.0.0.1"}
            assert urlsplit(link).port in [address.port for address in listening]
        finally:
            process.terminate()
            output, _ = process.communicate()
    assert json.loads(output)["dashboard"] == link


@pytest.mark.slow
def test_any_command_prints_the_dashboard_of_a_running_scheduler_and_names_its_tasks(client):
    flags = f"--scheduler {client.scheduler.address} --dashboard --quiet --name"
    link = report_of(f"{FIT} {flags} monday")["dashboard"]
    assert '"title">monday<' in text_at(link)
    assert f"dashboard: {link}\n" in run(f"score m.npz x.zarr {flags} tuesday").stderr
    spans = client.run_on_scheduler(
        lambda dask_scheduler: [s.name for s in dask_scheduler.extensions["spans"].spans.values()]
    )
    assert {("daskem", "GaussianMixture.fit", "monday"), ("daskem", "tuesday")} <= set(spans)


@pytest.mark.parametrize(
    ("text", "address", "is_loopback"),
    [
        ("8787", "127.0.0.1:8787", True),
        (":8787", "127.0.0.1:8787", True),
        ("localhost:0", "localhost:0", True),
        ("0.0.0.0:8787", "0.0.0.0:8787", False),
        ("node-7:80", "node-7:80", False),
    ],
)
def test_an_address_is_on_loopback_unless_it_names_another_host(text, address, is_loopback):
    parsed = DashboardAddress.parse(text)
    assert (str(parsed), parsed.is_loopback) == (address, is_loopback)


def test_an_open_address_and_a_scheduler_without_pages_give_warnings():
    class WithoutPages:
        def run_on_scheduler(self, _):
            return False

    outcome = Outcome(verbose=False)
    announce_dashboard(WithoutPages(), DashboardAddress.parse("0.0.0.0:0"), outcome)
    assert outcome.report == {"dashboard": None}
    assert "has no login" in outcome.warnings[0]
    assert "serves no web pages" in outcome.warnings[1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--dashboard", "Add --workers N"),
        ("--dashboard-address 8787", "applies only to the cluster that --workers starts"),
        ("--workers 1 --dashboard-address 70000", "must be a port"),
        ("--workers 1 --dashboard-address localhost", "must be a port"),
        ("--name=", "--name must be text"),
    ],
)
def test_bad_flags(flags, message):
    assert message in report_of(f"{FIT} {flags}", 2)["error"]


def test_a_host_that_is_not_this_machines(monkeypatch):
    def refuse(_):
        raise OSError("Cannot assign requested address")

    monkeypatch.setattr("socket.create_server", refuse)
    error = report_of(f"{FIT} --workers 1 --dashboard-address 127.0.0.1:0", 2)["error"]
    assert "cannot listen there" in error


@pytest.mark.slow
def test_a_port_that_is_in_use_gives_a_warning_and_another_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with started(f"{FIT} --workers 1 --dashboard-address localhost:{port} --json") as process:
            report = json.loads(process.communicate()[0])
    link = urlsplit(report["dashboard"])
    assert (report["exit_code"], link.hostname) == (0, "localhost")
    assert link.port != port
    assert f"Port {port} is already in use" in report["warnings"][0]
