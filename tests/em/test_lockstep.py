"""Strategies that share their passes."""

from dataclasses import dataclass

import pytest

from daskem.em.driver import drive_to_end
from daskem.em.iteration.plain import EMState, PlainEM
from daskem.em.lockstep import CatchErrors, Lockstep
from daskem.errors import DataError
from daskem.passes.reduction import Failure
from tests.em.problems import Counts, death_notices, mixture, never

STARTS = [mixture([0.3, 0.7], [1, 3]), mixture([0.5, 0.5], [2, 5]), mixture([0.9, 0.1], [1, 6])]


@dataclass(frozen=True)
class Failing(Counts):
    error: type = DataError

    def maximize(self, params, stats, fixed):
        raise self.error("no M-step")


def test_each_run_ends_as_it_would_alone_in_the_passes_of_the_longest():
    strategies = [PlainEM(never, max_iter) for max_iter in (1, 4, 2)]
    data = death_notices()
    runs = drive_to_end(Lockstep(strategies), data, tuple(map(EMState.start, STARTS)))
    assert [len(models) for models in data.passes] == [3, 3, 2, 1, 1]
    for run, strategy, start in zip(runs, strategies, STARTS, strict=True):
        assert run.history == death_notices().states(strategy, start)[-1].history


def test_a_lockstep_within_a_lockstep_gets_all_of_its_results():
    plain = PlainEM(never, max_iter=3)
    first, second, third = map(EMState.start, STARTS)
    nested = Lockstep([Lockstep([plain, plain]), plain])
    pair, last = drive_to_end(nested, death_notices(), ((first, second), third))
    for run, start in zip([*pair, last], STARTS, strict=True):
        assert run.history == death_notices().states(plain, start)[-1].history


def test_a_caught_error_ends_only_its_own_run():
    lockstep = Lockstep([CatchErrors(PlainEM(never, max_iter=3))] * 2)
    starts = mixture([0.5, 0.5], [1, 3], Failing()), STARTS[0]
    data = death_notices()
    failed, other = drive_to_end(lockstep, data, tuple(map(EMState.start, starts)))
    assert str(failed.error) == "no M-step"
    assert other.n_iter == 3
    assert [len(models) for models in data.passes] == [2, 1, 1, 1]


def test_a_failure_of_the_pass_becomes_the_state():
    failure = Failure(DataError("a bad row"))
    strategy = CatchErrors(PlainEM(never, max_iter=3))
    assert drive_to_end(strategy, lambda models: [failure], EMState.start(STARTS[0])) is failure


def test_a_bug_is_not_caught():
    start = mixture([0.5, 0.5], [1, 3], Failing(TypeError))
    with pytest.raises(TypeError, match="no M-step"):
        death_notices().states(CatchErrors(PlainEM(never, max_iter=3)), start)
