"""How a command ends: with its report, its warnings, one line for an error, and an exit code."""

import json
import math
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import typer

from daskem.cli.options import ConsoleOptions
from daskem.display.views import to_printable
from daskem.errors import ArgumentError, DaskemError, DataError
from daskem.redaction import redact, redacted_errors


class ExitCode(IntEnum):
    """The statuses with which a command exits. After a signal it is 128 plus its number."""

    DONE = 0
    FAILURE = 1
    BAD_USAGE = 2
    BAD_DATA = 3
    NOT_CONVERGED = 4
    DRIFT = 5
    INTERRUPTED = 130
    TERMINATED = 143


@dataclass
class Outcome:
    """A command's report, warnings and exit code, collected as it runs and printed at its end."""

    verbose: bool
    report: dict[str, Any] = field(default_factory=dict)  # which --json prints
    print_report: Callable[[Mapping[str, Any]], None] | None = None  # without --json
    warnings: list[str] = field(default_factory=list)
    exit_code: ExitCode = ExitCode.DONE

    def warn(self, message: object, *_: Any, **__: Any) -> None:
        """Print a warning at once, but only once. This also serves as `warnings.showwarning`."""
        line = _as_line(message)
        if line not in self.warnings:
            self.warnings.append(line)
            print(f"warning: {line}", file=sys.stderr)

    def fail(self, exit_code: ExitCode, message: object) -> None:
        """Print an error at once, and make the command exit with this code when it ends."""
        self.exit_code = exit_code
        self.report["error"] = _as_line(message)
        print(f"error: {self.report['error']}", file=sys.stderr)


@contextmanager
def command_outcome(options: ConsoleOptions) -> Iterator[Outcome]:
    """Yield an `Outcome` that collects the block's warnings and errors, then print it and exit."""
    outcome = Outcome(verbose=not options.quiet)
    try:
        with (
            warnings.catch_warnings(),
            signal_handler(signal.SIGTERM, _raise_terminated),
            redacted_errors(),
        ):
            warnings.showwarning = outcome.warn
            yield outcome
    except KeyboardInterrupt as stop:
        code = ExitCode.TERMINATED if isinstance(stop, _Terminated) else ExitCode.INTERRUPTED
        outcome.fail(code, "Interrupted. With --checkpoint, the same command resumes.")
    except Exception as error:
        if options.debug:
            raise
        outcome.fail(_exit_code_of(error), _describe_error(error))
    try:
        _print_outcome(outcome, as_json=options.json)
    except OSError as error:
        message = f"Cannot write to standard output: {error.strerror}."
        outcome.fail(outcome.exit_code or ExitCode.FAILURE, message)
        # Python flushes once more as it exits, which would fail in the same way.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if outcome.exit_code:
        raise typer.Exit(int(outcome.exit_code))


@contextmanager
def signal_handler(number: int, handler: Any) -> Iterator[None]:
    """Handle a signal in this way within the block. Only the main thread can, so others do not."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, previous)


class _Terminated(KeyboardInterrupt):
    """The process got SIGTERM."""


def _raise_terminated(*_: Any) -> None:
    """Treat SIGTERM as Ctrl-C, so that half-written outputs are removed and workers closed."""
    raise _Terminated


def _print_outcome(outcome: Outcome, as_json: bool) -> None:
    """Print the report to standard output, as one JSON object or for people."""
    if as_json:
        record = {**outcome.report, "warnings": outcome.warnings, "exit_code": outcome.exit_code}
        print(json.dumps(_without_non_finite(record)))
    elif outcome.print_report:
        outcome.print_report(outcome.report)
    print(end="", flush=True)


def _exit_code_of(error: Exception) -> ExitCode:
    """Return the code that says whether the flags, the data or something else was at fault."""
    if isinstance(error, ArgumentError):
        return ExitCode.BAD_USAGE
    return ExitCode.BAD_DATA if isinstance(error, DataError) else ExitCode.FAILURE


def _describe_error(error: Exception) -> str:
    """Return an error's message, with its type if it is none that daskem expects."""
    if isinstance(error, DaskemError):
        return str(error)
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return f"{type(error).__name__}: {error} (--debug shows the traceback)"


def _as_line(message: object) -> str:
    """Return a message as one line, without secrets and without control characters."""
    return to_printable(" ".join(redact(str(message)).split()))


def _without_non_finite(value: Any) -> Any:
    """Return nested dicts and lists with None in place of NaN and infinity, which JSON lacks."""
    if isinstance(value, dict):
        return {key: _without_non_finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_non_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
