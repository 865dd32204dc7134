"""Scores of whole tables: the mean log-density, and the information criteria."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskem.core.invalid_values import InvalidCounts
from daskem.core.statistics.e_step_result import EStepResult
from daskem.em import criteria
from daskem.inputs.input_table import InputTable
from daskem.kernels.arrays import working_dtype
from daskem.model.estimates import n_free_parameters
from daskem.model.fitted import FittedModel
from daskem.model.mixture import Model
from daskem.passes.calibration import Calibration
from daskem.passes.classification import Classification, WithoutLabels
from daskem.passes.e_step import EStep
from daskem.passes.scoring import ScoreTotals, Scoring
from daskem.passes.screening import CountInvalid
from daskem.workflows.evaluation import Evaluator, RunOptions

# By the bytes of a float: other chunks or another processor change a total score by less than this
# share, and other rows change it by more.
_SAME_SCORE_TOLERANCE = {8: 1e-10, 4: 1e-6}


@dataclass(frozen=True)
class Likelihood:
    """A log-likelihood, with the sizes that information criteria weigh it against."""

    total: float
    n_observations: float
    n_parameters: int

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, or for a classification likelihood the ICL."""
        return criteria.bic(self.total, self.n_parameters, self.n_observations)

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return criteria.aic(self.total, self.n_parameters)

    @property
    def sabic(self) -> float:
        """The sample-size adjusted BIC."""
        return criteria.sabic(self.total, self.n_parameters, self.n_observations)

    @property
    def caic(self) -> float:
        """The consistent AIC."""
        return criteria.caic(self.total, self.n_parameters, self.n_observations)


def mean_score(fitted: FittedModel, table: InputTable, options: RunOptions) -> float:
    """Return the rows' weighted mean log-density, in one pass."""
    e_step_result = e_step_on_table(fitted.model, table, options)
    return float(e_step_result.score / e_step_result.weight)


def e_step_on_table(model: Model, table: InputTable, options: RunOptions) -> EStepResult:
    """Return the totals of an E-step on all rows, in one pass."""
    evaluator = Evaluator(model, table, options)
    (e_step_result,) = evaluator.reduce(EStep(model, evaluator.validator))
    return e_step_result


def mixture_likelihood(fitted: FittedModel, table: InputTable, options: RunOptions) -> Likelihood:
    """Return the log-likelihood of the rows and their known labels, in one pass."""
    assert fitted.density is not None
    e_step_result = e_step_on_table(fitted.density, table, options)
    return to_likelihood(fitted, table, weight=e_step_result.weight, total=e_step_result.score)


def classification_likelihood(
    fitted: FittedModel, table: InputTable, options: RunOptions
) -> Likelihood:
    """Return the log-likelihood of the rows together with their likeliest labels, in one pass."""
    assert fitted.density is not None
    evaluator = Evaluator(fitted.density, table, options)
    (totals,) = evaluator.reduce(Classification(fitted.density, evaluator.validator))
    return to_likelihood(
        fitted, table, weight=totals.weight, total=totals.log_likelihood, kind="classified"
    )


def relative_entropy(fitted: FittedModel, table: InputTable, options: RunOptions) -> float:
    """Return how clearly the model assigns the rows, from 0 to 1, in one pass."""
    assert fitted.density is not None
    evaluator = Evaluator(fitted.density, table, options)
    (totals,) = evaluator.reduce(Classification(fitted.density, evaluator.validator))
    return criteria.relative_entropy(totals.entropy, totals.weight, fitted.density.n_components)


def to_likelihood(
    fitted: FittedModel, table: InputTable, *, weight: float, total: float, kind: str = "mixed"
) -> Likelihood:
    """Return a table's total weight and log-likelihood as a `Likelihood`.

    If those numbers show that the table holds the training rows, but it has no labels, then the
    result includes the labels of that training. `kind` is the key of the total in `label_scores`.
    """
    assert fitted.density is not None
    stored = fitted.record and fitted.record.label_scores
    if stored and "labels" not in table.roles:
        without_labels, with_labels = stored[kind]
        tolerance = _SAME_SCORE_TOLERANCE[working_dtype(table.values.dtype).itemsize]
        if np.allclose((weight, total), (stored["weight"], without_labels), tolerance, atol=0):
            total = with_labels
    return Likelihood(total, weight, n_free_parameters(fitted.density, fitted.n_columns))


def label_scores(density: Model, table: InputTable, options: RunOptions) -> dict[str, Any]:
    """Return labelled rows' weight, and both log-likelihoods without and with the labels."""
    evaluator = Evaluator(density, table, options)
    e_step = EStep(density, evaluator.validator)
    classification = Classification(density, evaluator.validator)
    unlabelled, labelled, classified_unlabelled, classified = evaluator.reduce(
        WithoutLabels(e_step), e_step, WithoutLabels(classification), classification
    )
    return {
        "weight": labelled.weight,
        "mixed": [unlabelled.score, labelled.score],
        "classified": [classified_unlabelled.log_likelihood, classified.log_likelihood],
    }


def score_totals(model: Model, table: InputTable, options: RunOptions) -> ScoreTotals:
    """Return the rows' total score and weight, in one pass. Impossible rows are no error."""
    evaluator = Evaluator(model, table, options)
    (totals,) = evaluator.reduce(Scoring(model, evaluator.validator))
    return totals


def count_invalid(model: Model, table: InputTable, options: RunOptions) -> InvalidCounts:
    """Return the counts of the values and the rows that a model cannot take, in one pass."""
    evaluator = Evaluator(model.without_groups(), table, options.without_warnings())
    (counts,) = evaluator.reduce(CountInvalid(options.missing))
    return counts


def with_calibration(fitted: FittedModel, calibration: Calibration) -> FittedModel:
    """Return the model with a calibration's figures, but its own quantiles if that has none."""
    baseline = replace(
        fitted.baseline,
        quantiles=calibration.quantiles() or fitted.baseline.quantiles,
        columns=calibration.columns,
    )
    return replace(fitted, baseline=baseline)
