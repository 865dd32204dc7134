"""The share of a response's variance that a mixture of regressions predicts, in one pass."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from daskem.core.rows import Rows
from daskem.core.statistics.moments import Moments
from daskem.model.fitted import FittedModel
from daskem.model.mixture import Model
from daskem.passes.e_step import EStep
from daskem.passes.information import counted_rows
from daskem.workflows.evaluation import Evaluator, RunOptions
from daskem.workflows.response import expected_responses
from daskem.workflows.tables.preparation import scoring_table


@dataclass(frozen=True, eq=False)
class SumResiduals:
    """The reduction that gives the moments of the response, and of what its prediction leaves."""

    label: ClassVar[str] = "score"
    model: Model
    missing: str

    def __call__(self, rows: Rows) -> Moments | None:
        """Return the moments over those of these rows that count, or None if none does."""
        rows = counted_rows(rows, self.missing)
        if not len(rows):
            return None
        predicted, _ = expected_responses(self.model, rows)
        columns = np.hstack([rows.values, rows.values - predicted[:, None]])
        return Moments.of(columns, rows.weights_or_ones()[:, None], diagonal=True)


def r_squared(fitted: FittedModel, X: Any, options: RunOptions, *, sample_weight: Any) -> float:
    """Return R² for a table that holds the response. As in scikit-learn, a constant gets 1 or 0."""
    table = scoring_table(X, fitted, options, sample_weight=sample_weight)
    evaluator = Evaluator(fitted.model, table, options)
    validation = EStep(evaluator.model, evaluator.validator)
    _, moments = evaluator.reduce(validation, SumResiduals(evaluator.model, options.missing))
    (variance, of_residuals), (_, bias) = moments.variances[0], moments.mean[0]
    error = of_residuals + bias**2
    return float(1 - error / variance if variance > 0 else error == 0)
