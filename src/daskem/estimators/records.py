"""Estimators as plain records, and back. A record names only classes that are listed here."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from daskem import families
from daskem.em.model import field_values
from daskem.errors import ModelFileError
from daskem.families.base import Family

_FAMILIES = {cls.__name__: cls for cls in (families.Bernoulli, families.Gaussian, families.Poisson)}
_BIT_GENERATORS = {
    name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
}


def of_estimator(estimator: Any) -> dict[str, Any]:
    # `labels_` is as long as the data, and is no part of the model.
    fitted = {k: v for k, v in vars(estimator).items() if k.endswith("_") and k != "labels_"}
    if fields := field_values(fitted.get("params_")):
        fitted["params_"] = fields
    settings = estimator.get_params(deep=False)
    ours = next(cls for cls in type(estimator).__mro__ if cls.__module__.startswith("daskem."))
    return {
        "estimator": ours.__name__,
        "settings": {name: _flatten(settings[name]) for name in ours._get_param_names()},  # type: ignore[attr-defined]
        "fitted": {name: _flatten(value) for name, value in fitted.items()},
    }


def to_estimator(cls: Any, record: Mapping[str, Any], family: Family[Any, Any] | None) -> Any:
    estimator = cls(**{k: _restore(v, family) for k, v in record["settings"].items()})
    fitted = {k: _restore(v, family) for k, v in record["fitted"].items() if k.endswith("_")}
    if isinstance(fitted.get("params_"), dict):
        fitted["params_"] = fitted["family_"].params_type(**fitted["params_"])
    if "feature_names_in_" in fitted:
        fitted["feature_names_in_"] = np.array(fitted["feature_names_in_"], dtype=object)
    vars(estimator).update(fitted)
    return estimator


def _flatten(value: Any) -> Any:
    if isinstance(value, Family):
        name = type(value).__name__
        if _FAMILIES.get(name) is type(value):
            return {"$family": name, "fields": vars(value)}
        return {"$custom_family": name}
    if isinstance(value, np.random.RandomState):
        return {"$random_state": value.get_state(legacy=False)}
    if isinstance(value, np.random.Generator):
        return {"$generator": value.bit_generator.state}
    return value


def _restore(value: Any, family: Family[Any, Any] | None) -> Any:
    match value:
        case {"$family": name, "fields": fields}:
            return _FAMILIES[name](**fields)
        case {"$custom_family": name}:
            if type(family).__name__ != name:
                raise ModelFileError(
                    f"The model's family, {name}, is not part of daskem, and a model file holds "
                    f"no code. Pass it in: load(path, family={name}(...))."
                )
            return family
        case {"$random_state": state}:
            legacy = np.random.RandomState(_BIT_GENERATORS[state["bit_generator"]]())
            legacy.set_state(state)
            return legacy
        case {"$generator": state}:
            bits = _BIT_GENERATORS[state["bit_generator"]]()
            bits.state = state
            return np.random.Generator(bits)
    return value
