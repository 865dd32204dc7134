"""A candidate of a search, as a strategy: it is fitted, and then scored in one more pass."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from sklearn.base import clone

from daskem.em.degeneracy import disqualifications
from daskem.engine.passes import Classification, EStep, Scoring
from daskem.engine.sharing import Kernel, Subset, restricted
from daskem.engine.tables import Table
from daskem.errors import DataError
from daskem.estimators.criteria import Trial
from daskem.estimators.fitting import Fit, Progress

if TYPE_CHECKING:  # whose checkpoints name the classes here
    from daskem.estimators.density import DensityEstimator


@dataclass(frozen=True)
class Candidacy:
    progress: Progress
    trial: Trial | None = None


@dataclass(frozen=True)
class Candidate:
    estimator: "DensityEstimator"  # unfitted
    table: Table
    fit: Fit
    held_out: Subset | None = None

    def fitted(self, progress: Progress, n_passes: int) -> "DensityEstimator":
        return clone(self.estimator)._adopt(self.fit, progress, self.table, n_passes)

    def propose(self, state: Candidacy) -> Sequence[Kernel]:
        return (
            [] if state.trial else self.fit.propose(state.progress) or self._scoring(state.progress)
        )

    def advance(self, state: Candidacy, results: Sequence[Any]) -> Candidacy:
        if self.fit.propose(state.progress):
            return Candidacy(self.fit.advance(state.progress, results))
        return Candidacy(state.progress, _scored(self._trial(state.progress), results))

    def _scoring(self, progress: Progress) -> list[Kernel]:
        run, census, estimator = progress.best, progress.census, self.fitted(progress, 0)
        model = estimator._density()
        assert run is not None
        assert run.summary is not None
        assert census is not None
        inspect = replace(self.fit.inspect, family=model.family)
        own: list[Kernel] = [EStep([model], inspect, True), Classification([model], inspect)]
        own.append(Scoring(estimator._model(), inspect))
        kernels = [restricted(kernel, self.fit.subset) for kernel in own]
        if self.held_out is not None:
            hedged = model.hedged(run.summary.stats, 1 / max(census.n_counted, 2))
            kernels.append(restricted(EStep([hedged], inspect), self.held_out))
        return kernels

    def _trial(self, progress: Progress) -> Trial:
        run, census, n_parameters = (
            progress.best,
            progress.census,
            self.fitted(progress, 0)._n_parameters(),
        )
        assert run is not None
        assert census is not None
        problems = disqualifications(run, self.table.columns, self.fit.size, census.n_counted)
        return Trial(
            " ".join(problems), run.converged, progress.n_passes, census.n_counted, n_parameters
        )


def _scored(trial: Trial, results: Sequence[Any]) -> Trial:
    summary, (_, classified), sketch, *held_out = (result.parts[0] for result in results)
    trial = replace(
        trial,
        weight=summary.weight,
        log_likelihood=summary.score,
        classified=classified,
        sketch=sketch,
    )
    if not held_out:
        return trial
    if (rest := held_out[0]) is None:
        raise DataError("No row was held out. Raise holdout, or use another criterion.")
    return replace(trial, heldout=rest.score / rest.weight)
