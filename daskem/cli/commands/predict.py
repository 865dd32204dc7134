"""`daskem predict`."""

from collections.abc import Iterator, Sequence
from itertools import chain, repeat

import numpy as np

from daskem.cli.job import Job
from daskem.cli.options import ResultOptions, split_names
from daskem.cli.outputs import RowsOutput
from daskem.engine.streaming import fetch_blocks
from daskem.errors import ArgumentError
from daskem.estimators.base import fitted_model, run_options
from daskem.io.arrow_arrays import rebatch
from daskem.io.columns import Fields
from daskem.io.file_table import FileTable
from daskem.io.output.batches import OutputBatches
from daskem.workflows.assign import AssignRequest, packed_results
from daskem.workflows.tables.preparation import prediction_table


def run_predict(
    job: Job,
    model: str,
    *,
    out: str,
    overwrite: bool,
    keys: list[str] | None,
    wanted: ResultOptions,
) -> None:
    """Write each row's label and other `wanted` results, after its cells in the columns `keys`."""
    inputs = [model, *job.data]
    copied = job.data if keys else []
    output = RowsOutput(out, "predictions", overwrite=overwrite, inputs=inputs, copied=copied)
    estimator = job.load_model(model)
    fitted = fitted_model(estimator)
    options = run_options(estimator)
    request = AssignRequest.of(
        fitted,
        top=wanted.top,
        probabilities=wanted.probabilities,
        percentile=wanted.percentile,
        rate=wanted.anomaly_rate,
    )
    names = list(request.unpack(np.empty((0, request.width))))
    if not wanted.log_density:
        names.remove("log_density")
    headings = {name: request.headings[name] for name in names if name in request.headings}
    if clashes := {*names, *chain(*headings.values())} & set(split_names(keys)):
        raise ArgumentError(
            f"The key {min(clashes)!r} has the name of a result. Rename that column."
        )

    with job.connect():
        table, _ = job.open_for_model(fitted, weights="", reserved=split_names(keys))
        assert isinstance(table, FileTable)
        if names == ["label"]:
            packed = estimator.predict(table)
        else:
            rows = prediction_table(table, fitted, options)
            packed = packed_results(fitted, rows, options, request=request)
        n_anomalies = 0

        def batches() -> Iterator[Fields]:
            """Yield the keys and the results of each block, and count its anomalies."""
            nonlocal n_anomalies
            key_batches = _read_keys(table, keys, sizes=packed.chunks[0])
            for (block,), key_fields in zip(fetch_blocks(packed), key_batches, strict=False):
                results = {"label": block} if block.ndim == 1 else request.unpack(block)
                n_anomalies += int(np.sum(results.get("anomaly", 0)))
                yield {**key_fields, **{name: results[name] for name in names}}

        all_rows = OutputBatches(
            batches(), len(table), headings=headings, has_empty_rows=table.has_empty_rows
        )
        output.write(all_rows, job.outcome)
    if "anomaly" in names:
        job.outcome.report["n_anomalies"] = n_anomalies


def _read_keys(table: FileTable, keys: list[str] | None, sizes: Sequence[int]) -> Iterator[Fields]:
    """Return the columns in --keys as they are stored, in batches of these sizes."""
    if not keys:
        return repeat({})
    batches = rebatch(table[split_names(keys)].to_arrow_tables(), sizes)
    return (dict(zip(batch.column_names, batch.columns, strict=True)) for batch in batches)
