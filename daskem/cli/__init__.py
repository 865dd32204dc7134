"""The `daskem` command.

`app` and `options` declare the commands and their flags, and import nothing heavy. Each command's
work is a module in `commands/`.
"""

from daskem.cli.app import app

__all__ = ["main"]


def main() -> None:
    """Run the command that this process's arguments name."""
    app(prog_name="daskem")
