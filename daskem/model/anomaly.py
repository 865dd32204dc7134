"""The score by which rows are ranked as anomalies, and by which drift is measured.

It is the log-density under the regular components, without any noise component, with a correction
for missing values. After a PCA, the caller adds the log-density of what that discarded.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from daskem.core.columns.levels import level_code
from daskem.core.rows import Rows
from daskem.errors import DaskemError
from daskem.families import capabilities
from daskem.kernels.arrays import Array, has_missing, tiles, to_host
from daskem.kernels.threads import cached, pass_cache
from daskem.model.mixture import Model
from daskem.model.weight_rules import Free

# Rows drawn to estimate what a missing column adds on average. A thousand give that to about 0.03
# standard deviations, and wide rows get fewer, since each column needs an evaluation of its own.
_MAX_TYPICAL_ROWS, _MIN_TYPICAL_ROWS, _MAX_TYPICAL_CELLS = 1000, 16, 8192


def anomaly_scores(model: Model, rows: Rows, log_densities: Array) -> Array:
    """Return each row's score, (n,), given its log-density under the whole model.

    Each missing value adds what its column adds on average, so a row's score involves no
    chance. The score is NaN if the row has missing values and the family cannot `sample`.
    """
    regular = cached(_without_noise, model)
    scores = log_densities if regular is model else _evaluate(regular, rows)[0]
    values = capabilities.mask_unseen(model.family, rows.values)
    if not has_missing(values):
        return scores
    missing = np.isnan(to_host(values))
    columns = np.flatnonzero(missing.any(axis=0)).tolist()
    corrections = [cached(_mean_correction, regular, missing.shape[1], j) for j in columns]
    return _add_corrections(scores, np.where(missing[:, columns], corrections, 0.0).sum(axis=1))


def completed_scores(model: Model, rows: Rows, seed: int = 0) -> Array:
    """Return scores, (n,), that are distributed as those of complete rows would be.

    A row's missing values add what the same columns add to a row drawn from its component. An
    average in their place would narrow the distribution, which would pass for drift.
    """
    model = _without_noise(model)
    scores, labels = _evaluate(model, rows)
    values = capabilities.mask_unseen(model.family, rows.values)
    if not has_missing(values):
        return scores
    missing = np.isnan(to_host(values))
    incomplete = missing.any(axis=1)
    corrections: Array | float = np.nan
    complete = draw_from_components(model, labels[incomplete], seed)
    if complete is not None:
        corrections = _conditional_log_densities(model, complete, missing[incomplete])
    scores[incomplete] = _add_corrections(scores[incomplete], corrections)
    return scores


def draw_from_components(model: Model, labels: Array, seed: int = 0) -> Array | None:
    """Draw a row from each of these components, or return None if the family cannot `sample`.

    The rows are float64, (n, d), with levels as the codes that a table has for them.
    """
    try:
        rows = model.family.sample(model.params, labels, np.random.default_rng(seed))
    except (NotImplementedError, DaskemError):
        return None
    if rows.dtype.kind in "OUT":
        rows = np.vectorize(cache(level_code), [float])(rows)
    return rows.astype(np.float64)


def typical_rows(model: Model, n_columns: int) -> Array | None:
    """Return up to 1,000 rows of the model, from each component in proportion to its weight."""
    n = max(min(_MAX_TYPICAL_CELLS // n_columns, _MAX_TYPICAL_ROWS), _MIN_TYPICAL_ROWS)
    shares = model.rule.proportions(model.weights)
    labels = np.searchsorted((shares.cumsum() / shares.sum())[:-1], (np.arange(n) + 0.5) / n)
    return draw_from_components(model, labels)


def _without_noise(model: Model) -> Model:
    """Return the model with no weight on its noise component, if any other has some.

    The noise's constant density would rank wild and mild outliers alike.
    """
    n_regular = model.n_regular
    shares = model.rule.proportions(model.weights)
    if n_regular == len(shares) or not shares[:n_regular].any():
        return model
    return replace(model, rule=Free(), weights=shares * (np.arange(len(shares)) < n_regular))


def _evaluate(model: Model, rows: Rows) -> tuple[Array, Array]:
    """Return each row's log-density, which is −∞ if it is impossible, and its label."""
    scores = np.empty(len(rows))
    labels = np.empty(len(rows), np.intp)
    with np.errstate(all="ignore"), pass_cache({}):
        for tile in tiles(rows.values, model.n_components):
            best = model.top_k(rows[tile])
            scores[tile] = to_host(best.scores)
            labels[tile] = to_host(best.labels[:, 0])
    return np.where(np.isnan(scores), -np.inf, scores), labels.clip(0)


def _conditional_log_densities(model: Model, rows: Array, missing: Array) -> Array:
    """Return the log-density of the marked values of complete rows, given the other values."""
    model = model.without_covariates()
    with np.errstate(invalid="ignore"):
        others = Rows(np.where(missing, np.nan, rows))
        return _evaluate(model, Rows(rows))[0] - _evaluate(model, others)[0]


def _mean_correction(model: Model, n_columns: int, column: int) -> float:
    """Return the mean log-density of a column given the others, or NaN if none can be drawn."""
    rows = cached(typical_rows, model, n_columns)
    if rows is None:
        return np.nan
    corrections = _conditional_log_densities(model, rows, np.arange(n_columns) == column)
    return (
        float(corrections[np.isfinite(corrections)].mean())
        if np.isfinite(corrections).any()
        else np.nan
    )


def _add_corrections(scores: Array, corrections: Array | float) -> Array:
    """Add the missing values' log-densities to the scores. An impossible row stays so."""
    return np.where(np.isneginf(scores), scores, scores + corrections)
