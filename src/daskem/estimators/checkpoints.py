"""A consumer of the driver's states that stores each one, and starts from the last one stored."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from daskem.em.driver import Strategy, drive
from daskem.engine.reduction import Dataset
from daskem.engine.tables import Table
from daskem.errors import CheckpointError
from daskem.estimators import records
from daskem.estimators.states import States
from daskem.families.base import Family
from daskem.io.archive import CHECKPOINT, checksum, read_archive, split, write_archive
from daskem.io.atomic import check_writable
from daskem.io.places import Location, Place
from daskem.kernels.arrays import Array

_START = "the warm start"
#: Settings that change no bit of a fit.
_HARMLESS = {
    "verbose",
    "verbose_interval",
    "cache",
    "checkpoint",
    "learning_rate",
    "learning_decay",
}


class NoCheckpoint:
    """Runs a strategy from its start, and keeps nothing."""

    seeds: Sequence[int] = ()
    blocks: Sequence[int] | None = None

    def resume(self, data: Dataset, seeds: Sequence[int]) -> None:
        """Take up where the last run stopped, with the `seeds` that are now in use."""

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
    def __init__(
        self,
        location: Location,
        settings: Mapping[str, Any],
        table: Table,
        families: Iterable[Family[Any, Any]],
        history: Array | None = None,
    ) -> None:
        """`history` is that of a converged fit that this one starts from."""
        self._place, self._states = Place.of(location), States(families)
        self._settings = {name: spelt(value) for name, value in settings.items()}
        self._facts = {
            "the columns": list(table.header.names),
            "the type": table.rows.dtype.name,
            "the inputs beside X": sorted(table.extras),
        }
        if self._place.is_dir():
            raise CheckpointError(f"{self._place} is a folder. Name the checkpoint's file.")
        check_writable(self._place)
        self._last = read_archive(self._place, CHECKPOINT) if self._place.exists() else {}
        self._stages: dict[str, Any] = self._last.get("stages", {})
        if self._last:
            self._compare_starts(history)
            self._compare("settings", self._last["settings"], self._settings)
            self._compare("data", self._last["data"], self._facts)
            self.seeds, self.blocks = self._last["seeds"], self._last["blocks"].tolist()

    def resume(self, data: Dataset, seeds: Sequence[int]) -> None:
        self._data, self.seeds = data, seeds
        if self.blocks is not None:
            self._compare("data", _shape(self.blocks), _shape(data.blocks))
            data.n_passes = self._last["n_passes"]
        data.watch.expect(self._last.get("digests"), self._place.label)

    def drive(
        self,
        stage: str,
        strategy: Strategy[Any],
        sweep: Callable[[Sequence[Any]], Sequence[Any]],
        start: Any,
        best: Callable[[Any], Any],
    ) -> Iterator[Any]:
        data = self._data
        state = self._states.restore(self._stages[stage]) if stage in self._stages else start
        yield state
        for state in drive(strategy, sweep, state):  # noqa: B020
            self._stages[stage], estimator = self._states.flatten(state), best(state)
            record = {
                **{"settings": self._settings, "data": self._facts, "seeds": self.seeds},
                **{"blocks": np.array(data.blocks), "digests": data.watch.digests},
                **{"n_passes": data.n_passes, "stages": self._stages},
                "model": None if estimator is None else records.of_estimator(estimator),
            }
            write_archive(self._place, CHECKPOINT, record)
            yield state

    def _compare_starts(self, history: Array | None) -> None:
        """A command that writes its result over its start may be run again."""
        stored, model = self._last["settings"], self._last.get("model")
        if _START not in stored or stored[_START] == self._settings[_START]:
            return
        if history is None or not model or not np.array_equal(model["fitted"]["history_"], history):
            raise CheckpointError(
                f"{self._place} is the checkpoint of a fit with another warm start. Delete it to "
                "start again, or name another."
            )
        self._settings[_START] = stored[_START]

    def _compare(self, what: str, stored: Mapping[str, Any], given: Mapping[str, Any]) -> None:
        for name, value in given.items():
            if name in stored and stored[name] != value:
                raise CheckpointError(
                    f"{self._place} is the checkpoint of other {what}: it has "
                    f"{_cut(stored[name])} for {name}, and this run has {_cut(value)}. Delete it "
                    "to start again, or name another."
                )


def open_checkpoint(
    estimator: Any, table: Table, fits: Sequence[Any], warm: bool = False
) -> NoCheckpoint:
    """Return the checkpoint that the estimator's settings ask for."""
    if estimator.checkpoint is None:
        return NoCheckpoint()
    families = [fit.seeding.family for fit in fits]
    start = (fits[0].seeding.weights, fits[0].seeding.fields) if warm else None
    history = estimator.history_ if warm and estimator.converged_ else None
    settings = settings_of(estimator) | {_START: start}
    return Checkpoint(estimator.checkpoint, settings, table, families, history)


def settings_of(estimator: Any, prefix: str = "") -> dict[str, Any]:
    """Return what decides a fit's result. A generator's state does not: the seed is stored."""
    settings: dict[str, Any] = {f"{prefix}class": type(estimator).__name__}
    for name, value in estimator.get_params(deep=False).items():
        if name == "estimator":
            settings |= settings_of(value, "estimator__")
        elif name not in _HARMLESS:
            drawn = isinstance(value, np.random.Generator | np.random.RandomState)
            settings[prefix + name] = None if drawn else value
    return settings


def spelt(value: Any) -> str:
    plain, arrays = split(records.flatten(value))
    return json.dumps(plain, ensure_ascii=False) + f" #{checksum(None, arrays)}" * bool(arrays)


def _shape(blocks: Sequence[int]) -> dict[str, Any]:
    return {"the number of rows": sum(blocks), "the rows in each chunk": list(blocks)}


def _cut(value: Any) -> str:
    return text if len(text := str(value)) <= 200 else f"{text[:170]} … {text[-20:]}"
