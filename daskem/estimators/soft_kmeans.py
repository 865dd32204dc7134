"""Soft and hard k-means."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin

from daskem.core import arguments
from daskem.core.checks import read_array
from daskem.core.schema import Schema
from daskem.em.initialization.seeding import Seeding
from daskem.em.iteration.plain import EMState
from daskem.engine import row_maps
from daskem.engine.table import Table
from daskem.estimators.online import OnlineEstimator
from daskem.families import capabilities
from daskem.families.column_order import in_column_order
from daskem.families.elliptical.cosine_kmeans import CosineKMeansFamily
from daskem.families.elliptical.kmeans import KMeansFamily, KMeansParams
from daskem.io.paths import Location
from daskem.kernels.arrays import Array
from daskem.model.mixture import Model
from daskem.model.weight_rules import Equal
from daskem.workflows.tables.known_labels import with_known

_METHODS = {"k-means++": "kmeans", "random": "random_from_data"}
_METRICS = {"euclidean": KMeansFamily, "cosine": CosineKMeansFamily}


class SoftKMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, OnlineEstimator):
    """k-means with responsibilities φ(k) ∝ exp(−‖x − μ_k‖² / β).

    Each step lowers the free energy F = −β Σ ln Σ_k exp(−‖x − μ_k‖² / β). A cluster that has no
    rows is seeded again, within the one of the highest inertia.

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
        As for `GaussianMixture`, on the free energy per row in units of v.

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
    n_missing_, n_incomplete_, n_omitted_
        As for `GaussianMixture`.
    """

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
        self.preprocess = preprocess
        self.feature_dims = feature_dims
        self.search = search
        self.accelerate = accelerate
        self.learning_rate = learning_rate
        self.learning_decay = learning_decay
        self.cache = cache
        self.device = device
        self.checkpoint = checkpoint

    fit_predict = OnlineEstimator.fit_predict  # scikit-learn's own needs `labels_`

    def _finish(self, table: Table) -> None:
        if not table.deferred:
            predicted = self._mapped(row_maps.LABELS, table, self._model())
            self.labels_ = with_known(predicted, table.extras.get("labels"))
            self.n_passes_ += 1

    def transform(self, X: Any) -> Array:
        """Return each row's distance to each centre, (n_rows, K). Lazy if X is."""
        return self._map(row_maps.DISTANCES, X)

    def _k(self) -> int:
        return arguments.integer("n_clusters", self.n_clusters, 1)

    def _beta(self) -> float | None:
        return arguments.number_or_auto("beta", self.beta)

    def _family(self, beta: float | None, variance: float = 1.0) -> KMeansFamily:
        return _METRICS[arguments.choice("metric", self.metric, _METRICS)](beta, variance)

    def _seeding(self, schema: Schema) -> Seeding:
        k = self._k()
        n_init = arguments.integer("n_init", self.n_init, 1)
        family = self._family(self._beta()).for_columns(schema)
        seeding = Seeding(family, Equal(), k, "kmeans", n_init)
        if isinstance(self.init, str):
            return replace(seeding, method=_METHODS[arguments.choice("init", self.init, _METHODS)])
        given = in_column_order("init", self.init, schema)
        centres = read_array("init", given, (k, len(schema.names)))
        return replace(
            seeding, fields={"centres": capabilities.coordinates(family, centres, centres)}
        )

    def _resumed(self, seeding: Seeding, n_columns: int, model: Model) -> Seeding:
        family = self._family(self.beta_) if self._beta() is None else seeding.family
        return replace(super()._resumed(seeding, n_columns, model), family=family)

    def _keep(self, run: EMState) -> None:
        super()._keep(run)
        family, summary = run.model.family, run.summary
        assert isinstance(family, KMeansFamily)
        assert summary is not None
        self.counts_, self.free_energy_ = summary.counts, -summary.score
        self.inertia_ = family.inertia(run.model.params, summary.stats)

    def _keep_model(self, model: Model) -> None:
        self.cluster_centers_, self.beta_ = (
            model.params.centres,
            capabilities.temperature(model.family),
        )

    def _results(self) -> dict[str, Any]:
        cosine = "cosine " * (self.metric == "cosine")
        return {
            "description": f"{'Soft' if self.beta_ else 'Hard'} {cosine}k-means",
            "weights": (self.counts_ / self.counts_.sum()).tolist(),
            "log_likelihood": None,
            "beta": self.beta_,
            "free_energy": self.free_energy_,
            "inertia": self.inertia_,
        }

    def _model(self) -> Model:
        k, d = self.cluster_centers_.shape
        spread = self.inertia_ / self.counts_.sum() / d if hasattr(self, "counts_") else 0
        family = self._family(self.beta_, spread if 0 < spread < np.inf else 1.0)
        return Model(family, KMeansParams(self.cluster_centers_), Equal(), np.full(k, 1 / k))

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
