"""The one pass behind a report: it samples some rows, and compares all with the training rows."""

import math
from dataclasses import dataclass

import numpy as np

from daskem.core.groups import Members
from daskem.core.rows import Rows
from daskem.errors import DataError
from daskem.inputs.input_table import InputTable
from daskem.kernels import host_backend
from daskem.kernels.arrays import Array, tiles
from daskem.model.fitted import FittedModel
from daskem.model.mixture import Model
from daskem.passes.missing import NO_ROWS
from daskem.passes.samples.draws import DrawSample
from daskem.passes.samples.priority import SampleSpec, merge_samples
from daskem.workflows.drift.measure import Measurements, measuring_reductions
from daskem.workflows.drift.report import Drift, DriftTest
from daskem.workflows.evaluation import Evaluator, RunOptions
from daskem.workflows.groups.table import GroupTable
from daskem.workflows.preprocessing.apply import with_discarded_parts
from daskem.workflows.sample import LabelledSample


@dataclass(frozen=True)
class Inspection:
    """What one pass finds out about the rows that a report is given."""

    sample: LabelledSample  # in which an impossible row has a label past the last component's
    rows: Rows  # those of `sample`, with their roles
    #: Of each sampled row, or of each sampled group, (n, K). They are NaN for an impossible one.
    responsibilities: Array
    weights: Array  # (n,), of those rows or groups
    has_weights: bool  # whether the table came with any
    drift: Drift | None  # None for a model with groups


def inspect_table(
    fitted: FittedModel, table: InputTable, options: RunOptions, *, max_rows: int
) -> Inspection:
    """Draw up to `max_rows` of a table's rows, and test all of them for drift, in one pass.

    Groups are drawn whole, and each shares its weight among its rows. They have no drift.
    """
    model = fitted.model
    has_drift = model.groups is None
    evaluator = Evaluator(model, with_discarded_parts(table) if has_drift else table, options)
    validator, units = evaluator.validator, evaluator.table
    spec = SampleSpec(math.ceil(max_rows / units.rows_per_unit), n_rows=1, seed=0)
    draw = DrawSample(spec, options.missing)
    with evaluator.open_runner() as runner:
        if has_drift:
            reductions = measuring_reductions(model, table, validator)
            *measured, draws = evaluator.run(runner, *reductions, draw)
        else:
            draws, _ = evaluator.run(runner, draw, validator)
    if not len(draws.all_rows.keys):
        raise DataError(NO_ROWS)
    rows, weights = merge_samples([draws.all_rows])
    with host_backend(runner.device.host_backend):
        resp = responsibilities(model, rows)
    labels = np.where(np.isnan(resp[:, 0]), model.n_components, resp.argmax(axis=1))
    sample = LabelledSample(rows.values, weights, labels, n_rows=runner.n_rows)
    if isinstance(units, GroupTable):
        members = Members.of(rows)
        rows = members.rows
        row_weights, labels = members.repeat(weights / members.sizes), members.repeat(labels)
        sample = LabelledSample(rows.values, row_weights, labels, n_rows=len(units.rows.values))
    return Inspection(
        sample=sample,
        rows=rows,
        responsibilities=resp,
        weights=weights,
        has_weights="sample_weight" in table.given.roles,
        drift=DriftTest().compare(fitted, Measurements(*measured), table) if has_drift else None,
    )


def responsibilities(model: Model, rows: Rows) -> Array:
    """Return the responsibilities of rows in memory, (n, K), with NaN for an impossible row."""
    with np.errstate(all="ignore"):
        parts = [model.posterior(rows[tile]) for tile in tiles(rows.values, model.n_components)]
    scores, resp = map(np.concatenate, zip(*parts, strict=True))
    return np.where(np.isfinite(scores)[:, None], resp, np.nan)
