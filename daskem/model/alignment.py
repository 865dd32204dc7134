"""Which components of two models are the same, judged by rows drawn from each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from daskem.core.statistics import Joined
from daskem.errors import ArgumentError
from daskem.families import capabilities
from daskem.families.fields import build_params, fields_of, with_fields
from daskem.kernels.arrays import Array
from daskem.kernels.threads import pass_cache
from daskem.kernels.top_k import softmax
from daskem.model.anomaly import simulated
from daskem.model.mixture import Model
from daskem.preprocessing import Step, applied, undone


@dataclass(frozen=True)
class Side:
    """A model, and the steps that lead to its columns from the data's own."""

    model: Model
    steps: Sequence[Step]
    n_columns: int

    @property
    def k(self) -> int:
        return self.model.n_regular

    def logs(self, rows: Array) -> Array:
        family = self.model.family
        logs = family.log_density(self.model.params, applied(self.steps, rows))[:, : self.k]
        return np.nan_to_num(logs, nan=-1e300, neginf=-1e300)


def matches(own: Side, other: Side) -> tuple[Array, Array, Array]:
    """Pair as many components as the smaller model has. Return both numbers, and the overlap.

    The pairs are those whose rows each model gives to the other's component. Their overlap is
    twice the chance that a row of one is likelier under the other than a row of its own: 1 for
    equal components, and 0.3 for normals two standard deviations apart.
    """
    k, d = max(own.k, other.k), max(own.n_columns, other.n_columns)
    n = max(min((1 << 22) // (k * max(k, d)), 2000), 8)
    drawn = [simulated(side.model, np.arange(side.k).repeat(n)) for side in (own, other)]
    if drawn[0] is None or drawn[1] is None:
        return _by_parameters(own, other)
    with np.errstate(all="ignore"), pass_cache({}):
        mine, theirs = (
            undone(side.steps, rows).reshape(side.k, n, -1)
            for side, rows in zip((own, other), drawn, strict=True)
        )
        there, back = _confusion(mine, other), _confusion(theirs, own).T
        # Cubes keep two sure pairs from being traded for three doubtful ones.
        places, partners = linear_sum_assignment(
            (there * back) ** 1.5 + 1e-6 * (there + back), True
        )
        overlaps = [
            min(_fit_in(mine[i], theirs[j], other, j), _fit_in(theirs[j], mine[i], own, i))
            for i, j in zip(places, partners, strict=True)
        ]
    return places, partners, np.array(overlaps)


def _confusion(rows: Array, side: Side) -> Array:
    """Return the share of each component's rows that each of the other model's takes."""
    temperature = capabilities.temperature(side.model.family)
    return np.array([softmax(side.logs(own), temperature)[1].mean(axis=0) for own in rows])


def _fit_in(guests: Array, natives: Array, side: Side, component: int) -> float:
    logs = side.logs(np.vstack([guests, natives]))[:, component]
    found, usual = logs[: len(guests)], np.sort(logs[len(guests) :])
    below = usual.searchsorted(found, "left") + usual.searchsorted(found, "right")
    return min(float(below.mean()) / len(usual), 1.0)


def _by_parameters(own: Side, other: Side) -> tuple[Array, Array, Array]:
    """For families that draw no rows. The overlap falls as the next component gets as near."""
    mine, theirs = (
        np.hstack([np.reshape(array, (side.k, -1)) for array in _arrays(side)])
        for side in (own, other)
    )
    if mine.shape[1] != theirs.shape[1] or own.steps or other.steps:
        raise ArgumentError(
            "Only models of one family, without preprocessing, can be aligned by their "
            "parameters. Give the family a `sample` method."
        )
    both = np.vstack([mine, theirs]).clip(-1e100, 1e100)
    both /= np.where(both.std(axis=0) > 0, both.std(axis=0), 1.0)
    distances = cdist(both[: own.k], both[own.k :])
    places, partners = linear_sum_assignment(distances)
    paired = distances[places, partners]
    distances[places, partners] = np.inf
    rivals = np.minimum(distances.min(axis=1)[places], distances.min(axis=0)[partners])
    return places, partners, (1 - paired / np.maximum(rivals, 1e-300)).clip(0, 1)


def _arrays(side: Side) -> list[Array]:
    fields = list(_own_fields(side).values()) or [side.model.params]
    return [each for field in fields for each in (field if isinstance(field, list) else [field])]


def _own_fields(side: Side) -> dict[str, Any]:
    """Return the fields that have an entry for each component, unlike a tied covariance."""
    family, k, d = side.model.family, side.k, side.n_columns
    shapes, more = family.shapes(k, d), family.shapes(k + 1, d)
    return {
        name: value
        for name, value in fields_of(family, side.model.params).items()
        if (shapes[name] != more[name] if name in shapes else np.shape(value)[:1] == (k,))
    }


def renumbered(side: Side, order: Array) -> Model:
    """Return the model whose component i is this one's `order[i]`."""
    model, family = side.model, side.model.family
    fields = {
        name: [each[order] for each in value] if isinstance(value, list) else value[order]
        for name, value in _own_fields(side).items()
    }
    if not fields:
        params = model.params[order]
    elif any(name.endswith(".") for name in fields):  # a part whose parameters are a bare array
        params = with_fields(
            family, build_params(family, fields_of(family, model.params) | fields), {}
        )
    else:
        params = with_fields(family, model.params, fields)
    return replace(model, params=params, weights=model.weights[_with_rest(order, model.weights)])


def statistics_in(order: Array, stats: Any) -> Any:
    if isinstance(stats, Joined):
        return Joined.of([statistics_in(order, part) for part in stats.parts])
    return stats.take(_with_rest(order, stats.count))


def _with_rest(order: Array, counts: Array) -> Array:
    """A noise component stays the last."""
    return np.append(order, np.arange(len(order), len(counts)))
