"""The best merge and the best split of each component, and the model that a move leads to."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from daskem.em.initialization.race import Race, Start
from daskem.em.initialization.scoring import StartScorer
from daskem.em.initialization.split_merge import cuts
from daskem.em.initialization.split_merge.moves import Move, SplitMergeGains
from daskem.em.initialization.split_merge.refitting import MIN_RESP, RefittedMixture, safe_exp
from daskem.kernels.arrays import Array
from daskem.model.mixture import Model

# The estimates refit several times K components, and so use only a part of the sample: enough rows
# of each component to fit two halves, some of all at random, and those that the model fits worst.
_BASE_ROWS_PER_COMPONENT = 150
_ROWS_PER_PARAMETER = 2
_MAX_CELLS = 1 << 22  # 32 MB, for those rows × K
_N_RANDOM_ROWS = 3000
_N_WORST_ROWS = 500

_MIN_USED_ROWS = 0.1  # a component with less responsibility in all is empty
_MIN_HALF_ROWS = 0.5  # a half with less holds no row, even if one row would determine it
_RUNNER_UP_WEIGHT = 1e-3  # small, so that it decides only between components that share no rows
_MAX_STACKED_CELLS = 1 << 14  # of the cuts that are refined together, to save calls
_SPLIT_EM_STEPS = 2  # one from the hard cut, and one from the soft cut that it gives


@dataclass(frozen=True)
class SplitMergeProposals:
    """The estimated gain of merging or splitting each of a model's components."""

    mixture: RefittedMixture
    gains: SplitMergeGains
    #: For the best split of each component, the share of each row in its first half, (n, K).
    soft_cut: Array
    #: The rows of the scorer's sample on which the estimates were made, (n,).
    kept: Array

    def start_after(self, move: Move) -> Start:
        """Return the start that a move leads to."""
        resp = self._resp_after(move)
        return Start(partial(self._model_of, resp), partial(self._on_whole_sample, resp))

    def _resp_after(self, move: Move) -> Array:
        """Return the responsibilities after a move, (n, K), with the components sorted by size."""
        mixture = self.mixture
        resp = mixture.resp.copy()
        for merge in move.merges:
            resp[:, merge.into] += resp[:, merge.spare]
            resp[:, merge.spare] = 0
        for split, merge in zip(move.splits, move.merges, strict=False):
            resp[:, merge.spare] = resp[:, split] * self.soft_cut[:, split]
            resp[:, split] -= resp[:, merge.spare]
        # A stick-breaking prior prefers the large components first.
        return resp[:, np.argsort(-mixture.weights @ resp, kind="stable")]

    def _on_whole_sample(self, resp: Array) -> Array:
        """Return responsibilities for the whole sample, with none for rows that were not kept."""
        whole = np.zeros((len(self.mixture.scorer.sample.rows), resp.shape[1]))
        whole[self.kept] = resp
        return whole + MIN_RESP

    def _model_of(self, resp: Array) -> Model:
        """Return the model whose components start from these responsibilities."""
        mixture = self.mixture
        weights = mixture.model.rule.start(np.append(mixture.weights @ resp, mixture.noise_counts))
        params = mixture.params_of(mixture.model.family, resp)
        return replace(mixture.model, params=params, weights=weights)


def propose(
    model: Model, race: Race, points: Array, attempts: range, rng: np.random.Generator
) -> list[SplitMergeProposals]:
    """Estimate all merges and splits on a random part of the race's sample, for each attempt.

    `points`, (n, d), are the sample's rows as k-means sees them. Attempts differ in their cuts.
    """
    scorer = race.scorer
    chances = _inclusion_chances(model, scorer)
    kept = np.flatnonzero(rng.random(len(chances)) < chances)
    mixture = RefittedMixture(model, scorer.sample.subsample(kept, chances[kept]), race)
    counts = mixture.weighted_resp.sum(axis=0)
    is_used = mixture.resp.sum(axis=0) > _MIN_USED_ROWS
    partners = _merge_partners(mixture, is_used)
    merge_losses = np.where(is_used, _merge_losses(mixture, counts, partners), 0.0) / mixture.unit
    # Merging a component of too few rows away saves its penalty.
    merge_losses -= is_used * scorer.thin_costs(model, counts, scorer.sample.own_weights.mean())
    return [
        SplitMergeProposals(
            mixture=mixture,
            gains=SplitMergeGains(counts, is_used, partners, merge_losses, gains / mixture.unit),
            soft_cut=soft_cut,
            kept=kept,
        )
        for gains, soft_cut in _best_splits(mixture, points[kept], attempts, rng)
    ]


def _inclusion_chances(model: Model, scorer: StartScorer) -> Array:
    """Return the chance with which each row of the sample is used for the estimates, (n,).

    The worst rows are always used. That is needed to see a tiny cluster beside a large one.
    """
    weights = scorer.sample.weights
    if len(weights) <= _N_WORST_ROWS:
        return np.ones(len(weights))
    labels, joints = model.likeliest(scorer.sample.rows)
    rows_per_component = min(
        _BASE_ROWS_PER_COMPONENT + _ROWS_PER_PARAMETER * scorer.size.per_component,
        _MAX_CELLS / model.n_regular**2,
    )
    counts = np.bincount(labels, weights)
    chances = weights * (rows_per_component / counts[labels] + _N_RANDOM_ROWS / weights.sum())
    chances[np.argsort(joints, kind="stable")[:_N_WORST_ROWS]] = 1.0
    return np.minimum(chances, 1.0)


def _best_splits(
    mixture: RefittedMixture, points: Array, attempts: range, rng: np.random.Generator
) -> list[tuple[Array, Array]]:
    """Try two cuts of each component in each attempt.

    Return for each attempt the better cut's gain, (K,), and its soft cut, (n, K).
    """
    weighted_resp = mixture.weighted_resp
    uneven_cuts = [
        cuts.cut_by_density(weighted_resp, mixture.joint)
        if attempt % 2
        else cuts.cut_off_outliers(points, weighted_resp, mixture.row_scores, rng=rng)
        for attempt in attempts
    ]
    hard_cuts = cuts.cut_by_two_means(points, weighted_resp, rng, len(attempts)) + uneven_cuts
    step = max(_MAX_STACKED_CELLS // weighted_resp.size, 1)
    refined = [
        split
        for first in range(0, len(hard_cuts), step)
        for split in _refine_splits(mixture, hard_cuts[first : first + step])
    ]
    evens, unevens = refined[: len(attempts)], refined[len(attempts) :]
    return [
        (np.maximum(even_gains, gains), np.where(even_gains >= gains, even_cut, cut))
        for (even_gains, even_cut), (gains, cut) in zip(evens, unevens, strict=True)
    ]


def _refine_splits(mixture: RefittedMixture, hard_cuts: list[Array]) -> list[tuple[Array, Array]]:
    """Run EM on the two halves of each component, for all these cuts at once.

    Return each one's gains, (K,), and soft cut, (n, K). A half with too few rows gains −∞.
    """
    n_cuts = len(hard_cuts)

    def side_by_side(arrays: list[Array]) -> Array:
        """Join arrays, (n, m), by their columns, each of which stays contiguous."""
        return np.concatenate([array.T for array in arrays]).T

    resp = side_by_side([mixture.resp] * n_cuts)
    cut = side_by_side(hard_cuts)
    m = cut.shape[1]
    for _ in range(_SPLIT_EM_STEPS):
        halves = side_by_side([resp * cut, resp * (1 - cut)])
        joint = mixture.joint_of(halves)
        first, second = joint[:, :m], joint[:, m:]
        cut = 1 / (1 + safe_exp(second - first))
        cut[np.isnan(cut)] = 0.5
    added_overfit = mixture.overfit_of(halves).reshape(2, -1).sum(axis=0) - mixture.overfit_of(resp)
    shares = side_by_side([mixture.shares] * n_cuts)
    gains = mixture.gain_of_replacing(shares, first, second) - added_overfit
    smaller_half = halves.sum(axis=0).reshape(2, -1).min(axis=0)
    min_rows = max(mixture.scorer.size.min_rows, _MIN_HALF_ROWS)
    gains = np.where(smaller_half >= min_rows, gains, -np.inf)
    return list(zip(gains.reshape(n_cuts, -1), np.hsplit(cut, n_cuts), strict=True))


def _merge_partners(mixture: RefittedMixture, is_used: Array) -> Array:
    """Return for each component the other that it overlaps most, (K,).

    Without any overlap, that is the one under which most of its rows are second likeliest.
    """
    k = len(is_used)
    labels = mixture.joint.argmax(axis=1)
    is_ruled_out = (labels[:, None] == np.arange(k)) | ~is_used
    runners_up = np.where(is_ruled_out, -np.inf, mixture.joint).argmax(axis=1)
    overlaps = mixture.resp.T @ mixture.weighted_resp
    np.add.at(overlaps, (labels, runners_up), _RUNNER_UP_WEIGHT * mixture.weights)
    return np.where(is_used & ~np.eye(k, dtype=bool), overlaps, -1).argmax(axis=1)


def _merge_losses(mixture: RefittedMixture, counts: Array, partners: Array) -> Array:
    """Return what the adjusted objective loses if each component merges with its partner, (K,)."""
    merged_resp = mixture.resp + mixture.resp[:, partners]
    removed_shares = mixture.shares + mixture.shares[:, partners]
    partner_joint = _unchanged_partner_joint(mixture, counts, partners)
    gains = np.maximum(
        mixture.gain_of_replacing(removed_shares, mixture.joint_of(merged_resp)),
        mixture.gain_of_replacing(removed_shares, partner_joint),
    )
    overfit = mixture.overfit_of(mixture.resp)
    return mixture.overfit_of(merged_resp) - overfit - overfit[partners] - gains


def _unchanged_partner_joint(mixture: RefittedMixture, counts: Array, partners: Array) -> Array:
    """Return the joint of each component's partner as it is, but with the weight of both, (n, K).

    This second estimate of a merge is needed where components share parameters, such as a tied
    covariance. Refitting all merges at once then widens every one of them.
    """
    joint = mixture.joint[:, partners]
    if not mixture.has_free_weights:
        return joint
    return joint + np.log1p(counts / np.maximum(counts[partners], 1e-300))
