"""`fit --init`: a saved model under the flags of a new command."""

from dataclasses import replace
from typing import Any

from daskem import families
from daskem.cli.models import FLAGS, build_estimator, choices_of, normalised
from daskem.cli.options import Modelling
from daskem.core.schema import Schema
from daskem.errors import ArgumentError
from daskem.estimators import Mixture
from daskem.io.file_table import FileTable
from daskem.storage.custom import families_in

#: The flags that may differ from those of the model.
_ADJUSTABLE = {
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


def continued(start: Any, modelling: Modelling, device: str | None, sheet: FileTable) -> Any:
    """Return a saved model, set to go on. Any flag that shapes a model must agree with it."""
    flags, held = normalised(vars(modelling) | {"device": device}), _flags_of(start)
    chosen = flags.pop("family", None), flags.pop("spec", None)
    choices = choices_of(modelling) if any(chosen) else []
    shaping = [pair for pair in flags.items() if pair[0] not in _ADJUSTABLE]
    for flag, value in [*shaping, *(pair for each in choices for pair in each.settings.items())]:
        if (True if flag == "trials_column" else value) not in (own := held.get(flag, [None])):
            _disagree(f"{own[0]!r} for --{flag.replace('_', '-')}", repr(value))
    if choices:
        bare = [replace(each, settings={}) for each in choices]
        needed = {"trials": 1} if any(each.name == "binomial" for each in bare) else {}
        wanted = build_estimator(bare, 1, needed, sheet)
        if (outline := _outline(wanted, sheet)) != (own_outline := _outline(start, sheet)):
            _disagree(own_outline, outline)
    names = {flag: name for name, flag in FLAGS.items()}
    changes = {names.get(flag, flag): flags[flag] for flag in flags.keys() & _ADJUSTABLE}
    return start.set_params(**changes, warm_start=True)


def _disagree(held: str, given: str) -> None:
    raise ArgumentError(
        f"The model of --init has {held}, but the flags give {given}. Leave them out, or fit anew "
        "with --align-to."
    )


def _flags_of(estimator: Any) -> dict[str, list[Any]]:
    """Return the values that each flag would have had, in the estimator and its families."""
    found: dict[str, list[Any]] = {}
    own = families_in([estimator.family] if isinstance(estimator, Mixture) else [])
    for settings in (estimator.get_params(deep=False), *map(vars, own)):
        for name, value in settings.items():
            value = value is not None if name in ("prior", "trials_column") else value
            found.setdefault(FLAGS.get(name, name), []).append(value)
    for step in getattr(estimator, "preprocess_", ()):
        found[type(step).__name__.lower()] = [getattr(step, "n_components", True)]
    return found


def _outline(model: Any, sheet: FileTable) -> str:
    """Spell an estimator's or a family's kind, with the columns of any parts."""
    if isinstance(model, families.Product):
        header = Schema(tuple(sheet.columns))
        parts = [
            f"{_outline(family, sheet)}:{','.join(sheet.columns[header.find(c)] for c in columns)}"
            for columns, family in model.parts
        ]
        return " and ".join(sorted(parts))
    if isinstance(model, Mixture):
        return _outline(model.family, sheet)
    inner = _outline(model.family, sheet) if isinstance(model, families.Hurdle) else ""
    return type(model).__name__.removesuffix("Mixture") + inner
