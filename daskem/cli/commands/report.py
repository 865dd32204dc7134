"""`daskem report`."""

from daskem.cli.data import as_input
from daskem.cli.job import Job
from daskem.errors import ArgumentError
from daskem.estimators.base import fitted_model
from daskem.io.output.checks import check_output
from daskem.io.paths import FilePath


def run_report(
    job: Job, model: str, *, out: str, overwrite: bool, title: str | None, weights: str | None
) -> None:
    """Write a saved model's HTML report, with a sample of the job's data if it has any."""
    try:
        from daskem.plots.html_report import is_report, report
    except ImportError as error:
        raise ArgumentError(str(error)) from None
    path = FilePath.of(out)
    if path.suffix not in (".html", ".htm"):
        raise ArgumentError(f"--out must end in .html, but is {path}.")
    if weights and not job.data:
        raise ArgumentError(
            "--weights names a column of DATA. Add the path of DATA to the command."
        )
    inputs = map(FilePath.of, [model, *job.data])
    check_output(path, overwrite=overwrite, is_replaceable=is_report, inputs=inputs)
    estimator = job.load_model(model)
    title = title or FilePath.of(model).name
    with job.connect():
        if job.data:
            table, weights_column = job.open_for_model(
                fitted_model(estimator), weights, invalid=estimator.invalid
            )
            report(estimator, out, as_input(table), sample_weight=weights_column, title=title)
            job.outcome.report |= {"out": path.label, "n_rows": len(table)}
        else:
            report(estimator, out, title=title)
            job.outcome.report |= {"out": path.label}
    job.outcome.print_report = lambda _: print(f"Wrote {path}")
