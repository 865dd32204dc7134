"""scikit-learn's `GaussianMixture`, at any size."""

from typing import Any, Literal

from daskem.em.model import Model
from daskem.em.seeding import Seeding
from daskem.em.textbook import Run
from daskem.estimators import arguments
from daskem.estimators.density import DensityEstimator
from daskem.families import covariance
from daskem.families.gaussian import Gaussian, GaussianParams


class GaussianMixture(DensityEstimator):
    """A Gaussian mixture fitted by EM, out of core and on any Dask scheduler.

    Parameters
    ----------
    n_components : int
    covariance_type : {"full", "tied", "diag", "spherical"}, or mclust's "VVV", "EEE", "VVI", "VII"
    tol : float or "auto"
        Stop when an EM step changes the mean log-likelihood by less. 0 runs `max_iter` iterations.
        "auto" waits until the last fifth of the run gains next to nothing, to cross plateaus.
    reg_covar : float or "auto"
        A number is added to the diagonal of every covariance. "auto" adds nothing, and keeps the
        covariances above a millionth of each column's variance within the starting clusters.
    max_iter : int
    n_init : int
        Starts to run. They share each pass over the data, and the best is kept.
    init_params : {"kmeans", "k-means++", "random_from_data", "random"}
        How a bounded sample is split into the starting clusters.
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
    accelerate : bool
        Extrapolate EM's steps wherever that raises the objective. False is textbook EM.
    cache : bool or "auto"
        Keep lazy input in memory between passes. "auto" does if it fits.
    device : {"auto", "cpu", "cuda"}
        Where the workers compute. "auto" is "cuda" for CuPy chunks, and "cpu" otherwise.

    Attributes
    ----------
    weights_ : array, (K,)
    means_ : array, (K, d)
    covariances_, precisions_, precisions_cholesky_ : array
        (K, d, d) if full, (d, d) if tied, (K, d) if diag and (K,) if spherical.
    log_likelihood_ : float
        The total over all rows, of the returned parameters.
    history_ : array, (n_iter_ + 1,)
        The objective (log-likelihood plus log prior) per row, at the start and after each
        iteration. `lower_bound_` is its last entry, and `lower_bounds_` all but its first.
    converged_ : bool
    n_iter_ : int
    n_passes_ : int
        Sweeps over all rows, cached or not.
    n_rows_, n_features_in_ : int
    feature_names_in_ : array of str
        Only if X had names for its columns.
    seed_ : int
        The `random_state` that repeats this fit.
    """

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
        accelerate: bool = True,
        cache: bool | Literal["auto"] = "auto",
        device: str = "auto",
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
        self.accelerate = accelerate
        self.cache = cache
        self.device = device

    def _family(self) -> Gaussian:
        kind = arguments.choice("covariance_type", self.covariance_type, covariance.STRUCTURES)
        return Gaussian(kind, self.reg_covar)

    def _seeding(self, n_columns: int) -> Seeding:
        family, fields = self._family(), {}
        structure, shapes = family.structure, family.shapes(self._k(), n_columns)
        if self.means_init is not None:
            fields["means"] = arguments.array("means_init", self.means_init, shapes["means"])
        if self.precisions_init is not None:
            given = arguments.array("precisions_init", self.precisions_init, shapes["covariances"])
            covariance.check_definite("precisions_init", structure.stack(given))
            inverses = covariance.gram(covariance.inverse_factor(structure.stack(given)))
            fields["covariances"] = structure.public(inverses)
        return self._seeding_of(family, fields)

    def _keep(self, run: Run) -> None:
        super()._keep(run)
        params, structure = run.model.params, self._family().structure
        self.means_, self.covariances_ = params.means, params.covariances
        self.precisions_cholesky_ = params.precisions_cholesky
        factors = structure.stack(params.precisions_cholesky)
        self.precisions_ = structure.public(covariance.gram(factors))

    def _model(self) -> Model:
        params = GaussianParams(self.means_, self.covariances_, self.precisions_cholesky_)
        return Model(self._family(), params, self._rule(), self.weights_)

    def _n_columns(self) -> int:
        return int(self.means_.shape[1])  # as in scikit-learn, attributes set by hand are a model
