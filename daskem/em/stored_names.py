"""The tags under which checkpoints name the states of fits and searches."""

from daskem.em import criteria, fill_values, fit, selection
from daskem.em.iteration import anderson, backtracking, lookahead, plain

FIT_CLASSES: dict[str, type] = {
    "state.AndersonState": anderson.AndersonState,
    "state.BacktrackState": backtracking.BacktrackState,
    "state.CandidateScores": criteria.CandidateScores,
    "state.CandidateState": selection.CandidateState,
    "state.EMState": plain.EMState,
    "state.FilledRows": fill_values.FilledRows,
    "state.FitState": fit.FitState,
    "state.SampleLookahead": lookahead.SampleLookahead,
}
