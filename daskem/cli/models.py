"""From `--family` and the modelling flags to an estimator."""

import inspect
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from daskem import families, priors
from daskem.cli.options import FAMILIES, Modelling, names_in
from daskem.errors import ArgumentError
from daskem.estimators import BayesianGaussianMixture, GaussianMixture, Mixture, SoftKMeans
from daskem.families.base import Family
from daskem.io.file_table import FileTable
from daskem.io.paths import FilePath
from daskem.preprocessing import PCA, Normalize, Standardize

_FAMILIES = {
    name.lower(): getattr(families, name)
    for name in families.__all__
    if issubclass(getattr(families, name), Family)
}
_ESTIMATORS = {
    "gaussian": GaussianMixture,
    "bayesiangaussian": BayesianGaussianMixture,
    "softkmeans": SoftKMeans,
}
FLAGS = {"covariance_type": "covariance", "random_state": "seed"}
_PRIORS = {
    **dict.fromkeys(["gaussian", "lognormal"], priors.NormalInverseWishart),
    **dict.fromkeys(["poisson", "exponential"], priors.Gamma),
    **dict.fromkeys(["bernoulli", "binomial"], priors.Beta),
    **dict.fromkeys(["categorical", "multinomial"], priors.Dirichlet),
}


@dataclass(frozen=True)
class Choice:
    """One `--family NAME[:COLUMNS]`, or one entry of a spec file."""

    name: str  # in lower case, without dashes
    columns: list[str] | None  # None takes those that no other choice names
    settings: Mapping[str, Any] = field(default_factory=dict)  # its own, before the flags

    @classmethod
    def of(cls, name: Any, columns: list[str] | None, **settings: Any) -> "Choice":
        if (key := _key(str(name))) not in map(_key, FAMILIES):
            raise ArgumentError(f"A family must be one of {', '.join(FAMILIES)}, but got {name!r}.")
        return cls(key, columns, normalised(settings))


def _key(name: str) -> str:
    return "".join(filter(str.isalpha, name.lower()))


def normalised(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Drop what was not given, and forgive letter case."""
    given = {k.lower().replace("-", "_"): v for k, v in settings.items() if v is not None}
    words = {
        k: str(given[k]).lower() for k in given.keys() & {"missing", "unseen", "device", "metric"}
    }
    structure = {"covariance": structure_of(given["covariance"])} if "covariance" in given else {}
    return given | words | structure


def structure_of(name: Any) -> str:
    return str(name).upper() if len(str(name)) == 3 else str(name).lower()


def choices_of(modelling: Modelling) -> list[Choice]:
    if modelling.spec is not None:
        if modelling.family:
            raise ArgumentError("Give --spec or --family, and not both.")
        return _read_spec(FilePath.of(modelling.spec))
    texts = (text.partition(":") for text in modelling.family or ["gaussian"])
    return [Choice.of(name, names_in(listed) if colon else None) for name, colon, listed in texts]


def _read_spec(place: FilePath) -> list[Choice]:
    example = 'Write lines such as: visits = "poisson"'
    try:
        with place.open("rt", encoding="utf-8-sig") as file:
            entries = tomllib.loads(file.read())
    except (OSError, ValueError) as error:
        raise ArgumentError(f"Cannot read the spec {place} ({error}). {example}") from None
    choices = []
    for key, entry in entries.items():
        given = normalised(entry) if isinstance(entry, dict) else {"family": entry}
        columns = given.pop("columns", [key])
        if "family" not in given or not isinstance(columns, list) or not columns:
            raise ArgumentError(
                f"{key!r} in {place} needs a family, and its columns must be a list. Put a name "
                "that holds a dot in quotes."
            )
        choices.append(Choice.of(given.pop("family"), list(map(str, columns)), **given))
    if not choices:
        raise ArgumentError(f"{place} names no column. {example}")
    return choices


def features(sheet: FileTable, choices: Sequence[Choice], others: Sequence[str]) -> FileTable:
    """Choose the columns that the families name, and the rest if one of them takes it."""
    owners = {
        c.name: each for each in choices for name in each.columns or () for c in sheet.find(name)
    }
    if barred := [
        c.name for c in sheet.all_columns if c.name in owners and c.exclusion_reason == "excluded"
    ]:
        raise ArgumentError(f"Column {barred[0]!r} has a family, but is excluded. Choose one.")
    rest = next((each for each in choices if not each.columns), None)
    if not sheet.chosen:
        # Naming a column, such as a partition's, brings it in.
        stored = (
            replace(c, exclusion_reason="") if c.name in owners else c for c in sheet.all_columns
        )
        sheet = replace(sheet, all_columns=tuple(stored))
        sheet = sheet if rest else sheet[[name for name in sheet.columns if name in owners]]

    def takes_text(name: str) -> bool:
        return getattr(owners.get(name, rest), "name", "") == "categorical"

    if owners:
        sheet[list(owners)].select_features(
            takes_text
        )  # a named column is refused, and not left out
    return sheet.without_identifiers(takes_text, others, owners).select_features(takes_text, others)


def build_estimator(
    choices: Sequence[Choice], k: int, given: Mapping[str, Any], sheet: FileTable
) -> Any:
    """Give each flag to whatever takes it, and refuse one that nothing does."""
    flags, places = normalised(given), {name: j for j, name in enumerate(sheet.columns)}
    steps = _steps(*(flags.pop(name, None) for name in ("standardize", "pca", "normalize")))
    unused = set(flags)

    def positions(names: Sequence[str]) -> list[int]:
        found = [column.name for name in names for column in sheet.find(name)]
        if absent := [name for name in found if name not in places]:
            raise ArgumentError(f"Column {absent[0]!r} is not among those to fit. Add it.")
        return [places[name] for name in found]

    def make(cls: Any, choice: Choice, group: Sequence[int], *arguments: Any) -> Any:
        takes = {FLAGS.get(name, name): name for name in inspect.signature(cls).parameters}
        if unknown := choice.settings.keys() - takes.keys():
            raise ArgumentError(f"The family {choice.name} has no setting {min(unknown)!r}.")
        unused.difference_update(takes)
        values = {**flags, **choice.settings}
        own = {name: values[flag] for flag, name in takes.items() if flag in values}
        if "prior" in own:
            if not isinstance(own["prior"], bool):
                raise ArgumentError(f"prior must be true or false, but is {own['prior']!r}.")
            own["prior"] = _PRIORS[choice.name]() if own["prior"] else None
        if "trials_column" in own:
            if (column := positions([str(own["trials_column"])])[0]) not in group:
                raise ArgumentError("List --trials-column among the binomial family's columns.")
            own["trials_column"] = group.index(column)
        return cls(*arguments, **own)

    def family(choice: Choice, group: Sequence[int]) -> Family[Any, Any]:
        if (name := choice.name).startswith("hurdle"):
            return families.Hurdle(family(replace(choice, name=name.removeprefix("hurdle")), group))
        if name not in _FAMILIES:
            raise ArgumentError(f"--family {name} takes all columns. Give it alone, with no list.")
        return make(_FAMILIES[name], choice, group)

    first, everything, bare = choices[0], range(len(places)), Choice("", None)
    if len(choices) > 1 or (first.columns and len(positions(first.columns)) < len(places)):
        named = {j for choice in choices for j in positions(choice.columns or ())}
        rest = [j for j in everything if j not in named]
        groups = [positions(c.columns) if c.columns else rest for c in choices]
        if not all(groups):
            raise ArgumentError("A --family with no list has no column left to take. Leave it out.")
        parts = [(group, family(c, group)) for c, group in zip(choices, groups, strict=True)]
        estimator = make(Mixture, bare, everything, families.Product(parts), k)
    elif first.name in _ESTIMATORS:
        estimator = make(_ESTIMATORS[first.name], first, everything, k)
    else:
        estimator = make(Mixture, bare, everything, family(first, everything), k)
    if unused:
        flag = min(unused).replace("_", "-")
        raise ArgumentError(f"--{flag} does not apply to this --family. Leave it out.")
    return estimator.set_params(preprocess=steps or None)


def _steps(standardize: bool | None, pca: float | None, normalize: bool | None) -> list[Any]:
    reducing = [] if pca is None else [PCA(int(pca) if pca.is_integer() else pca)]
    return [Standardize()] * bool(standardize) + reducing + [Normalize()] * bool(normalize)
