"""The manual's examples run as they stand, and print what the pages show.

Each page gets a new process, in a folder that holds only the data in `examples/`. With the
environment variable UPDATE_MANUAL=1, the pages' outputs and pictures are written anew instead.
"""

import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.docs import pages


def as_parameter(page):
    name = page.relative_to(pages.ROOT).with_suffix("").as_posix().removeprefix("docs/")
    return pytest.param(page, id=name, marks=[pytest.mark.gpu] if page.stem == "gpu" else [])


@pytest.mark.slow
@pytest.mark.parametrize("page", [as_parameter(p) for p in pages.PAGES if pages.examples_of(p)])
def test_the_examples_of_a_page_run_and_print_what_it_shows(page, tmp_path, request):
    (tmp_path / "examples").mkdir()
    for data in (pages.ROOT / "examples").glob("*.csv"):
        shutil.copy(data, tmp_path / "examples")
    uses_s3 = any("s3://" in example["code"] for example in pages.examples_of(page))
    env = request.getfixturevalue("s3")[1] if uses_s3 else os.environ
    path = f"{Path(sys.executable).parent}:{env['PATH']}"
    results = pages.run(page, tmp_path, {**env, "MPLBACKEND": "agg", "COLUMNS": "88", "PATH": path})
    if os.environ.get("UPDATE_MANUAL"):
        pages.update(page, results)
        return
    for result in results:
        shown = result.example["output"]
        assert shown is None or pages.matches(shown, result.printed), result.printed


@pytest.mark.parametrize(
    ("shown", "printed", "expected"),
    [
        ("[0.36 0.64]\n", "[0.356  0.644]", True),
        ("[ 2.0 -1.0]", "[2. -1.01]", True),
        ("a  b\n────\n1,130.26  x\n", "a b\n──────\n1,130.27 x", True),
        ("took ... s\n...\nend", "took 3.2 s\nmore\nlines\nend", True),
        ("[0.36 0.64]", "[0.64 0.36]", False),
        ("1e-05", "1e-03", False),
        ("converged", "not converged", False),
        ("3 rows", "3 rows and a warning", False),
        ("", "anything", False),
    ],
)
def test_an_output_may_differ_only_by_spaces_and_rounding(shown, printed, expected):
    assert pages.matches(shown, printed) is expected
