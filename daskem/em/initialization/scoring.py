"""The score by which runs on the sample are compared: their objective, less its spurious part."""

from dataclasses import dataclass

import numpy as np

from daskem.em.degeneracy import count_problems
from daskem.em.iteration.plain import EMState
from daskem.families import capabilities
from daskem.kernels.arrays import Array
from daskem.model.mixture import Model
from daskem.model.size import ModelSize
from daskem.passes.samples.weighted import WeightedSample

# ln √1e6 nats for each parameter, which is about what a component gains by sinking to the floor.
DEGENERACY_COST = 7.0
# Takeuchi's estimate is doubled, since a component that has nothing real to fit finds more noise.
_OVERFIT_FACTOR = 2.0
# A small component has its pick of many groups of rows, of which some are tight by chance. It gains
# about this much for each parameter, and for each factor of e by which it is under half the mean.
_SELECTION_GAIN = 0.3
_DIAGNOSIS_INTERVAL = 3  # iterations; a diagnosis can cost as much as an M-step


@dataclass(frozen=True)
class ScoredRun:
    """A run of EM on the sample, with its score."""

    run: EMState
    #: For each component, the mean weight that one of its rows carries for unsampled rows, (K,).
    excess_weights: Array
    #: The objective per row, less the penalties. It is −∞ before the first pass, or after an error.
    adjusted_objective: float = -np.inf
    #: How many kinds of degeneracy the model has.
    n_problems: int = 0

    @property
    def has_score(self) -> bool:
        """Whether the run has begun, and has not failed."""
        return self.adjusted_objective > -np.inf


@dataclass(frozen=True)
class StartScorer:
    """Scores runs that were fitted to the sample, by how well they are likely to fit all rows.

    The score is the objective less three penalties:

    - Takeuchi's (1976) estimate of how much the model overfits the sample. It is needed where the
      components are more than the clusters, and the surplus ones would fit a few heavy rows.
      Small components pay more, or those on chance clumps would displace overlapping clusters.
    - A fixed cost for each degeneracy, and for each component of too few rows. It is needed on
      small data with stray rows, each of which would take a component.
    - What components gain by sitting on single values. It is needed for rounded columns.
    """

    sample: WeightedSample
    size: ModelSize

    def score(self, run: EMState) -> ScoredRun:
        """Measure which rows a run's components hold, and score the run if it has begun."""
        unscored = ScoredRun(run, self._excess_weights(run))
        return self.rescore(unscored, run) if run.history else unscored

    def rescore(self, earlier: ScoredRun, run: EMState) -> ScoredRun:
        """Score a later state of a run, reusing what is costly to measure from an earlier one."""
        n_problems = earlier.n_problems
        if run.has_ended or run.n_iter % _DIAGNOSIS_INTERVAL == 0:
            n_problems = count_problems(run.model, run.stats, self.sample.rows.values.shape[1])
        penalty = self._penalty(run, earlier.excess_weights, n_problems)
        unit = capabilities.score_unit(run.model.family)
        adjusted = run.history[-1] - unit * penalty / run.weight
        return ScoredRun(
            run,
            earlier.excess_weights,
            adjusted_objective=adjusted if np.isfinite(adjusted) else -np.inf,
            n_problems=n_problems,
        )

    def overfit(self, model: Model, excess_weights: Array, n_rows: Array) -> Array:
        """Return how much better each component fits its `n_rows` sampled rows than all rows, (K,).

        That is about one row's excess weight for each parameter. Where the objective decides how
        many components there are, each parameter is charged ½ ln n times that, as in BIC.
        """
        if model.rule.prunes:
            factors = np.log1p(n_rows) / 2
        else:
            factors = np.where(n_rows > 0, _OVERFIT_FACTOR, 0.0)
        return self.size.per_component * excess_weights * factors

    def thin_costs(self, model: Model, counts: Array, row_weights: Array | float) -> Array:
        """Return each component's penalty for too few rows, (K,), given what its rows weigh."""
        n_rows = counts / row_weights
        is_thin = (n_rows > 0) & (n_rows < self.size.min_rows) & (not model.rule.prunes)
        return DEGENERACY_COST * self.size.per_component * row_weights * is_thin

    def _excess_weights(self, run: EMState) -> Array:
        """Return the mean weight that a row of each component carries for unsampled rows, (K,)."""
        model = run.model
        sample = self.sample
        if sample.has_all_rows:
            return np.zeros(model.n_components)
        counts = run.counts if run.history else sample.e_step(model).counts
        count_variances = sample.e_step(model, sample.variances).counts
        return np.minimum(count_variances / np.maximum(counts, 1e-300), sample.weights.max())

    def _penalty(self, run: EMState, excess_weights: Array, n_problems: int) -> float:
        """Return the sum of the three penalties, in nats over all rows."""
        model = run.model
        counts = run.counts[: model.n_regular]
        excess_weights = excess_weights[: model.n_regular]
        row_weights = excess_weights + self.sample.own_weights.mean()
        n_rows = counts / row_weights
        overfit = self.overfit(model, excess_weights, n_rows).sum()
        overfit += self.size.per_component * excess_weights @ _selection_factors(model, n_rows)

        degeneracy = DEGENERACY_COST * self.size.per_component * n_problems * row_weights.min()
        degeneracy += self.thin_costs(model, counts, row_weights).sum()
        rounding = (counts * capabilities.rounding_gains(model.family, model.params)).sum()
        return overfit + degeneracy + rounding


def _selection_factors(model: Model, n_rows: Array) -> Array:
    """Return what each component gains for each parameter by choosing its few rows, (K,)."""
    if model.rule.prunes:  # such a rule is charged for each component that it uses
        return np.zeros(len(n_rows))
    return _SELECTION_GAIN * np.log(np.maximum(n_rows.mean() / 2 / np.maximum(n_rows, 1), 1))
