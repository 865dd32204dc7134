"""The commands explain themselves in `--help`, and the manual's reference lists them all."""

import re

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from daskem.cli.app import app
from daskem.cli.options import FAMILIES
from tests.docs.pages import ROOT

COMMANDS = get_command(app).commands
REFERENCE = (ROOT / "docs/reference/commands.md").read_text()


def test_the_list_of_commands_cuts_no_summary_short():
    listed = " ".join(CliRunner().invoke(app, ["--help"]).stdout.split())
    for name, command in COMMANDS.items():
        assert f"{name} {command.help.splitlines()[0]}" in listed


@pytest.mark.parametrize("name", COMMANDS)
def test_every_flag_and_argument_is_explained(name):
    assert CliRunner().invoke(app, [name, "--help"]).exit_code == 0
    assert not [flag.name for flag in COMMANDS[name].params if not (flag.help or "").endswith(".")]


def test_the_reference_lists_every_command_and_family():
    assert set(re.findall(r"^\| `(\w+) (?:DATA|MODEL|FILE)", REFERENCE, re.M)) == set(COMMANDS)
    assert not [name for name in FAMILIES if f"`{name}`" not in REFERENCE]


def test_the_reference_names_no_flag_that_does_not_exist():
    flags = {name for each in COMMANDS.values() for flag in each.params for name in flag.opts}
    assert set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", REFERENCE)) <= flags | {"--help"}
