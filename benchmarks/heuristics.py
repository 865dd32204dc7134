"""Turn off one heuristic of the search at a time: python -m benchmarks.heuristics [NAME...]

Each problem of `benchmarks.search_problems` is fitted with the default settings, and then again
without each heuristic that this fit used. The table counts the fits that end worse and better
without it, and gives their work as a multiple of the default's. Nothing is timed.
"""

import argparse
import sys
import warnings
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pkgutil import resolve_name
from unittest.mock import patch

import numpy as np
from scipy.stats import gmean
from sklearn.metrics import adjusted_rand_score

from benchmarks.search_problems import ERRATIC, PROBLEMS
from daskem.em.initialization.partitions.units import _gaussian_cost, rank_units
from daskem.em.initialization.partitions.whitening import _TiedGaussians
from daskem.em.initialization.split_merge.moves import Move
from daskem.em.initialization.starts import _VARIED_METHODS
from daskem.errors import DegenerateFitWarning
from daskem.families.capabilities import seeding_hints
from daskem.passes.samples.draws import DrawOutliers

MIN_NATS = 1.0  # on all rows; fits that differ by less have found the same optimum
MIN_AGREEMENT_CHANGE = 0.05  # of the adjusted Rand index against the true clusters
# How many times as many seeds an erratic problem gets, and a rarely needed heuristic.
ERRATIC_FACTOR = 3
RARE_FACTOR = 8


def qualified(name):
    """Return the full name of something in daskem, given from `daskem.em.initialization` on."""
    return name if name.startswith("daskem.") else f"daskem.em.initialization.{name}"


def returning(value):
    """Return a function that ignores its arguments, and returns this value."""
    return lambda *args, **kwargs: value


@dataclass(frozen=True)
class Ablation:
    """How to turn a heuristic off."""

    #: A fit has used the heuristic if this function returned anything but None, False or zeros.
    trigger: str
    #: The replacement for each of some functions or constants.
    patches: dict


def replacing(function, replacement):
    """Return the ablation that replaces the very function that shows the heuristic's use."""
    return Ablation(function, {function: replacement})


def without_units(margin):
    """Return the ablation that ranks one set of units last, and then drops it."""

    def all_but_last(*args, **kwargs):
        spaces, labels = rank_units(*args, **kwargs)
        return spaces[:-1], labels

    patches = {f"partitions.units.{margin}": np.inf, "starts.rank_units": all_but_last}
    return Ablation("starts.rank_units", patches)


def without_method(method):
    """Return the ablation that takes k-means in place of one method of the varied starts."""
    methods = ["kmeans" if each == method else each for each in _VARIED_METHODS]
    return Ablation("starts.Starts.varied", {"starts._VARIED_METHODS": methods})


def diagonal_cost(*args, full):
    """Judge a set of units under a diagonal covariance, even if a full one is asked for."""
    return _gaussian_cost(*args, full=False)


def without_other_coordinates(family):
    """Return a family's hints for seeding, less its other coordinates."""
    return replace(seeding_hints(family), other_coordinates=returning([]))


def no_cut(points, weighted_resp, *args, **kwargs):
    """Leave all rows in one half, so that the split gains nothing."""
    return np.zeros_like(weighted_resp)


def no_cuts(points, weighted_resp, rng, n_cuts):
    """Return so many cuts that gain nothing."""
    return [no_cut(points, weighted_resp)] * n_cuts


def best_by_score(race, state):
    """Return the leader of a race, however degenerate it is."""
    scores = np.array([run.adjusted_objective for run in state.runs])
    scores[1:] -= race.margin
    return int(scores.argmax())


def unrefined(points, partitions):
    """Return partitions of whitened points as they are, with their costs."""
    labels = np.array(partitions)
    clusters = _TiedGaussians.fit(points.values, points.weights, labels, points.n_clusters)
    return partitions, clusters.costs


def draw_no_outliers(*args, plan=DrawOutliers.of):
    """Plan the draw of outliers with a threshold that no row falls below."""
    return replace(plan(*args), threshold=-np.inf)


OUTLIERS = "daskem.passes.samples.draws.DrawOutliers.of"  # is called if the sample is not all rows
RACE = "race.Race.leader"
POINTS = "partitions.points"
WHITENING = "partitions.whitening"
PROPOSALS = "split_merge.proposals"
GAINS = "split_merge.moves.SplitMergeGains"
ABLATIONS = {
    "outlier sample": replacing(OUTLIERS, draw_no_outliers),
    "three tries of k-means": Ablation(
        RACE, {"partitions.kmeans._MAX_TRIES": 1, "partitions.stacked._TRIES_FOR_THE_BEST": 1}
    ),
    "within-cluster units": without_units("_WITHIN_CLUSTER_MARGIN"),
    "the data's units": without_units("_DATA_UNITS_MARGIN"),
    "units judged by full covariances": Ablation(
        f"{POINTS}.SeedingPoints.take", {"partitions.units._gaussian_cost": diagonal_cost}
    ),
    "far values on a log scale": replacing(f"{POINTS}.LogTails.if_needed", returning(None)),
    "complete rows first": Ablation(f"{POINTS}.has_missing", {f"{POINTS}._COMPLETE_ONE_IN": 1}),
    "other coordinates": Ablation(
        "starts.best_partition",
        {"daskem.families.capabilities.seeding_hints": without_other_coordinates},
    ),
    "credit for a collapsed trial": replacing("trials._capped_gain", returning(0.0)),
    "light rows raised": Ablation(RACE, {"seeding._MAX_RAISED_WEIGHT": 0}),
    "varied starts": replacing(
        "starts.Starts.varied",
        lambda starts, restart, n: [starts.from_model(starts.first(restart))],
    ),
    "k-means++ starts": without_method("k-means++"),
    "random-row starts": without_method("random_from_data"),
    "whitened starts": Ablation(f"{WHITENING}._refine", {"starts.Starts.whitened": returning([])}),
    "partial whitening": replacing(
        f"{WHITENING}._whitening_units", lambda variances: [np.ones(len(variances))]
    ),
    "refined whitened clusters": replacing(f"{WHITENING}._refine", unrefined),
    "whitening without outliers": Ablation(
        f"{WHITENING}._refine", {f"{WHITENING}._MAX_DISTANCE_RATIO": np.inf}
    ),
    "whitened prior": replacing("starts.is_clearly_tighter", returning(False)),
    "short runs": Ablation("short_runs._e_step", {"starts.Starts.from_short_runs": returning([])}),
    "overclustering": replacing("search.can_overcluster", returning(False)),
    "stopping hopeless runs": replacing("race._optimistic_bound", returning(np.inf)),
    "halving the runs": Ablation("race._optimistic_bound", {"race._ROUNDS_PER_HALVING": 10**6}),
    "stacked runs": replacing("stacked.race.can_stack", returning(False)),
    "no win by a new degeneracy": Ablation(
        "scoring.count_problems", {"race.Race.leader": best_by_score}
    ),
    "penalty for degeneracy": Ablation(RACE, {"scoring.DEGENERACY_COST": 0.0}),
    "penalty for overfitting": Ablation(
        OUTLIERS, {"scoring.StartScorer.overfit": lambda scorer, model, excess, n: 0 * n}
    ),
    "penalty for small components": Ablation(OUTLIERS, {"scoring._SELECTION_GAIN": 0.0}),
    "penalty for rounded values": replacing(
        "daskem.families.capabilities.rounding_gains", returning(0.0)
    ),
    "split and merge": replacing(
        "search.improve_by_split_merge", lambda best, *args, **kwargs: best
    ),
    "cut by 2-means": replacing("split_merge.cuts.cut_by_two_means", no_cuts),
    "cut off outliers": replacing("split_merge.cuts.cut_off_outliers", no_cut),
    "cut by density": replacing("split_merge.cuts.cut_by_density", no_cut),
    "worst rows in the estimates": Ablation(
        f"{PROPOSALS}._inclusion_chances", {f"{PROPOSALS}._N_WORST_ROWS": 0}
    ),
    "merge into an unchanged partner": replacing(
        f"{PROPOSALS}._unchanged_partner_joint",
        lambda mixture, *args: np.full_like(mixture.joint, -np.inf),
    ),
    "many swaps at once": replacing(f"{GAINS}._all_gainful_swaps", returning(Move(()))),
    "pruning moves": replacing(f"{GAINS}.prunings", returning([])),
    "look-ahead": Ablation(OUTLIERS, {"daskem.em.iteration.lookahead._SHARE_OF_PASS": 0}),
}
# These problems take seconds for each fit, and so try only the heuristics that they were made for.
ONLY_FOR = {
    "very_many_clusters": ["split and merge", "many swaps at once"],
    "small_distant_clusters": ["outlier sample", "look-ahead"],
    "overlapping_clusters": ["look-ahead"],
    "surplus_components": ["outlier sample", "penalty for overfitting"],
    "clusters_by_shape": ["overclustering"],
    "many_wide_clusters": ["overclustering"],
    "shifted_digits": ["overclustering", "units judged by full covariances", "the data's units"],
    "bayesian_surplus": ["split and merge", "pruning moves", "penalty for overfitting"],
}
# These heuristics matter in few fits, and so get more seeds of the problem that they were made for.
RARELY_NEEDED = {
    "complete rows first": "missing_values",
    "other coordinates": "noise_and_a_small_cluster",
    "credit for a collapsed trial": "fill_value_heavy_tails",
    "light rows raised": "uneven_weights",
    "k-means++ starts": "digits",
    "partial whitening": "wide_measurements",
    "worst rows in the estimates": "satellite_clusters",
    "units judged by full covariances": "shifted_digits",
    "many swaps at once": "very_many_clusters",
}


@dataclass(frozen=True)
class Outcome:
    """How well a fit ended, and what it took."""

    objective: float  # summed over the rows
    agreement: float  # with the true clusters, or 0 if they are not known
    is_degenerate: bool
    n_rows_read: int  # by all E-steps, on the sample too
    n_passes: int

    def compared_with(self, default):
        """Return −1 if this fit is worse than the default one, 1 if it is better, and else 0.

        A collapse or a spike raises the objective, so the other measures come first.
        """
        if self.is_degenerate and not default.is_degenerate:
            return -1
        if abs(self.agreement - default.agreement) > MIN_AGREEMENT_CHANGE:
            return np.sign(self.agreement - default.agreement)
        gain = self.objective - default.objective
        return np.sign(gain) if abs(gain) > MIN_NATS else 0


@contextmanager
def watching(name, on_call):
    """Have every call of a function reported to `on_call`, with its arguments and its result."""
    function = resolve_name(qualified(name))

    def watched(*args, **kwargs):
        result = function(*args, **kwargs)
        on_call(args, result)
        return result

    with patch(qualified(name), watched):
        yield


def fit(problem_name, seed):
    """Fit a problem from a seed, under whatever patches are in force, and return the outcome."""
    problem = PROBLEMS[problem_name](np.random.default_rng(seed))
    sizes = []
    with (
        watching("daskem.passes.e_step.EStep.__call__", lambda args, _: sizes.append(len(args[1]))),
        watching(
            "daskem.passes.samples.weighted.WeightedSample.e_step",
            lambda args, _: sizes.append(len(args[0].rows)),
        ),
        watching(
            "stacked.em.StackedEM._e_step",
            lambda args, result: sizes.append(len(result[0]) * len(args[0].rows)),
        ),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always")
        model = problem.estimator.set_params(random_state=seed)
        model.fit(problem.rows, sample_weight=problem.weights)
    labels = problem.labels
    return Outcome(
        objective=model.history_[-1] * model.effective_size_,
        agreement=0 if labels is None else adjusted_rand_score(labels, model.predict(problem.rows)),
        is_degenerate=any(each.category is DegenerateFitWarning for each in caught),
        n_rows_read=sum(sizes),
        n_passes=model.n_passes_,
    )


def default_fit(problem_name, seed):
    """Return the outcome of the default fit, and the triggers of the heuristics that it used."""
    used = set()

    def note(trigger, _, result):
        is_numeric = isinstance(result, int | float | np.ndarray | np.generic)
        if np.any(result) if is_numeric else result is not None:
            used.add(trigger)

    with ExitStack() as stack:
        for trigger in {ablation.trigger for ablation in ABLATIONS.values()}:
            stack.enter_context(watching(trigger, partial(note, trigger)))
        return fit(problem_name, seed), used


def ablated_fit(problem_name, seed, ablation):
    """Return the outcome of a fit without one heuristic."""
    with ExitStack() as stack:
        for name, replacement in ablation.patches.items():
            stack.enter_context(patch(qualified(name), replacement))
        return fit(problem_name, seed)


def table_row(heuristic, fits):
    """Summarise a heuristic's fits, each a problem's name, its default outcome and the other."""
    losses = [
        (default.objective - without.objective, name)
        for name, default, without in fits
        if without.compared_with(default) < 0
    ]
    n_better = sum(without.compared_with(default) > 0 for _, default, without in fits)
    rows = gmean([without.n_rows_read / default.n_rows_read for _, default, without in fits])
    passes = gmean([without.n_passes / default.n_passes for _, default, without in fits])
    largest = ""
    if losses:
        loss, name = max(losses)
        largest = f"{loss:,.0f} on `{name}`" if loss > 0 else f"a degenerate fit on `{name}`"
    cells = heuristic, len(fits), len(losses), n_better, largest, f"{rows:.2f}", f"{passes:.2f}"
    return f"| {' | '.join(map(str, cells))} |"


def plan(n_seeds):
    """Yield each problem's name with a seed, and the heuristics to turn off there."""
    first_unused = {}
    for name in PROBLEMS:
        first_unused[name] = n_seeds * (ERRATIC_FACTOR if name in ERRATIC else 1)
        for seed in range(first_unused[name]):
            yield name, seed, ONLY_FOR.get(name, ABLATIONS)
    for heuristic, name in RARELY_NEEDED.items():
        for seed in range(first_unused[name], n_seeds * RARE_FACTOR):
            yield name, seed, [heuristic]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("heuristics", nargs="*", default=list(ABLATIONS), metavar="NAME")
    parser.add_argument("--problems", nargs="+", default=list(PROBLEMS), choices=PROBLEMS)
    parser.add_argument("--seeds", type=int, default=1)
    args = parser.parse_args()
    fits = defaultdict(list)
    for name, seed, planned in plan(args.seeds):
        heuristics = [each for each in args.heuristics if each in planned]
        if name not in args.problems or not heuristics:
            continue
        default, used = default_fit(name, seed)
        print(f"{name}, seed {seed}: {default}", file=sys.stderr)
        for heuristic in heuristics:
            if ABLATIONS[heuristic].trigger in used:
                without = ablated_fit(name, seed, ABLATIONS[heuristic])
                fits[heuristic].append((name, default, without))
                if without.compared_with(default):
                    print(f"  without {heuristic}: {without}", file=sys.stderr)
    print("| Without | Fits | Worse | Better | Largest loss in nats | E-step rows | Passes |")
    print("|---" * 7 + "|")
    for heuristic in filter(fits.get, args.heuristics):
        print(table_row(heuristic, fits[heuristic]))


if __name__ == "__main__":
    main()
