"""Store the state of a fit after each pass, and resume from the last state stored."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from daskem.em.driver import Strategy, drive
from daskem.em.fit import Fit
from daskem.engine.reduction.runner import PassRunner
from daskem.engine.row_order import in_fixed_order
from daskem.engine.table import Table
from daskem.errors import CheckpointError
from daskem.inputs.series import is_persisted, is_shuffled
from daskem.io.atomic import check_writable, restrict
from daskem.io.paths import FilePath, Location
from daskem.storage import migrations, records
from daskem.storage.archive import CHECKPOINT, read_archive, write_archive
from daskem.storage.states import States
from daskem.workflows.checkpoint.fingerprints import family_fingerprint
from daskem.workflows.checkpoint.settings import same_setting, settings_of, spelt
from daskem.workflows.preprocess import FittedSteps, StepFitter

Value = TypeVar("Value")

_START = "the warm start"
_REMEDY = "Delete it to start again, or name another."


class NoCheckpoint:
    """Runs a fit from its start, and stores nothing."""

    seeds: Sequence[int] = ()
    blocks: Sequence[int] | None = None

    def order(self, table: Table) -> Table:
        """Return the table with its rows in an order that each pass, and each run, will find."""
        shuffled = table.frame is not None and is_shuffled(table.frame)
        return in_fixed_order(table) if shuffled else table

    def fitted_steps(self, fitter: StepFitter) -> FittedSteps:
        """Return the preprocessing steps, fitted now or by the run that is being resumed."""
        return fitter.fit()

    def attach(self, table: Table, fits: Sequence[Fit], warm_start: Any = None) -> None:
        """Check that the checkpoint belongs to this table, and to any estimator started from."""

    def resume(self, data: PassRunner, seeds: Sequence[int]) -> None:
        """Take up where the last run stopped, with the `seeds` that are now in use."""

    def remember(self, stage: str, compute: Callable[[], Value]) -> Value:
        """Return the result of `compute`, from the run that is being resumed if that has it."""
        return compute()

    def drive(
        self,
        stage: str,
        strategy: Strategy[Any],
        sweep: Callable[[Sequence[Any]], Sequence[Any]],
        start: Any,
        best: Callable[[Any], Any],
    ) -> Iterator[Any]:
        """Yield the first state and each later one. `best` makes a state's estimator, or None."""
        yield start
        yield from drive(strategy, sweep, start)


class Checkpoint(NoCheckpoint):
    """A file that holds the state of a fit, with what identifies its settings and its data."""

    def __init__(self, location: Location, settings: Mapping[str, Any]) -> None:
        self._place = FilePath.of(location)
        self._settings = {name: spelt(value) for name, value in settings.items()}
        if self._place.is_dir():
            raise CheckpointError(f"{self._place} is a folder. Name the checkpoint's file.")
        check_writable(self._place)
        self._last: dict[str, Any] = {}
        if self._place.exists():
            self._last = migrations.checkpoint_record(read_archive(self._place, CHECKPOINT))
            restrict(self._place, CHECKPOINT.allowed)  # a finished fit does not write it again
            self.seeds = self._last["seeds"]
            self.blocks = self._last["blocks"].tolist()
        self._stages: dict[str, Any] = self._last.get("stages", {})
        self._states = States([])
        self._sorted = False

    def order(self, table: Table) -> Table:
        if table.frame is None:
            return table
        # The next run persists its DataFrame anew, perhaps after a shuffle.
        varies = is_shuffled(table.frame) or is_persisted(table.frame)
        sorts = self._last.get("sorted", False) if self._last else varies
        table = in_fixed_order(table) if sorts else table
        self._sorted = table.sorted
        return table

    def fitted_steps(self, fitter: StepFitter) -> FittedSteps:
        self._compare_settings()
        if self._last and self._last["version"] < 3:
            steps = migrations.refit_steps(self._last, fitter, self._place.label)
            self._last = migrations.without_preprocessed_facts(self._last)
            return self.remember("steps", lambda: steps)
        self._compare("data", self._last.get("data", {}), _facts(fitter.table))
        return self.remember("steps", fitter.fit)

    def attach(self, table: Table, fits: Sequence[Fit], warm_start: Any = None) -> None:
        self._states = States(fit.seeding.family for fit in fits)
        self._facts = _facts(table.given)
        seeding = fits[0].seeding
        start = None if warm_start is None else (seeding.weights, seeding.fields)
        self._settings[_START] = spelt(start)
        if not self._last:
            return
        self._compare_starts(warm_start)
        self._compare_settings()
        if table.steps and warm_start is not None and self._last["version"] < 3:
            fitter = StepFitter(table.given, table.steps, fits[0].validator.missing)
            migrations.compare_preprocessed_rows(self._last, fitter, table, self._place.label)
            self._last = migrations.without_preprocessed_facts(self._last)
        self._compare("data", self._last["data"], self._facts)

    def resume(self, data: PassRunner, seeds: Sequence[int]) -> None:
        self._data = data
        self.seeds = seeds
        if self.blocks is not None:
            self._compare("data", _shape(self.blocks), _shape(data.blocks))
            data.n_passes = self._last["n_passes"]
        data.changes.expect(self._last.get("digests"), self._place.label)
        self._compare_families()

    def remember(self, stage: str, compute: Callable[[], Value]) -> Value:
        if stage in self._stages:
            return self._states.restore(self._stages[stage])
        value = compute()
        self._stages[stage] = self._states.flatten(value)
        return value

    def drive(
        self,
        stage: str,
        strategy: Strategy[Any],
        sweep: Callable[[Sequence[Any]], Sequence[Any]],
        start: Any,
        best: Callable[[Any], Any],
    ) -> Iterator[Any]:
        first = self._states.restore(self._stages[stage]) if stage in self._stages else start
        yield first
        for state in drive(strategy, sweep, first):
            self._stages[stage] = self._states.flatten(state)
            self._write(stage, state, best(state))
            yield state

    def _write(self, stage: str, state: Any, estimator: Any) -> None:
        record = {
            "settings": self._settings,
            "data": self._facts,
            "sorted": self._sorted,
            "seeds": self.seeds,
            "blocks": np.array(self._data.blocks),
            "digests": self._data.changes.digests,
            "n_passes": self._data.n_passes,
            "stages": self._stages,
            "fingerprints": {stage: family_fingerprint(state)} if self._states.own_families else {},
            "model": None if estimator is None else records.of_estimator(estimator),
        }
        write_archive(self._place, CHECKPOINT, record)

    def _compare_settings(self) -> None:
        self._compare("settings", self._last.get("settings", {}), self._settings, same_setting)

    def _compare_starts(self, warm_start: Any) -> None:
        """Refuse another start, unless it is this checkpoint's own result.

        A command that writes its result over its start may be run again.
        """
        stored = self._last["settings"].get(_START, self._settings[_START])
        if stored == self._settings[_START]:
            return
        model = self._last.get("model")
        finished = model and warm_start is not None and warm_start.converged_
        if not (
            model and finished and np.array_equal(model["fitted"]["history_"], warm_start.history_)
        ):
            raise CheckpointError(
                f"{self._place} is the checkpoint of a fit with another warm start. {_REMEDY}"
            )
        self._settings[_START] = stored

    def _compare_families(self) -> None:
        """Refuse a user's family that no longer computes what it did, since code is not stored."""
        for stage, stored in self._last.get("fingerprints", {}).items():
            found = family_fingerprint(self._states.restore(self._stages[stage]))
            # Processors round differently, and a numerical M-step magnifies that.
            if found.shape != stored.shape or not np.allclose(found, stored, 1e-6, 1e-9, True):
                raise CheckpointError(
                    f"{self._place} is the checkpoint of another version of "
                    f"{' and '.join(self._states.own_families)}: its density, prior, statistics "
                    f"or M-step gave other values. {_REMEDY}"
                )

    def _compare(
        self,
        what: str,
        stored: Mapping[str, Any],
        given: Mapping[str, Any],
        same: Callable[[Any, Any], bool] = lambda a, b: a == b,
    ) -> None:
        for name, value in given.items():
            if name in stored and not same(stored[name], value):
                raise CheckpointError(
                    f"{self._place} is the checkpoint of other {what}: it has "
                    f"{_cut(stored[name])} for {name}, and this run has {_cut(value)}. {_REMEDY}"
                )


def open_checkpoint(estimator: Any) -> NoCheckpoint:
    """Return the checkpoint that the estimator's settings ask for."""
    if estimator.checkpoint is None:
        return NoCheckpoint()
    return Checkpoint(estimator.checkpoint, settings_of(estimator))


def _facts(table: Table) -> dict[str, Any]:
    return {
        "the columns": list(table.schema.names),
        "the type": table.rows.dtype.name,
        "the inputs beside X": sorted(table.extras),
    }


def _shape(blocks: Sequence[int]) -> dict[str, Any]:
    return {"the number of rows": sum(blocks), "the rows in each chunk": list(blocks)}


def _cut(value: Any) -> str:
    return text if len(text := str(value)) <= 200 else f"{text[:170]} … {text[-20:]}"
