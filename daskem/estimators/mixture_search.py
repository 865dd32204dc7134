"""The choice of K, the covariance structure, or any other setting."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.model_selection import ParameterGrid
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from daskem.core import arguments
from daskem.core.failure import Failure
from daskem.display.monitor import Monitor, monitoring
from daskem.em.criteria import (
    CRITERIA,
    CandidateScores,
    at_the_edge,
    check_marker_columns,
    hemmed_in,
    selection,
    tabulate,
)
from daskem.em.driver import drive
from daskem.em.lockstep import CatchErrors, Lockstep
from daskem.em.selection import Candidate, CandidateState
from daskem.engine.reduction.runner import PassRunner
from daskem.engine.table import Table
from daskem.errors import (
    ArgumentError,
    DataError,
    DegenerateFitWarning,
    FillValueError,
    GridEdgeWarning,
)
from daskem.estimators.density import DensityEstimator
from daskem.estimators.presentation import Presented, fit_status
from daskem.estimators.saving import flat_settings
from daskem.io.paths import Location
from daskem.kernels.arrays import Array
from daskem.passes.reweighting import Subset
from daskem.passes.sample_weights import WeightTotals
from daskem.passes.survey import SumWeights
from daskem.workflows.checkpoint.base import Checkpoint
from daskem.workflows.checkpoint.file import open_checkpoint
from daskem.workflows.tables.inputs import opened

_MOST_FITS = 2000
_OFFERED = (
    *("sample", "bic", "aic", "icl", "assign", "describe", "drift", "calibrate", "align_to"),
    *("original_means", "preprocessed"),
)
# These decide which rows are read, and how, and all candidates share each read.
_SHARED = ("missing", "cache", "device", "checkpoint", "preprocess", "feature_dims")


class MixtureSearch(Presented, MetaEstimatorMixin, BaseEstimator):
    """Fit a mixture for each point of a grid, and keep the best. They share every read of the data.

    Parameters
    ----------
    estimator : GaussianMixture, BayesianGaussianMixture or Mixture
    param_grid : dict, or list of dicts
        Each setting's values, as for scikit-learn's `GridSearchCV`. A family's own settings are
        named as in "family__dof".
    criterion : {"bic", "icl", "aic", "heldout"}
        The last is the mean log-likelihood of rows that the fit did not see.
    effective_size : float, optional
        Score as if there were so many observations. By default that is the sum of whole weights,
        and the number of rows if any weight is fractional. On large real data, whose clusters are
        never exactly the family's, the criteria otherwise want ever more components.
    subsample : int or float, optional
        Compare the candidates on about so many observations, or on such a share of them.
    n_repeats : int
        Compare them so many times, each with a new subsample, held-out rows and seed.
    holdout : float
        The share of the rows that "heldout" keeps back.
    random_state : int, RandomState or Generator, optional
        Chooses those rows. By default the estimator's, which it stands in for if that is None.
    verbose : int
        If positive, show progress on standard error.
    checkpoint : path or fsspec URL, optional
        Written after every pass. If it exists, the search resumes from it.

    Attributes
    ----------
    results_ : pandas.DataFrame
        A row for each candidate: its settings, the criteria, `log_likelihood`, `n_parameters`,
        `rank`, how far it is `behind` the winner, that margin's deviation over the repeats
        (`behind_std`), the repeats that it `wins`, `converged`, `n_passes`, and whether it is
        `degenerate`, with the `problem`. A degenerate or failed candidate has no rank.
    best_estimator_ : estimator
        Fitted to all rows. The methods of the search are its. It keeps each candidate's criterion
        as `selection_`, which is saved with it, for plots and reports.
    best_params_ : dict
    best_index_ : int
    best_score_ : float
    n_passes_ : int
    seed_ : int
    """

    def __init__(
        self,
        estimator: DensityEstimator,
        param_grid: Mapping[str, Iterable[Any]] | Sequence[Mapping[str, Iterable[Any]]],
        *,
        criterion: str = "bic",
        effective_size: float | None = None,
        subsample: float | None = None,
        n_repeats: int = 1,
        holdout: float = 0.2,
        random_state: Any = None,
        verbose: int = 0,
        checkpoint: Location | None = None,
    ) -> None:
        self.estimator = estimator
        self.param_grid = param_grid
        self.criterion = criterion
        self.effective_size = effective_size
        self.subsample = subsample
        self.n_repeats = n_repeats
        self.holdout = holdout
        self.random_state = random_state
        self.verbose = verbose
        self.checkpoint = checkpoint

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, labels: Any = None) -> Self:
        """Fit, score and rank the candidates. The arguments are those of the estimator's `fit`."""
        with monitoring(type(self).__name__, arguments.is_verbose(self.verbose)) as monitor:
            doubts = self._fit(X, sample_weight, labels, monitor)
        for doubt in doubts:
            warnings.warn(doubt, stacklevel=2)
        return self

    def _fit(self, X: Any, sample_weight: Any, labels: Any, monitor: Monitor) -> list[Warning]:
        criterion = arguments.choice("criterion", self.criterion, CRITERIA)
        size = arguments.effective_size(self.effective_size)
        n_repeats = arguments.integer("n_repeats", self.n_repeats, 1)
        grid, own = self._grid(n_repeats), self.estimator.random_state
        checkpoint = open_checkpoint(self.checkpoint, flat_settings(self))
        table = self.estimator._table_to_fit(X, sample_weight, labels, checkpoint)
        wholes = [_candidate(clone(self.estimator).set_params(**point), table) for point in grid]
        fits = [each.fit for each in wholes]
        checkpoint.attach(table, fits)
        seed = arguments.seed(own if self.random_state is None else self.random_state)
        seeds = [seed if each.estimator.random_state is None else each.fit.seed for each in wholes]
        seed, *seeds = checkpoint.seeds or [seed, *seeds]
        wholes = list(map(_seeded, wholes, seeds))
        with self.estimator._opened(table, fits, checkpoint, monitor) as data:
            checkpoint.resume(data, [seed, *seeds])
            weights = checkpoint.remember("weights", partial(self._weigh, table, data))
            rivals = [self._repeat(c, i, seed, weights) for c in wholes for i in range(n_repeats)]
            states = _compete(rivals, data, checkpoint, monitor)
            trials = list(map(_trial, states))
            each = [trials[i : i + n_repeats] for i in range(0, len(trials), n_repeats)]
            self.results_ = tabulate(grid, each, criterion, size)
            best, firsts = self._winner(states), trials[::n_repeats]
            alone = wholes[best].estimator.n_components == 1
            check_marker_columns(firsts[best], firsts if alone else [], criterion, size)
            winner, calibration = wholes[best], None
            if rivals[best * n_repeats].fit.subset is None:
                own_states = states[best * n_repeats : (best + 1) * n_repeats]
                at = max(range(n_repeats), key=lambda i: own_states[i].progress.best.history[-1])
                winner, progress = rivals[best * n_repeats + at], own_states[at].progress
                calibration = own_states[at].trial.calibration
            else:
                progress = winner.estimator._run(winner.fit, table, data, checkpoint, monitor)
            data.confirm()
        estimator = winner.fitted(progress, progress.n_passes)
        estimator._calibrate_fit(progress, table)
        if calibration is not None:
            estimator._keep_calibration(calibration)
        elif not hasattr(estimator, "missing_shares_"):  # a checkpoint of format 2 has none
            estimator._keep_calibration(estimator._scored(table, estimator._model()).calibration)
            estimator.n_passes_ += 1
        estimator._finish(table)
        self.n_passes_, self.seed_ = data.n_passes + estimator.n_passes_ - progress.n_passes, seed
        self.best_estimator_, self.best_index_, self.best_params_ = estimator, best, grid[best]
        self.best_score_ = float(self.results_[criterion][best])
        sizes = [each.estimator.n_components for each in wholes]
        estimator.selection_ = selection(self.results_, grid, sizes, criterion)
        return [
            *estimator._fit_warnings(progress, table),
            *map(GridEdgeWarning, at_the_edge(grid, grid[best])),
            *map(DegenerateFitWarning, hemmed_in(self.results_, firsts, best, criterion)),
        ]

    def _grid(self, n_repeats: int) -> list[dict[str, Any]]:
        if not isinstance(self.estimator, DensityEstimator):
            raise ArgumentError(
                "estimator must be daskem's GaussianMixture, BayesianGaussianMixture or Mixture, "
                f"which have a likelihood, but got {self.estimator!r}."
            )
        if self.estimator.checkpoint is not None:
            raise ArgumentError("Give checkpoint to the search, and not to its estimator.")
        try:
            grid = ParameterGrid(self.param_grid)
        except (TypeError, ValueError) as error:
            raise ArgumentError(f"param_grid must map settings to lists: {error}") from None
        if not 0 < (n_fits := len(grid) * n_repeats) <= _MOST_FITS:
            raise ArgumentError(
                f"A search takes from 1 to {_MOST_FITS:,} fits, but got {n_fits:,}. Change "
                "param_grid or n_repeats."
            )
        known = self.estimator.get_params(deep=False).keys() - set(_SHARED)
        for name in (name for part in grid.param_grid for name in part):
            if ("family" if str(name).startswith("family__") else name) not in known:
                raise ArgumentError(f"param_grid can vary {sorted(known)}, but not {name!r}.")
        return list(grid)

    def _weigh(self, table: Table, data: PassRunner) -> WeightTotals:
        """Find out whether the weights are frequencies, if the rows are to be split."""
        splits = self.criterion == "heldout" or self.subsample is not None
        if not (splits and "sample_weight" in table.extras):
            return WeightTotals(data.n_rows, data.n_rows, frequencies=False)
        totals: WeightTotals = data.run([SumWeights(self.estimator._missing())])[0]
        return totals

    def _share(self, n_observations: float) -> float:
        if self.subsample is None:
            return 1.0
        if isinstance(self.subsample, float | np.floating) and self.subsample <= 1:
            return arguments.share("subsample", self.subsample, "a number of rows")
        size = arguments.number("subsample", self.subsample, positive=True)
        return size / max(n_observations, size)

    def _repeat(self, whole: Candidate, repeat: int, seed: int, weights: WeightTotals) -> Candidate:
        share = self._share(weights.n_observations)
        cut, held_out = share, None
        if self.criterion == "heldout":
            if (holdout := arguments.share("holdout", self.holdout)) == 1:
                raise ArgumentError("holdout must be under 1, to leave some rows to fit.")
            cut *= 1 - holdout
            held_out = Subset(seed, repeat, cut, share, weights.frequencies)
        subset = Subset(seed, repeat, 0.0, cut, weights.frequencies) if cut < 1 else None
        fit = replace(whole.fit, seed=whole.fit.seed + repeat, subset=subset, keeps=False)
        return replace(whole, fit=fit, held_out=held_out)

    def _winner(self, states: Sequence[Any]) -> int:
        if all(isinstance(state, Failure) for state in states):
            raise states[0].error
        for state in states:
            if isinstance(state, Failure) and isinstance(state.error, FillValueError):
                raise state.error
        if self.results_.degenerate.all():
            raise DataError(
                "Every candidate is degenerate, as results_ shows. The first: "
                f"{self.results_.problem[0]}"
            )
        return int(self.results_["rank"].idxmin())

    def _best(self) -> DensityEstimator:
        check_is_fitted(self, "best_estimator_")
        return self.best_estimator_

    def fit_predict(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, labels: Any = None
    ) -> Array:
        self.fit(X := opened(X), y, sample_weight, labels=labels)
        return self._best()._predict_unless_known(X, labels)

    def predict(self, X: Any) -> Array:
        return self._best().predict(X)

    def predict_proba(self, X: Any) -> Array:
        return self._best().predict_proba(X)

    def score_samples(self, X: Any) -> Array:
        return self._best().score_samples(X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        return self._best().score(X, y, sample_weight)

    def save(self, path: Location) -> None:
        """Save `best_estimator_`, which is what `daskem.load` then returns."""
        self._best().save(path)

    def __getattr__(self, name: str) -> Any:
        """Offer the winner's other fitted attributes and methods, such as `weights_` and `bic`."""
        offered = name in _OFFERED or name.endswith("_")
        if offered and not name.startswith("_") and "best_estimator_" in vars(self):
            return getattr(self.best_estimator_, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __sklearn_tags__(self) -> Any:
        return get_tags(self.estimator)


def _candidate(estimator: DensityEstimator, table: Table) -> Candidate:
    return Candidate(estimator, table, estimator._plan(table))


def _seeded(whole: Candidate, seed: int) -> Candidate:
    estimator = clone(whole.estimator).set_params(random_state=seed)
    return replace(whole, estimator=estimator, fit=replace(whole.fit, seed=seed))


def _compete(
    rivals: Sequence[Candidate], data: PassRunner, checkpoint: Checkpoint, monitor: Monitor
) -> Sequence[Any]:
    together = Lockstep([CatchErrors(rival) for rival in rivals])
    start = tuple(CandidateState(rival.fit.start(data.n_rows)) for rival in rivals)
    sweep = partial(data.run, forgiving=True)
    first = checkpoint.remember("candidates", lambda: start)
    for states in chain([first], drive(together, sweep, first)):
        if states is not first:
            checkpoint.save("candidates", states, data)
        n_done = sum(_trial(state) is not None for state in states)
        runs = (state.progress.best for state in states if not isinstance(state, Failure))
        standing = fit_status(max(filter(None, runs), key=lambda r: r.history[-1], default=None))
        words = f"{n_done} of {len(rivals)} fits done"
        monitor.show(
            data.n_passes, data.n_rows, replace(standing, words=words, step=0, ending="finished")
        )
    return states


def _trial(state: Any) -> CandidateScores:
    return CandidateScores(str(state.error)) if isinstance(state, Failure) else state.trial
