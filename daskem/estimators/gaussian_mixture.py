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
        """Return a fitted `GaussianMixture` that models only some of the columns.

        Any noise component is left out.

        Parameters
        ----------
        columns : list of names or positions
            The columns to keep, in the order that the new model will have them.
        """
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
        """Return the distribution of the model's other columns, given each row of X.

        This is also known as Gaussian mixture regression. Any noise component is left out.

        Parameters
        ----------
        X : array or DataFrame
            The values of the given columns, and of no others. A row with a missing value gets NaN.
            Use `impute` for such rows.
        columns : list of names or positions, optional
            The model's columns that X holds. This is not needed if X has column names.

        Returns
        -------
        Conditional
            It has the `mean` and `variance` of the other `columns` for each row. It also has the
            `weights`, `means` and `covariances` of the components of that distribution.
        """
        return condition.condition(fitted_model(self), X, run_options(self), columns=columns)

    def _model_settings(self: Any) -> dict[str, Any]:
        """Follow a new `covariance_type` if the user has also set covariances of its shape."""
        settings: dict[str, Any] = super()._model_settings()  # type: ignore[misc]
        if gaussian.has_other_covariance_shape(settings, vars(self)):
            settings["covariance_type"] = self.covariance_type
        return settings


class GaussianMixture(GaussianPartsMixin, InferenceMixin, DensityMixin, EMEstimator):
    """A mixture of normal distributions, fitted by expectation-maximisation (EM).

    It has the interface of scikit-learn's class. The data may be larger than memory, and the fit
    can run on any Dask scheduler. Below, K is the number of components and d is the number of
    columns. A pass is one read of all the rows.

    Parameters
    ----------
    n_components : int
        The number of components, K.
    covariance_type : {"full", "tied", "diag", "spherical"}, or any of mclust's 14 codes
        The form of the covariance matrices. With "full", each component has its own matrix, and
        with "tied" they share one. With "diag", each component has a variance for each column, and
        with "spherical" it has one variance for all columns.
    tol : float or "auto"
        The fit stops when an iteration changes the mean log-likelihood by less than this. With 0,
        it runs exactly `max_iter` iterations. With "auto", it stops when several iterations
        together gain almost nothing, so a short plateau does not end it.
    reg_covar : float or "auto"
        Keeps the covariances from becoming singular. A number is added to the diagonal of every
        covariance. "auto" adds nothing, and sets a floor instead. The floor is a millionth of each
        column's variance in the narrowest starting cluster.
    max_iter : int
        The largest number of EM iterations to run.
    n_init : int
        How many times to search for a start. EM runs from the result of each search, and the best
        fit is kept. These runs share every pass.
    init_params : {"kmeans", "k-means++", "random_from_data", "random"}
        How a sample of the rows is divided into clusters for the first start.
    weights_init : array, (K,), optional
        The starting weights of the components.
    means_init : array, (K, d), optional
        The starting means. If you give them, there is no search for a start, and the components
        keep this order.
    precisions_init : array shaped as `precisions_`, optional
        The starting precisions, which are the inverses of the covariances.
    random_state : int, RandomState or Generator, optional
        The seed of all random choices. Give an integer to make a fit repeatable.
    warm_start : bool
        If True, `fit` starts from the parameters of the last fit.
    verbose : int
        If this is positive, progress is shown on standard error.
    verbose_interval : int
        The number of iterations between lines of progress, if standard error is not a terminal.
    weight_concentration_prior : float, optional
        The concentration α of a symmetric Dirichlet prior on the weights. A component that explains
        n rows gets a weight proportional to max(n + α − 1, 0). So a value above 1 evens out the
        weights, and a value below 1 favours fewer components.
    prior : priors.NormalInverseWishart, optional
        A prior on each component's mean and covariance.
    noise : bool or float
        Adds a further component of constant density, which takes the outliers and has the label K.
        True spreads it evenly over the smallest box that holds the data, and a number gives its
        density. Its starting weight is 0.1, unless `weights_init` sums to less than 1, in which
        case it gets the remainder.
    fixed : dict, optional
        The parameters to hold at their starting values. The keys are "weights", "means" or
        "covariances". Each value is True for all components or a list of some, as in
        `{"means": [0]}`.
    effective_size : float, optional
        The number of observations that the rows count as, when they are combined with a prior or
        scored by a `MixtureSearch`. The default is the sum of the sample weights if all of them are
        whole numbers, and otherwise the number of rows.
    missing : {"marginalize", "omit", "raise"}
        How a NaN is treated. "marginalize" uses the row's other values, "omit" leaves the row out,
        and "raise" raises an error.
    invalid : {"raise", "missing", "omit"}
        How a value that the model cannot take, such as ∞, is treated. "raise" raises an error,
        "missing" treats it as a missing value, and "omit" leaves its row out. With the last two, a
        warning gives the number of such values in each column.
    preprocess : step or list of steps, optional
        Steps from `daskem.preprocessing`, such as `[Standardize(), PCA(5)]`. They are fitted before
        the mixture, and applied to every later input. Starting values and fitted parameters
        describe the columns after these steps.
    feature_dims : str or list of str, optional
        For xarray input, the dimensions along which the values of one row lie, such as "depth".
        Each combination of the other dimensions is a row, and the results have those dimensions.
    search : bool
        If True, several starts are compared on a sample, and components are merged and split there
        to escape local optima. If False, EM runs from the first start.
    accelerate : bool
        If True, EM takes longer steps wherever they improve the fit. With many components, it also
        evaluates only each row's likely components, until the last iterations. False gives textbook
        EM.
    learning_rate : float or "auto"
        The share that `partial_fit` gives to a new batch. A number makes the model forget old
        batches at a constant rate. With "auto", the share shrinks as `learning_decay` says.
    learning_decay : float
        With `learning_rate="auto"` and batches of equal size, batch number t gets the share 1 /
        t^learning_decay. With 1, all rows count equally.
    cache : bool or "auto"
        Whether to keep lazy input in memory between passes. "auto" keeps it if there is room.
    device : {"auto", "cpu", "cuda"}
        Where the workers compute. "auto" uses the GPU if the data is in CuPy arrays, and otherwise
        the CPU.
    checkpoint : path or fsspec URL, optional
        A file to which `fit` saves its state after every pass. If the file exists, the fit resumes
        from it.

    Attributes
    ----------
    weights_ : array, (K,)
        The weight of each component, which is the share of the rows that it explains.
    means_ : array, (K, d)
        The mean of each component.
    covariances_ : array
        The covariances of the components. The shape is (K, d, d) for "full", (d, d) for "tied", (K,
        d) for "diag" and (K,) for "spherical". It is (K, d, d) for mclust's other structures.
    precisions_, precisions_cholesky_ : array
        The inverses of the covariances, and the Cholesky factors of those inverses. Both have the
        shape of `covariances_`.
    converged_ : bool
        Whether the fit converged before it reached `max_iter`.
    n_iter_ : int
        The number of EM iterations that the fit took.
    n_passes_ : int
        The number of passes that the fit made, whether over the input or over a cached copy.
    log_likelihood_ : float
        The log-likelihood of the fitted parameters, summed over all training rows.
    mean_score_ : float
        The `score` of the training rows.
    history_ : array, (iterations + 1,)
        The objective per row, at the start and after each iteration. The objective is the
        log-likelihood plus the log-density of any prior.
    lower_bound_ : float
        The last entry of `history_`, under scikit-learn's name.
    lower_bounds_ : list of float
        All entries of `history_` except the first.
    seed_ : int
        The `random_state` that repeats this fit.
    n_rows_, n_features_in_ : int
        The number of training rows, and the number of columns before any preprocessing.
    feature_names_in_ : array of str
        The names of the columns. This exists only if X had names that are all text.
    column_labels_ : list
        The labels of the columns. This replaces `feature_names_in_` if some labels are numbers.
    component_names_ : list
        The text that each component stands for, or None for a component without one. This exists
        only if `fit` was given `labels` as text.
    effective_size_ : float
        The number of observations that the training rows counted as.
    weights_column_ : str
        The name of the column of weights, if `sample_weight` was given as a name. Later calls use
        that column if their input has it.
    preprocess_ : list of steps
        The fitted preprocessing steps. This exists only with `preprocess`.
    prior_ : priors.NormalInverseWishart or None
        The `prior`, with its defaults filled in from the data.
    rounding_ : array, (3, d), or None
        Under a prior, this describes columns whose values are rounded, such as ages in years. For
        each such column it holds one of the values, the step between values, and the smallest
        standard deviation that a component may have. Other columns have zeros.
    noise_weight_ : float
        The weight of the noise component. This exists only with `noise`, and `weights_` then sums
        to 1 − `noise_weight_`.
    noise_box_ : array, (2, d)
        The lower and upper corners of the noise component's box. This exists only with `noise`.
    n_missing_ : array, (d,)
        The number of missing values in each column.
    n_incomplete_, n_omitted_ : int
        The number of rows that were used despite missing values, and the number that were left out.
    n_invalid_ : array, (n_features_in_,)
        The number of invalid values in each column of X.
    n_invalid_rows_ : int
        The number of rows that had an invalid value.
    n_batches_ : int
        The number of batches that the model has seen. `fit` counts as one, and each `partial_fit`
        adds one.
    total_weight_ : float
        The total weight of the rows in those batches.
    batch_ids_ : list of str
        The ids that were passed to `partial_fit`. This exists only if there were any.
    score_levels_, score_quantiles_ : array
        The distribution of the training rows' anomaly scores, from which `assign` takes its
        percentiles. The share `score_levels_[i]` of the rows scores below `score_quantiles_[i]`.
    in_sample_quantiles_ : array
        The same quantiles without the correction for overfitting. This exists only if the model has
        so few rows for each parameter that `score_quantiles_` needed that correction.
    n_scored_ : float
        The number of observations from which those quantiles were computed.
    column_summary_ : ColumnSummary
        The moments of each column of X within each component. `drift` compares new rows with them.
    missing_shares_, invalid_shares_ : array, (n_features_in_,)
        Each column's weighted share of missing values, which include unseen levels, and its share
        of invalid values. `drift` compares new rows with them.
    invalid_row_share_ : float
        The share of the rows that were invalid as a whole, with no single value at fault.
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
