"""The drift of the values in each column: a table of their shifts, and what is reported of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from daskem.errors import format_list
from daskem.kernels.arrays import Array
from daskem.model.columns.attribution import attribute_shifts
from daskem.model.columns.sample import ColumnSample
from daskem.model.columns.shifts import Shifts
from daskem.model.columns.summary import Features
from daskem.model.fitted import FittedModel
from daskem.model.implied_summary import implied_summary

# One component must shift by this many times the limit. Where a model is a little wrong, a change
# of the weights alone moves the rows that a small component gets.
_COMPONENT_LIMIT_FACTOR = 2
_MAX_REASONS = 5  # columns that get a sentence of their own


@dataclass(frozen=True)
class ColumnFindings:
    """What one kind of comparison found in the columns."""

    table: pd.DataFrame  # with a row for each column, by position
    drifted: list[int]  # the positions of the columns that have drifted, the worst first
    reasons: list[str]


@dataclass(frozen=True)
class _Alarms:
    """Which features, (m,), have changed by more than the limit and than chance, in each way."""

    overall: Array
    in_component: Array
    spread: Array
    was_constant: Array  # and so has no deviation to measure a change in


def compare_values(
    fitted: FittedModel,
    sample: ColumnSample,
    *,
    names: Sequence[Any],
    limit: float,
    less_complete: Sequence[int],
) -> ColumnFindings:
    """Compare the values in a sample's columns with the training's. Reasons use the `names`.

    In the columns `less_complete`, missing or invalid values have risen. That already explains
    any change in their levels' shares.
    """
    baseline = fitted.baseline.columns or implied_summary(fitted)
    if baseline is None:
        unknown = dict.fromkeys(("shift", "spread", "component_shift"), np.nan)
        table = pd.DataFrame(unknown | {"component": -1, "level": None}, range(len(names)))
        return ColumnFindings(table, drifted=[], reasons=[])
    shifts = attribute_shifts(sample, baseline)
    is_far = shifts.by_component.exceeds(_COMPONENT_LIMIT_FACTOR * limit)
    alarms = _Alarms(
        overall=shifts.overall.exceeds(limit),
        in_component=is_far.max(axis=0),
        spread=shifts.spread.exceeds(limit),
        was_constant=shifts.was_constant,
    )
    explained = [column for column in less_complete if column in sample.features.levels]
    has_drifted = alarms.overall | alarms.in_component | alarms.spread
    has_drifted &= ~np.isin(sample.features.columns, explained)
    chosen = _telling_features(sample.features, shifts, has_drifted)
    table = _shift_table(sample.features, shifts, chosen=chosen, is_far=is_far)

    drifted = np.flatnonzero(has_drifted[chosen])
    drifted = drifted[np.argsort(-_severities(shifts)[chosen[drifted]], kind="stable")].tolist()
    reasons = [
        _reason(names[column], table.iloc[column], alarms, feature=chosen[column])
        for column in drifted[:_MAX_REASONS]
    ]
    if others := [names[column] for column in drifted[_MAX_REASONS:]]:
        reasons.append(
            f"Further columns have changed, {len(others):,} in all: {format_list(others)}."
        )
    return ColumnFindings(table, drifted, reasons)


def _severities(shifts: Shifts) -> Array:
    """Return the size of each feature's change, (m,): its shift, or else the log of its spread."""
    within = np.sqrt((shifts.shares * shifts.by_component.size**2).sum(axis=0))
    spreads = np.where(shifts.spread.evidence > 0, np.minimum(np.abs(shifts.spread.size), 1), 0)
    return np.fmax(np.abs(shifts.overall.size), np.fmax(within, spreads))


def _telling_features(features: Features, shifts: Shifts, has_drifted: Array) -> Array:
    """Return the feature that stands for each column, (d,): of levels, the most shifted one."""
    order = np.lexsort([-np.abs(shifts.overall.size), ~has_drifted, features.columns])
    return order[features.firsts]


def _shift_table(
    features: Features, shifts: Shifts, *, chosen: Array, is_far: Array
) -> pd.DataFrame:
    """Return the figures of the chosen features, each with the component that surely moved most.

    `is_far`, (K, m), marks the components whose shift is reported as drift, which come first.
    """
    within = shifts.by_component
    components = np.lexsort([within.evidence[:, chosen], is_far[:, chosen]], axis=0)[-1]
    component_shifts = within.size[components, chosen]
    has_values = shifts.shares.sum(axis=0)[chosen] > 0
    levels = pd.Series([None] * features.n_columns, dtype=object)
    for column in features.levels:
        levels.iat[column] = features.level_of(chosen[column])
    return pd.DataFrame(
        {
            "shift": np.where(has_values, shifts.overall.size[chosen], np.nan),
            "spread": np.exp(shifts.spread.size[chosen]),
            "component_shift": np.where(has_values, component_shifts, np.nan),
            "component": np.where(has_values & ~np.isnan(component_shifts), components, -1),
            "level": levels,
        }
    )


def _reason(name: Any, figures: pd.Series, alarms: _Alarms, *, feature: int) -> str:
    """Return the sentence that says how a column has drifted, given its row of the table."""
    subject = f"Column {name!r}"
    if figures["level"] is not None:
        subject = f"The share of {figures['level']!r} in column {name!r}"
    if alarms.was_constant[feature]:
        return f"{subject} was constant within each component in training, and has changed."
    shift, component_shift = figures["shift"], figures["component_shift"]
    changes = []
    is_confined = abs(component_shift) > _COMPONENT_LIMIT_FACTOR * abs(shift)
    if alarms.in_component[feature] and (is_confined or not alarms.overall[feature]):
        where = f"in component {figures['component']}"
        changes.append(f"has shifted by {component_shift:+.3g} standard deviations {where}")
    elif alarms.overall[feature]:
        changes.append(f"has shifted by {shift:+.3g} within-cluster standard deviations")
    if alarms.spread[feature] and figures["level"] is None:
        spread = figures["spread"]
        changes.append(f"has {spread:.3g} times its spread" if spread else "is now constant")
    # A level's spread follows from its share, which changes little in deviations if it is rare.
    description = ", and ".join(changes) or f"has {'risen' if shift > 0 else 'fallen'} sharply"
    return f"{subject} {description}."
