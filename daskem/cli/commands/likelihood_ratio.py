"""`daskem test`."""

from daskem.cli.data import as_input
from daskem.cli.job import Job, draw_seed
from daskem.cli.outputs import ModelOutput
from daskem.display.inference import print_likelihood_ratio
from daskem.errors import ArgumentError
from daskem.estimators.base import fitted_model


def run_test(
    job: Job,
    model: str,
    *,
    n_replicates: int,
    seed: int | None,
    n_init: int | None,
    out: str | None,
    overwrite: bool,
    weights: str | None,
) -> None:
    """Test a saved model against one with a further component, and save that one to any `out`."""
    inputs = [model, *job.data]
    output = None if out is None else ModelOutput(out, overwrite=overwrite, inputs=inputs)
    estimator = job.load_model(model)
    fitted = fitted_model(estimator)
    if fitted.density is None:
        raise ArgumentError("soft-kmeans has no likelihood to test. Fit a Gaussian mixture.")
    seed = draw_seed(seed, estimator)
    estimator.set_params(verbose=int(job.outcome.verbose), n_init=n_init or estimator.n_init)
    with job.connect():
        table, weights_column = job.open_for_model(
            fitted, weights, needs_weights=True, invalid=estimator.invalid
        )
        test = estimator.likelihood_ratio_test(
            as_input(table), weights_column, n_replicates=n_replicates, random_state=seed
        )
    job.outcome.report |= {
        "n_rows": len(table),
        "n_components": [fitted.n_components, fitted.n_components + 1],
        "statistic": test.statistic,
        "p_value": test.p_value,
        "replicates": test.replicates.tolist(),
        "n_passes": test.n_passes,
        "seed": seed,
        "model": None,
    }
    job.outcome.print_report = print_likelihood_ratio
    if output is not None:  # last, so that a failure to save does not lose the test
        output.save(test.larger_model.set_params(verbose=0))  # the default, for whoever loads it
        job.outcome.report["model"] = output.path.label
