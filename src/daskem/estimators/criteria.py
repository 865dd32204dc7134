"""How candidates are scored and ranked."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from daskem.em.calibration import Calibration

#: Each criterion, with the sign that makes a lower value better.
CRITERIA = {"bic": 1, "icl": 1, "aic": 1, "heldout": -1}


@dataclass(frozen=True)
class Trial:
    """One candidate on one set of rows. A failed one has only its `problem`."""

    problem: str = ""
    converged: bool = False
    n_passes: int = 0
    n_parameters: float = np.nan
    weight: float = np.nan  # of all rows, as scaled: the number of observations
    weight_scale: float = 1.0  # by which the given weights were multiplied, here and below
    log_likelihood: float = np.nan
    classified: float = np.nan  # the log-likelihood of the rows with their likeliest labels
    heldout: float = np.nan  # per row
    calibration: Calibration | None = None  # if it was fitted to all rows

    def scores(self, effective_size: float | None) -> dict[str, float]:
        n, p = effective_size or self.weight, self.n_parameters
        deviance, blurred = -2 * n / self.weight * np.array([self.log_likelihood, self.classified])
        return {
            "bic": deviance + p * np.log(n),
            "icl": blurred + p * np.log(n),
            "aic": deviance + 2 * p,
            "heldout": self.heldout,
            "log_likelihood": self.log_likelihood / self.weight_scale,
            "n_parameters": p,
        }


def tabulate(
    grid: Sequence[Mapping[str, Any]],
    trials: Sequence[Sequence[Trial]],
    criterion: str,
    effective_size: float | None,
) -> pd.DataFrame:
    """Return a row for each candidate, given its trials on each repeat's rows."""
    scores = [pd.DataFrame([trial.scores(effective_size) for trial in own]) for own in trials]
    table = pd.DataFrame([own.mean(skipna=False) for own in scores])
    table = table if criterion == "heldout" else table.drop(columns="heldout")
    table["n_parameters"] = table.n_parameters.round().astype("Int64")
    problems = pd.Series([next((t.problem for t in own if t.problem), "") for own in trials])
    costs = CRITERIA[criterion] * pd.DataFrame([own[criterion] for own in scores], table.index)
    costs = costs.where(problems == "", axis=0)
    # Repeats differ far more than candidates do, and all candidates see the same rows in each.
    margins = costs - costs.iloc[costs.mean(axis=1).fillna(np.inf).argmin()]
    settings = pd.DataFrame(list(grid), table.index, dtype=object).infer_objects()
    return settings.join(table).assign(
        rank=costs.mean(axis=1).rank(method="first").astype("Int64"),
        behind=margins.mean(axis=1),
        behind_std=margins.std(axis=1),
        wins=(costs.rank(method="first") == 1).sum(axis=1),
        converged=[all(trial.converged for trial in own) for own in trials],
        n_passes=[max(trial.n_passes for trial in own) for own in trials],
        degenerate=problems != "",
        problem=problems,
    )


def selection(
    results: pd.DataFrame, grid: Sequence[Mapping[str, Any]], sizes: Sequence[int], criterion: str
) -> dict[str, Any]:
    """Return what a model file keeps of a search. A degenerate candidate has the rank 0."""
    others = (
        ", ".join(
            str(value)
            if name == "covariance_type"
            else f"{name}={textwrap.shorten(repr(value), 60)}"
            for name, value in point.items()
            if name != "n_components"
        )
        for point in grid
    )
    return {
        "criterion": criterion,
        "n_components": np.array(sizes),
        "settings": list(others),
        "scores": results[criterion].to_numpy(float),
        "ranks": results["rank"].to_numpy(int, na_value=0),
    }


def at_the_edge(grid: Sequence[Mapping[str, Any]], best: Mapping[str, Any]) -> list[str]:
    """Describe each numeric setting for which the grid goes no further than the winner."""
    found = []
    for name, value in best.items():
        values = {each[name] for each in grid if _is_number(each.get(name))}
        counts = name == "n_components"
        if not _is_number(value) or len(values) < 3 - counts:
            continue
        if value == max(values):
            remedy = (
                " On large real data the criteria want ever more components: if so, give an "
                "effective_size, or compare subsamples."
            )
            found.append(f"The best {name}, {value}, is the highest tried. Try higher ones.")
            found[-1] += remedy * counts
        elif value == min(values) and value > counts:
            found.append(f"The best {name}, {value}, is the lowest tried. Try lower ones.")
    return found


def hemmed_in(results: pd.DataFrame, best: int, criterion: str) -> list[str]:
    """Say so if the winner owes its place to all larger candidates' being degenerate."""
    sizes, costs = results.get("n_components"), CRITERIA[criterion] * results[criterion]
    if sizes is None or (larger := results[sizes > sizes[best]]).empty:
        return []
    if not larger.degenerate.all() or not (costs[larger.index] < costs[best]).any():
        return []
    return [
        f"Every candidate with over {sizes[best]} components is degenerate, so the winner may have "
        f"too few. {larger.problem.iloc[0]} For outliers, try noise=True; for columns of few "
        "values, a prior or a Product."
    ]


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
