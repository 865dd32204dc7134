"""What the displays say of a search: how far it has got, and which candidate has won."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

from daskem.display.events import FitStatus
from daskem.display.monitor import Monitor
from daskem.display.views import format_count
from daskem.em.iteration.plain import EMState
from daskem.passes.reduction import Failure
from daskem.workflows.fitting.plan import status_of
from daskem.workflows.fitting.ranking import Grid

#: These settings take one of a few fixed words. Any other text may be a column's name or a path.
_SETTINGS_WITH_FIXED_WORDS = frozenset(
    {"covariance_type", "init_params", "weight_concentration_prior_type"}
)
_LEADER = "the candidate with the highest objective so far, which may not win"


def search_status(states: Sequence[Any]) -> FitStatus:
    """Return the status of a running search, given each candidate's state or `Failure`."""
    alive = [state for state in states if not isinstance(state, Failure)]
    n_done = len(states) - sum(state.trial is None for state in alive)
    runs = filter(None, (state.progress.best for state in alive))
    leader = max(runs, key=lambda run: run.history[-1], default=None)
    text = f"{n_done} of {len(states)} fits done"
    return replace(status_of(leader), description=text, iteration=0, subject=_LEADER)


def show_winner(
    monitor: Monitor, run: EMState, *, grid: Grid, index: int, criterion: str, score: float
) -> None:
    """Name the candidate at `index` as the winner, and show the curve and weights of its run."""
    label = "held-out score" if criterion == "heldout" else criterion.upper()
    settings = [_describe_setting(name, grid, index) for name in grid[index]]
    summary = ", ".join([*settings, f"{label} {score:,.7g}"])
    status = replace(
        status_of(run),
        final_state="finished" if run.converged else "not converged",
        subject="the winner",
    )
    winner = f"winner of {format_count(len(grid), 'candidate')}: {summary}"
    monitor.show_winner(winner, status, run.history)


def _describe_setting(name: str, grid: Grid, index: int) -> str:
    """Return one setting of a candidate, in words that quote nothing of the data.

    A value that may hold names or values of the data, such as a family with its columns, is given
    by its class and by its place among the grid's values.
    """
    value = grid[index][name]
    is_word = isinstance(value, str) and name.rpartition("__")[2] in _SETTINGS_WITH_FIXED_WORDS
    if is_word or value is None or isinstance(value, Real):
        return f"{name}={value}"
    choices = list(dict.fromkeys(id(point[name]) for point in grid if name in point))
    place = choices.index(id(value)) + 1
    return f"{name}={type(value).__name__} (choice {place} of {len(choices)})"
