"""`daskem predict`."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial

from daskem.cli.cubes import CubeFeatures
from daskem.cli.data import Features
from daskem.cli.job import Job
from daskem.cli.options import OutputOptions, ResultOptions, split_names
from daskem.cli.outputs import open_destination, report_written, writing_progress
from daskem.errors import ArgumentError, DataError
from daskem.estimators.base import fitted_model, run_options
from daskem.families import Regression
from daskem.model.fitted import FittedModel
from daskem.workflows.assign.cubes import write_cube_results
from daskem.workflows.assign.request import AssignRequest
from daskem.workflows.assign.responses import choose_request
from daskem.workflows.assign.results import SaveReport, assign_input, check_key_names


def run_predict(
    job: Job, model: str, *, output: OutputOptions, keys: list[str] | None, wanted: ResultOptions
) -> None:
    """Write each row's label and other `wanted` results, after its cells in the columns `keys`."""
    key_names = split_names(keys)
    open_output = partial(open_destination, output, "predictions", inputs=[model, *job.data])
    destination = open_output(copied=job.data if keys or output.partition_by else [])
    estimator = job.load_model(model)
    fitted = fitted_model(estimator)
    labels = AssignRequest.of(
        fitted,
        top=wanted.top,
        probabilities=wanted.probabilities,
        percentile=wanted.percentile,
        rate=wanted.anomaly_rate,
    )
    labels = replace(labels, has_log_density=wanted.log_density)
    fitted, request = choose_request(
        fitted, labels, response=wanted.response, by_component=wanted.by_component
    )
    if wanted.response and wanted.log_density:
        raise ArgumentError("--log-density needs the observed response. Leave --response out.")
    check_key_names(key_names, request)
    carried = request.other_names(destination.target.partition_by)

    with job.connect():
        destination.check_reach()
        table = _open_rows(job, fitted, reserved=[*key_names, *carried], invalid=estimator.invalid)
        options = run_options(estimator)
        if isinstance(table, CubeFeatures):
            # The output holds the cube's coordinates, which may be as private as keys are.
            destination = open_output(copied=job.data)
            results = assign_input(fitted, table.dataset, options, request=request, keys=None)
            write: Callable[..., SaveReport] = partial(
                write_cube_results, results, table.dataset, keys=key_names
            )
        else:
            results = assign_input(fitted, table, options, request=request, keys=key_names)
            write = results.write
        with writing_progress(results.n_rows, job.outcome) as on_progress:
            report = write(destination, on_progress=on_progress)
    report_written(destination, report.n_rows, job.outcome)
    job.outcome.report |= {key: value for key, value in asdict(report).items() if value is not None}


def _open_rows(job: Job, fitted: FittedModel, *, reserved: list[str], invalid: str) -> Features:
    """Return a model's columns of the data. If those for labels are absent, suggest --response."""
    try:
        return job.open_for_model(fitted, weights="", reserved=reserved, invalid=invalid)[0]
    except DataError as error:
        family = fitted.model.regular_family
        if not isinstance(family, Regression) or family.response is None:
            raise
        names = (family.response, family.trials_column, fitted.model.groups)
        if not any(f"no column {name!r}" in str(error) for name in names):
            raise
        raise DataError(
            f"{error} That column is needed to label the rows. To predict their response instead, "
            "add --response."
        ) from None
