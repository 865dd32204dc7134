"""Start a fit from the parameters of an earlier model."""

from dataclasses import replace
from typing import Any

from daskem.core.checks import read_array
from daskem.em.initialization.seeding import Seeding
from daskem.errors import ArgumentError
from daskem.families import capabilities
from daskem.families.elliptical.base import Elliptical
from daskem.families.fields import fields_of, parameters
from daskem.families.regression.family import Regression
from daskem.inputs.input_table import InputTable
from daskem.model.fitted import FittedModel
from daskem.model.mixture import Model, has_noise


def seeding_from(model: Model, seeding: Seeding, n_columns: int) -> Seeding:
    """Return the seeding that starts at a model. Raise if the settings ask for another kind."""
    before, now = _describe_kind(model.family), _describe_kind(seeding.family)
    if before != now:
        raise ArgumentError(
            f"To continue the last fit, its components must stay {before}, but the settings now "
            f"give {now}. Set them back, or call fit with warm_start=False."
        )
    k = seeding.n_components
    label = "To continue the last fit, its"
    family = capabilities.resumed(seeding.family, model.family)
    shape = (k + 1 if has_noise(family) else k, *model.weights.shape[1:])
    weights = read_array(f"{label} weights", model.weights, shape)
    last = fields_of(model.family, model.params)
    fields = {
        name: parameter.read(f"{label} {name}", last.get(name, ()))
        for name, parameter in parameters(family, k, n_columns).items()
    }
    params = None if fields else model.params
    return replace(seeding, family=family, fields=fields, params=params, weights=weights)


def hedged_seeding(start: FittedModel, seeding: Seeding, table: InputTable) -> Seeding:
    """Return a warm start's seeding with any rates of zero lifted, to allow unseen values.

    A fit that was cut short, and now goes on with as many rows, starts exactly where it stopped.
    """
    if start.online is None or start.record is None:
        return seeding
    if not start.record.converged and table.values.shape[0] == start.record.n_rows:
        return seeding
    model = replace(start.model, fixed=seeding.fixed)
    model = model.hedged(start.online.stats, 1 / max(start.record.effective_size, 2))
    return seeding_from(model, seeding, table.n_columns)


def _describe_kind(family: Any) -> str:
    """Return what gives a family's parameters their meaning: its class, structure and parts."""
    details = [_describe_kind(member) for member in capabilities.members(family)]
    if isinstance(family, Elliptical):
        details.append(repr(family.covariance))
    if isinstance(family, Regression):
        details += [repr(family.distribution), f"shared={list(family.shared)}"]
    return f"{type(family).__name__}({', '.join(details)})"
