"""`daskem fit`."""

from typing import Any

import numpy as np

from daskem.cli.commands.training import Training
from daskem.cli.data import Features
from daskem.cli.warm_start import prepare_warm_start
from daskem.display.summary import print_model
from daskem.errors import ArgumentError, format_count, format_list
from daskem.estimators import SoftKMeans
from daskem.estimators.base import fitted_model
from daskem.estimators.loading import load_mixture


def run_fit(
    training: Training,
    *,
    n_components: int | None,
    init: str | None,
    align_to: str | None,
    effective_size: float | None,
) -> None:
    """Fit a new model or the one in `init`, order its components as in `align_to`, and save it."""
    if n_components is None and init is None:
        raise ArgumentError("Give the number of components with -k, or a model with --init.")
    estimator = None if init is None else training.job.load_model(init)
    reference = None if align_to is None else load_mixture(align_to)
    outcome = training.job.outcome
    with training.job.connect():
        if estimator is None:
            assert n_components is not None
            table = training.open_features()
            estimator = training.build_estimator(table, n_components)
        else:
            table = _start_from(estimator, training, n_components)
        if effective_size is not None:
            if isinstance(estimator, SoftKMeans):
                raise ArgumentError("soft-kmeans has no prior. Leave --effective-size out.")
            estimator.set_params(effective_size=effective_size)
        if reference is not None:
            _check_shared_columns(reference, table)
        training.fit(estimator.set_params(verbose_interval=1), table)
        estimator.set_params(warm_start=False)
        if reference is not None:
            outcome.report["alignment"] = {
                name: value.tolist() if isinstance(value, np.ndarray) else value
                for name, value in vars(estimator.align_to(reference)).items()
            }
        training.save_and_report(estimator)
    outcome.print_report = print_model


def _start_from(estimator: Any, training: Training, n_components: int | None) -> Features:
    """Set a loaded estimator to be fitted further, and return its columns of the data."""
    job = training.job
    fitted = fitted_model(estimator)
    table, _ = job.open_for_model(
        fitted,
        training.roles.weights,
        reserved=[training.roles.labels],
        needs_weights=True,
        invalid=estimator.invalid,
    )
    if n_components not in (None, fitted.n_components):
        raise ArgumentError(
            f"The model given to --init has {format_count(fitted.n_components, 'component')}, but "
            f"-k is {n_components}. Leave -k out, or use --align-to in place of --init."
        )
    device = job.cluster_options.device
    prepare_warm_start(estimator, table, options=training.model_options, device=device)
    return table


def _check_shared_columns(reference: Any, table: Features) -> None:
    """Raise before the fit if the model of --align-to has none of the table's columns."""
    names = fitted_model(reference).inputs.display_names
    if set(names).isdisjoint(table.columns):
        raise ArgumentError(
            f"The model given to --align-to has the columns {format_list(names)}, but this fit has "
            f"{format_list(table.columns)}. They must share at least one."
        )
