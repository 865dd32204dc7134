"""What merging or splitting each component would do to the objective, estimated on some rows.

It edits responsibilities and lets the family start afresh from them, so it needs nothing of the
family beyond `initial` and `log_density`.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from daskem.em.initialization import cuts
from daskem.em.initialization.moves import Move, SplitMergeGains
from daskem.em.initialization.race import StartScorer
from daskem.em.initialization.seeding import initial
from daskem.families import capabilities
from daskem.kernels.arrays import Array
from daskem.model.mixture import Model, as_tile
from daskem.passes.weighted_sample import WeightedSample

#: Above this, the arrays of rows × components would grow too large.
MOST_COMPONENTS = 400
_ANY_ROWS, _WORST_ROWS, _OWN_CELLS = 3000, 500, 1 << 22


class SplitMergeProposals:
    def __init__(
        self, model: Model, points: Array, scorer: StartScorer, turn: int, rng: np.random.Generator
    ) -> None:
        """`points` are the sample's rows as k-means sees them. Turns differ in their cuts."""
        self._model, self._judge, family = model, scorer, model.family
        k = model.n_regular
        chances = _chances(model, scorer.drawn, min(150 + 2 * scorer.size.each, _OWN_CELLS / k**2))
        kept = np.flatnonzero(rng.random(len(chances)) < chances)
        self._drawn = drawn = scorer.drawn.subsample(kept, chances[kept])
        self._rows, self._weights = as_tile(family, drawn.rows), drawn.weights
        self._softness = max(
            capabilities.temperature(family), 0.3 * capabilities.score_unit(family)
        )
        resp = np.asfortranarray(model.posterior(drawn.rows)[1])
        self._resp, self._extra = resp[:, :k], self._weights @ resp[:, k:]
        self._sample = drawn.clustered(self._resp.argmax(axis=1))

        # Estimates compare like with like, so the model too is started afresh.
        self._joint = self._refitted(self._resp)
        joint = (
            np.hstack([self._joint, model.joint(drawn.rows)[:, k:]])
            if k < len(resp.T)
            else self._joint
        )
        top = joint.max(axis=1, keepdims=True)
        self._scores = top + np.log(_exp(joint - top).sum(axis=1, keepdims=True))
        self._shares = _exp(self._joint - self._scores)

        points, mass = points[kept], self._resp * self._weights[:, None]
        other = (
            cuts.core(mass, self._joint)
            if turn % 2
            else cuts.apart(points, mass, self._scores, rng)
        )
        gains, sides = zip(*map(self._splits, (cuts.across(points, mass, rng), other)), strict=True)
        self._sides = np.where(gains[0] >= gains[1], *sides)
        counts, live = mass.sum(axis=0), self._resp.sum(axis=0) > 0.1
        partners = self._partners(mass, live)
        losses = np.where(live, self._merges(counts, partners), 0.0)
        self.prospects = SplitMergeGains(
            counts,
            live,
            partners,
            losses / capabilities.score_unit(family),
            np.maximum(*gains) / capabilities.score_unit(family),
        )

    def model(self, move: Move) -> Model:
        resp = self._resp.copy()
        for gone, into in move.merges:
            resp[:, into] += resp[:, gone]
            resp[:, gone] = 0
        for split, (gone, _) in zip(move.splits, move.merges, strict=False):
            resp[:, gone] = resp[:, split] * self._sides[:, split]
            resp[:, split] -= resp[:, gone]
        # A stick-breaking prior prefers the large components first.
        resp = resp[:, np.argsort(-self._weights @ resp, kind="stable")]
        weights = self._model.rule.start(np.append(self._weights @ resp, self._extra))
        return replace(self._model, params=self._initial(resp), weights=weights)

    def _partners(self, mass: Array, live: Array) -> Array:
        """Return the component that each one overlaps most, or else that its rows like next."""
        own, k = self._joint.argmax(axis=1), len(live)
        others = np.where((own[:, None] == np.arange(k)) | ~live, -np.inf, self._joint)
        votes = self._resp.T @ mass
        np.add.at(votes, (own, others.argmax(axis=1)), 1e-3 * self._weights)
        return np.where(live & ~np.eye(k, dtype=bool), votes, -1).argmax(axis=1)

    def _merges(self, counts: Array, partners: Array) -> Array:
        merged = self._resp + self._resp[:, partners]
        pairs = self._shares + self._shares[:, partners]
        # Where components share parameters, merging them all at once misleads. So also try the
        # partner as it is, with the weight of both.
        unmoved = self._joint[:, partners]
        if self._weighs:
            unmoved = unmoved + np.log1p(counts / np.maximum(counts[partners], 1e-300))
        changes = self._change(pairs, self._refitted(merged)), self._change(pairs, unmoved)
        overfit = self._overfit(self._resp)
        return self._overfit(merged) - overfit - overfit[partners] - np.maximum(*changes)

    def _splits(self, sides: Array) -> tuple[Array, Array]:
        """Refine a cut of every component by an EM step. Return its gain, and the softened cut."""
        for _ in range(2):
            halves = np.hstack([self._resp * sides, self._resp * (1 - sides)])
            first, second = np.split(self._refitted(halves), 2, axis=1)
            sides = np.nan_to_num(1 / (1 + _exp(second - first)), nan=0.5)
        overfit = self._overfit(halves).reshape(2, -1).sum(axis=0) - self._overfit(self._resp)
        gains = self._change(self._shares, first, second) - overfit
        thinnest = halves.sum(axis=0).reshape(2, -1).min(axis=0)
        return np.where(thinnest >= max(self._judge.size.fewest_rows, 0.5), gains, -np.inf), sides

    @property
    def _weighs(self) -> bool:
        return self._model.rule.n_parameters(2) > 0

    def _initial(self, resp: Array) -> Any:
        resp = resp + 1e-12  # a family need not cope with an empty cluster
        return initial(self._model.family, self._sample.rows, self._sample.weights, resp)

    def _refitted(self, resp: Array) -> Array:
        """Return the joint log-density, over the temperature, of a component for each column."""
        family, params = self._model.family, self._initial(resp)
        joint = family.log_density(params, self._rows)[:, : len(resp.T)]
        joint = joint - capabilities.rounding_gains(family, params)
        shares = np.log(self._weights @ resp / self._weights.sum() + 1e-300) * self._weighs
        return np.asfortranarray((joint + shares) / self._softness)

    def _change(self, removed: Array, *added: Array) -> Array:
        """Return the score's change as each column of shares gives way to some of `_refitted`."""
        ratios = np.where(removed < 1 - 1e-9, 1 - removed, 0.0)
        for joint in added:
            ratios += _exp(joint - self._scores)
        return np.nan_to_num(self._softness * self._weights @ np.log(ratios), nan=-np.inf)

    def _overfit(self, resp: Array) -> Array:
        noise = self._drawn.variances @ resp / np.maximum(self._weights @ resp, 1e-300)
        return capabilities.score_unit(self._model.family) * self._judge.overfit(
            self._model, noise, resp.sum(axis=0)
        )


def _chances(model: Model, drawn: WeightedSample, own_rows: float) -> Array:
    """Keep some rows of each component, however small, some at random, and the worst-fitting."""
    (labels, tops), weights = model.likeliest(drawn.rows), drawn.weights
    chances = weights * (
        own_rows / np.bincount(labels, weights)[labels] + _ANY_ROWS / weights.sum()
    )
    chances[np.argsort(tops, kind="stable")[:_WORST_ROWS]] = 1.0
    return np.minimum(chances, 1.0)


def _exp(values: Array) -> Array:
    return np.exp(np.clip(values, -300, 300))  # beyond, it overflows or crawls through denormals
