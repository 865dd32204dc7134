"""How firmly rows belong to their clusters: in the rows given, or else in simulated ones."""

from dataclasses import dataclass

import numpy as np
from scipy.special import entr
from sklearn.metrics.pairwise import euclidean_distances, nan_euclidean_distances

from daskem.core.rows import Rows
from daskem.display.views import format_share
from daskem.em.criteria import relative_entropy
from daskem.errors import format_count
from daskem.families.elliptical.cosine_kmeans import CosineKMeansFamily
from daskem.kernels import host_backend_for
from daskem.kernels.arrays import Array, has_missing
from daskem.model.anomaly import draw_from_components
from daskem.model.fitted import FittedModel
from daskem.plots.data import sample_limit
from daskem.preprocessing import unit_rows
from daskem.workflows.inspection import Inspection, responsibilities

_FIRM_PROBABILITY = 0.9  # a usual limit for a confident assignment in latent class analysis
_FIRM_DISTANCE_RATIO = 1.5  # of the distances to the second nearest centre and to the nearest
_SIMULATED_ROWS = 4000  # which give a share to within one percentage point


@dataclass(frozen=True, kw_only=True)
class Certainty:
    """Whether each of some rows is firmly in its cluster, and the sentences that sum that up."""

    labels: Array  # (n,)
    runners_up: Array  # (n,), each row's second likeliest component
    is_firm: Array  # (n,)
    weights: Array  # (n,)
    rule: str  # what a firm row has, as the end of a sentence
    source: str  # which rows these are
    remark: str = ""

    @property
    def firm_share(self) -> float:
        """The share of all rows that are firmly in their cluster."""
        return float(np.average(self.is_firm, weights=self.weights))

    @property
    def summary(self) -> str:
        """The sentences that say how firmly all rows belong."""
        share = format_share(self.firm_share)
        return f"Of {self.source}, {share} belong firmly to one cluster: {self.rule}.{self.remark}"

    def of_component(self, k: int) -> tuple[float, int | None] | None:
        """Return the firm share of a cluster, and the component that its other rows are nearest to.

        The result is None if the cluster has none of these rows.
        """
        weights = self.weights * (self.labels == k)
        if not weights.any():
            return None
        doubts = np.bincount(self.runners_up, weights * ~self.is_firm)
        rival = int(doubts.argmax()) if doubts.any() else None
        return float(np.average(self.is_firm, weights=weights)), rival


def measure_certainty(fitted: FittedModel, inspection: Inspection | None) -> Certainty | None:
    """Return how firmly rows belong, or None if there are no rows and none can be simulated."""
    model = fitted.model
    if inspection is None:
        return _simulate(fitted)
    is_possible = ~np.isnan(inspection.responsibilities[:, 0])
    if not is_possible.any():
        return None
    units = "rows" if model.groups is None else "groups"
    source = f"the given {units}"
    if len(inspection.rows) < inspection.sample.n_rows:
        source = f"a sample of {len(is_possible):,} given {units}"
    if not is_possible.all():
        source += " that are possible under the model"
    if inspection.has_weights:
        source += ", counted by their weights"
    weights = inspection.weights[is_possible]
    if model.temperature == 0:
        return _from_distances(fitted, inspection.rows.values[is_possible], weights, source)
    return _from_responsibilities(fitted, inspection.responsibilities[is_possible], weights, source)


def _simulate(fitted: FittedModel) -> Certainty | None:
    """Return the certainty of rows drawn from the model, if it describes whole rows."""
    model = fitted.model
    if fitted.density is None or model.groups is not None or model.has_covariates:
        return None
    n = sample_limit(_SIMULATED_ROWS, max(fitted.n_columns, model.n_components))
    labels = fitted.shares.cumsum()[:-1].searchsorted((np.arange(n) + 0.5) / n)
    rows = draw_from_components(fitted.density, labels)
    if rows is None:
        return None
    # So few rows are not worth compiling kernels for, unless the model itself is large.
    with host_backend_for(1, fitted.n_columns, model.n_components):
        resp = responsibilities(model, Rows(rows))
    resp = resp[~np.isnan(resp[:, 0])]
    source = f"{format_count(len(resp), 'row')} simulated from the model"
    return _from_responsibilities(fitted, resp, np.ones(len(resp)), source) if len(resp) else None


def _from_responsibilities(
    fitted: FittedModel, resp: Array, weights: Array, source: str
) -> Certainty:
    """Return the certainty of rows with these responsibilities, (n, K)."""
    runners_up, labels = np.argsort(resp, axis=1)[:, -2:].T
    if fitted.density is None:
        rule = f"that cluster takes at least {_FIRM_PROBABILITY:.0%} of the responsibility for them"
        remark = " In soft k-means that follows from the setting beta, and is not a probability."
    else:
        rule = f"their probability of being in it is at least {_FIRM_PROBABILITY:.0%}"
        k = len(fitted.used_components) + bool(fitted.model.noise)
        entropy = relative_entropy(weights @ entr(resp).sum(axis=1), weights.sum(), k)
        # Rounding must not claim that there is no doubt.
        figure = "above 0.99" if entropy >= 0.995 else f"{max(entropy, 0):.2f}"
        remark = (
            f" The relative entropy is {figure}, where 1 means no doubt and 0 means that the "
            "clusters cannot be told apart."
        )
    return Certainty(
        labels=labels,
        runners_up=runners_up,
        is_firm=resp.max(axis=1) >= _FIRM_PROBABILITY,
        weights=weights,
        rule=rule,
        source=source,
        remark=remark,
    )


def _from_distances(fitted: FittedModel, rows: Array, weights: Array, source: str) -> Certainty:
    """Return the certainty of rows under hard k-means, whose responsibilities are all 0 or 1."""
    if isinstance(fitted.model.family, CosineKMeansFamily):
        rows = unit_rows(rows)
    measure = nan_euclidean_distances if has_missing(rows) else euclidean_distances
    distances = measure(rows, fitted.model.params.centres)
    order = np.argsort(distances, axis=1)[:, :2]
    nearest, second = np.take_along_axis(distances, order, axis=1).T
    return Certainty(
        labels=order[:, 0],
        runners_up=order[:, 1],
        is_firm=second >= _FIRM_DISTANCE_RATIO * nearest,
        weights=weights,
        rule=f"every other centre is at least {_FIRM_DISTANCE_RATIO:g} times as far from them",
        source=source,
        remark=" Hard k-means gives no probabilities.",
    )
