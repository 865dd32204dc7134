"""Parse `--family` or `--spec` into the families that the user wants, and choose their columns."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from daskem.cli.data import column_names
from daskem.cli.options import FAMILIES, ModelOptions, split_names
from daskem.errors import ArgumentError
from daskem.io.columns import EXCLUDED
from daskem.io.file_table import FileTable
from daskem.io.paths import FilePath

_LOWER_CASE_FLAGS = {"missing", "unseen", "device", "metric", "distribution"}
#: What a spec file gives in place of a family, for a column on which the weights depend.
COVARIATE = "covariate"
#: Likewise, for the column whose values make groups of rows.
GROUPS = "groups"
_ROLE_BY_SYNONYM = {"covariates": COVARIATE, "group": GROUPS}
_SETTINGS_BY_ROLE = {COVARIATE: {"categorical"}, GROUPS: set()}


@dataclass(frozen=True)
class FamilyChoice:
    """One `--family NAME[:COLUMNS]`, or one entry of a spec file."""

    name: str  # in lower case, without dashes
    columns: list[str] | None  # None takes those that no other choice names
    settings: Mapping[str, Any] = field(default_factory=dict)  # by flag; they override the flags

    @classmethod
    def of(cls, name: Any, columns: list[str] | None, settings: Mapping[str, Any]) -> Self:
        """Return the choice of a family, whose name may have any case and any punctuation."""
        letters = _lower_case_letters(str(name))
        letters = _ROLE_BY_SYNONYM.get(letters, letters)
        if letters not in map(_lower_case_letters, [*FAMILIES, COVARIATE, GROUPS]):
            raise ArgumentError(
                f"A family must be one of {', '.join(FAMILIES)}, but got {name!r}. A spec file may "
                f"also mark a column as {COVARIATE!r} or {GROUPS!r}."
            )
        return cls(letters, columns, settings)


def parse_choices(options: ModelOptions) -> list[FamilyChoice]:
    """Return the families that `--family` or `--spec` names, by default one Gaussian."""
    if options.spec is not None:
        if options.family:
            raise ArgumentError("Give --spec or --family, and not both.")
        return _read_spec(FilePath.of(options.spec))
    choices = []
    for text in options.family or ["gaussian"]:
        name, colon, columns = text.partition(":")
        choices.append(FamilyChoice.of(name, split_names(columns) if colon else None, {}))
    return choices


def normalize_flags(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Return the flags that are not None, with names and named values in their usual spelling."""
    given = {k.lower().replace("-", "_"): value for k, value in flags.items() if value is not None}
    for flag in given.keys() & _LOWER_CASE_FLAGS:
        given[flag] = str(given[flag]).lower()
    if "covariance" in given:
        given["covariance"] = normalize_covariance(given["covariance"])
    return given


def normalize_covariance(name: Any) -> str:
    """Return one of mclust's three-letter codes in upper case, and any other name in lower case."""
    return str(name).upper() if len(str(name)) == 3 else str(name).lower()


def choose_features(
    table: FileTable, choices: Sequence[FamilyChoice], reserved: Sequence[str]
) -> FileTable:
    """Choose the columns that the families name, and the rest if a family takes the rest.

    The `reserved` columns have another use, such as weights.
    """
    choice_by_column = {
        name: choice for choice in choices for name in column_names(table, choice.columns or ())
    }
    for column in table.all_columns:
        if column.name in choice_by_column and column.exclusion_reason == EXCLUDED:
            raise ArgumentError(
                f"Column {column.name!r} has a family, but is excluded. Remove it from the family "
                "or from --exclude."
            )
    choice_for_rest = next((choice for choice in choices if not choice.columns), None)
    if not table.chosen:
        table = table.with_exclusion_reason(choice_by_column, "")  # naming a column brings it in
        if choice_for_rest is None:
            table = table[[name for name in table.columns if name in choice_by_column]]

    def takes_text(name: str) -> bool:
        """Return whether a column goes to a categorical family, or to a design as levels."""
        choice = choice_by_column.get(name, choice_for_rest)
        if choice is not None and choice.name == COVARIATE:
            return table.find(name)[0].may_hold_levels
        return choice is not None and choice.name in ("categorical", GROUPS)

    if choice_by_column:  # a named column that does not suit is refused, and not left out
        table[list(choice_by_column)].select_features(takes_text)
    table = table.without_identifiers(takes_text, reserved, wanted=choice_by_column)
    return table.select_features(takes_text, reserved)


def _read_spec(path: FilePath) -> list[FamilyChoice]:
    """Read a TOML file in which each key has a family's name, or a table with its settings."""
    example = 'Write lines such as: visits = "poisson"'
    try:
        with path.open("rt", encoding="utf-8-sig") as file:
            text = file.read()
        entries = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        at_line = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(at_line[1]) - 1 if at_line else -1]
        raise ArgumentError(
            f"Cannot read the spec {path} ({error}). That line starts with {line[:60]!r}. {example}"
        ) from None
    except (OSError, ValueError) as error:
        raise ArgumentError(f"Cannot read the spec {path} ({error}). {example}") from None
    choices = []
    for key, entry in entries.items():
        settings = normalize_flags(entry) if isinstance(entry, dict) else {"family": entry}
        family = settings.pop("family", None)
        columns = settings.pop("columns", [key])
        if family is None or not isinstance(columns, list) or not columns:
            raise ArgumentError(
                f"{key!r} in {path} needs a family, and its columns must be a list. If a column's "
                "name contains a dot, put the name in quotes."
            )
        choices.append(FamilyChoice.of(family, [str(name).strip() for name in columns], settings))
        _check_settings(choices[-1], f"{key!r} in {path}")
    if not choices:
        raise ArgumentError(f"{path} names no column. {example}")
    return choices


def _check_settings(choice: FamilyChoice, entry: str) -> None:
    """Refuse the settings of a spec file's entry that would otherwise be misread or ignored."""
    settings = choice.settings
    if unknown := settings.keys() - _SETTINGS_BY_ROLE.get(choice.name, settings.keys()):
        raise ArgumentError(
            f"{entry} is {choice.name!r}, which has no setting {min(unknown)!r}. If that is "
            "a column, put its line above the first [heading]."
        )
    if choice.name == COVARIATE and not isinstance(settings.get("categorical", True), bool):
        raise ArgumentError(
            f"{entry} has categorical = {settings['categorical']!r}. Write true or false."
        )
    for name in ("observed", "offset", "trials_column"):
        if isinstance(settings.get(name), bool | list | dict):
            raise ArgumentError(
                f'{entry} has {name} = {settings[name]!r}. Name one column, as in {name} = "a".'
            )


def _lower_case_letters(name: str) -> str:
    """Return only the letters of a name, so that "Student-t" and "student_t" are the same."""
    return "".join(filter(str.isalpha, name.lower()))
