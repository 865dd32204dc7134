"""Build an estimator from the chosen families and the flags of `ModelOptions`.

Each flag goes to every estimator or family whose constructor has an argument of that name.
"""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from daskem import families, priors
from daskem.cli.data import Features, column_names
from daskem.cli.family_choices import COVARIATE, GROUPS, FamilyChoice, normalize_flags
from daskem.cli.options import split_names
from daskem.cli.role_columns import (
    covariates_of,
    groups_of,
    is_among,
    observed_of,
    regression_settings,
)
from daskem.errors import ArgumentError
from daskem.estimators import BayesianGaussianMixture, GaussianMixture, Mixture, SoftKMeans
from daskem.families.base import Family
from daskem.preprocessing import PCA, Normalize, Standardize, Step

#: The flags that are not named as their arguments are.
FLAG_BY_ARGUMENT = {"covariance_type": "covariance", "random_state": "seed"}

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
#: The families that wrap another, by what comes before that one's name.
_WRAPPERS = {"hurdle": families.Hurdle, "zeroinflated": families.ZeroInflated}
_REMEDY_BY_FLAG = {
    **dict.fromkeys(
        ["predictors", "distribution", "offset", "shared"], "Add --family regression:RESPONSE."
    ),
    "categorical": "That flag is for predictors and covariates. To model categorical columns, use "
    "--family categorical:A,B.",
}
_FAMILIES_OF_TIMES = "weibull", "exponential", "lognormal"
_CONJUGATE_PRIORS = {
    **dict.fromkeys(["gaussian", "lognormal"], priors.NormalInverseWishart),
    **dict.fromkeys(["poisson", "exponential"], priors.Gamma),
    **dict.fromkeys(["bernoulli", "binomial"], priors.Beta),
    **dict.fromkeys(["categorical", "multinomial"], priors.Dirichlet),
}


def build_estimator(
    choices: Sequence[FamilyChoice],
    table: Features,
    *,
    n_components: int,
    flags: Mapping[str, Any],
) -> Any:
    """Return an unfitted estimator for a table's columns. Refuse a flag that nothing takes."""
    given = normalize_flags(flags)
    steps: list[Step] = []
    if given.pop("standardize", False):
        steps.append(Standardize())
    if "pca" in given:
        size = given.pop("pca")
        steps.append(PCA(int(size) if size.is_integer() else size))
    if given.pop("normalize", False):
        steps.append(Normalize())
    covariates, groups = covariates_of(choices, given), groups_of(choices, given)
    given = {flag: value for flag, value in given.items() if flag not in ("covariates", "groups")}
    choices = [each for each in choices if each.name not in (COVARIATE, GROUPS)]
    choices = choices or [FamilyChoice("gaussian", None)]
    builder = _Builder(given, table, covariates=covariates, groups=groups)
    if all(is_among(name, covariates) for name in split_names(given.get("categorical"))):
        builder.unused_flags.discard("categorical")  # the table knows those columns' levels
    estimator = builder.estimator(choices, n_components)
    if builder.unused_flags:
        flag = min(builder.unused_flags).replace("_", "-")
        remedy = _REMEDY_BY_FLAG.get(flag, "Leave it out.")
        raise ArgumentError(f"--{flag} does not apply to this --family. {remedy}")
    return estimator.set_params(preprocess=steps or None)


class _Builder:
    """Makes an estimator and its families, and keeps track of the flags that none has taken."""

    def __init__(
        self, flags: Mapping[str, Any], table: Features, *, covariates: list[str], groups: list[str]
    ) -> None:
        self.unused_flags = set(flags)
        self._flags = flags
        self._table = table
        self._covariates = covariates
        self._groups = groups
        with_roles = column_names(table, [*covariates, *groups])
        modelled = [name for name in table.columns if name not in with_roles]
        self._position_by_name = {name: j for j, name in enumerate(modelled)}

    def estimator(self, choices: Sequence[FamilyChoice], n_components: int) -> Any:
        """Return the estimator of a single family for all columns, or a mixture of a `Product`."""
        first = choices[0]
        all_positions = range(len(self._position_by_name))
        takes_some = first.columns and len(self._positions(first.columns)) < len(all_positions)
        if any(choice.name == "regression" for choice in choices):
            family: Family[Any, Any] = self._regression(choices)
        elif observed := observed_of(choices, self._flags):
            family = self._censored(choices, observed[0])
        elif len(choices) > 1 or takes_some:
            family = self._product(choices)
        elif first.name in _ESTIMATORS and not (self._covariates or self._groups):
            cls = _ESTIMATORS[first.name]
            return cls(n_components, **self._arguments(cls, first, all_positions))
        else:
            family = self._family(first, all_positions)
        arguments = self._arguments(Mixture, FamilyChoice("", None), all_positions)
        covariates = self._labels(self._covariates) or None
        groups = self._label(*self._groups) if self._groups else None
        return Mixture(family, n_components, covariates=covariates, groups=groups, **arguments)

    def _regression(self, choices: Sequence[FamilyChoice]) -> families.Regression:
        """Return the regression that is chosen, which must be the only family."""
        choice, *others = choices
        if others:
            raise ArgumentError("A regression must be the only family. Leave the others out.")
        columns = regression_settings(choice, self._flags)
        columns["categorical"] = [
            name
            for name in columns["categorical"]
            if is_among(name, columns["predictors"]) or not is_among(name, self._covariates)
        ]
        arguments = self._given_arguments(families.Regression, choice)
        for name, given in columns.items():
            arguments[name] = self._labels(given) if isinstance(given, list) else self._label(given)
        return families.Regression(self._label(*choice.columns or ()), **arguments)

    def _censored(self, choices: Sequence[FamilyChoice], observed: str) -> families.Censored:
        """Return the chosen family of times, with the column that marks their events."""
        choice, *others = choices
        if others or choice.name not in _FAMILIES_OF_TIMES:
            raise ArgumentError(
                "--observed needs weibull, exponential or log-normal as the only family, as in "
                "--family weibull:time --observed died."
            )
        events = column_names(self._table, [observed])
        times = choice.columns or [name for name in self._position_by_name if name not in events]
        if len(times) != 1:
            raise ArgumentError("Name one column of times, as in --family weibull:time.")
        self.unused_flags.discard("observed")
        settings = {flag: value for flag, value in choice.settings.items() if flag != "observed"}
        family = self._family(replace(choice, settings=settings), positions=[])
        return families.Censored(family, self._label(times[0]), self._label(observed))

    def _labels(self, names: Sequence[str]) -> list[Any]:
        """Return what an estimator calls the named columns: by position, if a file has no names."""
        columns = column_names(self._table, names)
        has_names = getattr(self._table, "has_names", True)
        return columns if has_names else list(map(self._table.columns.index, columns))

    def _label(self, name: str) -> Any:
        """Return what an estimator calls one column. Refuse a name that stands for several."""
        label, *others = self._labels([name])
        if others:
            raise ArgumentError(f"{name!r} holds several columns. Name one of them.")
        return label

    def _product(self, choices: Sequence[FamilyChoice]) -> families.Product:
        """Return the product of the chosen families. One without columns takes all the others."""
        groups = [self._positions(choice.columns or ()) for choice in choices]
        named = {j for group in groups for j in group}
        rest = [j for j in self._position_by_name.values() if j not in named]
        groups = [group or rest for group in groups]
        if not all(groups):
            raise ArgumentError(
                "A --family with no list of columns applies to the remaining columns, but there is "
                "no column left. Leave it out."
            )
        pairs = zip(choices, groups, strict=True)
        return families.Product([(group, self._family(choice, group)) for choice, group in pairs])

    def _family(self, choice: FamilyChoice, positions: Sequence[int]) -> Family[Any, Any]:
        """Return the chosen family, for the columns at these positions."""
        for prefix, wrapper in _WRAPPERS.items():
            if choice.name.startswith(prefix):
                inner = replace(choice, name=choice.name.removeprefix(prefix))
                return wrapper(self._family(inner, positions))
        if choice.name not in _FAMILIES:
            raise ArgumentError(
                f"--family {choice.name} takes all columns. Give it alone, with no list of columns "
                "and no covariates or groups."
            )
        cls = _FAMILIES[choice.name]
        return cls(**self._arguments(cls, choice, positions))

    def _given_arguments(self, cls: Any, choice: FamilyChoice) -> dict[str, Any]:
        """Return the arguments that the flags and a choice's settings give to a constructor."""
        parameters = inspect.signature(cls).parameters
        argument_by_flag = {FLAG_BY_ARGUMENT.get(name, name): name for name in parameters}
        if unknown := choice.settings.keys() - argument_by_flag.keys():
            raise ArgumentError(
                f"The family {choice.name} has no setting {min(unknown)!r}. If that is a column, "
                "put its line above the first [heading] of the spec file."
            )
        self.unused_flags -= argument_by_flag.keys()
        given = {**self._flags, **choice.settings}
        return {name: given[flag] for flag, name in argument_by_flag.items() if flag in given}

    def _arguments(
        self, cls: Any, choice: FamilyChoice, positions: Sequence[int]
    ) -> dict[str, Any]:
        """Return the given arguments, with any prior as an object and trials by their position."""
        arguments = self._given_arguments(cls, choice)
        if "prior" in arguments:
            has_prior = arguments["prior"]
            if not isinstance(has_prior, bool):
                raise ArgumentError(f"prior must be true or false, but is {has_prior!r}.")
            arguments["prior"] = _CONJUGATE_PRIORS[choice.name]() if has_prior else None
        if "trials_column" in arguments:
            position = self._positions([str(arguments["trials_column"])])[0]
            if position not in positions:
                raise ArgumentError("List --trials-column among the binomial family's columns.")
            arguments["trials_column"] = positions.index(position)
        return arguments

    def _positions(self, names: Sequence[str]) -> list[int]:
        """Return where the named columns are among those to fit."""
        columns = column_names(self._table, names)
        if absent := [name for name in columns if name not in self._position_by_name]:
            raise ArgumentError(
                f"Column {absent[0]!r} is not among those to fit. Add it to --columns, or remove "
                "it from --exclude."
            )
        return [self._position_by_name[name] for name in columns]
