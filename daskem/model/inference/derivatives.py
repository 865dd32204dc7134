"""Derivatives by central differences, so that no family needs more than its `log_density`.

A second derivative is taken along one slot, or along two at once. The mixed derivative of a pair is
half of what that along both exceeds those along each by.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from daskem.core.rows import Rows
from daskem.core.statistics.moments import Moments
from daskem.families import capabilities
from daskem.families.elliptical.gaussian import Gaussian
from daskem.families.factors.analyzer import FactorAnalyzer
from daskem.kernels import host_backend
from daskem.kernels.arrays import Array
from daskem.model.inference.coordinates import FIXED, STEP, Coordinates

# The most log-densities that one call returns, and the most products with a column that it makes.
_MAX_DENSITIES = 1 << 17
_MAX_CELLS = 1 << 22


@dataclass(frozen=True, eq=False)
class Differences:
    """The derivatives of some rows' log-densities by the slots."""

    coordinates: Coordinates
    rows: Rows
    resp: Array  # w·φ, (K, n), without any noise component
    centre: Array  # the log-densities at the estimate, (K, n)

    @classmethod
    def of(cls, coordinates: Coordinates, rows: Rows, resp: Array) -> Self:
        """Prepare the differences for some rows with these responsibilities, (n, K)."""
        k = coordinates.model.n_regular
        (centre,) = coordinates.log_densities(rows, np.zeros((1, k, coordinates.n_slots)))
        return cls(coordinates, rows, np.ascontiguousarray(resp.T[:k]), centre)

    def along_slots(self) -> tuple[Array, Array]:
        """Return each row's gradient, (K, m, n), and Σφ·∂²ln p along each slot, (K, m)."""
        (k, n), m = self.resp.shape, self.coordinates.n_slots
        gradients, curvatures, step = np.empty((k, m, n)), np.empty((k, m)), self.coordinates.step
        for batch, up, down in self._changes(np.arange(m)[:, None]):
            gradients[:, batch] = (up - down).swapaxes(0, 1) / (2 * step)
            curvatures[:, batch] = np.vecdot(up + down, self.resp).T / step**2
        return gradients, curvatures

    def along_pairs(self) -> Array:
        """Return Σφ·∂²ln p along both slots of each pair that interacts, (K, n_pairs)."""
        pairs, step = self.coordinates.pairs, self.coordinates.step
        curvatures = np.empty((len(self.resp), len(pairs)))
        for batch, up, down in self._changes(pairs):
            curvatures[:, batch] = np.vecdot(up + down, self.resp).T / step**2
        return curvatures

    def of_each_row(self, slot: int, factor: float) -> Array:
        """Return each row's ∂²ln p along a slot, (K, n), by a step `factor` times the usual."""
        ((_, up, down),) = self._changes(np.array([[slot]]), factor)
        return (up + down)[0] / (factor * self.coordinates.step) ** 2

    def _changes(self, moves: Array, factor: float = 1) -> Iterator[tuple[slice, Array, Array]]:
        """Yield a batch of the moves, each a row of slots, and what it changes in both senses."""
        coordinates, k = self.coordinates, len(self.resp)
        members: Any = self.rows.roles.get("members")
        n, d = (self.rows if members is None else members.rows).values.shape
        size = min(_MAX_DENSITIES // (n * k), _MAX_CELLS // (n * k * d), coordinates.max_stacked)
        size = max(size, 1)
        is_held = self.resp > 0  # elsewhere a density may be 0

        def change(steps: Array) -> Array:
            """Return the change of the log-densities, (B, K, n), by some steps, (B, 1, m)."""
            return np.where(is_held, coordinates.log_densities(self.rows, steps) - self.centre, 0.0)

        for start in range(0, len(moves), size):
            slots = moves[start : start + size]
            steps = np.zeros((len(slots), 1, coordinates.n_slots))
            np.put_along_axis(steps, slots[:, None], factor * coordinates.step, axis=2)
            yield slice(start, start + size), change(steps), change(-steps)


def uses_moments(coordinates: Coordinates) -> bool:
    """Return whether the second derivatives at complete rows are best found from their moments."""
    model = coordinates.model
    is_normal = type(model.regular_family) in (Gaussian, FactorAnalyzer) and model.groups is None
    return is_normal and len(coordinates.pairs) > coordinates.n_slots


def curvatures_from_moments(coordinates: Coordinates, moments: Moments) -> Array:
    """Return the second derivatives along the slots and the pairs, for normal components.

    A normal log-density is quadratic in the row. So its sum is the same over any rows with these
    moments, such as the 2d *sigma points* that lie along the axes of each component's scatter.
    """
    k, d = moments.mean.shape
    deviations = np.sqrt(np.where(moments.variances > 0, moments.variances, 1.0))
    counts = np.where(moments.count > 0, moments.count, 1.0)[:, None, None]
    values, vectors = np.linalg.eigh(
        moments.scatter / counts / deviations[:, :, None] / deviations[:, None]
    )
    offsets = (vectors * np.sqrt(d * values.clip(0))[:, None]).mT * deviations[:, None]
    points = moments.mean[:, None] + np.hstack([offsets, -offsets])
    resp = np.diag(moments.count / (2 * d)).repeat(2 * d, axis=0)
    with host_backend("plain"), np.errstate(all="ignore"):
        differences = Differences.of(coordinates, Rows(points.reshape(2 * d * k, d)), resp)
        return np.hstack([differences.along_slots()[1], differences.along_pairs()])


def hessian_of(coordinates: Coordinates, curvatures: Array) -> Array:
    """Return the Hessian, (P, P), of the second derivatives along the slots and the pairs."""
    along_slots, along_pairs = np.split(curvatures, [coordinates.n_slots], axis=1)
    first, second = coordinates.pairs.T
    mixed = (along_pairs - along_slots[:, first] - along_slots[:, second]) / 2
    index, hessian = coordinates.index, np.zeros((coordinates.size + 1, coordinates.size + 1))
    np.add.at(hessian, (index[:, first], index[:, second]), mixed)
    hessian = hessian + hessian.T
    np.add.at(hessian, (index, index), along_slots)
    return hessian[:-1, :-1]


def prior_derivatives(coordinates: Coordinates) -> tuple[Array, Array]:
    """Return the gradient, (P,), and the Hessian, (P, P), of the log prior, which may be absent."""
    model, logits, size = coordinates.model, coordinates.logits, coordinates.size
    gradient, hessian = np.zeros(size), np.zeros((size, size))
    if capabilities.penalty(model.regular_family, model.params):
        pairs = np.unique(coordinates.index[:, coordinates.pairs].reshape(-1, 2), axis=0)
        gradient, hessian = _differentiate(
            coordinates.log_prior, size, pairs[(pairs != FIXED).all(axis=1)]
        )
    if logits.size and model.rule.penalty(model.weights):
        own, pairs = slice(logits.size), np.transpose(np.triu_indices(logits.size, 1))
        gradient[own], hessian[own, own] = _differentiate(logits.log_prior, logits.size, pairs)
    return gradient, hessian


def _differentiate(
    function: Callable[[Array], float], size: int, pairs: Array
) -> tuple[Array, Array]:
    """Return a function's gradient and Hessian at 0. Only these pairs have mixed derivatives."""
    steps, centre = STEP * np.eye(size), function(np.zeros(size))
    up, down = (np.array([function(sign * step) - centre for step in steps]) for sign in (1, -1))
    hessian = np.diag(up + down)
    for i, j in pairs:
        along_both = function(steps[i] + steps[j]) + function(-steps[i] - steps[j]) - 2 * centre
        hessian[i, j] = hessian[j, i] = (along_both - hessian[i, i] - hessian[j, j]) / 2
    return (up - down) / (2 * STEP), hessian / STEP**2
