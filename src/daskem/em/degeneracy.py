"""What is wrong with a finished run."""

from collections.abc import Sequence

import numpy as np

from daskem.em.size import ModelSize
from daskem.em.textbook import Run
from daskem.families.base import Caveat


def degeneracies(run: Run, columns: Sequence[str]) -> list[str]:
    """Return what the user should be warned of."""
    assert run.summary is not None
    model = run.model
    problems = model.family.diagnose(model.params, run.summary.stats, columns)
    counts = run.summary.counts[: model.n_components - model.family.n_extra]
    if not model.rule.prunes and (empty := np.flatnonzero(counts == 0).tolist()):
        problems.append(
            f"Components {empty} ended with no rows, and keep their last parameters. "
            "Use fewer components or another start, or with a prior, weights that count rows."
        )
    return problems


def disqualifications(run: Run, columns: Sequence[str], size: ModelSize, n_rows: int) -> list[str]:
    """Return the reasons why its likelihood should not be compared with others."""
    assert run.summary is not None
    model = run.model
    problems = [each for each in degeneracies(run, columns) if not isinstance(each, Caveat)]
    # Weights may count rows, or be in any other unit.
    held = run.summary.counts * max(n_rows / run.summary.weight, 1.0)
    thin = np.flatnonzero(held[: model.n_components - model.family.n_extra] < size.fewest_rows)
    if len(thin) and not problems and model.family.penalty(model.params) == 0:
        problems.append(
            f"Components {thin.tolist()} hold under {size.fewest_rows:.0f} rows, too few for their "
            "parameters. Use fewer components, simpler ones, or a prior."
        )
    return problems
