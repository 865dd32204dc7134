"""Save a command's model so that neither it nor another job's model is lost."""

import hashlib
import tempfile
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from daskem.errors import ArgumentError, DaskemError, ModelFileError
from daskem.io.archives import is_archive
from daskem.io.atomic import atomic_write
from daskem.io.output.checks import check_output, permissions_for_copy
from daskem.io.paths import FilePath
from daskem.storage.archive import MODEL


class ModelOutput:
    """The file that a command will save its model to. Make it before any model is loaded."""

    def __init__(self, place: FilePath, overwrite: bool, inputs: Sequence[FilePath]) -> None:
        if place.is_dir():
            raise ArgumentError(f"{place} is a folder. Name the model file to write.")
        check_output(
            place,
            overwrite=overwrite,
            is_replaceable=lambda each: is_archive(each, MODEL),
            inputs=inputs,
        )
        self.place = place
        self._first_hash = self._hash()

    def save(self, estimator: Any) -> None:
        """Save a model that may have taken hours: elsewhere, if its own file fails or changed."""
        try:
            with atomic_write(self.place, check=self._check_unchanged) as draft:
                estimator.save(draft)
        except _ChangedError:
            raise ModelFileError(
                f"Something else has changed {self.place} meanwhile, so that file stays. Run this "
                f"again, or use this run's result. The model is in {self._save_beside(estimator)}."
            ) from None
        except DaskemError:
            raise
        except Exception as error:  # each store has errors of its own
            reason = getattr(error, "strerror", None) or error
            raise ModelFileError(
                f"Cannot write {self.place}: {reason}. The model is in "
                f"{self._save_to_temporary_folder(estimator)}."
            ) from error

    def _check_unchanged(self) -> None:
        if self._hash() not in (None, self._first_hash):
            raise _ChangedError

    def _hash(self) -> str | None:
        """Hash the file, if it exists. Its size and time may stay the same when it changes."""
        place = self.place.resolve()
        place.fs.invalidate_cache()
        try:
            with place.open() as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        except FileNotFoundError:
            return None
        except PermissionError:  # it may still be replaced
            return "unreadable"

    def _save_beside(self, estimator: Any) -> FilePath:
        """Prefer the model's own folder, since a container's temporary one ends with the job."""
        name = f"{Path(self.place.name).stem[:100]}.conflict-{uuid.uuid4().hex[:8]}.npz"
        place = self.place.parent / name
        try:
            with atomic_write(place, allowed=permissions_for_copy([self.place])) as draft:
                estimator.save(draft)
        except OSError:
            return self._save_to_temporary_folder(estimator)
        return place

    def _save_to_temporary_folder(self, estimator: Any) -> FilePath:
        place = FilePath.of(tempfile.mkdtemp(prefix="daskem-")) / self.place.name
        estimator.save(place)
        return place


class _ChangedError(Exception):
    """The file is no longer the one that the command started with."""
