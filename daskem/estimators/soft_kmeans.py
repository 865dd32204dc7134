"""Soft and hard k-means."""

from typing import Any, Literal

from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin

from daskem.core import arguments
from daskem.core.checks import read_array
from daskem.core.columns.schema import Schema
from daskem.em.initialization.seeding import Seeding
from daskem.engine.maps.rows import DISTANCES
from daskem.estimators.base import EMEstimator
from daskem.families import capabilities
from daskem.families.column_order import in_column_order
from daskem.io.paths import Location
from daskem.kernels.arrays import AnyArray, Array
from daskem.model.attributes import kmeans
from daskem.model.settings import kmeans_family
from daskem.model.weight_rules import Equal
from daskem.workflows.fitting.plan import FitPlan

#: The seeding method that each of scikit-learn's names for `init` stands for.
_METHODS = {"k-means++": "kmeans", "random": "random_from_data"}


class SoftKMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, EMEstimator):
    """k-means with responsibilities φ(k) ∝ exp(−‖x − μ_k‖² / β).

    Each step lowers the free energy F = −β Σ ln Σ_k exp(−‖x − μ_k‖² / β). A cluster that has no
    rows is seeded again, within the one of the highest inertia. The rows may be sparse.

    Parameters that are not listed here are those of `GaussianMixture`.

    Parameters
    ----------
    n_clusters : int
    beta : float or "auto"
        In the data's units, squared. 0 is hard k-means. "auto" is v, the mean variance of a column
        within the starting clusters.
    metric : {"euclidean", "cosine"}
        With "cosine", rows and centres are scaled to length 1, where ‖x − μ‖² = 2 − 2 cos(x, μ).
    init : {"k-means++", "random"} or array, (K, d)
        "k-means++" also runs hard k-means on the seeding sample.
    tol : float or "auto"
        As for `GaussianMixture`, on the free energy per row in units of v. With "auto", a large
        hard k-means stops once six iterations gain about 0.1% of the inertia.

    Attributes
    ----------
    cluster_centers_ : array, (K, d)
    counts_ : array, (K,)
        Σφ, each cluster's weight of rows.
    beta_ : float
    free_energy_ : float
    inertia_ : float
        Σφ‖x − μ‖². Unless β = 0, it can rise from one iteration to the next.
    labels_ : array, (n_rows,)
        Only if X was in memory, and not saved. Otherwise use `predict`. A row with a known label
        has that one.
    history_ : array, (iterations + 1,)
        −F per row, at the start and after each iteration.
    converged_, n_iter_, n_passes_, n_rows_, n_features_in_, feature_names_in_, seed_
        As for `GaussianMixture`.
    n_missing_, n_incomplete_, n_omitted_, n_invalid_, n_invalid_rows_
        As for `GaussianMixture`.
    """

    cluster_centers_: Array

    _to_attributes = kmeans.to_attributes
    _from_attributes = kmeans.from_attributes
    _adjustable_settings = ("n_clusters", "init")

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        beta: float | Literal["auto"] = "auto",
        metric: str = "euclidean",
        init: Any = "k-means++",
        n_init: int = 1,
        tol: float | Literal["auto"] = "auto",
        max_iter: int = 500,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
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
        self.n_clusters = n_clusters
        self.beta = beta
        self.metric = metric
        self.init = init
        self.n_init = n_init
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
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

    fit_predict = EMEstimator.fit_predict  # scikit-learn's own needs `labels_`

    def transform(self, X: Any) -> AnyArray:
        """Return each row's distance to each centre, (n_rows, K). Lazy if X is."""
        return self._predict(DISTANCES, X)

    def _n_components(self) -> int:
        """Return the setting `n_clusters`, after checking it."""
        return arguments.integer("n_clusters", self.n_clusters, 1)

    def _plan(self, schema: Schema) -> FitPlan:
        """Return the plan of a fit of centres with equal weights, from any given as `init`."""
        k = self._n_components()
        beta = arguments.number_or_auto("beta", self.beta)
        family = capabilities.for_columns(kmeans_family(self._settings(), beta), schema)
        method = "kmeans"
        fields = {}
        if isinstance(self.init, str):
            method = _METHODS[arguments.choice("init", self.init, _METHODS)]
        else:
            given = in_column_order("init", self.init, schema)
            centres = read_array("init", given, (k, len(schema.names)))
            fields["centres"] = capabilities.coordinates(family, centres, centres)
        seeding = Seeding(
            family=family,
            rule=Equal(),
            n_components=k,
            method=method,
            n_init=arguments.integer("n_init", self.n_init, 1),
            fields=fields,
        )
        return self._plan_with(seeding)

    @property
    def _n_features_out(self) -> int:
        """The number of columns of `transform`, which scikit-learn names."""
        return len(self.cluster_centers_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
