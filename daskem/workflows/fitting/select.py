"""Fit a grid of candidates so that they share every pass, rank them, and return the best."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from daskem.core import arguments
from daskem.em.contenders import with_contenders
from daskem.em.criteria import CRITERIA, CandidateScores, check_marker_columns
from daskem.em.driver import drive
from daskem.em.fit import Fit, FitState
from daskem.em.lockstep import CatchErrors, Lockstep
from daskem.em.results import FitResult
from daskem.em.selection import Candidate, CandidateState
from daskem.em.sharing import sharing_results
from daskem.engine.reduction.runner import PassRunner
from daskem.errors import (
    ArgumentError,
    DataError,
    DegenerateFitWarning,
    FillValueError,
    GridEdgeWarning,
)
from daskem.inputs.input_table import InputTable
from daskem.model.fitted import FittedModel
from daskem.passes.calibration import Calibration
from daskem.passes.reduction import Failure
from daskem.passes.reweighting import Subset
from daskem.passes.sample_weights import WeightTotals
from daskem.passes.samples.weighted import can_store_copies
from daskem.passes.survey import SumWeights
from daskem.workflows.drift.measure import measure
from daskem.workflows.fitting import ranking
from daskem.workflows.fitting.candidate_settings import distinguishing_settings
from daskem.workflows.fitting.fit import drive_fit
from daskem.workflows.fitting.plan import FitContext, FitPlan
from daskem.workflows.fitting.results import (
    fit_warnings,
    recount_missing,
    run_last_passes,
    to_calibrated_model,
    with_findings,
)
from daskem.workflows.fitting.search_progress import search_status, show_winner
from daskem.workflows.score import with_calibration


@dataclass(frozen=True)
class Comparison:
    """How a search compares its candidates. The fields are the arguments of `MixtureSearch`."""

    criterion: str
    effective_size: float | None
    subsample: float | None
    n_repeats: int
    holdout: float

    def __post_init__(self) -> None:
        arguments.choice("criterion", self.criterion, CRITERIA)
        arguments.effective_size(self.effective_size)
        arguments.integer("n_repeats", self.n_repeats, 1)

    @property
    def splits_rows(self) -> bool:
        """Whether a candidate may be fitted to only some of the rows."""
        return self.criterion == "heldout" or self.subsample is not None

    def cost(self, scores: CandidateScores) -> float:
        """Return the criterion of a candidate with these scores. Lower is better."""
        return scores.cost(self.criterion, self.effective_size)

    def split(
        self, seed: int, repeat: int, weights: WeightTotals
    ) -> tuple[Subset | None, Subset | None]:
        """Return the rows that one repeat fits, or None for all, and any that it holds out."""
        used = self._subsample_share(weights.n_observations)
        subset = partial(Subset, seed, repeat, frequencies=weights.frequencies)
        if self.criterion != "heldout":
            return subset(0.0, used) if used < 1 else None, None
        holdout = arguments.share("holdout", self.holdout)
        if holdout == 1:
            raise ArgumentError(
                f"holdout must be under 1, to leave some rows to fit, but got {self.holdout!r}."
            )
        boundary = used * (1 - holdout)
        return subset(0.0, boundary), subset(boundary, used)

    def _subsample_share(self, n_observations: float) -> float:
        """Return `subsample`, which is a share or a number of observations, as a share."""
        if self.subsample is None:
            return 1.0
        if isinstance(self.subsample, float | np.floating) and self.subsample <= 1:
            return arguments.share("subsample", self.subsample, "a number of rows")
        size = arguments.number("subsample", self.subsample, positive=True)
        return size / max(n_observations, size)


@dataclass(frozen=True)
class SearchPlan:
    """A grid of settings, the plan of each point's fit, and how to compare them."""

    grid: ranking.Grid
    plans: Sequence[FitPlan]
    comparison: Comparison
    seed: int  # which chooses the subsamples and the held-out rows


@dataclass(frozen=True)
class Selection:
    """The outcome of a search."""

    winner: FittedModel  # fitted to all rows
    index: int  # of the winner in the grid
    winner_seed: int  # the one in its plan, to which each repeat adds its own number
    seed: int  # of the search; both seeds are the checkpoint's if one was resumed
    n_passes: int
    warnings: list[Warning]


@dataclass(frozen=True)
class _FinishedFit:
    """A fit to all rows at its end, with any calibration that it measured on all of them."""

    fit: Fit
    state: FitState
    calibration: Calibration | None = None


def select_model(
    search: SearchPlan,
    table: InputTable,
    context: FitContext,
    *,
    on_results: Callable[[pd.DataFrame], None],
) -> Selection:
    """Fit, score and rank the candidates of a search, and return the best as fitted to all rows.

    `on_results` is given the table of results, also if that then shows that nothing can win.
    """
    comparison = search.comparison
    table = search.plans[0].in_groups(table, context.options)
    fits = [plan.make_fit(table, context.options) for plan in search.plans]
    context.checkpoint.attach(table, fits)
    seeds = context.checkpoint.seeds or [search.seed, *(fit.seed for fit in fits)]
    search = replace(search, seed=seeds[0])
    fits = [replace(fit, seed=seed) for fit, seed in zip(fits, seeds[1:], strict=True)]

    with context.open_runner(table, fits) as runner:
        context.checkpoint.resume(runner, seeds)
        sum_weights = partial(_sum_weights, comparison, table, runner=runner, context=context)
        weights = context.checkpoint.restore_or_compute("weights", sum_weights)
        if comparison.n_repeats == 1 and not comparison.splits_rows:
            fits = with_contenders(fits, comparison.cost)
        candidates = [_repeats(search, fit, table, weights, n_rows=runner.n_rows) for fit in fits]
        states = _run_candidates(candidates, runner, context)
        scores = [[_scores_of(state) for state in repeats] for repeats in states]
        results = ranking.results_table(
            search.grid,
            scores,
            criterion=comparison.criterion,
            effective_size=comparison.effective_size,
        )
        on_results(results)
        best = _best_index(search, results, states)
        if candidates[best][0].fit.subset is None:
            finished = _best_repeat(candidates[best], states[best])
        else:
            state = drive_fit(
                search.plans[best], fits[best], table=table, runner=runner, context=context
            )
            finished = _FinishedFit(fits[best], state)
        runner.verify_checkpoint()

    winner = _winning_model(finished, table, context)
    assert winner.record is not None
    show_winner(
        context.monitor,
        FitResult(finished.state).run,
        grid=search.grid,
        index=best,
        criterion=comparison.criterion,
        score=results[comparison.criterion][best],
    )
    sizes = [plan.seeding.n_components for plan in search.plans]
    selection = ranking.selection_record(
        results,
        distinguishing_settings(search.grid),
        n_components=sizes,
        criterion=comparison.criterion,
    )
    given_sizes = comparison.effective_size, comparison.subsample, search.plans[best].effective_size
    counted = None if any(given_sizes) else winner.record
    edges = ranking.grid_edge_problems(search.grid, search.grid[best], counted=counted)
    too_few = ranking.too_few_components_problems(
        results, [repeats[0] for repeats in scores], best=best, criterion=comparison.criterion
    )
    selection |= {"findings": [*edges, *too_few], "is_subsampled": comparison.subsample is not None}
    warnings = [
        *fit_warnings(search.plans[best], finished.state, table),
        *map(GridEdgeWarning, edges),
        *map(DegenerateFitWarning, too_few),
    ]
    record = replace(winner.record, selection=selection)
    return Selection(
        winner=with_findings(replace(winner, record=record), warnings),
        index=best,
        winner_seed=fits[best].seed,
        seed=search.seed,
        n_passes=runner.n_passes + winner.record.n_passes - finished.state.n_passes,
        warnings=warnings,
    )


def _sum_weights(
    comparison: Comparison, table: InputTable, *, runner: PassRunner, context: FitContext
) -> WeightTotals:
    """Add up the rows' weights and find out whether they are frequencies, if a split needs that."""
    if comparison.splits_rows and "sample_weight" in table.roles:
        return runner.run([SumWeights(context.options.missing)])[0]
    return WeightTotals(runner.n_rows, runner.n_rows, frequencies=False)


def _repeats(
    search: SearchPlan, fit: Fit, table: InputTable, weights: WeightTotals, *, n_rows: int
) -> list[Candidate]:
    """Return one point of the grid as a candidate for each repeat, with its own seed and rows."""
    # If every candidate can keep the rows, only the winner need be calibrated.
    is_small = can_store_copies(
        n_rows, table.width, len(search.plans) * search.comparison.n_repeats
    )
    candidates = []
    for repeat in range(search.comparison.n_repeats):
        subset, held_out = search.comparison.split(search.seed, repeat, weights)
        keeps_sample = fit.keeps_sample and is_small and subset is None
        candidate = Candidate(
            fit=replace(fit, seed=fit.seed + repeat, subset=subset, keeps_sample=keeps_sample),
            held_out=held_out,
            # Otherwise, should it win, it is calibrated on another sample.
            calibrates=fit.keeps_sample and subset is None and table.preprocessing.sample is None,
            steps=table.steps,
            has_labels="labels" in table.roles,
        )
        candidates.append(candidate)
    return candidates


def _run_candidates(
    candidates: Sequence[Sequence[Candidate]], runner: PassRunner, context: FitContext
) -> list[Sequence[Any]]:
    """Run all repeats of all candidates in lockstep. Return each one's last state or `Failure`."""
    flat = [candidate for repeats in candidates for candidate in repeats]
    strategy = Lockstep([CatchErrors(candidate) for candidate in flat])
    start = tuple(CandidateState(candidate.fit.start(runner.n_rows)) for candidate in flat)
    states = context.checkpoint.restore_or_compute("candidates", lambda: start)
    context.show(runner, search_status(states))
    passes = drive(strategy, partial(runner.run, catch_errors=True), states)
    with sharing_results():
        for states in passes:
            context.checkpoint.save("candidates", states, runner)
            context.show(runner, search_status(states))
    n_repeats = len(candidates[0])
    return [states[i : i + n_repeats] for i in range(0, len(states), n_repeats)]


def _scores_of(state: Any) -> CandidateScores:
    """Return the scores of a candidate that has ended. Those of a `Failure` hold its message."""
    return CandidateScores(str(state.error)) if isinstance(state, Failure) else state.trial


def _best_index(search: SearchPlan, results: pd.DataFrame, states: Sequence[Sequence[Any]]) -> int:
    """Return the winner's position in the grid, or raise if the results show no sound winner."""
    flat = [state for repeats in states for state in repeats]
    errors = [state.error for state in flat if isinstance(state, Failure)]
    if len(errors) == len(flat):
        raise errors[0]
    for error in errors:
        if isinstance(error, FillValueError):
            raise error
    if results.degenerate.all():
        raise DataError(
            f"Every candidate is degenerate, as results_ shows. The first: {results.problem[0]}"
        )
    best = int(results["rank"].idxmin())
    first_repeats = [_scores_of(repeats[0]) for repeats in states]
    check_marker_columns(
        winner=first_repeats[best],
        rivals=first_repeats if search.plans[best].seeding.n_components == 1 else [],
        criterion=search.comparison.criterion,
        effective_size=search.comparison.effective_size,
    )
    return best


def _best_repeat(candidates: Sequence[Candidate], states: Sequence[Any]) -> _FinishedFit:
    """Return the repeat with the highest objective, of a winner that was fitted to all rows."""
    best = max(range(len(states)), key=lambda i: states[i].progress.best.history[-1])
    return _FinishedFit(candidates[best].fit, states[best].progress, states[best].trial.calibration)


def _winning_model(finished: _FinishedFit, table: InputTable, context: FitContext) -> FittedModel:
    """Return the winner's model with its quantiles and its whole record."""
    state = finished.state
    fitted = to_calibrated_model(finished.fit, state, table, n_passes=state.n_passes)
    if finished.calibration is not None:
        fitted = with_calibration(fitted, finished.calibration)
    elif fitted.baseline.columns is None and not table.origin.is_grouped:
        # A checkpoint of format 2 has no calibration.
        assert fitted.record is not None
        measured = measure(fitted, table, context.options)
        record = replace(fitted.record, n_passes=fitted.record.n_passes + 1)
        fitted = with_calibration(replace(fitted, record=record), measured.calibration(fitted))
    fitted = recount_missing(fitted, table, context.options)
    return run_last_passes(fitted, table, context.options)
