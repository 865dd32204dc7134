"""Checks of a finished run for degenerate components, whose likelihood cannot be trusted.

A component has *collapsed* if its spread has shrunk to the floor, as it does on a repeated value.
It is *thin* if it holds too few rows for its parameters. Either raises the likelihood without
describing the data any better.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.stats import entropy

from daskem.em.iteration.plain import EMState
from daskem.errors import format_components
from daskem.families import capabilities
from daskem.families.capabilities import Boundary, Caveat, SplitByValue
from daskem.kernels.arrays import Array
from daskem.model.mixture import Model
from daskem.model.size import ModelSize

# A component with a smaller share of the rows is taken to hold outliers, and not a cluster.
_MAX_OUTLIER_SHARE = 0.02
# Gains that differ by fewer nats a row count as equal. Collapsing in one more column gains several.
_MAX_GAIN_SPREAD = 0.5


def name_columns(columns: Sequence[str], *, is_preprocessed: bool) -> list[str]:
    """Return what findings call the columns. A value that they quote is one after preprocessing."""
    return [f"{name} (after preprocessing)" if is_preprocessed else name for name in columns]


def degeneracies(run: EMState, columns: Sequence[str]) -> list[str]:
    """Describe what the user should be warned of: the family's findings, and empty components."""
    problems = _findings(run.model, run.stats, columns)
    if empty := _empty_components(run):
        problems.append(
            f"{format_components(empty)} ended with no rows, and kept the last estimates. Use "
            "fewer components or another start. With a prior, also check that sample_weight is on "
            "the scale of numbers of rows."
        )
    return problems


def count_problems(model: Model, stats: Any, n_columns: int) -> int:
    """Return how many kinds of degeneracy the family finds in a model with these statistics."""
    findings = _findings(model, stats, [""] * n_columns)
    return sum(not isinstance(finding, Boundary) for finding in findings)


def _findings(model: Model, stats: Any, columns: Sequence[str]) -> list[str]:
    """Return whatever the family and the weight rule find degenerate."""
    of_family = model.rule.family_statistics(stats)
    findings = capabilities.diagnose(model.family, model.params, of_family, columns)
    return [*findings, *model.rule.diagnose(model.weights, stats)]


def disqualifications(
    run: EMState, columns: Sequence[str], size: ModelSize, n_rows: int
) -> list[str]:
    """Describe why a run's likelihood should not be compared with those of other fits, if so."""
    findings = degeneracies(run, columns)
    problems = [finding for finding in findings if not isinstance(finding, Caveat)]
    thin = np.flatnonzero(_is_thin(run, size, n_rows)).tolist()
    if thin and not problems:
        problems.append(
            f"{format_components(thin)} ended with fewer than {size.min_rows:.0f} rows, too few "
            "for the parameters of a component. Use fewer components, simpler ones, or a prior."
        )
    return problems


def spurious_gains(
    run: EMState, n_columns: int, size: ModelSize, n_rows: int, *, is_disqualified: bool
) -> Array:
    """Return the log-density that a row of each component owes to rounding or a collapse, (K,).

    It is NaN if that is not known, or if a component is empty. The fit is then not comparable.
    """
    model = run.model
    if _empty_components(run):
        return np.full(model.n_regular, np.nan)
    gains = np.zeros(model.n_regular) + capabilities.rounding_gains(model.family, model.params)
    if is_disqualified:
        is_thin = _is_thin(run, size, n_rows)
        stats = model.rule.family_statistics(run.stats)
        gains += capabilities.collapse_gains(
            model.family, model.params, stats, thin=is_thin, n_columns=n_columns
        )
    return gains


def split_entropy(run: EMState, problems: Sequence[str]) -> float:
    """Return the entropy of the weights if a run's two components split by a column's value.

    That is the case if each holds a single value of the column. Otherwise return 0.
    """
    if run.model.n_regular == 2 and _is_split_by_value(problems):
        return float(entropy(run.counts[:2]))
    return 0.0


def is_split_unevenly(run: EMState, problems: Sequence[str], gains: Array) -> bool:
    """Return whether components each took one value of a column, but gained unequally by it.

    Some have then collapsed further than others, or could not collapse at all. The column has
    shaped the fit in a way that subtracting the spurious `gains`, (K,), does not make up for.
    """
    if not _is_split_by_value(problems):
        return False
    counts = run.counts[: len(gains)]
    gains = gains[counts > _MAX_OUTLIER_SHARE * counts.sum()]
    is_even = gains.size > 0 and gains.min() > 0 and np.ptp(gains) < _MAX_GAIN_SPREAD
    return not is_even


def _is_split_by_value(problems: Sequence[str]) -> bool:
    """Return whether a finding says that each component holds a single value of some column."""
    return any(isinstance(problem, SplitByValue) for problem in problems)


def _empty_components(run: EMState) -> list[int]:
    """Return the components that hold no rows, unless the weight rule is meant to empty some."""
    if run.model.rule.prunes:
        return []
    return np.flatnonzero(run.counts[: run.model.n_regular] == 0).tolist()


def _is_thin(run: EMState, size: ModelSize, n_rows: int) -> Array:
    """Return a mask, (K,), of components with no prior and too few rows for their parameters."""
    model = run.model
    rows_per_weight = max(n_rows / run.weight, 1.0)  # weights may count rows, or be in any unit
    n_rows_held = run.counts[: model.n_regular] * rows_per_weight
    has_no_prior = capabilities.penalty(model.family, model.params) == 0
    return (n_rows_held < size.min_rows) & has_no_prior
