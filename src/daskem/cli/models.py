"""From `--family` and the modelling flags to an estimator."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from daskem import families, priors
from daskem.errors import ArgumentError
from daskem.estimators import BayesianGaussianMixture, GaussianMixture, Mixture, SoftKMeans
from daskem.families.base import Family

_FAMILIES = {name.lower(): getattr(families, name) for name in families.__all__}
_ESTIMATORS = {
    "gaussian": GaussianMixture,
    "bayesiangaussian": BayesianGaussianMixture,
    "softkmeans": SoftKMeans,
}
_PRIORS = {
    **dict.fromkeys(["gaussian", "lognormal"], priors.NormalInverseWishart),
    **dict.fromkeys(["poisson", "exponential"], priors.Gamma),
    **dict.fromkeys(["bernoulli", "binomial"], priors.Beta),
    **dict.fromkeys(["categorical", "multinomial"], priors.Dirichlet),
}


@dataclass(frozen=True)
class Choice:
    """One `--family NAME[:COLUMNS]`."""

    name: str  # in lower case, without dashes
    columns: list[str] | None  # None takes those that no other choice names

    @classmethod
    def parse(cls, text: str, known: Sequence[str]) -> "Choice":
        name, colon, listed = text.partition(":")
        if (key := _key(name)) not in map(_key, known):
            raise ArgumentError(f"--family must be one of {', '.join(known)}, but got {name!r}.")
        return cls(key, [column.strip() for column in listed.split(",")] if colon else None)


def _key(name: str) -> str:
    return "".join(filter(str.isalpha, name.lower()))


def may_be_text(choices: Sequence[Choice], column: str) -> bool:
    """Whether the column's family is the categorical one."""
    named = [c for c in choices if column.casefold() in map(str.casefold, c.columns or ())]
    return any(c.name == "categorical" for c in named or [c for c in choices if not c.columns])


def build_estimator(
    choices: Sequence[Choice],
    k: int,
    flags: Mapping[str, Any],
    n_columns: int,
    position: Callable[[str], int],
) -> Any:
    """Give each flag to whatever takes it, and refuse one that nothing does."""
    unused = set(flags)

    def make(cls: Any, name: str, group: Sequence[int], *arguments: Any) -> Any:
        given = {}
        for parameter in inspect.signature(cls).parameters:
            if (flag := parameter.removesuffix("_type")) in flags:
                unused.discard(flag)
                given[parameter] = flags[flag]
        if "prior" in given:
            given["prior"] = _PRIORS[name]()
        if "trials_column" in given:
            if (column := position(given["trials_column"])) not in group:
                raise ArgumentError("List --trials-column among the binomial family's columns.")
            given["trials_column"] = group.index(column)
        return cls(*arguments, **given)

    def family(name: str, group: Sequence[int]) -> Family[Any, Any]:
        if name.startswith("hurdle"):
            return families.Hurdle(family(name.removeprefix("hurdle"), group))
        if name not in _FAMILIES:
            raise ArgumentError(f"--family {name} takes all columns. Give it alone, with no list.")
        return make(_FAMILIES[name], name, group)

    first, everything = choices[0], range(n_columns)
    if len(choices) > 1 or first.columns:
        named = {position(column) for choice in choices for column in choice.columns or ()}
        rest = [j for j in everything if j not in named]
        groups = [list(map(position, c.columns)) if c.columns else rest for c in choices]
        if not all(groups):
            raise ArgumentError("A --family with no list has no column left to take. Leave it out.")
        parts = [(group, family(c.name, group)) for c, group in zip(choices, groups, strict=True)]
        estimator = make(Mixture, "", everything, families.Product(parts), k)
    elif first.name in _ESTIMATORS:
        estimator = make(_ESTIMATORS[first.name], first.name, everything, k)
    else:
        estimator = make(Mixture, "", everything, family(first.name, everything), k)
    if unused:
        flag = min(unused).replace("_", "-")
        raise ArgumentError(f"--{flag} does not apply to this --family. Leave it out.")
    return estimator
