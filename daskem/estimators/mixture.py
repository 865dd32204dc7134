"""A mixture of any family."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal, Self

from daskem.core import arguments
from daskem.core.schema import Schema
from daskem.errors import ArgumentError
from daskem.estimators.point import PointEstimator
from daskem.families import capabilities
from daskem.families.base import Family
from daskem.families.column_order import field_in_column_order
from daskem.families.composite.product import Product
from daskem.families.discrete.categorical import Categorical
from daskem.families.fields import check_fields, parameters
from daskem.io.paths import Location
from daskem.workflows.reports import name_of


class Mixture(PointEstimator):
    """A mixture of components from one family, fitted by EM.

    Parameters and attributes that are not listed here are those of `GaussianMixture`,
    but for those about Gaussians.

    Parameters
    ----------
    family : Family
        Such as `daskem.families.Poisson()`.
    n_components : int
    params_init : dict, optional
        Starting values for some or all of the family's fields, such as `{"rates": [[1.], [3.]]}`.
    fixed : dict, optional
        Holds "weights" or some of those fields at their start, as in `{"rates": [0]}`.

    Attributes
    ----------
    params_ : dataclass
        The family's fields, such as `params_.rates`.
    family_ : Family
        The family with whatever it took from the data's scale.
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
        noise: bool | float = False,
        fixed: Mapping[str, Any] | None = None,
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
        self.noise = noise
        self.fixed = fixed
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

    def set_params(self, **params: Any) -> Self:
        """As scikit-learn's. "family__dof" gives a copy of the family with that setting."""
        inner = {name: params.pop(name) for name in list(params) if name.startswith("family__")}
        super().set_params(**params)
        if changes := {name.removeprefix("family__"): value for name, value in inner.items()}:
            if unknown := changes.keys() - getattr(self.family, "__dataclass_fields__", {}).keys():
                raise ArgumentError(f"{self.family!r} has no setting {min(unknown)!r}.")
            self.family = replace(self.family, **changes)  # type: ignore[type-var]
        return self

    def _start(self, schema: Schema) -> tuple[Family[Any, Any], dict[str, Any]]:
        if not isinstance(self.family, Family):
            raise ArgumentError(
                "family must be an instance of a Family, such as daskem.families.Poisson(), "
                f"but got {self.family!r}."
            )
        family, size = capabilities.for_columns(self.family, schema), (self._k(), len(schema.names))
        given = arguments.mapping("params_init", self.params_init, family.shapes(*size))
        fields = {
            name: parameters(family, *size)[name].read(
                f"params_init[{name!r}]", _ordered(family, name, value, schema)
            )
            for name, value in given.items()
        }
        check_fields(family, fields)
        return family, fields

    def _keep_components(self, family: Any, params: Any) -> None:
        self.family_, self.params_ = family, params

    def _description(self) -> str:
        return f"{name_of(self.family_)} mixture"

    def _components(self) -> tuple[Family[Any, Any], Any]:
        return self.family_, self.params_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = getattr(self.family, "takes_sparse", False)
        return tags


def _ordered(family: Family[Any, Any], name: str, value: Any, schema: Schema) -> Any:
    """Return a field's start with any labelled columns in the order that its family has them."""
    field = name
    while isinstance(family, Product):
        part, _, field = field.partition(".")
        columns, family = family.parts[int(part)]
        schema = schema.take(columns)
    if isinstance(family, Categorical):  # its matrices run over levels, and not over columns
        return value
    return field_in_column_order(f"params_init[{name!r}]", value, family, field, schema)
