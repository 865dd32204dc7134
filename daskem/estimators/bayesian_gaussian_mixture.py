"""scikit-learn's `BayesianGaussianMixture`, at any size."""

from typing import Any, Literal

from daskem.core import arguments
from daskem.core.checks import read_array
from daskem.core.columns.schema import Schema
from daskem.em.initialization.partitions.kmeans import METHODS
from daskem.em.initialization.seeding import Seeding
from daskem.em.iteration.stopping import SmallTotalStep
from daskem.estimators.base import EMEstimator
from daskem.estimators.density_mixin import DensityMixin
from daskem.estimators.gaussian_mixture import GaussianPartsMixin
from daskem.families import capabilities
from daskem.families.column_order import in_column_order
from daskem.families.elliptical.variational import VariationalGaussian
from daskem.io.paths import Location
from daskem.model.attributes import bayesian
from daskem.model.settings import gaussian_family, variational_rule
from daskem.priors import NormalInverseWishart
from daskem.workflows.fitting.plan import FitPlan


class BayesianGaussianMixture(GaussianPartsMixin, DensityMixin, EMEstimator):
    """A mixture of normal distributions, fitted by variational Bayes.

    It has the interface of scikit-learn's class. The fit gives a weight near zero to components
    that the data does not need. The data may be larger than memory, and the fit can run on any Dask
    scheduler.

    Parameters and attributes that are not listed here mean the same as in `GaussianMixture`.

    Parameters
    ----------
    n_components : int
        The largest number of components that the fit may use, K.
    tol : float or "auto"
        The fit stops when an iteration changes the lower bound by less than this. As in
        scikit-learn, a number applies to the bound's total over all rows, and not to its mean.
    weight_concentration_prior_type : {"dirichlet_process", "dirichlet_distribution"}
        The kind of prior on the weights: a Dirichlet process, or a symmetric Dirichlet
        distribution.
    weight_concentration_prior : float, optional
        The concentration of that prior. Lower values favour fewer components. The default is 1 / K.
    mean_precision_prior : float, optional
        How strongly each mean is drawn towards `mean_prior`, as a number of rows. The default is 1
        if you give `covariance_prior`. Otherwise it is the variance within the starting clusters,
        divided by the total variance.
    mean_prior : array, (d,), optional
        The centre of the prior on the means. The default is the mean of X.
    degrees_of_freedom_prior : float, optional
        The degrees of freedom of the Wishart prior on the precisions. A larger value makes that
        prior stronger. The default is d, the number of columns.
    covariance_prior : array, (d, d) or (d,), or float, optional
        The scale of the prior on the covariances. The default is the covariance within the starting
        clusters, times the degrees of freedom. With one component, the default is the covariance of
        X. (scikit-learn uses the covariance of X for any number of components.)

    Attributes
    ----------
    weight_concentration_ : array, (K,), or a pair of such arrays
        The parameters of the posterior on the weights. A Dirichlet process has a pair of arrays.
    mean_precision_ : array, (K,)
        The precision of the posterior on each component's mean, as a number of rows.
    degrees_of_freedom_ : array, (K,), or float
        The degrees of freedom of the posterior on each covariance. This is one number if the
        covariance is tied.
    weight_concentration_prior_, mean_precision_prior_, degrees_of_freedom_prior_ : float
        The settings of the same names, with their defaults filled in.
    mean_prior_, covariance_prior_ : array
        The settings of the same names, with their defaults filled in.
    history_ : array, (iterations + 1,)
        The evidence lower bound per row, at the start and after each iteration.
    lower_bound_ : float
        The final lower bound, summed over all rows. It omits the same constants as scikit-learn's.
    log_likelihood_ : float
        The log-likelihood of the mixture that has the parameters `weights_`, `means_` and
        `covariances_`. `bic`, `aic` and `icl` use that mixture too. In contrast, `score` and
        `predict_proba` average the log-density over the posterior, as scikit-learn's do.
    """

    _to_attributes = bayesian.to_attributes
    _from_attributes = bayesian.from_attributes
    _adjustable_settings = ("reg_covar", "n_components", "means_init")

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
        weight_concentration_prior_type: str = "dirichlet_process",
        weight_concentration_prior: float | None = None,
        mean_precision_prior: float | None = None,
        mean_prior: Any = None,
        degrees_of_freedom_prior: float | None = None,
        covariance_prior: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        means_init: Any = None,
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
        self.weight_concentration_prior_type = weight_concentration_prior_type
        self.weight_concentration_prior = weight_concentration_prior
        self.mean_precision_prior = mean_precision_prior
        self.mean_prior = mean_prior
        self.degrees_of_freedom_prior = degrees_of_freedom_prior
        self.covariance_prior = covariance_prior
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.means_init = means_init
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
        """Return the plan of a fit of posteriors over the Gaussians and over their weights."""
        k = self._n_components()
        family = VariationalGaussian(
            covariance=gaussian_family(self._settings()).covariance,
            reg_covar=self.reg_covar,
            prior=self._prior(),
            default_shrinkage=self.mean_precision_prior is None,
        )
        fields = {}
        if self.means_init is not None:
            means = in_column_order("means_init", self.means_init, schema)
            fields["means"] = read_array("means_init", means, (k, len(schema.names)))
        concentration = self.weight_concentration_prior
        seeding = Seeding(
            family=capabilities.for_columns(family, schema),
            rule=variational_rule(
                self._settings(), 1 / k if concentration is None else concentration
            ),
            n_components=k,
            method=arguments.choice("init_params", self.init_params, METHODS),
            n_init=arguments.integer("n_init", self.n_init, 1),
            fields=fields,
        )
        return self._plan_with(seeding, stopping_rule=SmallTotalStep)

    def _prior(self) -> NormalInverseWishart:
        """Return the prior on each component's mean and covariance, as far as it is given."""
        shrinkage = 1.0 if self.mean_precision_prior is None else self.mean_precision_prior
        return NormalInverseWishart(
            mean=self.mean_prior,
            shrinkage=arguments.number(
                "mean_precision_prior", shrinkage, positive=True, other="None"
            ),
            dof=self.degrees_of_freedom_prior,
            scale=self.covariance_prior,
        )
