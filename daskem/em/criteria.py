"""How candidates are scored and ranked."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from daskem.errors import DataError
from daskem.passes.calibration import Calibration

#: Each criterion, with the sign that makes a lower value better.
CRITERIA = {"bic": 1, "icl": 1, "aic": 1, "heldout": -1}


@dataclass(frozen=True)
class CandidateScores:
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
    # The log-likelihood per row that is owed to rounded or repeated values; NaN if it is not known.
    spurious_gain: float = np.nan
    identified: bool = True
    split_entropy: float = 0.0  # of its weights, if each of two components took one value
    splits_unevenly: bool = False  # see the function of that name in `em/degeneracy.py`

    def cost(self, criterion: str, effective_size: float | None) -> float:
        """Return the criterion without the spurious gain, and signed so that lower is better."""
        gain = self.spurious_gain if self.problem else np.nan_to_num(self.spurious_gain)
        per_nat = 1.0 if criterion == "heldout" else 2 * (effective_size or self.weight)
        return CRITERIA[criterion] * self.scores(effective_size)[criterion] + per_nat * gain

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
    trials: Sequence[Sequence[CandidateScores]],
    criterion: str,
    effective_size: float | None,
) -> pd.DataFrame:
    """Return a row for each candidate, given its trials on each repeat's rows."""
    scores = [pd.DataFrame([trial.scores(effective_size) for trial in own]) for own in trials]
    table = pd.DataFrame([own.mean(skipna=False) for own in scores])
    table = table if criterion == "heldout" else table.drop(columns="heldout")
    table["n_parameters"] = table.n_parameters.round().astype("Int64")
    problems = pd.Series([next((t.problem for t in own if t.problem), "") for own in trials])
    costs = pd.DataFrame([[t.cost(criterion, effective_size) for t in own] for own in trials])
    # A candidate with a problem competes only if it beats all sound ones without its spurious gain.
    means = costs.mean(axis=1, skipna=False)
    degenerate = (problems != "") & ~(means < means[problems == ""].min())
    costs = costs.where(~degenerate, axis=0)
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
        degenerate=degenerate,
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


def check_marker_columns(
    winner: CandidateScores,
    rivals: Sequence[CandidateScores],
    criterion: str,
    effective_size: float | None,
) -> None:
    """Raise if the winner depends on whether a column of few values is taken to mark groups.

    One Gaussian takes a 0/1 column for a measurement that correlates with the others. A rival with
    a component for each value pays for telling the two apart. If it wins once that is refunded, the
    groups differ in other columns too, and only the user knows what the column is meant for. So
    `rivals` are those to compare with a winner of one component.
    """
    doubtful = [winner] if winner.splits_unevenly else []
    for rival in filter(lambda rival: rival.split_entropy > 0, rivals):
        refunded = replace(rival, spurious_gain=rival.spurious_gain - rival.split_entropy)
        if refunded.cost(criterion, effective_size) < winner.cost(criterion, effective_size):
            doubtful.append(rival)
    if doubtful:
        raise DataError(
            "A column of few values marks groups of rows, and the best number of components "
            f"depends on how it is modelled. {doubtful[0].problem}"
        )


def hemmed_in(
    results: pd.DataFrame, trials: Sequence[CandidateScores], best: int, criterion: str
) -> list[str]:
    """Say so if all larger candidates collapsed, and their family cannot tell what that gained."""
    sizes, costs = results.get("n_components"), CRITERIA[criterion] * results[criterion]
    if sizes is None or not (larger := results[sizes > sizes[best]]).degenerate.all():
        return []
    unknown = [
        i for i in larger.index if trials[i].identified and np.isnan(trials[i].spurious_gain)
    ]
    if not (better := [i for i in unknown if costs[i] < costs[best]]):
        return []
    return [
        f"Every candidate with over {sizes[best]} components is degenerate, so the winner may have "
        f"too few. {results.problem[better[0]]}"
    ]


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
