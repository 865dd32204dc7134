"""`daskem impute`."""

from collections.abc import Mapping
from typing import Any

from daskem.cli.data import report_columns
from daskem.cli.job import Job, draw_seed
from daskem.cli.options import OutputOptions
from daskem.cli.outputs import open_destination, report_invalid, write_rows
from daskem.display.views import to_printable
from daskem.errors import ArgumentError, format_count, format_list
from daskem.estimators.base import fitted_model, run_options
from daskem.inputs.cubes.layout import is_dataset
from daskem.io.columns import EXCLUDED
from daskem.workflows.impute.output import IMPUTATION, ImputeCounts, imputed_output
from daskem.workflows.impute.tables import imputing_model
from daskem.workflows.tables.matching import match_file

_MAX_IMPUTATIONS = 1000  # of which a worker holds all for at least one row


def run_impute(
    job: Job, model: str, *, output: OutputOptions, n_imputations: int | None, seed: int | None
) -> None:
    """Copy the data with the expectations of its missing values, or with some draws of them."""
    if seed is not None and n_imputations is None:
        raise ArgumentError("--seed is for random draws. Add --imputations, or leave it out.")
    if (n_imputations or 1) > _MAX_IMPUTATIONS:
        raise ArgumentError(
            f"--imputations must be at most {_MAX_IMPUTATIONS:,}, but is {n_imputations:,}."
        )
    destination = open_destination(
        output, "imputations", inputs=[model, *job.data], copied=job.data
    )
    estimator = job.load_model(model)
    fitted = fitted_model(estimator)
    if fitted.density is None:
        raise ArgumentError("soft-kmeans has no density to impute from. Fit a Gaussian mixture.")
    imputing_model(fitted, draws=n_imputations is not None)  # refuses before the data is opened
    seed = draw_seed(seed, estimator)
    with job.connect():
        destination.check_reach()
        data = job.open_data()
        if is_dataset(data):
            raise ArgumentError(
                "This command fills in tables, but DATA is a cube. Use model.impute in Python."
            )
        table = match_file(data.under_invalid(estimator.invalid), fitted, reserved=[])
        copied = [
            column
            for column in data.all_columns
            if column.exclusion_reason != EXCLUDED or column.name in table.columns
        ]
        names = [column.name for column in copied]
        report_columns(table, names, job.outcome)
        options = run_options(estimator)
        rows = imputed_output(
            fitted, table, options, copied=copied, n_imputations=n_imputations, seed=seed
        )
        destination = destination.with_spelling_of([*names, IMPUTATION])
        counts: ImputeCounts = write_rows(destination, rows, job.outcome)
    report_invalid(counts.invalid, table.columns, job.outcome)
    n_imputed = zip(table.columns, counts.n_imputed.tolist(), strict=True)
    job.outcome.report |= {
        "n_imputed": {name: n for name, n in n_imputed if n},
        "n_imputations": n_imputations,
        "seed": seed if n_imputations else None,
    }
    job.outcome.print_report = _print_imputed


def _print_imputed(report: Mapping[str, Any]) -> None:
    """Print how many values were filled in, and where the rows went."""
    counts = report["n_imputed"]
    line = f"Filled in {format_count(sum(counts.values()), 'value')}"
    if report["n_imputations"]:
        line += (
            f" with {format_count(report['n_imputations'], 'draw')} each (seed {report['seed']})"
        )
    if counts:
        line += f": {format_list((f'{n:,} in {name!r}' for name, n in counts.items()), str)}"
    print(to_printable(line))
    print(f"Wrote {format_count(report['n_rows'], 'row')} to {report['out']}")
