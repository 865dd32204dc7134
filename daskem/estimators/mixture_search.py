"""The choice of K, the covariance structure, or any other setting."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from functools import partial, wraps
from typing import Any, Self

from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.model_selection import ParameterGrid
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from daskem.core import arguments
from daskem.core.columns.schema import Schema
from daskem.display.monitor import monitor_fit
from daskem.errors import ArgumentError
from daskem.estimators.base import (
    EMEstimator,
    checkpoint_settings,
    issue_warnings,
    run_options,
    training_labels,
)
from daskem.estimators.density_mixin import DensityMixin
from daskem.estimators.gaussian_mixture import GaussianPartsMixin
from daskem.estimators.mixture import Mixture
from daskem.estimators.presentation import hide_credentials, shows_table
from daskem.io.paths import Location
from daskem.kernels.arrays import AnyArray
from daskem.workflows.checkpoint.file import open_checkpoint
from daskem.workflows.fitting.plan import FitContext
from daskem.workflows.fitting.select import Comparison, SearchPlan, select_model
from daskem.workflows.fitting.tables import fit_preprocessing

_MAX_FITS = 2000  # all are in memory at once, and all go to the workers in every pass
# These decide which rows are read, and how, and all candidates share each read.
_SHARED_SETTINGS = {
    *("missing", "invalid", "preprocess", "feature_dims", "covariates", "groups"),
    *("cache", "device", "checkpoint"),
}


def _of_winner(method: Callable[..., Any]) -> Any:
    """Return the method of a search that calls its winner's, and exists only if that has one."""
    name = method.__name__

    @wraps(method, assigned=("__name__", "__doc__"))
    def call_winner(search: "MixtureSearch", *args: Any, **kwargs: Any) -> Any:
        """Call the winner's method, or raise `NotFittedError`."""
        check_is_fitted(search, "best_estimator_")
        result = getattr(search.best_estimator_, name)(*args, **kwargs)
        return search if result is search.best_estimator_ else result  # so that calls can chain

    def winner_has_method(search: "MixtureSearch") -> bool:
        """Return whether the winner has the method, or before a fit, whether it will."""
        return hasattr(vars(search).get("best_estimator_", search.estimator), name)

    return available_if(winner_has_method)(call_winner)


class MixtureSearch(MetaEstimatorMixin, BaseEstimator):
    """Fit a mixture for each combination of settings in a grid, and keep the best one.

    Each combination is called a candidate. All candidates share each read of the data. After a fit,
    the search has the methods and fitted attributes of the best one, such as `predict`.

    Parameters
    ----------
    estimator : GaussianMixture, BayesianGaussianMixture or Mixture
        The model to fit. It supplies every setting that the grid does not vary.
    param_grid : dict, or list of dicts
        The values to try for each setting, as for scikit-learn's `GridSearchCV`. For a setting of
        the family, use a name such as "family__dof".
    criterion : {"bic", "icl", "aic", "sabic", "caic", "heldout"}
        What ranks the candidates. "heldout" is the mean log-likelihood of rows that were left out
        of the fit, and higher is better. For all the others, lower is better.
    effective_size : float, optional
        Score the candidates as if there were this many observations. Use it on large data, where
        the criteria otherwise keep asking for more components. The default is the number of rows,
        or the sum of the sample weights if they are all whole numbers.
    subsample : int or float, optional
        Compare the candidates on a random subsample of about this many observations, or of this
        share of them. The winner is then fitted to all rows.
    n_repeats : int
        How many times to compare the candidates. Each repeat has a new seed, and draws any
        subsample or held-out rows anew.
    holdout : float
        The share of the rows that the criterion "heldout" leaves out of the fit.
    invalid : {"raise", "missing", "omit"}, optional
        How the search and its winner treat a value that the family does not allow. The default is
        the estimator's own setting. A value that is invalid for one candidate is invalid for all.
    random_state : int, RandomState or Generator, optional
        The seed that chooses subsamples and held-out rows. The default is the estimator's seed. If
        the estimator has none, this seed is used for its fits too.
    verbose : int
        If positive, show progress on standard error.
    checkpoint : path or fsspec URL, optional
        A file in which the search saves its state after every read of the data. If the file
        already exists, the search resumes from it.

    Attributes
    ----------
    results_ : pandas.DataFrame
        A row for each candidate, with its settings, the criteria, the relative `entropy`,
        `log_likelihood`, `n_parameters`, `converged`, `n_passes` and `rank`. `behind` is the
        candidate's distance from the winner in the criterion. With repeats, `behind_std` is the
        standard deviation of that distance, and `wins` counts the repeats that the candidate won.
        A candidate that is `degenerate` has no rank, and its `problem` says why.
    best_estimator_ : estimator
        The winner, fitted to all rows. Its attribute `selection_` records each candidate's
        criterion for plots and reports, and is saved with it.
    best_params_ : dict
        The winner's settings from the grid.
    best_index_ : int
        The winner's row in `results_`.
    best_score_ : float
        The winner's value of the criterion.
    n_passes_ : int
        How many times the search read the data.
    seed_ : int
        The seed that the search used. Pass it as `random_state` to repeat the search.
    """

    results_: Any

    def __init__(
        self,
        estimator: EMEstimator,
        param_grid: Mapping[str, Iterable[Any]] | Sequence[Mapping[str, Iterable[Any]]],
        *,
        criterion: str = "bic",
        effective_size: float | None = None,
        subsample: float | None = None,
        n_repeats: int = 1,
        holdout: float = 0.2,
        invalid: str | None = None,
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
        self.invalid = invalid
        self.random_state = random_state
        self.verbose = verbose
        self.checkpoint = checkpoint

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, labels: Any = None) -> Self:
        """Fit, score and rank the candidates. The arguments are those of the estimator's `fit`."""
        comparison = Comparison(
            criterion=self.criterion,
            effective_size=self.effective_size,
            subsample=self.subsample,
            n_repeats=self.n_repeats,
            holdout=self.holdout,
        )
        grid = self._grid()
        base = self.estimator
        with monitor_fit(type(self).__name__, arguments.is_verbose(self.verbose)) as monitor:
            options = run_options(base, invalid=self._invalid)
            in_effect = dict.fromkeys(["invalid", "estimator__invalid"], options.invalid)
            checkpoint = open_checkpoint(self.checkpoint, checkpoint_settings(self) | in_effect)
            context = FitContext(options, base.cache, monitor, checkpoint=checkpoint)
            table = base._new_table(X, context, sample_weight=sample_weight, labels=labels)
            table = fit_preprocessing(table, context, preprocess=base.preprocess)
            search = self._plan(table.modelled_schema, grid, comparison)
            keep_results = partial(setattr, self, "results_")
            selection = select_model(search, table, context, on_results=keep_results)
        self.best_index_ = selection.index
        self.best_params_ = grid[selection.index]
        self.best_score_ = float(self.results_[self.criterion][selection.index])
        self.n_passes_ = selection.n_passes
        self.seed_ = selection.seed
        winner = self._candidate(self.best_params_).set_params(random_state=selection.winner_seed)
        winner._set_fitted(selection.winner, winner._settings())
        self.best_estimator_ = winner
        issue_warnings(selection.warnings)
        return self

    def fit_predict(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, labels: Any = None
    ) -> AnyArray:
        """Run the search, and return the winner's label for each row of X.

        A row that has a known label in `labels` gets the component of that label.
        """
        X = self.estimator._open_to_fit(X, others=[sample_weight, labels])
        return training_labels(
            self.fit(X, y, sample_weight, labels=labels).best_estimator_, X, labels
        )

    # `save` writes the winner, which is then what `daskem.load` returns.
    save = _of_winner(EMEstimator.save)
    partial_fit = _of_winner(EMEstimator.partial_fit)
    predict = _of_winner(EMEstimator.predict)
    predict_proba = _of_winner(EMEstimator.predict_proba)
    score_samples = _of_winner(EMEstimator.score_samples)
    score = _of_winner(EMEstimator.score)
    assign = _of_winner(EMEstimator.assign)
    count_invalid = _of_winner(EMEstimator.count_invalid)
    calibrate = _of_winner(EMEstimator.calibrate)
    drift = _of_winner(EMEstimator.drift)
    describe = _of_winner(EMEstimator.describe)
    original_means = _of_winner(EMEstimator.original_means)
    preprocessed = _of_winner(EMEstimator.preprocessed)
    align_to = _of_winner(EMEstimator.align_to)
    predict_response = _of_winner(Mixture.predict_response)
    standard_errors = _of_winner(Mixture.standard_errors)
    summary = _of_winner(Mixture.summary)
    sample = _of_winner(DensityMixin.sample)
    aic = _of_winner(DensityMixin.aic)
    bic = _of_winner(DensityMixin.bic)
    icl = _of_winner(DensityMixin.icl)
    sabic = _of_winner(DensityMixin.sabic)
    caic = _of_winner(DensityMixin.caic)
    entropy = _of_winner(DensityMixin.entropy)
    outcomes = _of_winner(DensityMixin.outcomes)
    likelihood_ratio_test = _of_winner(DensityMixin.likelihood_ratio_test)
    marginal = _of_winner(GaussianPartsMixin.marginal)
    condition = _of_winner(GaussianPartsMixin.condition)
    impute = _of_winner(GaussianPartsMixin.impute)

    def __getattr__(self, name: str) -> Any:
        """Offer the winner's fitted attributes, such as `weights_`."""
        if name.endswith("_") and not name.startswith("_") and "best_estimator_" in vars(self):
            return getattr(self.best_estimator_, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the settings by name. A checkpoint's URL does not print its credentials."""
        return hide_credentials(super().get_params(deep))

    def set_params(self, **params: Any) -> Self:
        """Change settings by name. A new `invalid` takes effect at once, also for any winner."""
        super().set_params(**params)
        if "best_estimator_" in vars(self) and params.keys() & {"invalid", "estimator__invalid"}:
            self.best_estimator_.set_params(invalid=self._invalid)
        return self

    def __sklearn_tags__(self) -> Any:
        return get_tags(self.estimator)

    @property
    def _repr_html_(self) -> Callable[[], str]:
        """What a notebook shows: the components after a fit, or else scikit-learn's diagram."""
        return self.best_estimator_._repr_html_ if shows_table(self) else super()._repr_html_

    def _repr_mimebundle_(self, **options: Any) -> Any:
        """Return the text and the HTML that Jupyter shows."""
        if shows_table(self):
            return {"text/plain": repr(self), "text/html": self._repr_html_()}
        return super()._repr_mimebundle_(**options)

    @property
    def _invalid(self) -> str:
        """The setting `invalid` that is in effect: the search's own, or else its estimator's."""
        return self.estimator.invalid if self.invalid is None else self.invalid

    def _grid(self) -> list[dict[str, Any]]:
        """Check the estimator and `param_grid`, and return the settings of each candidate."""
        if not isinstance(self.estimator, DensityMixin):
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
        n_fits = len(grid) * self.n_repeats
        if not 0 < n_fits <= _MAX_FITS:
            raise ArgumentError(
                f"A search can run from 1 to {_MAX_FITS:,} fits, but this one would run "
                f"{n_fits:,}. Change param_grid or n_repeats."
            )
        known = self.estimator.get_params(deep=False).keys() - _SHARED_SETTINGS
        for name in (name for part in grid.param_grid for name in part):
            setting = "family" if str(name).startswith("family__") else name
            if setting not in known:
                raise ArgumentError(f"param_grid can vary {sorted(known)}, but not {name!r}.")
        return list(grid)

    def _candidate(self, point: Mapping[str, Any]) -> EMEstimator:
        """Return a new estimator with the settings of one point of the grid."""
        return clone(self.estimator).set_params(**point, invalid=self._invalid)

    def _plan(
        self, schema: Schema, grid: Sequence[Mapping[str, Any]], comparison: Comparison
    ) -> SearchPlan:
        """Return the plan of the search. A candidate with no `random_state` takes its seed."""
        state = self.estimator.random_state if self.random_state is None else self.random_state
        unfitted = self._candidate({})  # which is far quicker to copy than to clone
        candidates = [deepcopy(unfitted).set_params(**point) for point in grid]
        seed = arguments.seed(state)
        for candidate in candidates:
            if candidate.random_state is None:
                candidate.set_params(random_state=seed)
        plans = [candidate._plan(schema) for candidate in candidates]
        return SearchPlan(grid=grid, plans=plans, comparison=comparison, seed=seed)
