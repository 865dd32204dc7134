"""How a command ends: its report, its warnings, one line for an error, and an exit code."""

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
from typing import Any

import typer

from daskem.cli.options import Telling
from daskem.errors import ArgumentError, DaskemError, DataError
from daskem.redaction import redact, redacted_errors

EXIT_CODES = {
    0: "done",
    1: "a file or the cluster failed",
    2: "bad usage",
    3: "bad data",
    4: "no convergence, with --require-convergence",
    5: "drift, with --fail-on-drift",
    130: "Ctrl-C",
    143: "SIGTERM",
}


class _Terminated(KeyboardInterrupt):
    pass


@dataclass
class Outcome:
    verbose: bool
    report: dict[str, Any] = field(default_factory=dict)
    show: Callable[[Mapping[str, Any]], None] | None = None  # prints the report for people
    warnings: list[str] = field(default_factory=list)
    code: int = 0

    def warn(self, message: object, *_: Any, **__: Any) -> None:
        if (line := _line(message)) not in self.warnings:
            self.warnings.append(line)
            print(f"warning: {line}", file=sys.stderr)

    def fail(self, code: int, message: object) -> None:
        self.code, self.report["error"] = code, _line(message)
        print(f"error: {self.report['error']}", file=sys.stderr)


@contextmanager
def reporting(telling: Telling) -> Iterator[Outcome]:
    outcome = Outcome(not telling.quiet)
    try:
        with warnings.catch_warnings(), handling(signal.SIGTERM, _terminate), redacted_errors():
            warnings.showwarning = outcome.warn
            yield outcome
    except KeyboardInterrupt as stop:
        message = "Interrupted. With --checkpoint, the same command resumes."
        outcome.fail(143 if isinstance(stop, _Terminated) else 130, message)
    except Exception as error:
        if telling.debug:
            raise
        code = 2 if isinstance(error, ArgumentError) else 3 if isinstance(error, DataError) else 1
        outcome.fail(code, _worded(error))
    try:
        _print_report(outcome, telling.json)
    except OSError as error:
        outcome.fail(outcome.code or 1, f"Cannot write to standard output: {error.strerror}.")
        # Python flushes once more as it exits, which would fail in the same way.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if outcome.code:
        raise typer.Exit(outcome.code)


def _print_report(outcome: Outcome, as_json: bool) -> None:
    if as_json:
        record = {**outcome.report, "warnings": outcome.warnings, "exit_code": outcome.code}
        print(json.dumps(_finite(record)))
    elif outcome.show:
        outcome.show(outcome.report)
    print(end="", flush=True)


def _terminate(*_: Any) -> None:
    """Treat SIGTERM as Ctrl-C, so that drafts are removed and workers closed."""
    raise _Terminated


@contextmanager
def handling(number: int, handler: Any) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, before)


def _worded(error: Exception) -> str:
    if isinstance(error, DaskemError):
        return str(error)
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return f"{type(error).__name__}: {error} (--debug shows the traceback)"


def _line(message: object) -> str:
    text = " ".join(redact(str(message)).split())
    return "".join(c if c.isprintable() else "?" for c in text)


def _finite(value: Any) -> Any:
    """JSON has no NaN and no infinity."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
