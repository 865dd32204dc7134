"""The `daskem` command."""

from daskem.cli.app import app

__all__ = ["main"]


def main() -> None:
    app(prog_name="daskem")
