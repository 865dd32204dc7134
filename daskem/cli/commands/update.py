"""`daskem update`."""

from collections.abc import Mapping

from daskem.cli.data import as_input
from daskem.cli.job import Job
from daskem.cli.options import RoleOptions
from daskem.cli.outputs import ModelOutput
from daskem.display.summary import print_update
from daskem.errors import ArgumentError
from daskem.estimators.base import fitted_model, fold_in, issue_warnings
from daskem.io.paths import FilePath
from daskem.model.fitted import FittedModel
from daskem.workflows.drift.report import DriftTest
from daskem.workflows.fitting.update import check_updatable
from daskem.workflows.reports import model_report


def run_update(
    job: Job,
    model: str,
    *,
    out: str,
    overwrite: bool,
    roles: RoleOptions,
    batch_id: str | None,
    settings: Mapping[str, float | None],
) -> None:
    """Fold the data into a saved model, unless it has seen that batch, and save it to `out`.

    The report says how the data had drifted from the model as it was. Those `settings` that are not
    None replace the model's.
    """
    output = ModelOutput(out, overwrite=overwrite, inputs=job.data)
    estimator = job.load_model(model)
    _check_updatable(fitted_model(estimator), model)
    estimator.set_params(**{name: value for name, value in settings.items() if value is not None})
    is_new_batch = batch_id not in getattr(estimator, "batch_ids_", ())
    if is_new_batch:
        with job.connect():
            table, weights = job.open_for_model(
                fitted_model(estimator),
                roles.weights,
                reserved=[roles.labels],
                needs_weights=True,
                invalid=estimator.invalid,
            )
            update = fold_in(
                estimator,
                as_input(table),
                sample_weight=weights,
                labels=roles.labels,
                batch_id=batch_id,
                drift_test=DriftTest(),
            )
        issue_warnings(update.warnings)
        if update.drift is not None:  # groups have no drift
            job.outcome.report |= update.drift.to_report()
    else:
        job.outcome.warn(f"The model already holds the batch {batch_id!r}, and stays as it is.")
    if is_new_batch or not output.path.contains(FilePath.of(model)):
        output.save(estimator)
    job.outcome.report |= {"model": output.path.label, "applied": is_new_batch}
    job.outcome.report |= model_report(fitted_model(estimator))
    job.outcome.print_report = print_update


def _check_updatable(fitted: FittedModel, path: str) -> None:
    """Raise before any row is read if a model takes no update, and name the command to use."""
    try:
        check_updatable(fitted)
    except ArgumentError as error:
        raise ArgumentError(
            f"This model cannot be updated, so run daskem fit --init {FilePath.of(path)} on the "
            f"old and the new rows together. The reason: {error}"
        ) from None
