"""Choose the variables of a cube as a command's flags say, and report which are used."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from daskem.cli.options import ReadOptions, split_names
from daskem.cli.outcomes import Outcome
from daskem.errors import ArgumentError, format_list
from daskem.inputs import identifiers
from daskem.inputs.cubes.cube import Cube
from daskem.inputs.cubes.layout import (
    Layout,
    check_variables,
    column_names,
    find_identifier_variables,
    get_variable,
    keep_variables,
    make_layout,
)
from daskem.model.fitted import ModelInputs
from daskem.workflows.tables.matching import layout_to_match


@dataclass(frozen=True)
class CubeFeatures:
    """A cube whose variables are a model's features. Any others in use are its coordinates."""

    dataset: Any
    layout: Layout

    @cached_property
    def columns(self) -> list[str]:
        """The names of the features, such as "salt[depth=5]"."""
        return list(column_names(self.layout))

    @property
    def cube(self) -> Cube:
        """The cells, with their grid and their coordinates."""
        return Cube.of(self.dataset, self.layout, result_width=1)

    def __len__(self) -> int:
        return math.prod(self.cube.grid.shape)

    def find_columns(self, name: str) -> list[str]:
        """Return the features of the variable of this name, or else the name itself."""
        return [column for column in self.columns if _variable_of(column) == name] or [name]


def choose_variables(dataset: Any, options: ReadOptions) -> list[str]:
    """Return the variables in --columns, or else all that hold data, less those in --exclude."""
    chosen = split_names(options.columns)
    excluded = split_names(options.exclude)
    check_variables(dataset, [*chosen, *excluded])
    names = [name for name in dict.fromkeys(chosen or dataset.data_vars) if name not in excluded]
    if not names:
        raise ArgumentError("No variable is chosen. Name at least one.")
    return names


def find_unfit_variables(dataset: Any, options: ReadOptions) -> dict[str, str]:
    """Return why a fit leaves out some variables of a cube, unless it is told to take them."""
    feature_dims = split_names(options.feature_dims)
    reasons = {}
    for name, variable in dataset.items():
        if variable.dtype.kind not in "biuf":
            reasons[name] = "no numbers"
        elif set(variable.dims) <= set(feature_dims):
            reasons[name] = "the same for all cells"
    if len(reasons) < len(dataset):
        layout = make_layout(dataset, feature_dims, reserved=reasons)
        reasons |= dict.fromkeys(find_identifier_variables(dataset, layout), identifiers.REASON)
    return reasons


def cube_to_fit(
    dataset: Any,
    options: ReadOptions,
    outcome: Outcome,
    *,
    family_columns: Sequence[Sequence[str] | None],
    reserved: Sequence[str],
) -> CubeFeatures:
    """Choose the variables that the families name, and the rest if a family takes the rest.

    `family_columns` has each family's list, or None. The `reserved` variables have another use.
    """
    named = [_variable_of(column) for columns in family_columns for column in columns or ()]
    check_variables(dataset, [*named, *reserved])
    names = [name for name in choose_variables(dataset, options) if name not in reserved]
    reasons = {}
    if not options.columns:
        candidates = keep_variables(dataset, named if all(family_columns) else names)
        reasons = find_unfit_variables(candidates, options)
        names = [name for name in candidates if name in named or name not in reasons]
    X = _with_features(dataset, names, reserved)
    features = CubeFeatures(X, make_layout(X, split_names(options.feature_dims), reserved=()))
    _report_variables(dataset, features, outcome, reasons=reasons)
    return features


def cube_to_match(
    dataset: Any,
    options: ReadOptions,
    outcome: Outcome,
    *,
    inputs: ModelInputs,
    reserved: Sequence[str],
) -> CubeFeatures:
    """Choose a model's variables of a cube. The `reserved` ones have another use, such as keys."""
    reserved = [name for name in reserved if name not in dataset.dims]
    check_variables(dataset, reserved)
    feature_dims = None if options.feature_dims is None else split_names(options.feature_dims)
    own_names = {name for name, _ in inputs.layout["variables"]} if inputs.layout else set()
    others = set(reserved) - own_names - set(inputs.labels)
    offered = [name for name in choose_variables(dataset, options) if name not in others]
    X = keep_variables(dataset, offered)
    layout = layout_to_match(X, inputs, feature_dims=feature_dims, roles={})
    assert layout is not None  # as for any Dataset
    model_dims = [dim for dim, _ in layout["coords"]]
    if feature_dims is not None and sorted(feature_dims) != sorted(model_dims):
        raise ArgumentError(
            "--feature-dims differs from the model, which has its features along "
            f"{format_list(model_dims) or 'no dimension'}. Leave --feature-dims out."
        )
    names = [get_variable(X, name).name for name, _ in layout["variables"]]
    features = CubeFeatures(_with_features(dataset, names, reserved), layout)
    _report_variables(dataset, features, outcome, reasons={})
    return features


def cube_to_copy(
    dataset: Any, options: ReadOptions, outcome: Outcome, *, keys: Sequence[str]
) -> CubeFeatures:
    """Choose the variables of a cube that the flags leave in, of any type, and the `keys`."""
    check_variables(dataset, [key for key in keys if key not in dataset.dims])
    names = [
        *choose_variables(dataset, options),
        *(key for key in keys if key in dataset.data_vars),
    ]
    X = keep_variables(dataset, list(dict.fromkeys(names)))
    features = CubeFeatures(X, make_layout(X, split_names(options.feature_dims), reserved=()))
    _report_variables(dataset, features, outcome, reasons={})
    return features


def _report_variables(
    dataset: Any, used: CubeFeatures, outcome: Outcome, *, reasons: Mapping[str, str]
) -> None:
    """Report the features in use, and warn of the variables that daskem had `reasons` to omit."""
    left_out = [name for name in dataset.data_vars if name not in used.dataset.variables]
    if described := [f"{name!r} ({reasons[name]})" for name in left_out if name in reasons]:
        outcome.warn(f"Leaving out {format_list(described, str)}.")
    outcome.report |= {"columns": used.columns, "left_out": left_out}


def _with_features(dataset: Any, names: Sequence[str], reserved: Iterable[str]) -> Any:
    """Return a cube with these variables as its data, and the `reserved` ones as coordinates."""
    return keep_variables(dataset.set_coords(list(reserved)), names)


def _variable_of(column: str) -> str:
    """Return the variable in the name of a feature, such as "salt" for "salt[depth=5]"."""
    return column.partition("[")[0]
