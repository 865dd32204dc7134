"""The commands that take a saved model: `predict`, `score`, `report`, `update` and `sample`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from daskem.cli.clusters import connected
from daskem.cli.data import rows_writer
from daskem.cli.matching import open_matched
from daskem.cli.options import Drifting, Reading, Results, Roles, Running, names_in
from daskem.cli.outcomes import Outcome
from daskem.cli.saving import ModelOutput
from daskem.core import arguments
from daskem.core.schema import are_positions
from daskem.display.summary import print_model, print_score
from daskem.engine.streaming import in_order
from daskem.errors import ArgumentError
from daskem.estimators import load
from daskem.estimators.base import fitted_model, run_options
from daskem.io.arrow_arrays import rebatch
from daskem.io.columns import Fields
from daskem.io.file_table import FileTable
from daskem.io.output.batches import OutputBatches
from daskem.io.output.checks import check_output
from daskem.io.paths import FilePath
from daskem.kernels.arrays import Array
from daskem.workflows.assign import Request, packed_results
from daskem.workflows.drift import DriftTest
from daskem.workflows.reports import model_report
from daskem.workflows.score import score_totals, to_likelihood
from daskem.workflows.tables.preparation import prediction_table, scoring_table

_SAMPLE_CELLS = 1 << 21
_DRIFT = ("training_score", "score_shift", "share_shift", "missing_shift", "drifted", "reasons")


@dataclass(frozen=True)
class Job:
    model: str
    data: Sequence[str]
    reading: Reading
    running: Running
    outcome: Outcome

    def load(self) -> Any:
        return load(self.model).set_params(device=(self.running.device or "auto").lower())

    def open(
        self,
        estimator: Any,
        weights: str | None,
        others: Sequence[str | None] = (),
        training: bool = False,
    ) -> tuple[FileTable, str | bool]:
        return open_matched(
            self.data,
            self.reading,
            self.outcome,
            fitted_model(estimator),
            weights,
            others,
            training,
        )


def predict(job: Job, out: str, overwrite: bool, keys: list[str] | None, wanted: Results) -> None:
    write = rows_writer(
        out,
        "predictions",
        overwrite=overwrite,
        inputs=[job.model, *job.data],
        copies=job.data if keys else [],
        outcome=job.outcome,
    )
    estimator = job.load()
    fitted, options = fitted_model(estimator), run_options(estimator)
    request = Request.of(
        fitted,
        top=wanted.top,
        probabilities=wanted.probabilities,
        percentile=wanted.percentile,
        rate=wanted.anomaly_rate,
    )
    own = request.unpack(np.empty((0, request.width)))
    names = [name for name in own if wanted.log_density or name != "log_density"]
    headings = {name: each for name, each in request.headings.items() if name in names}
    if taken := {*names, *chain(*headings.values())} & {*names_in(keys)}:
        raise ArgumentError(f"The key {min(taken)!r} has the name of a result. Rename that column.")
    n_anomalies = 0

    def batches(sheet: FileTable, results: Array) -> Iterator[Fields]:
        nonlocal n_anomalies
        sizes = results.chunks[0]
        beside = (
            rebatch(sheet[names_in(keys)].to_arrow_tables(), sizes)
            if keys
            else repeat(pa.table({}))
        )
        for (block,), own in zip(in_order(results), beside, strict=False):
            found = {"label": block} if block.ndim == 1 else request.unpack(block)
            n_anomalies += int(np.sum(found.get("anomaly", 0)))
            fields = dict(zip(own.column_names, own.columns, strict=True))
            yield fields | {name: found[name] for name in names}

    with connected(job.running):
        sheet, _ = job.open(estimator, weights="", others=names_in(keys))
        if names == ["label"]:
            results = estimator.predict(sheet)
        else:
            table = prediction_table(sheet, fitted, options)
            results = packed_results(fitted, table, options, request=request)
        write(OutputBatches(batches(sheet, results), len(sheet), headings, sheet.has_empty_rows))
    job.outcome.report |= {"n_anomalies": n_anomalies} if "anomaly" in names else {}


def score(job: Job, weights: str | None, drifting: Drifting) -> None:
    estimator = job.load()
    fitted, options = fitted_model(estimator), run_options(estimator)
    test = DriftTest(drifting.max_score_shift, drifting.max_share_shift, drifting.effective_size)
    with connected(job.running):
        sheet, column = job.open(estimator, weights)
        table = scoring_table(sheet, fitted, options, sample_weight=column)
        totals = score_totals(fitted.model, table, options)
        drift = test.compare(fitted, totals, table.columns)
        if fitted.density is not None and fitted.density is not fitted.model:
            totals = score_totals(fitted.density, table, options)  # a posterior gives no likelihood
    total, n = totals.log_likelihood, totals.weights.weight
    report: dict[str, Any] = {"n_rows": len(sheet), "total_weight": n, "score": total / n}
    if fitted.density is None:
        report |= {"log_likelihood": None, "free_energy": -total}
    else:
        likelihood = to_likelihood(fitted, table, weight=n, total=total)
        report |= {"log_likelihood": likelihood.total, "bic": likelihood.bic, "aic": likelihood.aic}
    report |= {name: getattr(drift, name) for name in _DRIFT}
    shares = {name: getattr(drift, name).tolist() for name in ("shares", "training_shares")}
    job.outcome.report |= report | shares
    job.outcome.show = print_score
    if np.isnan(drift.score_shift):
        job.outcome.warn(
            "The model holds no quantiles to compare log-densities with. Fit it again."
        )
    if drift.drifted and drifting.fail_on_drift:
        job.outcome.fail(5, f"The data has drifted. {' '.join(drift.reasons)}")


def report(job: Job, out: str, overwrite: bool, title: str | None, weights: str | None) -> None:
    try:
        from daskem.plots import reporting
    except ImportError as error:
        raise ArgumentError(str(error)) from None
    if (place := FilePath.of(out)).suffix not in (".html", ".htm"):
        raise ArgumentError(f"--out must end in .html, but is {place}.")
    if weights and not job.data:
        raise ArgumentError("--weights names a column of DATA. Give that too.")
    check_output(
        place,
        overwrite=overwrite,
        is_replaceable=reporting.is_report,
        inputs=map(FilePath.of, [job.model, *job.data]),
    )
    estimator, title = job.load(), title or FilePath.of(job.model).name
    with connected(job.running):
        sheet, column = job.open(estimator, weights) if job.data else (None, False)
        reporting.report(estimator, out, sheet, sample_weight=column, title=title)
    job.outcome.report |= {"out": place.label} | ({} if sheet is None else {"n_rows": len(sheet)})
    job.outcome.show = lambda _: print(f"Wrote {place}")


def update(
    job: Job,
    roles: Roles,
    out: str,
    overwrite: bool,
    batch_id: str | None,
    rates: Mapping[str, float | None],
) -> None:
    output = ModelOutput(FilePath.of(out), overwrite, list(map(FilePath.of, job.data)))
    estimator = job.load()
    estimator.set_params(**{name: rate for name, rate in rates.items() if rate is not None})
    if applied := batch_id not in getattr(estimator, "batch_ids_", ()):
        with connected(job.running):
            sheet, weights = job.open(estimator, roles.weights, [roles.labels], training=True)
            estimator.partial_fit(sheet, None, weights, labels=roles.labels, batch_id=batch_id)
    else:
        job.outcome.warn(f"The model already holds the batch {batch_id!r}, and stays as it is.")
    if applied or not output.place.contains(FilePath.of(job.model)):
        output.save(estimator)
    job.outcome.report |= {"model": output.place.label, "applied": applied}
    job.outcome.report |= model_report(fitted_model(estimator))
    job.outcome.show = print_model


def sample(job: Job, out: str, overwrite: bool, n: int, labels: bool, seed: int | None) -> None:
    write = rows_writer(out, "sample", overwrite=overwrite, inputs=[job.model], outcome=job.outcome)
    estimator = job.load()
    fitted = fitted_model(estimator)
    if fitted.density is None:
        raise ArgumentError("soft-kmeans has no density to draw from. Fit a Gaussian mixture.")
    own_labels = fitted.inputs.labels
    names = [] if are_positions(own_labels) else list(map(str, own_labels))
    if labels and "label" in names:
        raise ArgumentError("The model has a column 'label' of its own. Leave --labels out.")
    estimator.set_params(random_state=(seed := arguments.seed(seed)))
    drawn = estimator.sample(n, chunks=max(_SAMPLE_CELLS // fitted.inputs.n_columns, 1))

    def fields(rows: Array, components: Array) -> Fields:
        own = {"rows": rows}
        if rows.dtype.kind not in "biuf":
            own = dict(
                zip(names or map(str, range(rows.shape[1])), map(_typed, rows.T), strict=True)
            )
        return own | ({"label": components} if labels else {})

    with connected(job.running):
        write(OutputBatches((fields(*pair) for pair in in_order(*drawn)), n, {"rows": names}))
    job.outcome.report |= {"columns": fitted.inputs.display_names, "seed": seed}


def _typed(column: Array) -> Any:
    values = pd.Series(column).infer_objects()
    return (
        values.to_numpy()
        if values.dtype.kind in "biuf"
        else pa.array(values.astype(str), pa.string())
    )
