"""scikit-learn's `BayesianGaussianMixture`, at any size."""

from typing import Any, Literal

import numpy as np

from daskem.core import arguments
from daskem.core.checks import read_array
from daskem.core.schema import Schema
from daskem.em.initialization.kmeans import METHODS
from daskem.em.initialization.seeding import Seeding
from daskem.em.iteration.plain import EMState
from daskem.em.iteration.stopping import SmallTotalStep
from daskem.engine.table import Table
from daskem.estimators.conditional import GaussianEstimator
from daskem.families import capabilities
from daskem.families.column_order import in_column_order
from daskem.families.elliptical.variational import Posterior, VariationalGaussian
from daskem.io.paths import Location
from daskem.model.mixture import Model
from daskem.model.weight_rules import DirichletPosterior, StickBreaking, Variational
from daskem.priors import NormalInverseWishart

_RULES = {"dirichlet_process": StickBreaking, "dirichlet_distribution": DirichletPosterior}


class BayesianGaussianMixture(GaussianEstimator):
    """A Gaussian mixture fitted by variational Bayes, out of core and on any Dask scheduler.

    Parameters and attributes that are not listed here are those of `GaussianMixture`.

    Parameters
    ----------
    n_components : int
        The most that may be used.
    tol : float or "auto"
        As in scikit-learn, a number applies to the total lower bound, and not to its mean.
    weight_concentration_prior_type : {"dirichlet_process", "dirichlet_distribution"}
    weight_concentration_prior : float, optional
        By default 1 / K. Lower values favour fewer components.
    mean_precision_prior : float, optional
        By default 1 if `covariance_prior` is given. Otherwise it is the variance within the
        starting clusters as a share of the total variance.
    mean_prior : array, (d,), optional
        By default the mean of X.
    degrees_of_freedom_prior : float, optional
        By default d.
    covariance_prior : array, (d, d) or (d,), or float, optional
        By default the covariance within the starting clusters, times the degrees of freedom. For
        one component it is the covariance of X, which is scikit-learn's default for any number.

    Attributes
    ----------
    weight_concentration_ : array, (K,), or for the process a pair of them
    mean_precision_, degrees_of_freedom_ : array, (K,)
        The latter is one number if the covariance is tied.
    weight_concentration_prior_, mean_precision_prior_, mean_prior_
    degrees_of_freedom_prior_, covariance_prior_
        The priors, with their defaults filled in.
    history_ : array, (iterations + 1,)
        The evidence lower bound per row.
    lower_bound_ : float
        Its total, without the constants that scikit-learn leaves out.
    log_likelihood_ : float
        Under `weights_`, `means_` and `covariances_`, as are `bic`, `aic` and `icl`. `score` and
        `predict_proba` average the log-density over the posterior, as scikit-learn's do.
    """

    _numeric_tol = SmallTotalStep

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
        self.preprocess = preprocess
        self.feature_dims = feature_dims
        self.search = search
        self.accelerate = accelerate
        self.learning_rate = learning_rate
        self.learning_decay = learning_decay
        self.cache = cache
        self.device = device
        self.checkpoint = checkpoint

    def _positive(self, name: str, default: float) -> float:
        value = getattr(self, name)
        return (
            default if value is None else arguments.number(name, value, positive=True, other="None")
        )

    def _rule(self) -> Variational:
        name = "weight_concentration_prior"
        kind = arguments.choice(f"{name}_type", self.weight_concentration_prior_type, _RULES)
        return _RULES[kind](self._positive(name, 1 / self._k()))

    def _seeding(self, schema: Schema) -> Seeding:
        shrinkage = self._positive("mean_precision_prior", 1.0)
        prior = NormalInverseWishart(
            self.mean_prior, shrinkage, self.degrees_of_freedom_prior, self.covariance_prior
        )
        family = VariationalGaussian(
            covariance=self._gaussian().covariance,
            reg_covar=self.reg_covar,
            prior=prior,
            default_shrinkage=self.mean_precision_prior is None,
        )
        fields, k = {}, self._k()
        if self.means_init is not None:
            given = in_column_order("means_init", self.means_init, schema)
            fields["means"] = read_array("means_init", given, (k, len(schema.names)))
        method = arguments.choice("init_params", self.init_params, METHODS)
        n_init = arguments.integer("n_init", self.n_init, 1)
        return Seeding(
            capabilities.for_columns(family, schema), self._rule(), k, method, n_init, fields
        )

    def _keep_model(self, model: Model) -> None:
        super()._keep_model(model)
        rule, (k, d) = self._rule(), model.params.means.shape
        assert isinstance(model.family, VariationalGaussian)
        prior, structure = model.family.prior, model.family.structure
        self._keep_gaussians(model.params)
        self.spread_, self.rounding_ = model.family.spread, model.family.grid
        sticks = rule.posterior(model.weights)
        self.weight_concentration_ = sticks if sticks.ndim == 1 else tuple(sticks)
        self.mean_precision_, dofs = model.params.mean_precision, model.params.degrees_of_freedom
        self.degrees_of_freedom_ = dofs if structure.shape(k + d, d)[0] == k + d else float(dofs[0])
        self.weight_concentration_prior_, self.mean_prior_ = rule.concentration, prior.mean
        self.mean_precision_prior_, self.degrees_of_freedom_prior_ = prior.shrinkage, prior.dof
        self.covariance_prior_ = prior.scale if structure.scale_free else float(prior.scale.mean())

    def _keep(self, run: EMState) -> None:
        super()._keep(run)
        family, (k, d) = run.model.family, self.means_.shape
        assert isinstance(family, VariationalGaussian)
        constant = family.constant(k) - self._rule().log_normaliser(np.zeros(k))
        bounds = (
            self.effective_size_ * (np.array(run.history) + d / 2 * np.log(2 * np.pi)) - constant
        )
        self.lower_bound_, self.lower_bounds_ = float(bounds[-1]), bounds[1:].tolist()

    def _finish(self, table: Table) -> None:
        super()._finish(table)
        self.log_likelihood_ = self._total(table, self._density()).score
        self.n_passes_ += 1

    def _density(self) -> Model:
        return self._gaussians()

    def _description(self) -> str:
        return f"Bayesian {super()._description()}"

    def _model(self) -> Model:
        rule, k = self._rule(), len(self.means_)
        counts = np.atleast_2d(self.weight_concentration_ - rule.posterior(np.zeros(k)))[0]
        dofs = np.broadcast_to(self.degrees_of_freedom_, k)
        gaussians = vars(self._gaussians().params)
        params = Posterior(
            **gaussians, mean_precision=self.mean_precision_, degrees_of_freedom=dofs
        )
        prior = NormalInverseWishart(
            self.mean_prior_,
            self.mean_precision_prior_,
            self.degrees_of_freedom_prior_,
            self.covariance_prior_,
        ).for_columns(self._n_columns())
        covariance, spread = self._gaussian().covariance, getattr(self, "spread_", None)
        grid = getattr(self, "rounding_", None)
        family = VariationalGaussian(covariance, self.reg_covar, prior, spread=spread, grid=grid)
        return Model(family, params, rule, counts)
