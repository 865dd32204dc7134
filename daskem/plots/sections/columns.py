"""Each input column within each component, ranked by how well it separates the components."""

import math
from dataclasses import dataclass, replace

import numpy as np

from daskem.families import capabilities
from daskem.kernels.arrays import Array
from daskem.model.columns.sample import InputModel
from daskem.model.columns.summary import ratio
from daskem.model.fitted import FittedModel
from daskem.model.level_shares import LevelShares, level_shares
from daskem.plots.data import PlotData
from daskem.plots.style import column_label
from daskem.preprocessing import Standardize, inverse_transform_rows

_MIN_DRAWS = 1000  # from a component, which give a deviation to about 2%
_MIN_SUMMARIZED_ROWS = 2  # of a component in the training's summary; one row has no spread
_ROLE_NOUNS = {"predictors": "predictor", "covariates": "covariate", "observed": "marks an event"}
_BINARY_LEVELS = "0", "1"


@dataclass(frozen=True, kw_only=True)
class ColumnProfile:
    """The mean and variance of one column in each of S components.

    A categorical column has those of each level's indicator, whose mean is the level's share.
    """

    name: str
    role: str = ""  # such as "covariate"; empty for a column that the family models
    position: int = -1  # among the modelled columns, if it is one
    levels: tuple[str, ...] = ()
    weights: Array  # (S,), which add up to 1
    means: Array  # (S, levels), or (S, 1)
    variances: Array  # likewise, and NaN where they are not known

    @property
    def overall_means(self) -> Array:
        """The mean, or each level's share, in all components together."""
        return self.weights @ self.means

    @property
    def separation(self) -> float | None:
        """The share of the variance between the components: η², or Goodman and Kruskal's τ.

        It is None if the variance within the components is not known.
        """
        if np.isnan(self.variances).all():
            return None
        return float(ratio(self._between.sum(), self._total_variances.sum()))

    @property
    def standard_scores(self) -> Array:
        """Each mean's distance from the overall one, in overall standard deviations."""
        return ratio(self.means - self.overall_means, np.sqrt(self._total_variances))

    @property
    def is_binary(self) -> bool:
        """Whether the column holds only 0 and 1."""
        return self.levels == _BINARY_LEVELS

    def format_number(self, value: float) -> str:
        """Return a value with the decimals that show the column's spreads and differences."""
        sizes = np.median(np.sqrt(np.nan_to_num(self.variances))), np.ptp(self.means)
        largest = float(np.abs(self.means).max())
        scale = min([size for size in sizes if size > 1e-9 * largest] or [largest or 1.0])
        decimals = max(1 - math.floor(math.log10(scale)), 0)
        return f"{value:z,.{decimals}f}" if decimals < 7 and abs(value) < 1e12 else f"{value:.4g}"

    @property
    def _between(self) -> Array:
        """The variance of the components' means, which is exactly 0 if they are equal."""
        offsets = self.means - self.means[0]
        return self.weights @ (offsets - self.weights @ offsets) ** 2

    @property
    def _total_variances(self) -> Array:
        """The variance in all components together."""
        return self._between + self.weights @ np.nan_to_num(self.variances)


def column_profiles(
    fitted: FittedModel, data: PlotData | None, shown: Array
) -> list[ColumnProfile]:
    """Return the profile of each column that has one, with the most separating first.

    `data` is None for a family that models one column given others, which then has no profile.
    """
    weights = fitted.shares[shown] / fitted.shares[shown].sum()
    profiles = [] if data is None else _modelled_profiles(fitted, data, weights)
    profiles += _role_profiles(fitted, shown, weights)
    return sorted(profiles, key=lambda profile: -(profile.separation or 0))


def _modelled_profiles(fitted: FittedModel, data: PlotData, weights: Array) -> list[ColumnProfile]:
    """Return the profiles of the columns that the family models, in the input's units."""
    model, inputs = data.fitted.model, data.fitted.inputs
    means = _means(data)
    if means is None:
        return []
    variances = _variances(fitted, data, like=means)
    categorical = {} if inputs.steps else level_shares(model.regular_family, model.params)
    is_binary = np.zeros(inputs.n_columns, bool) if inputs.steps else _is_binary(data, means)
    profiles = []
    for j, name in enumerate(map(column_label, inputs.display_names)):
        profile = ColumnProfile(
            name=name, position=j, weights=weights, means=means[:, [j]], variances=variances[:, [j]]
        )
        if j in categorical:
            column = categorical[j]
            profile = _with_levels(profile, replace(column, shares=column.shares[data.shown]))
        elif j in data.levels:  # of a user's own family, whose parameters cannot be read
            continue
        elif is_binary[j]:
            profile = _as_binary(profile)
        profiles.append(profile)
    return profiles


def _means(data: PlotData) -> Array | None:
    """Return the shown components' means in the input's units, with 0 in categorical columns."""
    model, numeric = data.fitted.model, data.numeric_columns
    typical = capabilities.typical(model.family, model.params)
    if typical is None and data.draws is None:
        return None
    means = np.zeros((len(data.shown), data.n_columns))
    if typical is not None:
        means[:, numeric] = typical[data.shown][:, numeric]
    elif data.draws is not None:
        means[:, numeric] = data.draws[:, :, numeric].mean(axis=1)
    return inverse_transform_rows(data.fitted.inputs.steps, means)


def _variances(fitted: FittedModel, data: PlotData, *, like: Array) -> Array:
    """Return the shown components' variances in the input's units, from the best source.

    That is the parameters, or else rows drawn from the model. Where those are too few, or lack what
    a PCA discarded, it is the summary of the training rows.
    """
    variances = np.full(like.shape, np.nan)
    if not data.numeric_columns:
        return variances
    steps = data.fitted.inputs.steps
    scales = [step.scale for step in steps if isinstance(step, Standardize)]
    if len(scales) == len(steps) and (exact := data.exact_variances()) is not None:
        return exact * np.prod(scales, axis=0) ** 2
    summary, draws = fitted.baseline.columns, data.draws
    loses_spread = any(step.discards for step in steps)
    if summary is not None and (draws is None or draws.shape[1] < _MIN_DRAWS or loses_spread):
        firsts = InputModel(fitted.model, steps).features(fitted.inputs.n_columns).firsts
        is_known = summary.feature_sizes >= _MIN_SUMMARIZED_ROWS
        known = np.where(is_known, summary.variances, np.nan)
        return known[data.shown][:, firsts[: like.shape[1]]]
    if draws is not None and not loses_spread:
        numeric = data.numeric_columns
        drawn = [inverse_transform_rows(steps, rows[:, numeric]).var(axis=0) for rows in draws]
        variances[:, slice(None) if steps else numeric] = drawn
    return variances


def _is_binary(data: PlotData, means: Array) -> Array:
    """Return a mask of the columns in which the model allows only the values 0 and 1."""
    family = data.fitted.model.regular_family
    n_values = capabilities.outcomes(family, data.n_columns).per_column
    return (n_values == 2) & ((means >= 0) & (means <= 1)).all(axis=0)


def _role_profiles(fitted: FittedModel, shown: Array, weights: Array) -> list[ColumnProfile]:
    """Return the profiles of any predictors, covariates and events in the training rows."""
    roles, summary = fitted.column_roles, fitted.baseline.columns
    if roles is None or summary is None:
        return []
    features = InputModel(fitted.model, fitted.inputs.steps).features(fitted.inputs.n_columns)
    columns = [(role, j) for role, positions in roles.roles.items() for j in positions]
    profiles: dict[int, ColumnProfile] = {}  # a predictor may also be a covariate
    for i, (role, j) in enumerate(columns, start=len(roles.values)):
        own = summary.take_components(shown).take_features(np.flatnonzero(features.columns == i))
        if role not in _ROLE_NOUNS or j in profiles:
            continue
        is_known = own.feature_sizes > 0
        profile = ColumnProfile(
            name=column_label(fitted.inputs.display_names[j]),
            role=_ROLE_NOUNS[role],
            weights=weights * is_known[:, 0] / (weights @ is_known[:, 0] or 1),
            means=own.means,
            variances=np.where(is_known, own.variances, np.nan),
        )
        if i in features.levels:
            profile = replace(profile, levels=tuple(map(str, features.levels[i])))
        profiles[j] = _as_binary(profile) if role == "observed" else profile
    return list(profiles.values())


def _with_levels(profile: ColumnProfile, column: LevelShares) -> ColumnProfile:
    """Return a profile with the moments of some levels' indicators in place of its own."""
    shares = column.shares
    levels = tuple(map(str, column.levels))
    return replace(profile, levels=levels, means=shares, variances=shares * (1 - shares))


def _as_binary(profile: ColumnProfile) -> ColumnProfile:
    """Return the profile of a column of 0 and 1 as that of two levels."""
    shares = np.hstack([1 - profile.means, profile.means])
    return _with_levels(profile, LevelShares(_BINARY_LEVELS, shares))
