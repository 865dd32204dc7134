"""Rank the candidates of a search in a table, and say what is doubtful about its winner."""

import textwrap
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from daskem.em.criteria import CRITERIA, CandidateScores
from daskem.errors import format_count
from daskem.model.fitted import TrainingRecord

#: The settings of each candidate, by name.
Grid: TypeAlias = Sequence[Mapping[str, Any]]

_LARGE_MEAN_FREQUENCY = 1.5  # smaller weights hardly change what a criterion chooses


def results_table(
    grid: Grid,
    scores: Sequence[Sequence[CandidateScores]],
    *,
    criterion: str,
    effective_size: float | None,
) -> pd.DataFrame:
    """Return a search's `results_`: a row for each candidate, from its scores in each repeat."""
    each = [[repeat.scores(effective_size) for repeat in repeats] for repeats in scores]
    values = np.array([[list(named.values()) for named in repeats] for repeats in each], float)
    table = pd.DataFrame(values.mean(axis=1), columns=list(each[0][0]))
    if criterion != "heldout":
        table = table.drop(columns="heldout")
    table["n_parameters"] = table.n_parameters.round().astype("Int64")
    problems = pd.Series(
        [next((r.problem for r in repeats if r.problem), "") for repeats in scores]
    )
    costs = pd.DataFrame(
        [[r.cost(criterion, effective_size) for r in repeats] for repeats in scores]
    )
    # A candidate with a problem competes only if it beats all sound ones without its spurious gain.
    mean_costs = costs.mean(axis=1, skipna=False)
    degenerate = (problems != "") & ~(mean_costs < mean_costs[problems == ""].min())
    costs = costs.where(~degenerate, axis=0)
    # Repeats differ far more than candidates do, and all candidates see the same rows in each.
    margins = costs - costs.iloc[costs.mean(axis=1).fillna(np.inf).argmin()]
    settings = pd.DataFrame(list(grid), table.index, dtype=object).infer_objects()
    return settings.join(table).assign(
        rank=costs.mean(axis=1).rank(method="first").astype("Int64"),
        behind=margins.mean(axis=1),
        behind_std=margins.std(axis=1),
        wins=(costs.rank(method="first") == 1).sum(axis=1),
        converged=[all(repeat.converged for repeat in repeats) for repeats in scores],
        n_passes=[max(repeat.n_passes for repeat in repeats) for repeats in scores],
        degenerate=degenerate,
        problem=problems,
    )


def selection_record(
    results: pd.DataFrame, grid: Grid, *, n_components: Sequence[int], criterion: str
) -> dict[str, Any]:
    """Return what a model file keeps of a search. A degenerate candidate has the rank 0."""
    return {
        "criterion": criterion,
        "n_components": np.array(n_components),
        "settings": [_describe_other_settings(point) for point in grid],
        "scores": results[criterion].to_numpy(float),
        "ranks": results["rank"].to_numpy(int, na_value=0),
    }


def grid_edge_problems(
    grid: Grid, best: Mapping[str, Any], *, counted: TrainingRecord | None
) -> list[str]:
    """Describe each numeric setting for which the grid goes no further than the winner.

    `counted` is the winner's record if the rows and their weights set the criterion's sample size.
    """
    problems = []
    for name, value in best.items():
        tried = {point[name] for point in grid if _is_number(point.get(name))}
        is_size = name == "n_components"
        # Two values of another setting are a comparison, and not a range.
        n_needed = 2 if is_size else 3
        lowest_possible = 1 if is_size else 0
        if not _is_number(value) or len(tried) < n_needed:
            continue
        if value == max(tried):
            problem = f"The best {name}, {value}, is the highest tried. Try higher ones."
            if is_size:
                problem += f" {_explain_many_components(counted)}"
            problems.append(problem)
        elif value == min(tried) and value > lowest_possible:
            problems.append(f"The best {name}, {value}, is the lowest tried. Try lower ones.")
    return problems


def _explain_many_components(counted: TrainingRecord | None) -> str:
    """Give the likely reason, and its remedy, why a criterion prefers the most components."""
    if counted is not None:
        n, noun = (counted.n_groups, "group") if counted.n_groups else (counted.n_rows, "row")
        if counted.effective_size >= _LARGE_MEAN_FREQUENCY * n:
            return (
                "The weights are whole numbers, so they were taken as frequencies, and "
                f"{format_count(n, noun)} counted as {counted.effective_size:,.0f} observations. "
                "If they are rounded survey weights, divide them by their mean. If they are "
                "frequencies, an effective_size sets the level of detail."
            )
    return (
        "On large real data the criteria often keep improving with more components. In that case, "
        "give an effective_size, or compare subsamples."
    )


def too_few_components_problems(
    results: pd.DataFrame, scores: Sequence[CandidateScores], *, best: int, criterion: str
) -> list[str]:
    """Return a warning's text if the winner may have too few components, or else [].

    That is so if all candidates larger than the `best` collapsed, and one of them scores better
    while its family cannot tell what the collapse gained.
    """
    sizes = results.get("n_components")
    if sizes is None:
        return []
    larger = results[sizes > sizes[best]]
    if not larger.degenerate.all():
        return []
    costs = CRITERIA[criterion] * results[criterion]
    for i in larger.index:
        if scores[i].identified and np.isnan(scores[i].spurious_gain) and costs[i] < costs[best]:
            return [
                f"Every candidate with over {format_count(sizes[best], 'component')} is "
                f"degenerate, so the winner may have too few. {results.problem[i]}"
            ]
    return []


def _describe_other_settings(point: Mapping[str, Any]) -> str:
    """Return a candidate's settings, except its number of components, as a short text."""
    parts = []
    for name, value in point.items():
        if name == "covariance_type":
            parts.append(str(value))
        elif name != "n_components":
            parts.append(f"{name}={textwrap.shorten(repr(value), 60)}")
    return ", ".join(parts)


def _is_number(value: Any) -> bool:
    """Return whether a value is a real number, and not a flag."""
    return isinstance(value, Real) and not isinstance(value, bool)
