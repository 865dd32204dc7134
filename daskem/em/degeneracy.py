"""What is wrong with a finished run."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import entropy

from daskem.em.iteration.plain import EMState
from daskem.families import capabilities
from daskem.families.capabilities import Caveat, SplitByValue
from daskem.kernels.arrays import Array
from daskem.model.size import ModelSize

_OUTLIERS = 0.02  # a component with a smaller share of the rows is taken to hold outliers
_SAME_GAIN = 0.5  # nats a row; a collapse in one more direction gains several


def degeneracies(run: EMState, columns: Sequence[str]) -> list[str]:
    """Return what the user should be warned of."""
    assert run.summary is not None
    model = run.model
    problems = capabilities.diagnose(model.family, model.params, run.summary.stats, columns)
    counts = run.summary.counts[: model.n_regular]
    if not model.rule.prunes and (empty := np.flatnonzero(counts == 0).tolist()):
        problems.append(
            f"Components {empty} ended with no rows, and keep their last parameters. "
            "Use fewer components or another start, or with a prior, weights that count rows."
        )
    return problems


def disqualifications(
    run: EMState, columns: Sequence[str], size: ModelSize, n_rows: int
) -> list[str]:
    """Return the reasons why its likelihood should not be compared with others."""
    problems = [each for each in degeneracies(run, columns) if not isinstance(each, Caveat)]
    thin = np.flatnonzero(_thin(run, size, n_rows))
    if len(thin) and not problems:
        problems.append(
            f"Components {thin.tolist()} hold under {size.fewest_rows:.0f} rows, too few for their "
            "parameters. Use fewer components, simpler ones, or a prior."
        )
    return problems


def spurious_gains(run: EMState, n_columns: int, size: ModelSize, n_rows: int) -> Array:
    """Return the log-density that each component's rows owe to rounding or to a collapse, (K,).

    It is NaN if that is not known, or if a component is empty: the fit is then not comparable.
    """
    assert run.summary is not None
    model, family, thin = run.model, run.model.family, _thin(run, size, n_rows)
    if not model.rule.prunes and (run.summary.counts[: len(thin)] == 0).any():
        return np.full(len(thin), np.nan)
    gains = np.zeros(len(thin)) + capabilities.rounding_gains(family, model.params)
    if disqualifications(run, [""] * n_columns, size, n_rows):
        gains += capabilities.collapse_gains(
            family, model.params, run.summary.stats, thin, n_columns
        )
    return gains


def split_entropy(run: EMState, problems: Sequence[str]) -> float:
    """Return the entropy of the weights if each of two components took one value, and else 0."""
    assert run.summary is not None
    k = run.model.n_regular
    return float(entropy(run.summary.counts[:k])) if k == 2 and _splits(problems) else 0.0


def splits_unevenly(run: EMState, problems: Sequence[str], gains: Array) -> bool:
    """Whether components took one value each, but some collapsed further, or none could collapse.

    The columns of few values have then shaped the fit in a way that `gains` do not make up for.
    """
    assert run.summary is not None
    counts = run.summary.counts[: len(gains)]
    own = gains[counts > _OUTLIERS * counts.sum()]
    return _splits(problems) and not (own.size and own.min() > 0 and np.ptp(own) < _SAME_GAIN)


def _splits(problems: Sequence[str]) -> bool:
    return any(isinstance(problem, SplitByValue) for problem in problems)


def not_identified(n_parameters: int, n_outcomes: float) -> list[str]:
    """Say so if the model has more parameters than a table of all possible rows has free cells."""
    n_free_cells = n_outcomes - 1
    if n_parameters <= n_free_cells:
        return []
    return [
        f"The model is not identified: it has {n_parameters:,} parameters, and these columns can "
        f"determine only {n_free_cells:,.0f}. Other components fit the rows just as well, so do "
        "not interpret these. Use fewer components or more columns."
    ]


def _thin(run: EMState, size: ModelSize, n_rows: int) -> Array:
    """Mark the components that hold too few rows for their parameters, and have no prior, (K,)."""
    assert run.summary is not None
    model = run.model
    # Weights may count rows, or be in any other unit.
    held = run.summary.counts * max(n_rows / run.summary.weight, 1.0)
    few = held[: model.n_regular] < size.fewest_rows
    return few & (capabilities.penalty(model.family, model.params) == 0)
