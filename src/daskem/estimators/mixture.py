"""A mixture of any family."""

from collections.abc import Mapping
from typing import Any, Literal

from daskem.em.model import Model
from daskem.em.seeding import Seeding
from daskem.em.textbook import Run
from daskem.errors import ArgumentError
from daskem.estimators import arguments
from daskem.estimators.density import DensityEstimator
from daskem.families.base import Family


class Mixture(DensityEstimator):
    """A mixture of components from one family, fitted by EM.

    Parameters
    ----------
    family : Family
        Such as `daskem.families.Poisson()`.
    n_components : int
    params_init : dict, optional
        Starting values for some or all of the family's fields, such as `{"rates": [[1.], [3.]]}`.

    The other parameters are those of `GaussianMixture`.

    Attributes
    ----------
    params_ : dataclass
        The family's fields, such as `params_.rates`.
    family_ : Family
        The family with whatever it took from the data's scale.

    The other attributes are those of `GaussianMixture` that are not about Gaussians.
    """

    def __init__(
        self,
        family: Family[Any, Any],
        n_components: int = 1,
        *,
        tol: float | Literal["auto"] = "auto",
        max_iter: int = 500,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: Any = None,
        params_init: Mapping[str, Any] | None = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        weight_concentration_prior: float | None = None,
        accelerate: bool = True,
        cache: bool | Literal["auto"] = "auto",
        device: str = "auto",
    ) -> None:
        self.family = family
        self.n_components = n_components
        self.tol = tol
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.params_init = params_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.weight_concentration_prior = weight_concentration_prior
        self.accelerate = accelerate
        self.cache = cache
        self.device = device

    def _seeding(self, n_columns: int) -> Seeding:
        if not isinstance(self.family, Family):
            raise ArgumentError(
                "family must be an instance of a Family, such as daskem.families.Poisson(), "
                f"but got {self.family!r}."
            )
        shapes = self.family.shapes(self._k(), n_columns)
        given = {} if self.params_init is None else self.params_init
        if not isinstance(given, Mapping) or not given.keys() <= shapes.keys():
            found = f"keys {list(given)}" if isinstance(given, Mapping) else type(given).__name__
            raise ArgumentError(
                f"params_init must be a dict with keys among {list(shapes)}, but got {found}."
            )
        fields = {
            name: arguments.array(f"params_init[{name!r}]", value, shapes[name])
            for name, value in given.items()
        }
        self.family.check(fields)
        return self._seeding_of(self.family, fields)

    def _keep(self, run: Run) -> None:
        super()._keep(run)
        self.family_, self.params_ = run.model.family, run.model.params

    def _model(self) -> Model:
        return Model(self.family_, self.params_, self._rule(), self.weights_)
