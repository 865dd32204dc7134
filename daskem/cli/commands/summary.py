"""`daskem summary`."""

from typing import Any

from daskem.cli.data import as_input
from daskem.cli.job import Job, draw_seed
from daskem.cli.options import RoleOptions
from daskem.core import arguments
from daskem.errors import ArgumentError
from daskem.estimators.base import fitted_model
from daskem.estimators.inference_mixin import InferenceMixin
from daskem.workflows.inference.errors import METHODS
from daskem.workflows.inference.results import read_level

_N_REPLICATES = 100


def run_summary(
    job: Job,
    model: str,
    *,
    method: str | None,
    n_replicates: int | None,
    level: float,
    seed: int | None,
    roles: RoleOptions,
) -> None:
    """Report a saved model's estimates, with their standard errors if the job has data."""
    if not job.data and (method or roles.weights or roles.labels):
        raise ArgumentError(
            "Standard errors need the DATA that the model was fitted to. Add its path to the "
            "command."
        )
    method = arguments.choice("--errors", (method or "hessian").lower(), METHODS)
    if n_replicates is not None and method != "bootstrap":
        raise ArgumentError("--replicates is for the bootstrap. Add --errors bootstrap.")
    level = read_level(level)
    estimator: Any = job.load_model(model)
    fitted, invalid = fitted_model(estimator), estimator.invalid
    if not isinstance(estimator, InferenceMixin):
        raise ArgumentError(
            f"A {type(estimator).__name__} is not fitted by maximum likelihood, so it has no "
            "standard errors and no summary. Use daskem info."
        )
    seed = draw_seed(seed, estimator)
    if job.data:
        with job.connect():
            table, weights = job.open_for_model(
                fitted, roles.weights, reserved=[roles.labels], needs_weights=True, invalid=invalid
            )
            estimator.standard_errors(
                as_input(table),
                method,
                sample_weight=weights,
                labels=roles.labels,
                n_replicates=n_replicates or _N_REPLICATES,
                random_state=seed,
            )
        job.outcome.report["n_rows"] = len(table)
    summary = estimator.summary(level=level)
    job.outcome.report |= {
        "errors": method if job.data else None,
        "level": level if job.data else None,
        "seed": seed if method == "bootstrap" else None,
        "sizes": None if summary.sizes is None else summary.sizes.tolist(),
        "estimates": summary.to_frame().to_dict("records"),
    }
    job.outcome.print_report = lambda _: print(summary)
