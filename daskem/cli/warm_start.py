"""`fit --init`: go on from a saved model, under flags that must not contradict it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from daskem.cli.data import Features
from daskem.cli.estimator_builder import FLAG_BY_ARGUMENT, build_estimator
from daskem.cli.family_choices import (
    COVARIATE,
    GROUPS,
    FamilyChoice,
    normalize_flags,
    parse_choices,
)
from daskem.cli.options import ModelOptions, split_names
from daskem.cli.role_columns import (
    LISTS_OF_COLUMNS,
    categorical_covariates,
    covariates_of,
    groups_of,
    is_among,
    names_in,
)
from daskem.core.columns.schema import Schema
from daskem.errors import ArgumentError
from daskem.estimators import Mixture
from daskem.estimators.base import fitted_model
from daskem.families import Censored, capabilities
from daskem.storage.custom import families_in

#: The flags that say how to fit and not what, and so may differ from those of the model.
_ADJUSTABLE_FLAGS = {
    "seed",
    "n_init",
    "max_iter",
    "tol",
    "search",
    "accelerate",
    "cache",
    "missing",
    "device",
}
_LISTS = {*LISTS_OF_COLUMNS, "covariates"}
_SINGLE_COLUMNS = {"observed", "offset", "groups"}


def prepare_warm_start(
    estimator: Any, table: Features, *, options: ModelOptions, device: str | None
) -> Any:
    """Set a loaded estimator to go on with a table. Raise if the flags describe another model."""
    flags = normalize_flags(vars(options) | {"family": None, "spec": None, "device": device})
    choices = parse_choices(options) if options.family or options.spec else []
    model_flags = [(flag, flags[flag]) for flag in flags if flag not in _ADJUSTABLE_FLAGS]
    for choice in choices:
        if choice.name not in (COVARIATE, GROUPS):
            model_flags += choice.settings.items()
    if any(choice.name == COVARIATE for choice in choices):
        model_flags = [(flag, value) for flag, value in model_flags if flag != "covariates"]
        model_flags.append(("covariates", covariates_of(choices, flags)))
    model_flags += [("groups", name) for name in groups_of(choices, {})]
    model_flags += [("categorical", [name]) for name in categorical_covariates(choices, {})]
    _check_flags(estimator, model_flags)
    if choices:
        _check_families(estimator, choices, table)
    argument_by_flag = {flag: name for name, flag in FLAG_BY_ARGUMENT.items()}
    adjusted = flags.keys() & _ADJUSTABLE_FLAGS
    changes = {argument_by_flag.get(flag, flag): flags[flag] for flag in adjusted}
    return estimator.set_params(**changes, warm_start=True)


def _check_flags(estimator: Any, flags: Iterable[tuple[str, Any]]) -> None:
    """Raise for a flag whose value neither the estimator nor any of its families has."""
    saved_flags = _saved_flags(estimator)
    for flag, value in flags:
        saved = saved_flags.get(flag, [None])
        if flag in _LISTS:
            value, saved = split_names(names_in(value)), [list(map(str, x or ())) for x in saved]
        if not any(_agrees(flag, value, each) for each in saved):
            raise _conflict(f"{saved[0]!r} for --{flag.replace('_', '-')}", repr(value))


def _agrees(flag: str, value: Any, saved: Any) -> bool:
    """Return whether a flag's value is a saved one. Columns may have any letter case or order."""
    if flag in _LISTS:
        is_subset = all(is_among(name, saved) for name in value)
        return is_subset and (flag == "categorical" or len(value) == len(saved))
    if flag in _SINGLE_COLUMNS:
        return saved is not None and is_among(str(value), [saved])
    return bool(saved == (True if flag == "trials_column" else value))


def _saved_flags(estimator: Any) -> dict[str, list[Any]]:
    """Return the values that each flag would have had, in the estimator and in its families.

    For `prior` and `trials_column`, the value only says whether there is one.
    """
    saved = defaultdict[str, list[Any]](list)
    all_families = families_in([estimator.family] if isinstance(estimator, Mixture) else [])
    for settings in (estimator.get_params(deep=False), *map(vars, all_families)):
        for name, value in settings.items():
            if name in ("prior", "trials_column"):
                value = value is not None
            saved[FLAG_BY_ARGUMENT.get(name, name)].append(value)
    roles = fitted_model(estimator).column_roles
    designs = roles.designs.values() if roles else ()
    saved["categorical"] = [[design.names[j] for design in designs for j in design.known_levels]]
    for step in getattr(estimator, "preprocess_", ()):
        saved[type(step).__name__.lower()] = [getattr(step, "n_components", True)]
    return saved


def _check_families(estimator: Any, choices: Sequence[FamilyChoice], table: Features) -> None:
    """Raise unless the choices give each column the kind of family that the estimator gives it."""
    without_settings = [replace(choice, settings={}) for choice in choices]
    required: dict[str, Any] = {"trials": 1} if any(c.name == "binomial" for c in choices) else {}
    if isinstance(family := getattr(estimator, "family", None), Censored):
        required["observed"] = str(family.observed)
    covariates = list(map(str, getattr(estimator, "covariates", None) or ()))
    groups = [] if getattr(estimator, "groups", None) is None else [str(estimator.groups)]
    without_settings = [x for x in without_settings if x.name not in (COVARIATE, GROUPS)]
    without_settings += [FamilyChoice(COVARIATE, covariates), FamilyChoice(GROUPS, groups)]
    chosen = build_estimator(without_settings, table, n_components=1, flags=required)
    modelled = [name for name in table.columns if name not in (*covariates, *groups)]
    given, saved = _describe_kind(chosen, modelled), _describe_kind(estimator, modelled)
    if given != saved:
        raise _conflict(saved, given)


def _describe_kind(model: Any, names: Sequence[str]) -> str:
    """Return the kind of an estimator or a family, such as "Gaussian:a,b and Poisson:c"."""
    if isinstance(model, Mixture):
        return _describe_kind(model.family, names)
    kind = type(model).__name__.removesuffix("Mixture")
    composition = capabilities.composition(model)
    if composition is None:
        return kind
    members = [_describe_kind(member, names) for member in composition.members.values()]
    if composition.columns is None:
        return kind + members[-1]  # a wrapper, such as "HurdleGamma"
    schema = Schema(tuple(names))
    groups = [",".join(names[schema.find(c)] for c in columns) for columns in composition.columns]
    return " and ".join(sorted(map("{}:{}".format, members, groups)))


def _conflict(saved: str, given: str) -> ArgumentError:
    """Return the error for flags that contradict the saved model."""
    return ArgumentError(
        f"The model given to --init has {saved}, but the flags give {given}. Leave those flags "
        "out, or use --align-to in place of --init."
    )
