"""Which components of two models are the same, judged by rows drawn from each."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from daskem.core.statistics.base import Joined
from daskem.errors import ArgumentError
from daskem.families.capabilities import column_roles
from daskem.families.fields import fields_of, with_fields
from daskem.kernels import host_backend_for
from daskem.kernels.arrays import Array, to_device_of
from daskem.kernels.threads import pass_cache
from daskem.kernels.top_k import softmax
from daskem.model.anomaly import draw_from_components
from daskem.model.estimates import density_of
from daskem.model.findings import renumber
from daskem.model.fitted import FittedModel, TrainingRecord
from daskem.preprocessing import inverse_transform_rows, transform_rows

_MIN_OVERLAP_OF_COUNTERPARTS = 0.01  # that of normals about 4 standard deviations apart
_MIN_OVERLAP_IF_UNMOVED = 0.8  # that of normals about 0.8 standard deviations apart
_MAX_CELLS = 1 << 22  # of the rows drawn from one model, and of their log-densities
_MAX_ROWS, _MIN_ROWS = 2000, 8  # drawn from each component; 2,000 give an overlap to about 0.02


@dataclass(frozen=True)
class Alignment:
    """What `align_to` found. Numbers are the model's new ones, unless they are the reference's.

    Attributes
    ----------
    order : array, (K,)
        The number that each component had before.
    overlap : array, (K,)
        With its counterpart: near 1 if they are equal, 0.3 at two standard deviations apart, and 0
        for a new component.
    moved : list
        Components whose overlap is under 0.8.
    new : list
        Those with no counterpart, or an overlap under 0.01. They take any vanished ones' numbers.
    vanished : list
        The reference's components that have no counterpart.
    renumbered : dict
        From the reference's numbers of K and over, which a smaller model cannot keep, to its own.
    columns : list
        The names of the columns that both models have, on which the components were matched.
    """

    order: Array
    overlap: Array
    moved: list[int]
    new: list[int]
    vanished: list[int]
    renumbered: dict[int, int]
    columns: list[Any]


@dataclass(frozen=True)
class _Pairs:
    """Matched components. Each array has an entry for each component of the smaller model."""

    in_model: Array
    in_reference: Array
    overlaps: Array


def find_alignment(fitted: FittedModel, reference: FittedModel, *, columns: list[Any]) -> Alignment:
    """Find the order of a model's components that matches a reference of the same `columns`."""
    k = fitted.n_components
    pairs = _match(fitted, reference)
    keeps_number = pairs.in_reference < k
    order = np.full(k, -1)
    order[pairs.in_reference[keeps_number]] = pairs.in_model[keeps_number]
    order[order < 0] = np.setdiff1d(np.arange(k), order)
    new_numbers = np.argsort(order)[pairs.in_model]
    is_same = pairs.overlaps >= _MIN_OVERLAP_OF_COUNTERPARTS
    overlap = np.zeros(k)
    overlap[new_numbers[is_same]] = pairs.overlaps[is_same]
    vanished = np.setdiff1d(np.arange(reference.n_components), pairs.in_reference[is_same])
    lost = is_same & ~keeps_number
    renumbered = zip(pairs.in_reference[lost].tolist(), new_numbers[lost].tolist(), strict=True)
    return Alignment(
        order=order,
        overlap=overlap,
        moved=np.flatnonzero((overlap > 0) & (overlap < _MIN_OVERLAP_IF_UNMOVED)).tolist(),
        new=np.flatnonzero(overlap == 0).tolist(),
        vanished=vanished.tolist(),
        renumbered=dict(renumbered),
        columns=columns,
    )


def reorder_components(fitted: FittedModel, order: Array) -> FittedModel:
    """Return the model whose component i is this one's `order[i]`. Any noise stays the last."""
    whole_order = _with_noise_last(order, fitted.model.n_components)
    weights = fitted.model.weights[whole_order]
    model = replace(fitted.model, params=_reorder_params(fitted, order), weights=weights)
    names = fitted.component_names
    online = fitted.online
    columns = fitted.baseline.columns
    return replace(
        fitted,
        model=model,
        density=density_of(model),
        component_names=tuple(names[k] for k in order) if names else (),
        record=fitted.record and _reorder_record(fitted.record, order),
        online=online and replace(online, stats=_reorder_statistics(online.stats, order)),
        baseline=replace(fitted.baseline, columns=columns and columns.take_components(whole_order)),
    )


def _match(first: FittedModel, second: FittedModel) -> _Pairs:
    """Pair the components whose rows each model gives to the other's component.

    A pair's overlap is twice the chance that a row of one is likelier under the other than a row of
    its own: 1 for equal components, and 0.3 for normals two standard deviations apart.
    """
    k = max(first.n_components, second.n_components)
    d = max(first.n_columns, second.n_columns)
    n = max(min(_MAX_CELLS // (k * max(k, d)), _MAX_ROWS), _MIN_ROWS)
    # More than the fewest rows are drawn only where they cost little.
    with np.errstate(all="ignore"), pass_cache({}), host_backend_for(_MIN_ROWS * k, d, k):
        first_rows = _rows_of_each_component(first, n)
        second_rows = _rows_of_each_component(second, n)
        if first_rows is None or second_rows is None:
            return _match_by_parameters(first, second)
        forward = _confusion(first_rows, second)
        backward = _confusion(second_rows, first).T
        # Cubes keep two sure pairs from being traded for three doubtful ones. The sum breaks ties.
        agreement = (forward * backward) ** 1.5 + 1e-6 * (forward + backward)
        in_first, in_second = linear_sum_assignment(agreement, maximize=True)
        overlaps = [
            min(
                _overlap(first_rows[i], second_rows[j], fitted=second, component=j),
                _overlap(second_rows[j], first_rows[i], fitted=first, component=i),
            )
            for i, j in zip(in_first, in_second, strict=True)
        ]
    return _Pairs(in_first, in_second, np.array(overlaps))


def _rows_of_each_component(fitted: FittedModel, n: int) -> Array | None:
    """Draw rows in the input's units, (K, n, d), or return None if the family cannot `sample`."""
    k = fitted.n_components
    rows = draw_from_components(fitted.model, np.arange(k).repeat(n))
    return (
        None
        if rows is None
        else inverse_transform_rows(fitted.inputs.steps, rows).reshape(k, n, -1)
    )


def _log_densities(fitted: FittedModel, rows: Array) -> Array:
    """Return finite log-densities of rows in the input's units under each component, (n, K)."""
    model = fitted.model
    logs = model.family.log_density(model.params, transform_rows(fitted.inputs.steps, rows))
    return np.nan_to_num(logs[:, : fitted.n_components], nan=-1e300, neginf=-1e300)


def _confusion(groups: Array, fitted: FittedModel) -> Array:
    """Return the share of each group of rows, (groups, n, d), that each component takes."""
    temperature = fitted.model.temperature
    return np.array(
        [softmax(_log_densities(fitted, rows), temperature)[1].mean(axis=0) for rows in groups]
    )


def _overlap(other_rows: Array, its_rows: Array, *, fitted: FittedModel, component: int) -> float:
    """Return twice the chance that a component finds another's row likelier than one of its own."""
    logs = _log_densities(fitted, np.vstack([other_rows, its_rows]))[:, component]
    others = logs[: len(other_rows)]
    usual = np.sort(logs[len(other_rows) :])
    twice_rank = usual.searchsorted(others, "left") + usual.searchsorted(others, "right")
    return min(float(twice_rank.mean()) / len(usual), 1.0)


def _match_by_parameters(first: FittedModel, second: FittedModel) -> _Pairs:
    """Pair the components whose standardised parameters are nearest, for want of any rows.

    A pair's overlap falls to 0 as the next nearest component gets as near.
    """
    if column_roles(first.model.family) != column_roles(second.model.family):
        raise ArgumentError(
            "The two families use the columns in different ways, so their parameters cannot be "
            "compared. Name the same columns in both, in the same order."
        )
    first_values = _parameter_matrix(first)
    second_values = _parameter_matrix(second)
    is_preprocessed = first.inputs.steps or second.inputs.steps
    if first_values.shape[1] != second_values.shape[1] or is_preprocessed:
        raise ArgumentError(
            "These models cannot draw rows, so they must be aligned by their parameters. That "
            "needs the same family in both, and no preprocessing. Give the family a `sample` "
            "method."
        )
    both = np.vstack([first_values, second_values]).clip(-1e100, 1e100)
    both /= np.where(both.std(axis=0) > 0, both.std(axis=0), 1.0)
    distances = cdist(both[: first.n_components], both[first.n_components :])
    in_first, in_second = linear_sum_assignment(distances)
    paired = distances[in_first, in_second]
    distances[in_first, in_second] = np.inf
    next_nearest = np.minimum(distances.min(axis=1)[in_first], distances.min(axis=0)[in_second])
    return _Pairs(in_first, in_second, (1 - paired / np.maximum(next_nearest, 1e-300)).clip(0, 1))


def _parameter_matrix(fitted: FittedModel) -> Array:
    """Return each component's parameters as one row, (K, p)."""
    arrays = []
    for field in _per_component_fields(fitted).values() or [fitted.model.params]:
        arrays += field if isinstance(field, list) else [field]
    return np.hstack([np.reshape(array, (fitted.n_components, -1)) for array in arrays])


def _per_component_fields(fitted: FittedModel) -> dict[str, Any]:
    """Return the fields that have an entry for each component, unlike a tied covariance."""
    family = fitted.model.family
    k = fitted.n_components
    shapes = family.shapes(k, fitted.n_columns)
    with_one_more = family.shapes(k + 1, fitted.n_columns)
    return {
        name: value
        for name, value in fields_of(family, fitted.model.params).items()
        if (shapes[name] != with_one_more[name] if name in shapes else np.shape(value)[:1] == (k,))
    }


def _reorder_params(fitted: FittedModel, order: Array) -> Any:
    """Return the family's parameters with the components in this order."""
    family, params = fitted.model.family, fitted.model.params
    fields = {
        name: [array[order] for array in value] if isinstance(value, list) else value[order]
        for name, value in _per_component_fields(fitted).items()
    }
    if not fields:
        return params[order]
    return with_fields(family, params, fields)


def _reorder_statistics(stats: Any, order: Array) -> Any:
    """Return sufficient statistics with the components in this order."""
    if isinstance(stats, Joined):
        return Joined.of([_reorder_statistics(part, order) for part in stats.parts])
    return stats.take(_with_noise_last(order, len(stats.count)))


def _reorder_record(record: TrainingRecord, order: Array) -> TrainingRecord:
    """Return the record with its counts, labels and findings following the new order."""
    if record.findings:
        record = replace(record, findings=[renumber(text, order) for text in record.findings])
    if record.counts is not None:
        record = replace(record, counts=record.counts[order])
    if record.labels is not None:
        new_numbers = np.append(np.argsort(order), -1)  # so that the label −1 stays −1
        record = replace(record, labels=to_device_of(record.labels, new_numbers)[record.labels])
    return record


def _with_noise_last(order: Array, n_components: int) -> Array:
    """Extend an order of the regular components to all `n_components`."""
    return np.append(order, np.arange(len(order), n_components))
