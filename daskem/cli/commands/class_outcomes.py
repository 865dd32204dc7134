"""`daskem outcomes`."""

from daskem.cli.cubes import CubeFeatures
from daskem.cli.data import Features, as_input, column_names
from daskem.cli.job import Job
from daskem.cli.options import split_names
from daskem.display.inference import print_outcomes
from daskem.errors import ArgumentError
from daskem.estimators.base import fitted_model


def run_outcomes(
    job: Job,
    model: str,
    *,
    variables: list[str],
    categorical: list[str] | None,
    model_error: bool,
    weights: str | None,
) -> None:
    """Report each component's corrected means or shares of some columns, and tests of them."""
    names = split_names(variables)
    if not names:
        raise ArgumentError("--variables is empty. Name at least one column.")
    estimator = job.load_model(model)
    fitted = fitted_model(estimator)
    if fitted.density is None:
        raise ArgumentError(
            "soft-kmeans gives no probabilities, which this command needs to correct the outcomes. "
            "Fit a Gaussian mixture."
        )
    with job.connect():
        table, weights_column = job.open_for_model(
            fitted, weights, reserved=names, needs_weights=True, invalid=estimator.invalid
        )
        result = estimator.outcomes(
            as_input(table),
            _exact_names(table, names),
            weights_column,
            categorical=_exact_names(table, split_names(categorical)),
            model_error=model_error,
        )
    job.outcome.report |= {
        "n_rows": len(table),
        "model_error": model_error,
        "estimates": result.estimates.reset_index().to_dict("records"),
        "tests": result.tests.reset_index().to_dict("records"),
        "classification_matrix": result.classification_matrix.tolist(),
    }
    job.outcome.print_report = print_outcomes


def _exact_names(table: Features, names: list[str]) -> list[str]:
    """Return the distinct columns of a table, or variables of a cube, that the user typed."""
    exact = names if isinstance(table, CubeFeatures) else column_names(table, names)
    return list(dict.fromkeys(exact))
