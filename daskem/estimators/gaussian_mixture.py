"""scikit-learn's `GaussianMixture`, at any size."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from daskem.core.columns.schema import Schema
from daskem.core.matrices import gram, inverse_factor
from daskem.estimators.base import EMEstimator, fitted_model, run_options
from daskem.estimators.density_mixin import DensityMixin
from daskem.estimators.impute_mixin import ImputeMixin
from daskem.estimators.inference_mixin import InferenceMixin
from daskem.estimators.seeding import mixture_seeding
from daskem.families import capabilities
from daskem.families.column_order import field_in_column_order, in_column_order
from daskem.families.fields import parameters
from daskem.io.paths import Location
from daskem.model.attributes import gaussian
from daskem.model.settings import gaussian_family
from daskem.priors import NormalInverseWishart
from daskem.workflows import condition
from daskem.workflows.condition import Conditional
from daskem.workflows.fitting.plan import FitPlan


class GaussianPartsMixin(ImputeMixin):
    """Adds `marginal`, `condition` and `impute` to an `EMEstimator` of Gaussian components.

    They leave any noise component out.
    """

    def marginal(self: Any, columns: Sequence[str | int]) -> "GaussianMixture":
        """Return the fitted mixture of some columns, given by label or position, in that order."""
        fitted = condition.marginal(fitted_model(self), columns)
        part = GaussianMixture(
            fitted.n_components,
            covariance_type=fitted.model.family.covariance,  # type: ignore[attr-defined]
            random_state=self.random_state,
            missing=self.missing,
            invalid=self.invalid,
            device=self.device,
        )
        part._set_fitted(fitted, part._settings())
        return part

    def condition(self: Any, X: Any, columns: Sequence[str | int] | None = None) -> Conditional:
        """Return the distribution of the other columns for each row of X: mixture regression.

        X holds only the given `columns`, which a DataFrame names by itself. A row with a missing
        value gets NaN; `impute` takes such rows.
        """
        return condition.condition(fitted_model(self), X, run_options(self), columns=columns)

    def _model_settings(self: Any) -> dict[str, Any]:
        """Follow a new `covariance_type` if the user has also set covariances of its shape."""
        settings: dict[str, Any] = super()._model_settings()  # type: ignore[misc]
        if gaussian.has_other_covariance_shape(settings, vars(self)):
            settings["covariance_type"] = self.covariance_type
        return settings


class GaussianMixture(GaussianPartsMixin, InferenceMixin, DensityMixin, EMEstimator):
    """A Gaussian mixture fitted by EM, out of core and on any Dask scheduler.

    Parameters
    ----------
    n_components : int
    covariance_type : {"full", "tied", "diag", "spherical"}, or any of mclust's 14 codes
    tol : float or "auto"
        Stop when an EM step changes the mean log-likelihood by less. 0 runs `max_iter` iterations.
        "auto" waits until next to nothing is left to gain, so that it crosses plateaus.
    reg_covar : float or "auto"
        A number is added to the diagonal of every covariance. "auto" adds nothing, and keeps the
        covariances above a millionth of each column's variance in the narrowest starting cluster.
    max_iter : int
    n_init : int
        Searches to run. Their winners share each pass over the data, and the best is kept.
    init_params : {"kmeans", "k-means++", "random_from_data", "random"}
        How a bounded sample is split into the clusters of the first start.
    weights_init : array, (K,), optional
    means_init : array, (K, d), optional
        Turns the search for a start off, and fixes the order of the components.
    precisions_init : array shaped as `precisions_`, optional
    random_state : int, RandomState or Generator, optional
    warm_start : bool
        Start from the last fit.
    verbose : int
        If positive, show progress on standard error.
    verbose_interval : int
        Iterations between lines of progress, where standard error is no terminal.
    weight_concentration_prior : float, optional
        α of a symmetric Dirichlet prior on the weights: π_k ∝ max(n_k + α − 1, 0).
    prior : priors.NormalInverseWishart, optional
        On each component's mean and covariance.
    noise : bool or float
        Adds component K, of constant density, for outliers. True takes that density from the box
        around the data. What `weights_init` leaves of 1 is its starting weight, or else 0.1.
    fixed : dict, optional
        Holds "weights", "means" or "covariances" at their start: for all components with True, or
        for some, as in `{"means": [0]}`.
    effective_size : float, optional
        The number of observations that the rows count as, against a prior and in a search. By
        default that is the sum of whole weights, or the number of rows if any is fractional.
    missing : {"marginalize", "omit", "raise"}
        Whether a NaN is integrated out, leaves its row out, or is an error.
    invalid : {"raise", "missing", "omit"}
        Whether a value outside the family's support, such as ∞, is an error, is a missing value,
        or leaves its row out. A warning counts such values by column.
    preprocess : step or list of steps, optional
        From `daskem.preprocessing`, such as `[Standardize(), PCA(5)]`. They are fitted first, and
        applied to every later input. Starts and fitted parameters are in the units after them.
    feature_dims : str or list of str, optional
        The dimensions of an xarray input that hold a cell's features. Results lie on the others.
    search : bool
        Race varied starts on the sample, and move out of local optima. False takes the first start.
    accelerate : bool
        Extrapolate EM's steps wherever that raises the objective, and with many components evaluate
        only the likely ones at each row until the last iterations. False is textbook EM.
    learning_rate : float or "auto"
        A new batch's share in `partial_fit`. A number forgets old batches at a constant rate.
    learning_decay : float
        With "auto", the t-th of equal batches has the share t^−decay. At 1 all rows count alike.
    cache : bool or "auto"
        Keep lazy input in memory between passes. "auto" does if it fits.
    device : {"auto", "cpu", "cuda"}
        Where the workers compute. "auto" is "cuda" for CuPy chunks, and "cpu" otherwise.
    checkpoint : path or fsspec URL, optional
        Written after every pass of `fit`. If it exists, the fit resumes from it.

    Attributes
    ----------
    weights_ : array, (K,)
    means_ : array, (K, d)
    covariances_, precisions_, precisions_cholesky_ : array
        (K, d, d) if full, (d, d) if tied, (K, d) if diag and (K,) if spherical. With
        any other of mclust's structures, (K, d, d).
    prior_ : priors.NormalInverseWishart or None
        With its defaults filled in.
    rounding_ : array, (3, d), or None
        Under a prior, a value of each rounded column, its step, and the least deviation that a
        component may have in it. Other columns have zeros.
    noise_weight_ : float
    noise_box_ : array, (2, d)
        With `noise` only. `weights_` then sums to 1 − `noise_weight_`.
    n_missing_ : array, (d,)
    n_incomplete_, n_omitted_ : int
        Each column's NaNs, the rows that count despite some, and the rows that do not.
    n_invalid_ : array, (n_features_in_,)
    n_invalid_rows_ : int
        The invalid values in each column of X, and the rows that held any.
    log_likelihood_ : float
        The total over all rows, of the returned parameters.
    history_ : array, (iterations + 1,)
        The objective (log-likelihood plus log prior) per row, at the start and after each
        iteration. `lower_bound_` is its last entry, and `lower_bounds_` all but its first.
    mean_score_ : float
        The `score` of the training rows.
    score_levels_, score_quantiles_ : array
        Shares of the training rows, and the anomaly score that each share lies below.
    in_sample_quantiles_ : array
        Where those scores are cross-fitted, the ones that the model itself gives its rows.
    n_scored_ : float
        How many observations those rest on.
    missing_shares_, invalid_shares_ : array, (n_features_in_,)
        Each column's share of missing values and unseen levels, and that of invalid values, by
        weight. `drift` compares with them.
    invalid_row_share_ : float
        The share of the rows that were invalid as a whole.
    column_summary_ : ColumnSummary
        The moments of each of the input's columns in each component, which `drift` compares with.
    effective_size_ : float
        The number of observations that the training rows counted as.
    weights_column_ : str
        Only if `sample_weight` was a column's name. Later calls use that column where X has it.
    preprocess_ : list of steps
        Fitted. Only with `preprocess`.
    converged_ : bool
    n_iter_ : int
    n_passes_ : int
        Sweeps over all rows, cached or not.
    n_rows_, n_features_in_ : int
    feature_names_in_ : array of str
        Only if X had names for its columns.
    column_labels_ : list
        In its place, if some of those labels are numbers.
    component_names_ : list
        Each component's known label, or None. Only if `labels` were text.
    seed_ : int
        The `random_state` that repeats this fit.
    n_batches_ : int
    total_weight_ : float
        The batches that `fit` and `partial_fit` have seen, and the weight of their rows.
    batch_ids_ : list of str
        Only if `partial_fit` was given some.
    """

    _to_attributes = gaussian.to_attributes
    _from_attributes = gaussian.from_attributes
    _adjustable_settings = (
        *("reg_covar", "weight_concentration_prior", "fixed"),
        *("n_components", "weights_init", "means_init", "precisions_init"),
    )

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float | Literal["auto"] = "auto",
        reg_covar: float | Literal["auto"] = "auto",
        max_iter: int = 500,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        weight_concentration_prior: float | None = None,
        prior: NormalInverseWishart | None = None,
        noise: bool | float = False,
        fixed: Mapping[str, Any] | None = None,
        effective_size: float | None = None,
        missing: str = "marginalize",
        invalid: str = "raise",
        preprocess: Any = None,
        feature_dims: Any = None,
        search: bool = True,
        accelerate: bool = True,
        learning_rate: float | Literal["auto"] = "auto",
        learning_decay: float = 0.6,
        cache: bool | Literal["auto"] = "auto",
        device: str = "auto",
        checkpoint: Location | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.weight_concentration_prior = weight_concentration_prior
        self.prior = prior
        self.noise = noise
        self.fixed = fixed
        self.effective_size = effective_size
        self.missing = missing
        self.invalid = invalid
        self.preprocess = preprocess
        self.feature_dims = feature_dims
        self.search = search
        self.accelerate = accelerate
        self.learning_rate = learning_rate
        self.learning_decay = learning_decay
        self.cache = cache
        self.device = device
        self.checkpoint = checkpoint

    def _plan(self, schema: Schema) -> FitPlan:
        """Return the plan of a fit of Gaussians, from any given means and precisions."""
        settings = self._settings()
        family = capabilities.for_columns(
            replace(gaussian_family(settings), prior=self.prior), schema
        )
        described = parameters(family, self._n_components(), len(schema.names))
        fields = {}
        if self.means_init is not None:
            means = in_column_order("means_init", self.means_init, schema)
            fields["means"] = described["means"].read("means_init", means)
        if self.precisions_init is not None:
            name = "precisions_init"
            given = field_in_column_order(
                name, self.precisions_init, family, field="covariances", schema=schema
            )
            precisions = family.structure.stack(described["covariances"].read(name, given))
            fields["covariances"] = family.structure.public(gram(inverse_factor(precisions)))
        return self._plan_with(mixture_seeding(settings, schema, family=family, fields=fields))
