"""The commands, run in this process and as a user would."""

import json
import subprocess
import sys

import numpy as np
from typer.testing import CliRunner

from daskem.cli.app import app
from tests.helpers import blobs

X = np.abs(blobs(gap=6)[0] + 5).round()


def run(line, status=0):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def report_of(line, status=0):
    return json.loads(run(f"{line} --json", status).stdout)


def started(line, module="daskem", **options):
    command = [sys.executable, "-m", module, *line.split()]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, text=True, **pipes | options)
