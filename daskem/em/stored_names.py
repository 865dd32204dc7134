"""The tags under which checkpoints name the states of fits and searches."""

from daskem.em import criteria, fill_values, fit, selection
from daskem.em.iteration import anderson, backtracking, lookahead, momentum, plain
from daskem.kernels.pairs import Pairs
from daskem.model.truncation.cells import CellTree
from daskem.model.truncation.shortlists import Shortlists

FIT_CLASSES: dict[str, type] = {
    "state.AndersonState": anderson.AndersonState,
    "state.BacktrackState": backtracking.BacktrackState,
    "state.CandidateScores": criteria.CandidateScores,
    "state.CandidateState": selection.CandidateState,
    "state.CellTree": CellTree,
    "state.EMState": plain.EMState,
    "state.FilledRows": fill_values.FilledRows,
    "state.FitState": fit.FitState,
    "state.MomentumState": momentum.MomentumState,
    "state.Pairs": Pairs,
    "state.SampleLookahead": lookahead.SampleLookahead,
    "state.Shortlists": Shortlists,
}
