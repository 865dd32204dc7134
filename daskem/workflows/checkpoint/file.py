"""A checkpoint in a file: written after each pass, and resumed by the next run of the same fit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from daskem.em.fit import Fit
from daskem.em.stored_names import FIT_CLASSES
from daskem.engine.compat import is_persisted, is_shuffled
from daskem.engine.reduction.runner import PassRunner
from daskem.errors import CheckpointError
from daskem.inputs.input_table import FittedSteps, InputTable
from daskem.inputs.row_order import sort_partitions
from daskem.io.archives import read_archive, write_archive
from daskem.io.atomic import OWNER_ONLY, check_writable, restrict_permissions
from daskem.io.paths import FilePath, Location
from daskem.passes.screening import ValueRules
from daskem.passes.stored_names import PASS_CLASSES
from daskem.storage.archive import CHECKPOINT
from daskem.storage.custom import CustomClasses
from daskem.storage.encoding import Codec
from daskem.storage.migrations import migrate_checkpoint
from daskem.storage.model_record import SavedModel, encode_model
from daskem.storage.names import MODEL_CLASSES, STATE_CLASSES
from daskem.workflows.checkpoint import format_2
from daskem.workflows.checkpoint.base import Checkpoint, Value, WarmStart
from daskem.workflows.checkpoint.fingerprints import family_fingerprint, is_same_fingerprint
from daskem.workflows.checkpoint.settings import CheckpointSettings, start_hash
from daskem.workflows.preprocessing.fit import StepFitter

#: Every class of daskem's that a checkpoint may hold, by its tag.
CHECKPOINT_CLASSES: dict[str, type] = {
    **MODEL_CLASSES,
    **STATE_CLASSES,
    **PASS_CLASSES,
    **FIT_CLASSES,
    "state.FittedSteps": FittedSteps,
}


def open_checkpoint(location: Location | None, settings: Mapping[str, Any]) -> Checkpoint:
    """Return the checkpoint of a fit with these settings. With no location, it stores nothing."""
    if location is None:
        return Checkpoint()
    return CheckpointFile(FilePath.of(location), CheckpointSettings(settings))


class CheckpointFile(Checkpoint):
    """A file that holds the state of a fit, with what identifies its settings and its data."""

    def __init__(self, path: FilePath, settings: CheckpointSettings) -> None:
        """Read the last run's record, if the file exists, and make sure that it can be written."""
        if path.is_dir():
            raise CheckpointError(f"{path} is a folder. Name the checkpoint's file.")
        check_writable(path)
        self._path = path
        self._settings = settings
        self._codec = Codec(CHECKPOINT_CLASSES, exact=True)
        #: The record that the last run wrote, which is empty in a first run.
        self._last = self._read() if path.exists() else {}
        #: The entries of this run's record that stay the same from pass to pass.
        self._identity: dict[str, Any] = {"settings": settings.records, "sorted": False}
        self._stages: dict[str, Any] = self._last.get("stages", {})
        self.seeds = self._last.get("seeds", ())
        self.blocks = self._last["blocks"].tolist() if self._last else None

    def fix_row_order(self, table: InputTable) -> InputTable:
        """Sort a DataFrame's partitions if the last run did, or at first if they may vary."""
        if table.origin.frame is None:
            return table
        # The next run persists its DataFrame anew, perhaps after a shuffle.
        order_may_vary = is_shuffled(table.origin.frame) or is_persisted(table.origin.frame)
        if self._last.get("sorted", order_may_vary):
            table = sort_partitions(table)
        self._identity["sorted"] = table.origin.is_sorted
        return table

    def fitted_steps(self, fitter: StepFitter) -> FittedSteps:
        """Return the stored preprocessing steps after checking the settings, or else fit them."""
        if self._last:
            self._check_settings()
            self._check_data(self._last["data"], _describe_columns(fitter.table))
        if "preprocessed" in self._last:
            steps = format_2.refit_steps(self._last, fitter, self._path.label)
            return self.restore_or_compute("steps", lambda: steps)
        return self.restore_or_compute("steps", fitter.fit)

    def attach(
        self, table: InputTable, fits: Sequence[Fit], start: WarmStart | None = None
    ) -> None:
        """Record what identifies this fit, and raise if the last run had another start or input."""
        families = [fit.seeding.family for fit in fits]
        self._codec = replace(self._codec, custom=CustomClasses(families))
        self._identity["data"] = _describe_columns(table.given)
        self._identity["warm_start"] = None if start is None else start_hash(fits[0].seeding)
        if not self._last:
            return
        self._check_warm_start(start)
        self._check_settings()
        self._check_data(self._last["data"], self._identity["data"])
        if start is not None and "preprocessed" in self._last:
            rules = ValueRules(fits[0].validator.missing, invalid="raise")  # as format 2 had it
            fitter = StepFitter(table.given, table.steps, rules)
            format_2.check_preprocessed_rows(self._last, fitter, table, self._path.label)

    def resume(self, runner: PassRunner, seeds: Sequence[int]) -> None:
        """Record the seeds, and make the runner go on from the last run's passes and hashes."""
        self._identity["seeds"] = seeds
        if self.blocks is not None:
            self._check_data(_describe_chunks(self.blocks), _describe_chunks(runner.block_sizes))
            self._check_custom_families()
            runner.n_passes = self._last["n_passes"]
        runner.changes.expect(self._last.get("digests"), self._path.label)

    def restore_or_compute(self, stage: str, compute: Callable[[], Value]) -> Value:
        """Return the stored state of a stage, or else compute it and keep it for the next save."""
        if stage in self._stages:
            return self._codec.decode(self._stages[stage])
        value = compute()
        self._stages[stage] = self._codec.encode(value)
        return value

    def save(
        self,
        stage: str,
        state: Value,
        runner: PassRunner,
        best_model: Callable[[Value], SavedModel | None] = lambda _: None,
    ) -> None:
        """Write the file anew, with this state of a stage and the best model that it holds."""
        self._stages[stage] = self._codec.encode(state)
        model = best_model(state)
        record = self._identity | {
            "blocks": np.array(runner.block_sizes),
            "digests": runner.changes.digests,
            "n_passes": runner.n_passes,
            "stages": self._stages,
            "fingerprints": {},
            "model": None if model is None else encode_model(model),
        }
        if self._codec.custom.families:
            record["fingerprints"] = {stage: family_fingerprint(state)}
        write_archive(self._path, CHECKPOINT, record)

    def _read(self) -> dict[str, Any]:
        """Return the file's record, as the current format has it."""
        record = read_archive(self._path, CHECKPOINT)
        restrict_permissions(self._path, OWNER_ONLY)  # a finished fit does not write the file again
        migrate_checkpoint(record, self._settings.records)
        return record

    def _check_settings(self) -> None:
        """Refuse the last run's record if a setting that decides the result has changed."""
        if difference := self._settings.difference_from(self._last["settings"]):
            name, stored, given = difference
            raise self._difference_error("settings", name, stored=stored, given=given)

    def _check_data(self, stored: Mapping[str, Any], given: Mapping[str, Any]) -> None:
        """Refuse the last run's record if a fact that it has about the data no longer holds."""
        for name, value in given.items():
            if name in stored and stored[name] != value:
                raise self._difference_error("data", name, stored=stored[name], given=value)

    def _check_warm_start(self, start: WarmStart | None) -> None:
        """Refuse the record of a fit from another start, unless this start is that fit's result.

        So a command that writes its result over its start may be run again.
        """
        if self._identity["warm_start"] == self._last["warm_start"]:
            return
        model = self._last["model"]
        is_result = (
            start is not None
            and start.converged
            and model is not None
            and np.array_equal(model["fitted"]["history_"], start.history)
        )
        if not is_result:
            raise CheckpointError.of_other(self._path.label, "a fit with another warm start")
        self._identity["warm_start"] = self._last["warm_start"]

    def _check_custom_families(self) -> None:
        """Refuse the last run's record if a user's family no longer computes what it did then."""
        for stage, stored in self._last["fingerprints"].items():
            state = self._codec.decode(self._stages[stage])
            if not is_same_fingerprint(family_fingerprint(state), stored):
                names = " and ".join(sorted(self._codec.custom.families))
                raise CheckpointError.of_other(
                    self._path.label,
                    f"another version of {names}: its density, prior, statistics or M-step gave "
                    "other values",
                )

    def _difference_error(self, what: str, name: str, stored: Any, given: Any) -> CheckpointError:
        """Return the error that names one difference in the "settings" or in the "data"."""
        difference = f"it has {_shorten(stored)} for {name}, and this run has {_shorten(given)}"
        return CheckpointError.of_other(self._path.label, f"other {what}: {difference}")


def _describe_columns(table: InputTable) -> dict[str, Any]:
    """Return what identifies a table before it is read, under the names that errors use."""
    facts = {
        "the columns": list(table.schema.names),
        "the type": table.values.dtype.name,
        "the inputs beside X": sorted(table.roles),
    }
    # The same numbers give other terms once their column is declared categorical.
    terms = [str(term) for design in table.designs.values() for term in design.terms]
    return facts | {"the terms of the predictors and covariates": terms} if terms else facts


def _describe_chunks(blocks: Sequence[int]) -> dict[str, Any]:
    """Return a table's sizes, given the rows in each chunk, under the names that errors use."""
    return {"the number of rows": sum(blocks), "the rows in each chunk": list(blocks)}


def _shorten(value: Any) -> str:
    """Return a value as text of at most 200 characters."""
    text = str(value)
    return text if len(text) <= 200 else f"{text[:170]} … {text[-20:]}"
