import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

from tests.notebooks import executed

EXAMPLES = Path(__file__).parents[2] / "examples"


def each(pattern):
    return pytest.mark.parametrize("path", sorted(EXAMPLES.glob(pattern)), ids=lambda p: p.stem)


@pytest.mark.slow
@each("*.py")
def test_a_script_runs(path, tmp_path):
    done = subprocess.run([sys.executable, path], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout


@pytest.mark.slow
@each("*.ipynb")
def test_a_notebook_runs_and_draws(path, tmp_path):
    for data in EXAMPLES.glob("*.csv"):
        shutil.copy(data, tmp_path)
    outputs = executed(nbformat.read(path, 4), tmp_path)
    assert any("image/png" in output.get("data", ()) for cell in outputs for output in cell)
