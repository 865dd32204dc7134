"""Test K components against K + 1 by a parametric bootstrap, whose replicates share each pass."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from daskem.display.events import FitStatus
from daskem.em.driver import drive
from daskem.em.fit import Fit
from daskem.em.likelihood_ratio import (
    FitStates,
    NestedFits,
    bootstrap_p_value,
    likelihood_ratio,
    log_likelihood,
)
from daskem.em.lockstep import CatchErrors, Lockstep
from daskem.em.results import FitResult
from daskem.engine.reduction.runner import PassRunner
from daskem.errors import ArgumentError, DataError, DegenerateFitWarning, format_count
from daskem.inputs.input_table import InputTable
from daskem.kernels.arrays import Array
from daskem.model.fitted import FittedModel
from daskem.passes.e_step import EStep
from daskem.passes.missing import NO_ROWS
from daskem.passes.reduction import Failure
from daskem.passes.simulation import CountRepeats, OnReplicate, Repetition, Simulation
from daskem.passes.survey import SumWeights
from daskem.workflows.fitting.plan import FitContext, FitPlan
from daskem.workflows.fitting.results import fit_warnings, recount_missing, to_calibrated_model

# Each replicate has a sample of its own. Those that share a pass may hold 256 MB of float64.
_MAX_SAMPLED_CELLS = 1 << 25
_CELLS_BESIDE_VALUES = 5  # of a sampled row: its key, importance, number, weight and label
# Frequencies may make a table this many times as long, or else this long.
_MAX_MEAN_FREQUENCY = 100
_MAX_REPEATED_ROWS = 10_000_000
_SAME_OPTIMUM = 0.5  # nats, within which two fits differ by less than their sampling noise


@dataclass(frozen=True)
class LikelihoodRatioTest:
    """The result of a bootstrap likelihood-ratio test of K components against K + 1.

    Attributes
    ----------
    statistic : float
        Twice the log-likelihood that one more component gains on the observed rows.
    p_value : float
        (1 + m) / (1 + n_replicates), where m replicates have a statistic at least as large as the
        observed one. A low p-value is evidence for more than K components.
    replicates : array, (n_replicates,)
        The statistic of each replicate, which is a table simulated from the model of K components.
        A replicate that could not be fitted has NaN, and is counted in m.
    larger_model : estimator
        The model of K + 1 components, fitted to the observed rows.
    n_passes : int
        How many times the test went through all rows, whether from their source or from a cache.
    """

    statistic: float
    p_value: float
    replicates: Array = field(repr=False)
    larger_model: Any = field(repr=False)
    n_passes: int = field(repr=False)


def check_testable(fitted: FittedModel, *, has_fixed_values: bool) -> None:
    """Raise `ArgumentError` unless a model with one more component would contain this one."""
    if fitted.is_posterior:
        raise ArgumentError(
            "Variational Bayes does not maximise the likelihood, and chooses its components "
            "itself. Use GaussianMixture for a likelihood-ratio test."
        )
    if has_fixed_values:
        raise ArgumentError(
            "The model has fixed values, and the test cannot tell which values a further component "
            "should keep fixed. Fit without fixed for a likelihood-ratio test, or compare two fits "
            "by BIC."
        )
    if fitted.record is not None and fitted.record.label_scores is not None:
        raise ArgumentError(
            "The model was fitted with known labels, which a bootstrap cannot draw. Fit without "
            "them for a likelihood-ratio test, or compare two fits by BIC."
        )


def likelihood_ratio_test(
    fitted: FittedModel,
    table: InputTable,
    context: FitContext,
    *,
    plans: Sequence[FitPlan],
    n_replicates: int,
    seed: int,
) -> tuple[LikelihoodRatioTest, list[Warning]]:
    """Return the test, whose `larger_model` is a `FittedModel`, and what to warn the user of.

    The `plans` are those of K and of K + 1 components. The observed rows are fitted anew by both,
    since the test holds its level only if they get the very search that the replicates get.
    """
    if table.schema.sparse:
        raise DataError(
            "The replicates of a bootstrap are dense, but X is sparse. Use X.toarray()."
        )
    table = plans[0].in_groups(table, context.options)
    fits = [plan.make_fit(table, context.options) for plan in plans]
    simulation = Simulation(fitted.model, table.n_columns, context.options.missing, seed, 0)
    with context.open_runner(table, fits * n_replicates) as runner:
        context.show(runner, FitStatus("checking the rows"))
        given_score, repetition = _check_rows(simulation, fits[0], table, runner)
        observed = NestedFits(fits, None, repetition)
        states = observed.start(runner.n_rows)
        n_passes_before = runner.n_passes
        for later_states in drive(observed, runner.run, states):
            states = later_states
            context.show(runner, FitStatus("fitting the observed rows"))
        n_passes = runner.n_passes - n_passes_before
        simulation = replace(simulation, model=FitResult(states[0]).model)
        ends = list(_fit_replicates(observed, simulation, n_replicates, runner, context))

    larger = to_calibrated_model(fits[1], states[1], table, n_passes=n_passes)
    statistic = likelihood_ratio(states)
    replicates = np.array([np.nan if isinstance(end, Failure) else end for end in ends])
    test = LikelihoodRatioTest(
        statistic=statistic,
        p_value=bootstrap_p_value(statistic, replicates),
        replicates=replicates,
        larger_model=recount_missing(larger, table, context.options),
        n_passes=table.n_passes + runner.n_passes,
    )
    problems = _problems(given_score - log_likelihood(states[0]), ends)
    return test, [*fit_warnings(plans[1], states[1], table), *map(DegenerateFitWarning, problems)]


def _check_rows(
    simulation: Simulation, fit: Fit, table: InputTable, runner: PassRunner
) -> tuple[float, Repetition | None]:
    """Raise unless the rows can be drawn anew, which takes one pass.

    Return their log-likelihood under the simulation's model, and how any frequencies repeat them.
    """
    model, missing = simulation.model, simulation.missing
    e_step, weights, counts, _ = runner.run(
        [
            EStep(model, replace(fit.validator, family=model.family)),
            SumWeights(missing),
            CountRepeats(missing),
            OnReplicate([], simulation, None),
        ]
    )
    if e_step is None:
        raise DataError(NO_ROWS)
    if "sample_weight" not in table.roles:
        return e_step.score, None
    if not weights.frequencies:
        raise DataError(
            "sample_weight holds fractions, but a bootstrap can draw only whole rows. Give whole "
            "numbers as weights, or compare the numbers of components by BIC."
        )
    limit = max(_MAX_MEAN_FREQUENCY * runner.n_rows, _MAX_REPEATED_ROWS)
    if weights.weight > limit:
        raise DataError(
            f"sample_weight adds up to {weights.weight:,.0f} rows, and a bootstrap of this table "
            f"draws at most {limit:,}. Compare the numbers of components by BIC."
        )
    return e_step.score, Repetition.of(counts, missing)


def _fit_replicates(
    observed: NestedFits,
    simulation: Simulation,
    n_replicates: int,
    runner: PassRunner,
    context: FitContext,
) -> Iterator[float | Failure]:
    """Yield each replicate's statistic. As many as memory allows are fitted at the same time."""
    fits = [replace(fit, keeps_sample=False, filled_rows=None) for fit in observed.fits]
    start = observed.start(runner.n_rows)
    sample_cells = sum(min(state.spec.size, state.n_rows) for state in start) * (
        fits[0].width + _CELLS_BESIDE_VALUES
    )
    batch_size = max(_MAX_SAMPLED_CELLS // sample_cells, 1)
    for first in range(0, n_replicates, batch_size):
        batch = [
            CatchErrors(NestedFits(fits, replace(simulation, replicate=i), observed.repetition))
            for i in range(first, min(first + batch_size, n_replicates))
        ]
        states: tuple[FitStates | Failure, ...] = (start,) * len(batch)
        for later_states in drive(Lockstep(batch), partial(runner.run, catch_errors=True), states):
            states = later_states
            n_done = first + sum(map(_has_ended, states))
            context.show(
                runner, FitStatus(f"{n_done} of {format_count(n_replicates, 'replicate')} done")
            )
        yield from (end if isinstance(end, Failure) else likelihood_ratio(end) for end in states)


def _has_ended(states: FitStates | Failure) -> bool:
    """Return whether a replicate has failed, or both of its fits have ended."""
    if isinstance(states, Failure):
        return True
    return all(state.runs and all(run.has_ended for run in state.runs) for state in states)


def _problems(shortfall: float, ends: Sequence[float | Failure]) -> list[str]:
    """Describe why the test may mislead, given the refit's `shortfall` from the user's model."""
    problems = []
    if shortfall > _SAME_OPTIMUM:
        problems.append(
            f"The test's own fit of the smaller model is {shortfall:.3g} below this model in "
            "log-likelihood, so its search misses optima, and the p-value may be too low. Raise "
            "n_init."
        )
    if failures := [end for end in ends if isinstance(end, Failure)]:
        problems.append(
            f"{len(failures)} of {format_count(len(ends), 'replicate')} could not be fitted. Each "
            "is treated as having gained as much as the real data, so the p-value may be too high. "
            f"The first error: {failures[0].error}"
        )
    return problems
