"""The choice among partitions from different coordinates, by a few EM steps from each.

The distances of k-means do not compare across coordinates, but likelihoods do. Other coordinates
are needed for sparse counts, and where clipping the outliers would hide a small, distant cluster.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from daskem.core.rows import Rows
from daskem.em.degeneracy import count_problems
from daskem.em.initialization.partitions.labels import fill_empty_clusters
from daskem.em.initialization.seeding import Seeding
from daskem.errors import DataError
from daskem.kernels.arrays import Array
from daskem.model.e_step import plain_e_step
from daskem.model.mixture import Model
from daskem.passes.samples.weighted import WeightedSample

# A trial need only tell good clusters from bad ones, so it takes few steps on few rows.
_N_STEPS = 10
_USUAL_ROWS = 4000
_ROWS_PER_COMPONENT = 50
_ORDINARY_QUANTILE = 0.02  # of the rows' scores, above which a row counts as explained


@dataclass(frozen=True)
class SeedingTrial:
    """Where a few EM steps took a partition. The defaults are those of a trial that failed."""

    labels: Array  # (n,)
    #: How many kinds of degeneracy the model has.
    n_problems: float = np.inf
    objective: float = -np.inf
    #: Each row's joint log-density under its likeliest component, (n,), if that means anything.
    row_scores: Array | None = None


def best_partition(seeding: Seeding, sample: WeightedSample, partitions: Sequence[Array]) -> Array:
    """Run a few EM steps from each partition of the sample, and return the best one's new labels.

    The best has the fewest degeneracies, and then the highest objective, since a collapse raises
    the objective too. A more degenerate one wins only by explaining rows that nothing else can.
    """
    trials = [_try_partition(seeding, sample, labels) for labels in partitions]
    soundest = max(trials, key=lambda trial: (-trial.n_problems, trial.objective))
    weights = sample.weights / sample.weights.mean()
    best = max([soundest, *trials], key=lambda trial: _capped_gain(trial, soundest, weights))
    return best.labels


def _try_partition(seeding: Seeding, sample: WeightedSample, labels: Array) -> SeedingTrial:
    """Start a model from a partition of the sample, and run its trial."""
    clusters = sample.clustered(fill_empty_clusters(labels, seeding.n_components))
    model = seeding.bind(sample.survey, clusters).model(clusters)
    rows = sample.rows.with_roles(sample_weight=clusters.weights, labels=None)
    try:
        with np.errstate(all="ignore"):
            return _run_trial(model, rows, labels)
    except DataError:
        return SeedingTrial(labels)


def _run_trial(model: Model, rows: Rows, labels: Array) -> SeedingTrial:
    """Run a few EM steps on some of the rows, from the model of `labels`, and label all anew."""
    k = model.n_regular
    step = max(len(rows) // max(_USUAL_ROWS, _ROWS_PER_COMPONENT * k), 1)
    candidate = model
    for _ in range(_N_STEPS):
        model = candidate
        result = plain_e_step(model, rows[::step])
        objective = model.objective(result)
        if not np.isfinite(objective):
            return SeedingTrial(labels)
        candidate = model.m_step(result.counts, result.stats)

    n_problems = count_problems(model, result.stats, rows.values.shape[1])
    new_labels, row_scores = model.likeliest(rows)
    return SeedingTrial(
        labels=np.where(new_labels < k, new_labels, labels),  # noise is no cluster
        n_problems=n_problems,
        objective=objective,
        # Noise explains any row, so beside it nothing excuses a collapse.
        row_scores=None if n_problems and model.noise else row_scores,
    )


def _capped_gain(trial: SeedingTrial, soundest: SeedingTrial, weights: Array) -> float:
    """Return how much better a more degenerate trial fits the rows than the soundest one does.

    No row is credited beyond an ordinary score. So a component that collapsed on a fill value gains
    much, and one that collapsed on ordinary rows gains nothing.
    """
    if trial.n_problems <= soundest.n_problems:
        return 0.0
    if trial.row_scores is None or soundest.row_scores is None:
        return 0.0
    ordinary = np.quantile(soundest.row_scores, _ORDINARY_QUANTILE, method="higher")
    capped = np.minimum(trial.row_scores, np.maximum(soundest.row_scores, ordinary))
    with np.errstate(invalid="ignore"):
        return float(np.nansum(weights * (capped - soundest.row_scores)))
