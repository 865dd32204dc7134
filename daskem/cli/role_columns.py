"""The columns that a command reads for a role, such as predictors, and gives to no family."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from daskem.cli.family_choices import COVARIATE, GROUPS, FamilyChoice
from daskem.cli.options import split_names
from daskem.errors import ArgumentError, format_list

#: The flags, and settings of a spec file, that list columns of a regression.
LISTS_OF_COLUMNS = "predictors", "shared", "categorical"
#: Those that name one.
SINGLE_COLUMNS = "offset", "trials_column"


def names_in(value: Any) -> list[str]:
    """Return the columns that a flag lists with commas, or a spec file as a list or as one text."""
    if isinstance(value, list):
        return [str(name).strip() for name in value]
    return split_names(None if value is None else str(value))


def covariates_of(choices: Sequence[FamilyChoice], flags: Mapping[str, Any]) -> list[str]:
    """Return the columns of --covariates, and those that a spec file calls covariates."""
    in_spec = [name for each in choices if each.name == COVARIATE for name in each.columns or ()]
    return list(dict.fromkeys([*split_names(flags.get("covariates")), *in_spec]))


def groups_of(choices: Sequence[FamilyChoice], flags: Mapping[str, Any]) -> list[str]:
    """Return the one column that --groups or a spec file gives for the groups, or else none."""
    names = [name for each in choices if each.name == GROUPS for name in each.columns or ()]
    names = list(dict.fromkeys([*names, *filter(None, [flags.get("groups")])]))
    if len(names) > 1:
        raise ArgumentError(
            f"Only one column can define the groups, but got {format_list(names)}. Combine them "
            "into one column."
        )
    return names


def categorical_covariates(choices: Sequence[FamilyChoice], flags: Mapping[str, Any]) -> list[str]:
    """Return the covariates that --categorical, or a spec file, says have numbers for levels."""
    named = split_names(flags.get("categorical"))
    for choice in choices:
        if choice.name == COVARIATE and choice.settings.get("categorical"):
            named += choice.columns or ()
        elif choice.name == "regression":
            named += names_in(choice.settings.get("categorical"))
    return [name for name in covariates_of(choices, flags) if is_among(name, named)]


def is_among(name: str, names: Iterable[Any]) -> bool:
    """Return whether some names have this one in any letter case, as a file's columns are found."""
    return name.casefold() in (str(each).casefold() for each in names)


def regression_settings(choice: FamilyChoice, flags: Mapping[str, Any]) -> dict[str, Any]:
    """Return the columns that the flags and a choice's own settings give to a regression."""
    if len(choice.columns or ()) != 1:
        raise ArgumentError("Name one response, as in --family regression:y --predictors a,b.")
    settings: dict[str, Any] = {name: split_names(flags.get(name)) for name in LISTS_OF_COLUMNS}
    settings |= {
        name: names_in(choice.settings[name]) for name in settings if name in choice.settings
    }
    given = {**flags, **choice.settings}
    return settings | {name: str(given[name]) for name in SINGLE_COLUMNS if given.get(name)}


def observed_of(choices: Sequence[FamilyChoice], flags: Mapping[str, Any]) -> list[str]:
    """Return the column that marks the events among censored times, or else none."""
    given = [choice.settings.get("observed") for choice in choices] + [flags.get("observed")]
    return [str(name) for name in given if name is not None][:1]


def role_choices(choices: Sequence[FamilyChoice], flags: Mapping[str, Any]) -> list[FamilyChoice]:
    """Return a choice for each set of columns that has a role, so that they are read as well."""
    with_levels, numeric = covariates_of(choices, flags), observed_of(choices, flags)
    for choice in choices:
        if choice.name == "regression":
            settings = regression_settings(choice, flags)
            with_levels += settings["predictors"]
            numeric += [settings[name] for name in SINGLE_COLUMNS if name in settings]
    roles = (
        FamilyChoice(COVARIATE, with_levels),
        FamilyChoice("offset", numeric),
        FamilyChoice(GROUPS, groups_of(choices, flags)),
    )
    return [choice for choice in roles if choice.columns]
