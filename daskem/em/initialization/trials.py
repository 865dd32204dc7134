"""The choice among splits of a sample, by a few EM steps from each."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from daskem.core.rows import Rows
from daskem.errors import DataError
from daskem.families import capabilities
from daskem.kernels.arrays import Array
from daskem.model.e_step import plain_e_step
from daskem.model.mixture import Model

_ROWS, _STEPS = 4000, 10
_ORDINARY = 0.02  # the quantile of the rows' scores above which a row counts as explained


@dataclass(frozen=True)
class SeedingTrial:
    labels: Array
    n_problems: float = np.inf
    objective: float = -np.inf
    scores: Array = None  # of each row under its likeliest component


def run_trial(model: Model, rows: Rows, weights: Array, labels: Array, k: int) -> SeedingTrial:
    """Run a few EM steps on some of the rows, from the model of a split into `k` clusters."""
    some = slice(None, None, max(len(labels) // max(_ROWS, 50 * k), 1))
    weighted = rows.with_roles(sample_weight=weights, labels=None)[some]
    with np.errstate(all="ignore"), suppress(DataError):
        for _ in range(_STEPS):
            summary = plain_e_step(model, weighted)
            objective, last = model.objective(summary), model
            if not np.isfinite(objective):
                return SeedingTrial(labels)
            model = model.m_step(summary.counts, summary.stats)
        problems = capabilities.diagnose(
            last.family, last.params, summary.stats, [""] * rows.values.shape[1]
        )
        found, scores = last.likeliest(rows)
        scores = None if problems and last.has_noise else scores  # noise explains any row
        return SeedingTrial(np.where(found < k, found, labels), len(problems), objective, scores)
    return SeedingTrial(labels)


def best_labels(trials: Sequence[SeedingTrial], weights: Array) -> Array:
    """A collapse raises the objective and is no win, unless it explains rows that nothing else can.

    So a flawed trial is credited for no row beyond making it ordinary, as it does a sentinel value.
    """
    sound = max(trials, key=lambda trial: (-trial.n_problems, trial.objective))

    def gain(trial: SeedingTrial) -> float:
        if trial.scores is None or trial.n_problems <= sound.n_problems:
            return 0.0
        most = np.maximum(sound.scores, np.quantile(sound.scores, _ORDINARY, method="higher"))
        with np.errstate(invalid="ignore"):
            return float(np.nansum(weights * (np.minimum(trial.scores, most) - sound.scores)))

    return max([sound, *trials], key=gain).labels
