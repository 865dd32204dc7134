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
    """k-means clustering in which a row can be shared among several clusters.

    A row x is shared among the centres μ in proportion to exp(−‖x − μ‖² / β). These shares are
    called responsibilities. With β = 0, each row belongs wholly to its nearest centre, which is
    ordinary, or hard, k-means.

    Each iteration lowers the free energy, which is the sum of −β ln Σ_k exp(−‖x − μ_k‖² / β) over
    all rows. If a centre loses all its rows, it is moved into the cluster with the highest inertia.
    X may be a sparse matrix.

    Parameters that are not listed here mean the same as in `GaussianMixture`.

    Parameters
    ----------
    n_clusters : int
        The number of clusters, K.
    beta : float or "auto"
        How soft the clusters are, in the squared units of the data. 0 gives hard k-means. "auto"
        uses the variance of a column within the starting clusters, averaged over the columns.
    metric : {"euclidean", "cosine"}
        How rows are compared with centres. With "cosine", both are scaled to length 1, so only
        their directions matter. Then ‖x − μ‖² equals 2 − 2 cos(x, μ).
    init : {"k-means++", "random"} or array, (K, d)
        How the starting centres are chosen, or the centres themselves. "k-means++" chooses rows
        that lie far apart, and refines them by hard k-means on a sample. "random" chooses rows at
        random.
    tol : float or "auto"
        The fit stops when an iteration changes the free energy per row by less than this. The unit
        is the variance that `beta="auto"` would use. With "auto", a large hard k-means stops when
        six iterations together lower the inertia by less than about 0.1%.

    Attributes
    ----------
    cluster_centers_ : array, (K, d)
        The centre of each cluster.
    counts_ : array, (K,)
        The size of each cluster, which is the weighted sum of its responsibilities.
    beta_ : float
        The value of β that the fit used.
    free_energy_ : float
        The free energy of the training rows.
    inertia_ : float
        The sum of the squared distances from the rows to the centres, each weighted by its
        responsibility. If β is above 0, it can rise from one iteration to the next.
    labels_ : array, (n_rows,)
        The label of each training row. A row whose label was passed to `fit` keeps that label. This
        exists only if X was in memory, and `save` does not store it. Otherwise use `predict`.
    history_ : array, (iterations + 1,)
        The negative of the free energy per row, at the start and after each iteration.
    converged_, n_iter_, n_passes_, n_rows_, n_features_in_, feature_names_in_, seed_
        These mean the same as in `GaussianMixture`.
    n_missing_, n_incomplete_, n_omitted_, n_invalid_, n_invalid_rows_
        These mean the same as in `GaussianMixture`.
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
        """Return the distance from each row to each centre.

        The result has the shape (n_rows, K), and is lazy if X is.
        """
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
