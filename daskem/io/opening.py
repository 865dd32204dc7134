"""Open the files of a table on the workers, which send back only a description of each."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Self, TypeVar

from daskem.engine.maps.items import map_items
from daskem.engine.retries import with_retries
from daskem.errors import DaskemError, DataError
from daskem.io.paths import MAX_CONCURRENT_REQUESTS, FilePath

Item = TypeVar("Item")
Result = TypeVar("Result")

# So few local files, of so few bytes in all, are opened sooner than a cluster could be asked.
_MAX_TINY_FILES = 16
_MAX_TINY_BYTES = 1 << 22


@dataclass(frozen=True, kw_only=True)
class FileWork:
    """Where the work of opening some files is done, and how many of them a task takes at once."""

    is_tiny: bool  # whether this process does it, and not the active scheduler
    concurrency: int

    @classmethod
    def for_files(cls, files: Sequence[FilePath]) -> Self:
        """Return what suits these files. Remote ones are mostly waited for."""
        if not all(file.is_local for file in files):
            return cls(is_tiny=False, concurrency=MAX_CONCURRENT_REQUESTS)
        is_tiny = len(files) <= _MAX_TINY_FILES and sum(f.size() for f in files) <= _MAX_TINY_BYTES
        return cls(is_tiny=is_tiny, concurrency=1)

    def map(
        self, function: Callable[[Item], Result], items: Sequence[Item], label: str
    ) -> list[Result]:
        """Return a function's result for each item, which is a file or a part of one."""
        return map_items(
            function, items, label=label, is_tiny=self.is_tiny, concurrency=self.concurrency
        )

    def open(
        self, open_file: Callable[[FilePath], Result], files: Sequence[FilePath], format: str
    ) -> list[Result]:
        """Return a function's result for each file. An error names the file and the format."""
        return self.map(partial(_open_file, open_file, format), files, "open")


@contextmanager
def opening_errors(label: str, format: str) -> Iterator[None]:
    """Turn any error in opening a file, or a table of files, into a `DataError` with a remedy."""
    try:
        yield
    except DaskemError:
        raise
    except FileNotFoundError as error:
        raise DataError(
            f"Cannot find {label} ({error}). Check that it is still there, and that the workers "
            "can reach it, either on a store such as S3 or at the same path on their disks."
        ) from error
    except Exception as error:  # each format and file system has its own kinds of error
        raise DataError(
            f"Cannot read {label} as {format} ({type(error).__name__}: {error}). Check that it is "
            "complete, or name its --format."
        ) from error


def _open_file(open_file: Callable[[FilePath], Result], format: str, file: FilePath) -> Result:
    """Open one file, and try again if that fails."""
    with opening_errors(file.label, format):
        return with_retries(open_file, file)
