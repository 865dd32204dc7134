"""Split and merge: the ranking of moves, and the way out of a local optimum."""

import numpy as np

from daskem.em.initialization.race import Race
from daskem.em.initialization.scoring import StartScorer
from daskem.em.initialization.split_merge.local_search import improve_by_split_merge
from daskem.em.initialization.split_merge.moves import Merge, Move, SplitMergeGains
from daskem.em.iteration.plain import PlainEM
from daskem.em.iteration.stopping import SmallStep
from daskem.model.size import ModelSize
from tests.em.problems import exact_histogram, mixture

# Components 0 and 1 share a cluster, and so do 2 and 3. Components 4 and 5 each cover two.
GAINS = SplitMergeGains(
    counts=np.full(6, 10.0),
    is_used=np.ones(6, bool),
    partners=np.array([1, 0, 3, 2, 5, 4]),
    merge_losses=np.array([1.0, 1, 2, 2, 500, 500]),
    split_gains=np.array([-9.0, -9, -9, -9, 40, 50]),
)


def test_all_gainful_swaps_are_offered_at_once_and_then_singly_by_their_net_gain():
    first, second = Merge(spare=0, into=1), Merge(spare=2, into=3)
    assert list(GAINS.swaps()) == [
        Move((first, second), splits=(5, 4)),
        Move((first,), splits=(5,)),
        Move((second,), splits=(5,)),
        Move((first,), splits=(4,)),
        Move((second,), splits=(4,)),
    ]


def test_pruning_offers_only_the_merges_that_may_pay():
    moves = list(GAINS.prunings(component_costs=np.full(6, 10.0)))
    assert moves == [Move((Merge(0, 1), Merge(2, 3))), Move((Merge(0, 1),))]


def test_a_surplus_component_is_moved_to_where_one_is_lacking():
    data = exact_histogram(np.full(3, 1 / 3), [2, 30, 70])
    plain = PlainEM(SmallStep(1e-8), max_iter=100)
    stuck = data.states(plain, mixture([0.2, 0.2, 0.6], [2, 2, 50]))[-1]
    assert stuck.converged
    scorer = StartScorer(data.as_sample(), ModelSize(6, 2, 0.0))
    race = Race(plain, scorer, max_rounds=100, max_steps=200, margin=1e-6)
    best = improve_by_split_merge(scorer.score(stuck), race, data, points=data.values, seed=0)
    np.testing.assert_allclose(np.sort(best.run.model.params.rates), [2, 30, 70], rtol=1e-3)
