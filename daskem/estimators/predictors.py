"""Keep each estimator's `Predictor` from one call to the next, for as long as it stays valid.

They are kept here and not on the estimators, which scikit-learn expects a prediction to leave as
they were, and which are pickled.
"""

import pickle
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass, fields
from operator import is_
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from daskem.model.attributes.common import BASELINE_ATTRIBUTES
from daskem.model.fitted import TrainingRecord
from daskem.workflows.predict import Predictor

#: What the training left. No prediction depends on it, and some of it is as long as the data.
_TRAINING_ATTRIBUTES = frozenset(
    [f"{field.name}_" for field in fields(TrainingRecord)]
    + [*BASELINE_ATTRIBUTES, "lower_bounds_", "statistics_"]
)
_IMMUTABLE = (type(None), int, float, str)


@dataclass(frozen=True)
class _Snapshot:
    """An estimator's settings and attributes at one time, by which any later edit shows."""

    names: list[str]
    values: list[Any]  # which show an assignment
    mutable: list[Any]  # the fitted attributes that could be edited in place
    contents: list[Hashable]  # of those

    @classmethod
    def of(cls, state: dict[str, Any]) -> "_Snapshot":
        """Take the snapshot of an estimator's `vars`."""
        mutable = [
            value
            for name, value in state.items()
            if name.endswith("_") and name not in _TRAINING_ATTRIBUTES
            if not isinstance(value, _IMMUTABLE)
        ]
        return cls(list(state), list(state.values()), mutable, list(map(_content, mutable)))

    def matches(self, state: dict[str, Any]) -> bool:
        """Return whether an estimator's `vars` are still as they were."""
        return (
            list(state) == self.names
            and all(map(is_, state.values(), self.values))
            and list(map(_content, self.mutable)) == self.contents
        )


def _content(value: Any) -> Hashable:
    """Return a hash of all that a value holds. Where that is unknown, it equals no other."""
    if type(value) is np.ndarray and value.dtype.kind == "f":
        return value.shape, xxh3_64_intdigest(value.ravel("K").data)
    try:
        return xxh3_64_intdigest(pickle.dumps(value))
    except Exception:  # such as a user's family whose class is local to a function
        return object()


_kept: dict[int, tuple[_Snapshot, Predictor]] = {}  # by the id of each estimator that is alive


def kept_predictor(estimator: Any, make: Callable[[Any], Predictor]) -> Predictor:
    """Return `make(estimator)`, which is called again only after the estimator has changed."""
    key = id(estimator)
    kept = _kept.get(key)
    if kept is not None and kept[0].matches(vars(estimator)):
        return kept[1]
    snapshot = _Snapshot.of(vars(estimator))
    predictor = make(estimator)
    _kept[key] = snapshot, predictor
    if kept is None:
        weakref.finalize(estimator, _kept.pop, key, None)
    return predictor
