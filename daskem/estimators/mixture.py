"""A mixture of any family."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, Self

from daskem.core import arguments
from daskem.core.columns.design import Design
from daskem.core.columns.schema import Schema, read_column, read_columns
from daskem.errors import ArgumentError
from daskem.estimators.base import EMEstimator, fitted_model, run_options
from daskem.estimators.density_mixin import DensityMixin
from daskem.estimators.impute_mixin import ImputeMixin
from daskem.estimators.inference_mixin import InferenceMixin
from daskem.estimators.seeding import mixture_seeding
from daskem.families import capabilities
from daskem.families.base import Family
from daskem.families.column_order import field_in_column_order
from daskem.families.fields import check_fields, parameters
from daskem.io.paths import Location
from daskem.kernels.arrays import AnyArray
from daskem.model.attributes import mixture
from daskem.model.column_use import ColumnUse
from daskem.workflows.fitting.plan import FitPlan
from daskem.workflows.response import predict_response


class Mixture(ImputeMixin, InferenceMixin, DensityMixin, EMEstimator):
    """A mixture of any family of distributions, fitted by expectation-maximisation (EM).

    Parameters and attributes that are not listed here mean the same as in `GaussianMixture`. In
    place of that class's means and covariances, the components' parameters are in `params_`.

    Parameters
    ----------
    family : Family
        The kind of distribution that the components have, such as `daskem.families.Poisson()`.
    n_components : int
        The number of components, K.
    covariates : list of names or positions, optional
        Columns of X that predict a row's component. The weights then depend on these columns
        through a multinomial logit, and the family models the other columns. A column of text or of
        pandas categories gets a coefficient for each of its levels except the first.
    groups : name or position, optional
        A column of X that says which rows belong together, such as a customer's id. All rows of a
        group come from the same component, and they need not be adjacent in X. A group counts as
        one observation, and each of its rows gets the group's results.
    params_init : dict, optional
        Starting values for some or all of the family's parameters, such as
        `{"rates": [[1.], [3.]]}`.
    fixed : dict, optional
        The parameters to hold at their starting values. The keys are "weights" or names of the
        family's parameters. Each value is True for all components or a list of some, as in
        `{"rates": [0]}`.

    Attributes
    ----------
    params_ : dataclass
        The fitted parameters of the components, such as `params_.rates`.
    family_ : Family
        The family, with any settings that it took from the data filled in.
    weight_intercepts_, weight_coefficients_ : arrays, (K,) and (K, p)
        The intercepts and slopes of the log-odds of each component against component 0. These exist
        only with `covariates`. `covariates_.terms` names the p slopes, and `weights_` then holds
        the weights averaged over the training rows.
    n_groups_ : int
        The number of groups that the model was fitted to, whatever their weights. It exists only
        with `groups`.
    """

    _to_attributes = mixture.to_attributes
    _from_attributes = mixture.from_attributes
    _adjustable_settings = (
        *("weight_concentration_prior", "fixed"),
        *("n_components", "weights_init", "params_init"),
    )

    def __init__(
        self,
        family: Family[Any, Any],
        n_components: int = 1,
        *,
        covariates: Sequence[Any] | None = None,
        groups: Any = None,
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
        self.family = family
        self.n_components = n_components
        self.covariates = covariates
        self.groups = groups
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

    def set_params(self, **params: Any) -> Self:
        """Change settings by name, and return the estimator.

        A name such as "family__dof" replaces the family with a copy that has the new `dof`.
        """
        inner = {name: params.pop(name) for name in list(params) if name.startswith("family__")}
        super().set_params(**params)
        if inner:
            changes = {name.removeprefix("family__"): value for name, value in inner.items()}
            if unknown := changes.keys() - getattr(self.family, "__dataclass_fields__", {}).keys():
                raise ArgumentError(f"{self.family!r} has no setting {min(unknown)!r}.")
            self.family = replace(self.family, **changes)  # type: ignore[type-var]
        return self

    def predict_response(self, X: Any, *, by_component: bool = False) -> AnyArray:
        """Return the response that a mixture of regressions predicts for each row.

        The prediction is the weighted mean of the components' predictions. If the model has
        `covariates`, each row has its own weights. For a binomial response, the prediction is a
        probability. The result has the shape (n_rows,), and is lazy if X is.

        Parameters
        ----------
        X : array, DataFrame or path
            A table with column names does not need the response or the number of trials. An array
            must have all the columns that the model was fitted to.
        by_component : bool
            If True, return each component's own prediction, with the shape (n_rows, K).
        """
        by_component = arguments.flag("by_component", by_component)
        return predict_response(fitted_model(self), X, run_options(self), by_component=by_component)

    def _column_use(self) -> ColumnUse:
        """Return the family, the covariates and the groups, which may name columns of X."""
        names = read_columns("covariates", self.covariates)
        groups = None if self.groups is None else read_column("groups", self.groups)
        return ColumnUse(self.family, Design.of(names) if names else None, groups)

    def _plan(self, schema: Schema) -> FitPlan:
        """Return the plan of a fit of the user's family, from any given fields."""
        if not isinstance(self.family, Family):
            raise ArgumentError(
                "family must be an instance of a Family, such as daskem.families.Poisson(), "
                f"but got {self.family!r}."
            )
        family = capabilities.for_columns(self.family, schema)
        described = parameters(family, self._n_components(), len(schema.names))
        given = arguments.mapping("params_init", self.params_init, described)
        fields = {}
        for name, value in given.items():
            label = f"params_init[{name!r}]"
            ordered = field_in_column_order(label, value, family, field=name, schema=schema)
            fields[name] = described[name].read(label, ordered)
        check_fields(family, fields)
        seeding = mixture_seeding(self._settings(), schema, family=family, fields=fields)
        return self._plan_with(seeding)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = getattr(self.family, "takes_sparse", False)
        return tags
