"""Runs that compete on a sample. Those that cannot catch up are left where they stand."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from daskem.core.e_step_result import EStepResult
from daskem.em.driver import Strategy
from daskem.em.iteration.plain import EMState
from daskem.families import capabilities
from daskem.kernels.arrays import Array
from daskem.model.mixture import Model
from daskem.model.size import ModelSize
from daskem.passes.weighted_sample import WeightedSample

_WARM_UP = 3  # iterations before a run is judged
_HORIZON = 12  # a run may yet gain this many times its last gain
_FLAW = 7.0  # ln √1e6 for each parameter: about what a component gains by sinking to the floor


@dataclass(frozen=True)
class Entry:
    run: EMState
    noise: Array  # (K,), the mean excess of the weights of each component's rows over their own
    merit: float = -np.inf
    n_problems: int = 0

    @property
    def hope(self) -> float:
        """The merit that it might reach."""
        history = self.run.history
        if len(history) <= _WARM_UP:
            return np.inf
        return self.merit + _HORIZON * max(history[-1] - history[-3], 0) / 2


@dataclass(frozen=True)
class StartScorer:
    """Merit is the objective, less what a run owes to the sample's noise or to a collapse."""

    drawn: WeightedSample
    size: ModelSize

    def entry(self, run: EMState) -> Entry:
        model, drawn, noise = run.model, self.drawn, np.zeros(run.model.n_components)
        if not drawn.has_all_rows:
            sums = drawn.e_step(model, drawn.variances)
            shares = model.rule.proportions(model.weights)
            counts = run.summary.counts if run.summary else shares * drawn.weights.sum()
            noise = np.minimum(sums.counts / np.maximum(counts, 1e-300), drawn.weights.max())
        return self.judged(Entry(run, noise), run) if run.summary else Entry(run, noise)

    def judged(self, entry: Entry, run: EMState) -> Entry:
        model, summary, n_problems = run.model, run.summary, entry.n_problems
        assert summary is not None
        family, k = model.family, model.n_regular
        if run.candidate is None or run.n_iter % 3 == 0:
            columns = [""] * self.drawn.rows.values.shape[1]
            n_problems = len(capabilities.diagnose(family, model.params, summary.stats, columns))
        hefts = entry.noise[:k] + self.drawn.own_weights.mean()
        n_rows = summary.counts[:k] / hefts
        thin = (n_rows > 0) & (n_rows < self.size.fewest_rows) & (not model.rule.prunes)
        flaws = hefts[thin].sum() + n_problems * hefts.min()
        owed = self.overfit(model, entry.noise[:k], n_rows).sum() + _FLAW * self.size.each * flaws
        owed += (summary.counts[:k] * capabilities.rounding_gains(family, model.params)).sum()
        merit = run.history[-1] - capabilities.score_unit(family) * owed / summary.weight
        return Entry(run, entry.noise, merit if np.isfinite(merit) else -np.inf, n_problems)

    def overfit(self, model: Model, noise: Array, n_rows: Array) -> Array:
        """Return how much better each component fits the sample than it will fit all rows.

        That is about a row's weight for each parameter (Takeuchi, 1976), and a component that has
        nothing real to fit finds more. Where the objective decides how many components there are,
        only a gain beyond BIC's share of that noise is believed.
        """
        times = np.log1p(n_rows) / 2 if model.rule.prunes else 2.0 * (n_rows > 0)
        return self.size.each * noise * times


@dataclass(frozen=True)
class Standings:
    entries: tuple[Entry, ...]  # the first holds the title
    n_rounds: int = 0
    n_steps: int = 0


@dataclass(frozen=True)
class Race:
    each: Strategy[EMState]
    scorer: StartScorer
    most_rounds: int
    most_steps: float  # after which only the leader goes on
    margin: float  # by which the title changes hands

    def leader(self, entries: Sequence[Entry]) -> int:
        """Return the place of the best. A new kind of degeneracy is no way to win."""
        holder = entries[0]
        merits = [
            entry.merit - self.margin * (place > 0)
            if entry.n_problems <= holder.n_problems or holder.merit == -np.inf
            else -np.inf
            for place, entry in enumerate(entries)
        ]
        return int(np.argmax(merits))

    def propose(self, standings: Standings) -> Sequence[Model]:
        runs = (standings.entries[place].run for place in self._running(standings))
        return [model for run in runs for model in self.each.propose(run)]

    def advance(self, standings: Standings, summaries: Sequence[EStepResult]) -> Standings:
        entries = list(standings.entries)
        for place, summary in zip(self._running(standings), summaries, strict=True):
            entries[place] = self._advanced(entries[place], summary)
        return Standings(tuple(entries), standings.n_rounds + 1, standings.n_steps + len(summaries))

    def _advanced(self, entry: Entry, summary: EStepResult) -> Entry:
        try:
            run = self.each.advance(entry.run, [summary])
            if np.isfinite(run.history[-1]):
                return self.scorer.judged(entry, run)
        except ValueError:  # should all runs fail, the pass over all rows will say why
            pass
        return Entry(replace(entry.run, candidate=None), entry.noise)

    def _running(self, standings: Standings) -> list[int]:
        if standings.n_rounds >= self.most_rounds:
            return []
        entries, leader = standings.entries, self.leader(standings.entries)
        bar = entries[leader].merit + self.margin
        hopeful = [place for place, entry in enumerate(entries) if entry.hope > bar]
        hopeful.sort(key=lambda place: -entries[place].hope)
        if standings.n_steps >= self.most_steps:
            hopeful = []
        places = [
            place
            for place in dict.fromkeys([leader, *hopeful])
            if entries[place].run.candidate is not None
        ]
        return places[: max(len(entries) >> (standings.n_rounds // (2 * _WARM_UP)), 2)]
