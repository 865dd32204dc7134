"""Bring model files and checkpoints of earlier formats up to date. See `docs/formats.md`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskem.core.rows import Rows
from daskem.core.sample import Ranges
from daskem.core.schema import are_positions
from daskem.core.statistics import Several
from daskem.engine.table import Table
from daskem.errors import CheckpointError
from daskem.kernels.arrays import Array
from daskem.passes.validation import excluded_rows
from daskem.preprocessing import Step
from daskem.storage import records
from daskem.workflows.preprocess import FittedSteps, StepFitter, prepared

# Steps that are fitted to the same rows on two processors agree to about 1e-13 of their scale, and
# to less for principal components whose variances are close.
_ROUNDING = 1e-8
# Times its mean, a normal residual's square passes this once in 10,000 times at most (χ²₁).
_UNUSUAL_RESIDUAL = 15.0


def model_record(record: Mapping[str, Any], version: int) -> Mapping[str, Any]:
    """Return the record of a model as the current format has it."""
    if version >= 3:
        return record
    fitted = dict(record["fitted"])
    if "n_rows_" in fitted:
        n_rows = fitted["n_rows_"] - fitted["n_omitted_"]
        weight = fitted.get("total_weight_", n_rows)
        fitted["effective_size_"] = weight if weight == round(weight) else n_rows
        # Rows that do not count have no value, unless `missing` is "omit". Then no other lacks one.
        n_missing = np.maximum(fitted["n_missing_"] - fitted["n_omitted_"], 0)
        fitted["missing_shares_"] = n_missing / n_rows
    if "score_quantiles_" in fitted and fitted.get("noise_weight_"):
        fitted["score_quantiles_"] = _quantiles_without_noise(fitted, record["settings"]["noise"])
    if "preprocess_" in fitted:
        fitted["preprocess_"] = list(map(_with_residual_allowance, fitted["preprocess_"]))
    return {**record, "fitted": fitted}


def _quantiles_without_noise(fitted: Mapping[str, Any], noise: bool | float) -> Array:
    """Take the noise component's constant density off the log-densities that format 2 ranks by."""
    widths = np.diff(fitted["noise_box_"], axis=0)
    log_density = -np.log(widths[widths > 0]).sum() if noise is True else np.log(noise)
    log_noise = np.log(fitted["noise_weight_"]) + log_density
    # Nearer to the noise than this, the stored digits say nothing of the rest of the density.
    excess = np.maximum(fitted["score_quantiles_"] - log_noise, 1e-12)
    return log_noise + excess + np.log(-np.expm1(-excess))


def _with_residual_allowance(step: Mapping[str, Any]) -> Mapping[str, Any]:
    """The quantiles of format 2 know nothing of residuals, so only an unusual one may count."""
    if step["$step"] != "PCA":
        return step
    return {**step, "fields": {**step["fields"], "residual_allowance": _UNUSUAL_RESIDUAL}}


def checkpoint_record(record: dict[str, Any]) -> dict[str, Any]:
    """Return the record of a checkpoint as the current format has it."""
    if record["version"] >= 3:
        return record
    # The labels of Polars, Arrow and xarray tables were not kept. The hashes vouch for the columns.
    if are_positions(record["data"]["the columns"]):
        del record["data"]["the columns"]
    # Such a fit goes on with its weights as they were given, and splits no row.
    for row_counts in _objects(record["stages"], "state.Census"):
        row_counts["weights"] = _weight_totals(row_counts["n_counted"])
    if "candidates" in record["stages"]:
        record["stages"]["weights"] = _weight_totals(int(record["blocks"].sum()))
    for trial in _objects(record["stages"], "state.Trial"):
        trial.pop("sketch", None)
        trial.pop("n_rows")
    return record


def _weight_totals(n_rows: int) -> dict[str, Any]:
    fields = {"n_rows": n_rows, "weight": float(n_rows), "frequencies": False}
    return {"$object": "state.WeightTotals", "fields": fields}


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
    """Raise unless the preprocessed rows have the stored hashes, or else the stored ranges.

    Not every family keeps ranges. Then a row of the stored sample must be among the rows.
    """
    stored = next(_objects(record["stages"], "state.Ranges"), None)
    samples = [
        *_objects(record["stages"], "state.Drawn"),
        *_objects(record["stages"], "state.Draw"),
    ]
    rows = next((each["rows"] for each in samples if isinstance(each["rows"], np.ndarray)), None)
    with fitter.open(replace(table, raw=None)) as data:
        if list(data.blocks) != record["blocks"].tolist():
            return  # the checkpoint names this difference itself
        data.changes.expect(None, label)
        if stored is None and rows is not None:
            alike = data.reduce(_CountMatches(rows[0]), "verify") > 0
        else:
            (now,) = data.reduce(_CountedRanges(fitter.missing), "verify").parts
            alike = bool(stored and now and all(_close(stored[k], vars(now)[k]) for k in stored))
    if not (alike or np.all(data.changes.digests == record["digests"])):
        raise _other_data(label, "the preprocessed values differ")


@dataclass(frozen=True, eq=False)
class _CountMatches:
    row: Array

    def __call__(self, chunk: Rows) -> int:
        tolerance = _ROUNDING * np.nanmax(np.abs(self.row))
        close = np.isclose(chunk.rows, self.row, rtol=0, atol=tolerance, equal_nan=True)
        return int(np.all(close, axis=1).sum())


@dataclass(frozen=True)
class _CountedRanges:
    missing: str

    def __call__(self, chunk: Rows) -> Several:
        rows = chunk.select(chunk.counts(excluded_rows(chunk.rows, self.missing))).rows
        return Several((Ranges.of(rows) if isinstance(rows, np.ndarray) and len(rows) else None,))


def _alike(stored: Step, refitted: Step) -> bool:
    """Compare fitted steps, but not the signs of principal components, which rounding can tip."""
    before, now = vars(stored).copy(), vars(refitted)
    if "components" in now and before["components"].shape == now["components"].shape:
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
