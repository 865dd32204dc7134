"""`daskem score`."""

from typing import Any

import numpy as np

from daskem.cli.data import as_input
from daskem.cli.job import Job
from daskem.cli.options import DriftOptions
from daskem.cli.outcomes import ExitCode
from daskem.display.summary import print_score
from daskem.estimators.base import fitted_model, run_options
from daskem.inputs.input_table import InputTable
from daskem.model.fitted import FittedModel
from daskem.workflows.drift.measure import measure
from daskem.workflows.drift.report import DriftTest
from daskem.workflows.evaluation import Evaluator, RunOptions
from daskem.workflows.groups.table import GroupTable
from daskem.workflows.score import Likelihood, mixture_likelihood, score_totals, to_likelihood
from daskem.workflows.tables.preparation import scoring_table


def run_score(job: Job, model: str, *, weights: str | None, limits: DriftOptions) -> None:
    """Report the data's likelihood under a saved model, and how far the data has drifted."""
    estimator = job.load_model(model)
    fitted = fitted_model(estimator)
    options = run_options(estimator)
    test = DriftTest(
        max_score_shift=limits.max_score_shift,
        max_share_shift=limits.max_share_shift,
        max_column_shift=limits.max_column_shift,
        effective_size=limits.effective_size,
    )
    with job.connect():
        features, weights_column = job.open_for_model(fitted, weights, invalid=estimator.invalid)
        table = scoring_table(as_input(features), fitted, options, sample_weight=weights_column)
        if fitted.model.groups is not None and not limits.fail_on_drift:  # groups have no drift
            job.outcome.report |= {"n_rows": len(features), **_score_groups(fitted, table, options)}
            job.outcome.print_report = print_score
            return
        measured = measure(fitted, table, options)
        drift = test.compare(fitted, measured, table)
        totals = measured.scores
        if fitted.density is not None and fitted.is_posterior:
            totals = score_totals(fitted.density, table, options)  # a posterior gives no likelihood

    outcome = job.outcome
    total = totals.log_likelihood
    weight = totals.weights.weight
    outcome.report["n_rows"] = len(features)
    if fitted.density is None:
        outcome.report |= {"total_weight": weight, "score": total / weight}
        outcome.report |= {"log_likelihood": None, "free_energy": -total}
    else:
        likelihood = to_likelihood(fitted, table, weight=weight, total=total)
        # The mean score leaves out any known labels, which the likelihood includes.
        outcome.report |= _score_report(likelihood) | {"score": total / weight}
    outcome.report |= drift.to_report() | measured.invalid.to_report(table.given.schema.headings)
    outcome.print_report = print_score
    if np.isnan(drift.score_shift):
        outcome.warn(
            "The model holds no quantiles of its training rows' log-densities, so the new ones "
            "cannot be compared with them. Fit it again."
        )
    if fitted.baseline.columns is None:
        outcome.warn(
            "The model holds no summary of its columns, so their drift is judged from its "
            "parameters alone. Fit it again, or call its calibrate method in Python."
        )
    if drift.drifted and limits.fail_on_drift:
        outcome.fail(ExitCode.DRIFT, f"The data has drifted. {' '.join(drift.reasons)}")


def _score_groups(fitted: FittedModel, table: InputTable, options: RunOptions) -> dict[str, Any]:
    """Return the entries of the report on a model with groups."""
    groups = Evaluator(fitted.model, table, options).table
    assert isinstance(groups, GroupTable)
    return {
        "groups": {"column": str(fitted.model.groups)},
        **_score_report(mixture_likelihood(fitted, groups, options)),
        **groups.row_counts.invalid.to_report(table.given.schema.headings),
    }


def _score_report(likelihood: Likelihood) -> dict[str, float]:
    """Return the entries of a report that follow from a likelihood."""
    return {
        "total_weight": likelihood.n_observations,
        "score": likelihood.total / likelihood.n_observations,
        "log_likelihood": likelihood.total,
        "bic": likelihood.bic,
        "aic": likelihood.aic,
        "sabic": likelihood.sabic,
        "caic": likelihood.caic,
    }
