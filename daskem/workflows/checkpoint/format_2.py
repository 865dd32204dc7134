"""Check that a checkpoint of format 2 with preprocessing steps belongs to this run's rows.

That format hashes the rows after their preprocessing, whose last digits depend on the processor. So
it cannot be checked by its hashes alone, and what it stores of the rows is compared up to rounding.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from daskem.core.rows import Rows
from daskem.core.statistics.ranges import Ranges
from daskem.engine.reduction.runner import PassRunner
from daskem.errors import CheckpointError
from daskem.inputs.input_table import FittedSteps, InputTable
from daskem.kernels.arrays import Array
from daskem.passes.missing import is_counted
from daskem.preprocessing import PCA, Standardize, Step
from daskem.storage.encoding import Codec
from daskem.storage.names import MODEL_CLASSES
from daskem.storage.records import fields_of_all
from daskem.workflows.preprocessing.apply import apply_steps
from daskem.workflows.preprocessing.fit import StepFitter, open_host_runner

# Steps that are fitted to the same rows on two processors agree to about 1e-13 of their scale, and
# to less for principal components whose variances are close.
_MAX_ROUNDING = 1e-8


def refit_steps(record: Mapping[str, Any], fitter: StepFitter, label: str) -> FittedSteps:
    """Fit the steps again, and return the checkpoint's own if they match, or else refuse it.

    A checkpoint without a model stores no steps, so then the preprocessed rows are compared.
    Errors call the checkpoint `label`.
    """
    model = record["model"]
    stored = Codec(MODEL_CLASSES).decode(model["fitted"]["preprocess_"]) if model else []
    if not any(step.learns for step in stored):
        fitted = fitter.fit()
        table = apply_steps(fitter.table, fitted.steps, fitter.rules)
        check_preprocessed_rows(record, fitter, table, label)
        return fitted

    def choose_stored(position: int, refitted: Step) -> Step:
        """Return the stored step at this position, or raise if it differs from the refitted one."""
        if not _are_alike(stored[position], refitted):
            name = type(refitted).__name__
            raise CheckpointError.of_other(
                label, f"other data: its {name} was fitted to other values"
            )
        return stored[position]

    return fitter.fit(choose_stored)


def check_preprocessed_rows(
    record: Mapping[str, Any], fitter: StepFitter, table: InputTable, label: str
) -> None:
    """Read a preprocessed table, and refuse it unless it equals or resembles the stored one."""
    with open_host_runner(replace(table, raw=None)) as runner:
        if list(runner.block_sizes) != record["blocks"].tolist():
            return  # the checkpoint names this difference itself
        runner.changes.expect(None, label)
        resembles = _resembles_stored_rows(record, runner, fitter.rules.missing)
    if not (resembles or np.all(runner.changes.digests == record["preprocessed"]["digests"])):
        raise CheckpointError.of_other(label, "other data: the preprocessed values differ")


def _resembles_stored_rows(record: Mapping[str, Any], runner: PassRunner, missing: str) -> bool:
    """Tell, in one pass, whether the rows have the ranges that a checkpoint holds.

    Not every family keeps ranges. Then a row of the stored sample must be among the rows.
    """
    stored_ranges = record["preprocessed"]["ranges"]
    sampled = [rows["values"] for rows in fields_of_all(record["stages"], "state.Rows")]
    dense = [values for values in sampled if isinstance(values, np.ndarray)]
    if dense and not stored_ranges:
        (n_matches,) = runner.run([_CountMatches(dense[0][0])])
        return bool(n_matches > 0)
    (ranges,) = runner.run([_FindRanges(missing)])
    if not stored_ranges or ranges is None:
        return False
    stored = stored_ranges[0]
    return _are_close(stored["low"], ranges.low) and _are_close(stored["high"], ranges.high)


@dataclass(frozen=True, eq=False)
class _CountMatches:
    """A reduction that counts the rows which equal one row, (d,), up to rounding."""

    label: ClassVar[str] = "verify"
    row: Array

    def __call__(self, rows: Rows) -> int:
        """Return how many of these rows equal the row, up to rounding."""
        tolerance = _MAX_ROUNDING * np.nanmax(np.abs(self.row))
        is_close = np.isclose(rows.values, self.row, rtol=0, atol=tolerance, equal_nan=True)
        return int(np.all(is_close, axis=1).sum())


@dataclass(frozen=True)
class _FindRanges:
    """A reduction that finds the range of each column, among the dense rows that count."""

    label: ClassVar[str] = "verify"
    missing: str

    def __call__(self, rows: Rows) -> Ranges | None:
        """Return the ranges of the rows that count, or None if there are no dense ones."""
        values = rows.select(is_counted(rows, self.missing)).values
        return Ranges.of(values) if isinstance(values, np.ndarray) and len(values) else None


def _are_alike(stored: Step, refitted: Step) -> bool:
    """Return whether two fitted steps agree up to rounding, which can flip a PCA's axis."""
    # A mean that is 0 up to rounding has no scale of its own, so it takes the data's.
    if isinstance(stored, Standardize) and isinstance(refitted, Standardize):
        deviation = np.max(refitted.scale)
        same_scale = _are_close(stored.scale, refitted.scale)
        return same_scale and _are_close(stored.mean, refitted.mean, min_scale=deviation)
    if isinstance(stored, PCA) and isinstance(refitted, PCA):
        if stored.components.shape != refitted.components.shape:
            return False
        deviation = np.sqrt(np.max(refitted.explained_variance))
        signs = np.sign((stored.components * refitted.components).sum(axis=1, keepdims=True))
        return (
            _are_close(stored.mean, refitted.mean, min_scale=deviation)
            and _are_close(stored.components * signs, refitted.components)
            and _are_close(stored.explained_variance, refitted.explained_variance)
            and _are_close(stored.explained_variance_ratio, refitted.explained_variance_ratio)
        )
    return not refitted.learns


def _are_close(stored: Array, found: Array, min_scale: float = 0.0) -> bool:
    """Return whether two arrays differ only by the rounding of the largest value, or of a scale."""
    if np.shape(stored) != np.shape(found):
        return False
    scale = max(np.abs(stored).max(), min_scale)
    return np.allclose(stored, found, rtol=0, atol=_MAX_ROUNDING * scale)
