"""Turn a model and its reference into two models of the same columns, which can be compared."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskem.core.columns.levels import level_code
from daskem.engine.blocks import translate_values
from daskem.errors import ArgumentError
from daskem.families.capabilities import column_roles
from daskem.families.continuous.von_mises_fisher import VonMisesFisher
from daskem.families.elliptical.cosine_kmeans import CosineKMeansFamily
from daskem.families.elliptical.gaussian import Gaussian
from daskem.families.regression.family import Regression
from daskem.kernels.arrays import Array
from daskem.model.anomaly import draw_from_components
from daskem.model.columns.sample import InputModel
from daskem.model.columns.summary import ColumnSummary, Features, ratio
from daskem.model.fitted import FittedModel, ModelInputs
from daskem.model.implied_summary import implied_summary
from daskem.model.mixture import Model
from daskem.model.weight_rules import Free
from daskem.preprocessing import Normalize, Step, inverse_transform_rows
from daskem.workflows.align.shared_columns import SharedColumns, shared_levels
from daskem.workflows.tables.matching import input_levels

_MIN_MEASURED_SIZE = 20  # the mean of fewer sampled rows is less exact than the parameters' own
# Added to each variance, as a share of the feature's whole variance. Without it a column that is
# constant in one component would set that apart from its counterpart with one other value.
_VARIANCE_FLOOR = 1e-3


def comparable_models(
    fitted: FittedModel, reference: FittedModel, shared: SharedColumns
) -> tuple[FittedModel, FittedModel]:
    """Return stand-ins for a model and its reference that take the same rows.

    They are the two models with their other columns marginalized out, where their families and
    steps allow that. Otherwise they are diagonal Gaussians with the moments of the shared columns.
    """
    families = fitted.model.family, reference.model.family
    if all(isinstance(family, Regression) for family in families):
        return _regressions(fitted, reference, shared)
    codes = _level_codes(fitted, reference, shared)
    has_same_layout = shared.are_all and shared.in_model == shared.in_reference and not codes
    if has_same_layout or any(map(column_roles, families)):
        return fitted, reference
    ours = _Translation(shared.in_model, fitted.inputs.n_columns, codes={})
    theirs = _Translation(shared.in_reference, reference.inputs.n_columns, codes)
    if _can_translate(fitted, ours) and _can_translate(reference, theirs):
        return _after(ours, fitted), _after(theirs, reference)
    return _diagonal_gaussians(fitted, reference, shared)


@dataclass(frozen=True)
class _Translation(Step):
    """Turns rows of the shared columns into those of one model, whose other values are missing."""

    positions: list[int]  # of each shared column among that model's
    n_columns: int  # of that model
    #: For each of its categorical columns: its own code for each shared level whose code differs.
    codes: Mapping[int, Mapping[float, float]]

    def apply(self, rows: Array) -> Array:
        """Return rows of the shared columns in the model's layout, with its level codes."""
        translated = np.full((len(rows), self.n_columns), np.nan)
        translated[:, self.positions] = rows
        for j, codes in self.codes.items():
            translated[:, j] = translate_values(translated[:, j], codes)
        return translated

    def undo(self, rows: Array) -> Array:
        """Return the shared columns of the model's rows, with the shared level codes."""
        rows = rows.copy()
        for j, codes in self.codes.items():
            rows[:, j] = translate_values(rows[:, j], {new: old for old, new in codes.items()})
        return rows[:, self.positions]


def _after(translation: _Translation, fitted: FittedModel) -> FittedModel:
    """Return a model with a translation as its first step."""
    steps = (translation, *fitted.inputs.steps)
    return replace(fitted, inputs=replace(fitted.inputs, steps=steps))


def _level_codes(
    fitted: FittedModel, reference: FittedModel, shared: SharedColumns
) -> dict[int, dict[float, float]]:
    """Return the reference's code for each level that the model spells otherwise, by its column."""
    our_levels, their_levels = input_levels(fitted), input_levels(reference)
    codes: dict[int, dict[float, float]] = {}
    for our_column, their_column in shared.pairs:
        ours, theirs = our_levels.get(our_column, ()), their_levels.get(their_column, ())
        for i, j in shared_levels(ours, theirs):
            if ours[i] != theirs[j]:
                codes.setdefault(their_column, {})[level_code(ours[i])] = level_code(theirs[j])
    return codes


def _can_translate(fitted: FittedModel, translation: _Translation) -> bool:
    """Return whether a model can draw rows, and takes them back with only the shared columns."""
    model, steps = fitted.model, fitted.inputs.steps
    rows = draw_from_components(model, np.arange(fitted.n_components))
    if rows is None:
        return False
    if len(translation.positions) == translation.n_columns:
        return True
    if fitted.density is None:  # the one variance of k-means depends on all of its columns
        return False
    shared_part = translation.undo(inverse_transform_rows(steps, rows))
    return InputModel(model, steps).accepts(translation.apply(shared_part))


def _regressions(
    fitted: FittedModel, reference: FittedModel, shared: SharedColumns
) -> tuple[FittedModel, FittedModel]:
    """Return two regressions on the terms that they share, in the same order."""
    as_ours = dict(zip(shared.in_reference, shared.in_model, strict=True))
    our_response, *our_terms = _columns_and_levels(fitted)
    their_response, *their_terms = [
        (as_ours.get(j, -1), level) for j, level in _columns_and_levels(reference)
    ]
    common = [term for term in our_terms if term in their_terms]
    return (
        _regression_on(fitted, our_response[0], list(map(our_terms.index, common))),
        _regression_on(reference, their_response[0], list(map(their_terms.index, common))),
    )


def _columns_and_levels(fitted: FittedModel) -> list[tuple[int, Any]]:
    """Return the position of a regression's response, and then each term's with its level."""
    roles = fitted.column_roles
    assert roles is not None
    predictors, design = roles.roles["predictors"], roles.designs["predictors"]
    return [(roles.values[0], None), *((predictors[j], level) for j, level in design.term_levels)]


def _regression_on(fitted: FittedModel, response: int, kept: list[int]) -> FittedModel:
    """Return a regression on the `kept` terms, with each other one held at its mean."""
    family, params = fitted.model.regular_family, fitted.model.params
    held = np.delete(params.coefficients * family.design.means, kept, axis=1).sum(axis=1)
    params = replace(
        params, intercepts=params.intercepts + held, coefficients=params.coefficients[:, kept]
    )
    family = Regression(f"{response}", [f"term {i}" for i in range(len(kept))], family.distribution)
    inputs = ModelInputs(1 + len(kept), labels=(family.response, *family.predictors))
    return replace(fitted, model=replace(fitted.model, family=family, params=params), inputs=inputs)


def _diagonal_gaussians(
    fitted: FittedModel, reference: FittedModel, shared: SharedColumns
) -> tuple[FittedModel, FittedModel]:
    """Return Gaussians with the two models' means and variances in the features that they share."""
    our_features, their_features = _shared_features(_features(fitted), _features(reference), shared)
    summaries = [
        _summary(fitted).take_features(our_features),
        _summary(reference).take_features(their_features),
    ]
    if _ignores_lengths(fitted) or _ignores_lengths(reference):
        summaries = list(map(_at_unit_length, summaries))
    within = np.maximum(*(summary.shares @ summary.variances for summary in summaries))
    overall = np.maximum(*(summary.marginal().variances[0] for summary in summaries))
    floors = np.where(overall > 0, _VARIANCE_FLOOR * overall, 1.0)
    family = Gaussian("diag")
    stand_ins = []
    for summary in summaries:
        is_measured = (summary.sizes >= _MIN_MEASURED_SIZE) & (not summary.is_approximate)
        variances = np.where(is_measured[:, None], summary.variances, within) + floors
        model = Model(family, family.make_params(summary.means, variances), Free(), summary.shares)
        stand_ins.append(FittedModel(model, density=model, inputs=ModelInputs(len(floors))))
    return stand_ins[0], stand_ins[1]


def _ignores_lengths(fitted: FittedModel) -> bool:
    """Return whether a model sees only the direction of each of the user's rows."""
    if steps := fitted.inputs.steps:
        return isinstance(steps[0], Normalize)
    return isinstance(fitted.model.family, CosineKMeansFamily | VonMisesFisher)


def _at_unit_length(summary: ColumnSummary) -> ColumnSummary:
    """Return a summary in which each component's rows have a mean squared length of 1.

    Rows that were normalized together with other columns have another length in the shared ones.
    """
    squared_lengths = (summary.means**2 + summary.variances).sum(axis=1, keepdims=True)
    return replace(
        summary,
        means=ratio(summary.means, np.sqrt(squared_lengths)),
        variances=ratio(summary.variances, squared_lengths),
    )


def _features(fitted: FittedModel) -> Features:
    """Return the features of a model's input columns."""
    return InputModel(fitted.model, fitted.inputs.steps).features(fitted.inputs.n_columns)


def _shared_features(
    ours: Features, theirs: Features, shared: SharedColumns
) -> tuple[list[int], list[int]]:
    """Return where each of two models has the numeric columns and the levels that both have."""
    pairs = []
    for i, j in shared.pairs:
        offsets = shared_levels(ours.levels.get(i, ()), theirs.levels.get(j, ()))
        if i not in ours.levels and j not in theirs.levels:
            offsets = [(0, 0)]
        pairs += [(ours.firsts[i] + first, theirs.firsts[j] + second) for first, second in offsets]
    if not pairs:
        raise ArgumentError(
            "The columns of the same name share no level, or hold levels in only one of the two "
            "models. Fit both to tables that share a column of numbers, or some levels."
        )
    return [first for first, _ in pairs], [second for _, second in pairs]


def _summary(fitted: FittedModel) -> ColumnSummary:
    """Return the summary of a model's regular components. Small ones have their implied means."""
    measured, implied = fitted.baseline.columns, implied_summary(fitted)
    summary = measured or implied
    if summary is None:
        raise ArgumentError(
            "The two models have different columns, and one of them holds no summary of its "
            "columns to match them by. First call that model's calibrate method with some of its "
            "rows."
        )
    if implied is not None:
        is_measured = summary.sizes[:, None] >= _MIN_MEASURED_SIZE
        summary = replace(summary, means=np.where(is_measured, summary.means, implied.means))
    return summary.take_components(np.arange(fitted.n_components))
