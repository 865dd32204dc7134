"""The loop that runs a strategy."""

from daskem.em.driver import drive, drive_to_end


class Halving:
    """Asks a pass to halve its state, until that is 1."""

    def propose(self, state):
        return [state] if state > 1 else []

    def advance(self, state, results):
        return results[0]


def halve(proposals):
    return [proposal // 2 for proposal in proposals]


def test_the_state_after_each_pass_is_yielded_until_nothing_is_proposed():
    assert list(drive(Halving(), halve, 20)) == [10, 5, 2, 1]
    assert drive_to_end(Halving(), halve, 20) == 1


def test_a_strategy_that_has_ended_costs_no_pass():
    assert list(drive(Halving(), None, 1)) == []
    assert drive_to_end(Halving(), None, 1) == 1


def test_no_pass_is_made_before_the_caller_has_seen_the_last_state():
    asked = []
    states = drive(Halving(), lambda proposals: asked.extend(proposals) or halve(proposals), 20)
    assert next(states) == 10
    assert asked == [20]
