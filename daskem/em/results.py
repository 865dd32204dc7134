"""What follows from the state of a fit, with no further pass over the rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from daskem.core.statistics.e_step_result import EStepResult
from daskem.em.fit import FitState
from daskem.em.iteration.plain import EMState
from daskem.families import capabilities
from daskem.model.columns.sample import InputModel
from daskem.model.columns.summary import ColumnSummary
from daskem.model.estimates import n_free_parameters
from daskem.model.mixture import Model
from daskem.model.size import ModelSize
from daskem.passes.calibration import Calibration, CalibrationSample, calibrate, overfits
from daskem.passes.columns import SUMMARIZED_ROWS, column_sample
from daskem.passes.samples.weighted import WeightedSample
from daskem.passes.survey import RowCounts
from daskem.preprocessing import Step


class FitResult:
    """The best run of a fit that has scored at least one model on all rows."""

    def __init__(self, state: FitState) -> None:
        assert state.best is not None
        assert state.best.e_step_result is not None
        assert state.row_counts is not None
        self.run: EMState = state.best
        self.model: Model = replace(state.best.model, tentative=False)
        self.e_step_result: EStepResult = state.best.e_step_result  # under the scaled weights
        self.row_counts: RowCounts = state.row_counts
        self.weight_scale = state.weight_scale

    @property
    def effective_size(self) -> float:
        """The number of observations that the rows counted as, less any error of scaling them."""
        weight = self.e_step_result.weight
        return weight if self.weight_scale == 1 else round(weight, 3)

    def calibrate(self, model: Model, sample: CalibrationSample) -> Calibration:
        """Score a sample of the training rows, with cross-fitting if the model overfits them."""
        n_columns = sample.as_new.values.shape[1]
        cross_fits = self.run.n_iter > 0 and is_overfitted(model, n_columns, self.effective_size)
        return calibrate(
            model,
            sample,
            frequencies=self.row_counts.weights.frequencies,
            stats=self.e_step_result.stats if cross_fits else None,
            scale=self.weight_scale,
        )

    def summarize_columns(self, sample: WeightedSample, steps: Sequence[Step]) -> ColumnSummary:
        """Summarize a sample of the training rows, which holds the columns before these steps."""
        weights = self.row_counts.weights
        has_given_size = self.weight_scale != weights.scale(effective_size=None)
        return column_sample(
            InputModel(self.model, steps),
            sample.excerpt(SUMMARIZED_ROWS),
            frequencies=weights.frequencies,
            effective_size=self.effective_size if has_given_size else None,
        ).summary()


def is_overfitted(model: Model, n_columns: int, n_observations: float) -> bool:
    """Return whether a model has so few rows a parameter that it scores them above new rows."""
    size = ModelSize.of(model.family, model.n_regular, n_columns)
    return overfits(size.n_parameters, n_columns, n_observations)


def identifiability_problems(density: Model, n_columns: int) -> list[str]:
    """Return a warning's text if discrete columns cannot determine all parameters, or else []."""
    n_outcomes = capabilities.outcomes(density.family, n_columns).total
    if np.isinf(n_outcomes) or density.has_covariates:  # which may tell the components apart
        return []
    n_parameters = n_free_parameters(density, n_columns)
    n_free_cells = n_outcomes - 1  # of the table of all possible rows
    if n_parameters <= n_free_cells:
        return []
    return [
        f"The model is not identified: it has {n_parameters:,} parameters, and these columns can "
        f"determine only {n_free_cells:,.0f}. Other components fit the rows just as well, so do "
        "not interpret the fitted ones. Use fewer components or more columns."
    ]
