"""`daskem sample`."""

from daskem.cli.job import Job
from daskem.cli.options import OutputOptions
from daskem.cli.outputs import open_destination, write_rows
from daskem.core import arguments
from daskem.errors import ArgumentError
from daskem.estimators.base import fitted_model
from daskem.workflows.sample import sample_output


def run_sample(
    job: Job, model: str, *, output: OutputOptions, n_rows: int, with_labels: bool, seed: int | None
) -> None:
    """Write rows that are drawn from a saved model, and if asked the component of each."""
    destination = open_destination(output, "sample", inputs=[model])
    fitted = fitted_model(job.load_model(model))
    if fitted.density is None:
        raise ArgumentError("soft-kmeans has no density to draw from. Fit a Gaussian mixture.")
    seed = arguments.seed(seed)
    try:
        rows = sample_output(fitted, n_rows, seed=seed, with_labels=with_labels)
    except NotImplementedError as error:  # of a family that models some columns given others
        raise ArgumentError(str(error)) from None
    destination.check_rows(rows)
    with job.connect():
        write_rows(destination, rows, job.outcome)
    job.outcome.report |= {"columns": fitted.inputs.display_names, "seed": seed}
