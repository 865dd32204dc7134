"""Bring model files and checkpoints of earlier formats up to date. See `docs/formats.md`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskem.engine.checks import void_rows
from daskem.engine.chunks import Chunk
from daskem.engine.preparation import FittedSteps, StepFitter, prepared
from daskem.engine.tables import Table
from daskem.errors import CheckpointError
from daskem.estimators import records
from daskem.families.sample import Ranges
from daskem.families.statistics import Several
from daskem.families.steps import Step

# Steps that are fitted to the same rows on two processors agree to about 1e-13 of their scale, and
# to less for principal components whose variances are close.
_ROUNDING = 1e-8


def checkpoint_record(record: dict[str, Any]) -> dict[str, Any]:
    """Return the record of a checkpoint as the current format has it."""
    return record


def refit_steps(record: Mapping[str, Any], fitter: StepFitter, label: str) -> FittedSteps:
    """Fit the steps again, and check that a checkpoint of format 2 belongs to these rows.

    That format hashes the rows after their preprocessing, whose last digits depend on the
    processor. So the rows count as the same if the stored steps match the refitted ones.
    """
    model = record.get("model")
    stored = records.restore(model["fitted"]["preprocess_"], {}) if model else []
    if not any(step.learns for step in stored):
        fitted = fitter.fit()
        table = prepared(fitter.table, fitted.steps, fitter.missing)
        compare_preprocessed_rows(record, fitter, table, label)
        return fitted

    def stored_if_alike(position: int, step: Step) -> Step:
        if not _alike(stored[position], step):
            raise _other_data(label, f"its {type(step).__name__} was fitted to other values")
        return stored[position]

    return fitter.fit(stored_if_alike)


def without_preprocessed_facts(record: Mapping[str, Any]) -> dict[str, Any]:
    """Drop what format 2 says of the preprocessed rows, where format 3 describes the user's own."""
    extras = "the inputs beside X"
    return {**record, "digests": None, "data": {extras: record["data"][extras]}}


def compare_preprocessed_rows(
    record: Mapping[str, Any], fitter: StepFitter, table: Table, label: str
) -> None:
    """Raise unless the preprocessed rows have the stored hashes, or else the stored ranges."""
    with fitter.open(replace(table, steps=())) as data:
        data.watch.expect(None, label)
        (ranges,) = data.reduce(_CountedRanges(fitter.missing), "verify").parts
    if np.array_equal(data.watch.digests, record["digests"]):
        return
    stored = next(_objects(record["stages"], "state.Ranges"), None)
    if not (stored and ranges and all(_close(stored[end], vars(ranges)[end]) for end in stored)):
        raise _other_data(label, "the preprocessed values differ")


@dataclass(frozen=True)
class _CountedRanges:
    missing: str

    def __call__(self, chunk: Chunk) -> Several:
        rows = chunk.select(chunk.counts(void_rows(chunk.rows, self.missing))).rows
        return Several((Ranges.of(rows) if isinstance(rows, np.ndarray) and len(rows) else None,))


def _alike(stored: Step, refitted: Step) -> bool:
    """Compare fitted steps, but not the signs of principal components, which rounding can tip."""
    before, now = vars(stored).copy(), vars(refitted)
    if np.shape(before.get("components")) == np.shape(now.get("components")) != ():
        signs = np.sign((before["components"] * now["components"]).sum(axis=1))
        before["components"] = before["components"] * signs[:, None]
    # A mean that is 0 but for rounding has no scale of its own.
    unit = np.max(now["scale"] if "scale" in now else np.sqrt(now.get("explained_variance", 0)))
    arrays = [name for name, value in now.items() if isinstance(value, np.ndarray)]
    return all(_close(before[name], now[name], unit if name == "mean" else 0) for name in arrays)


def _close(stored: Any, found: Any, unit: float = 0.0) -> bool:
    if np.shape(stored) != np.shape(found):
        return False
    return np.allclose(stored, found, rtol=0, atol=_ROUNDING * max(np.abs(stored).max(), unit))


def _objects(value: Any, name: str) -> Iterator[dict[str, Any]]:
    """Yield the fields of each stored object that has this name, however deep it lies."""
    if isinstance(value, dict) and value.get("$object") == name:
        yield value["fields"]
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _objects(item, name)


def _other_data(label: str, reason: str) -> CheckpointError:
    return CheckpointError(
        f"{label} is the checkpoint of other data: {reason}. Delete it to start again, or name "
        "another."
    )
