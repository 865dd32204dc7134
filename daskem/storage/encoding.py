"""The one encoder of model files and checkpoints: from objects to records, and back."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from daskem import errors
from daskem.core.columns.schema import as_label
from daskem.errors import CheckpointError, ModelFileError
from daskem.families import capabilities
from daskem.families.base import Family
from daskem.kernels.arrays import Array, SparseRows
from daskem.storage.custom import CustomClasses
from daskem.storage.records import object_record, tag_of

_BIT_GENERATORS = {
    name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
}
_ERRORS = {
    name: getattr(errors, name)
    for name in errors.__all__
    if issubclass(getattr(errors, name), errors.DaskemError)
}


def _without_labels(values: Array, axes: list[list[Any]]) -> Array:
    """Return the bare values of a stored DataFrame or Series."""
    return values


@dataclasses.dataclass(frozen=True)
class Codec:
    """Turns values into records of dicts, lists, arrays, numbers and text, and those into values.

    Attributes
    ----------
    classes : dict
        The dataclasses that it admits, by tag. They are restored through their constructors, so a
        field that a record lacks takes its default.
    custom : CustomClasses
        The user's own classes that it can restore.
    exact : bool
        Whether every value comes back with its own type, as a fit's state must for the fit to keep
        its bits. Otherwise the record is plainer: a tuple is a list, a NumPy number is Python's,
        and of a user's classes only families are held, with their data but not their functions.
    make_labelled : callable
        Makes a DataFrame or a Series of its values and the labels of each axis.
    """

    classes: Mapping[str, type]
    custom: CustomClasses = dataclasses.field(default_factory=CustomClasses)
    exact: bool = False
    make_labelled: Callable[[Array, list[list[Any]]], Any] = _without_labels

    @cached_property
    def _tags(self) -> dict[type, str]:
        """The tag of each class that it admits."""
        return {cls: tag for tag, cls in self.classes.items()}

    def encode(self, value: Any) -> Any:
        """Return the record of a value."""
        if type(value) in self._tags:
            names = [field.name for field in dataclasses.fields(value)]
            fields = {name: self.encode(getattr(value, name)) for name in names}
            return object_record(self._tags[type(value)], fields)
        if isinstance(value, list):
            return [self.encode(item) for item in value]
        return self._encode_exactly(value) if self.exact else self._encode_plainly(value)

    def decode(self, record: Any) -> Any:
        """Return the value that a record stands for."""
        if tag := tag_of(record):
            return self._make_object(tag, self.decode(record["fields"]))
        match record:
            case list():
                return [self.decode(item) for item in record]
            case {"$labelled": values, "axes": axes}:
                return self.make_labelled(values, axes)
            case {"$random_state": state}:
                legacy = np.random.RandomState(_BIT_GENERATORS[state["bit_generator"]]())
                legacy.set_state(state)
                return legacy
            case {"$generator": state}:
                bit_generator = _BIT_GENERATORS[state["bit_generator"]]()
                bit_generator.state = state
                return np.random.Generator(bit_generator)
            case {"$number": [dtype, number]} if self.exact:
                return np.dtype(dtype).type(number)
            case {"$tuple": items} if self.exact:
                return tuple(self.decode(items))
            case {"$map": pairs} if self.exact:
                return dict(self.decode(pairs))
            case {"$error": [name, message]} if self.exact:
                return _ERRORS[name](message)
            case {"$sparse": [data, indices, indptr, shape]} if self.exact:
                return SparseRows((data, indices, indptr), shape=shape)
            case {"$attribute": [owner, name]} if self.exact:
                return getattr(self.custom.instances[owner], name, None)
            case dict():
                return {key: self.decode(item) for key, item in record.items()}
        return record

    def _encode_plainly(self, value: Any) -> Any:
        """Return the record of a setting or a fitted attribute that has no tag."""
        match value:
            case tuple() | range():
                return self.encode(list(value))
            case Mapping():
                return {key: self.encode(item) for key, item in value.items()}
            case np.random.RandomState():
                return {"$random_state": value.get_state(legacy=False)}
            case np.random.Generator():
                return {"$generator": value.bit_generator.state}
            case Family():  # its numbers may have come from the data; its code stays with the user
                members = capabilities.members(value)
                fields = {
                    name: self.encode(item)
                    for name, item in vars(value).items()
                    if self._is_data(item, members)
                }
                return object_record(f"custom.{type(value).__name__}", fields)
            case object(axes=axes, to_numpy=to_numpy):  # a DataFrame or a Series
                return {"$labelled": to_numpy(), "axes": [list(map(as_label, a)) for a in axes]}
        return value  # the archive makes an array of it, or refuses it by its path

    def _is_data(self, value: Any, members: Sequence[Family[Any, Any]]) -> bool:
        """Tell whether an attribute of a user's family can be stored, unlike a function.

        It may hold numbers, text, arrays, tagged values such as priors, and the family's `members`.
        """
        match value:
            case list() | tuple():
                return all(self._is_data(item, members) for item in value)
            case dict():
                has_text_keys = all(isinstance(key, str) for key in value)
                return has_text_keys and self._is_data(list(value.values()), members)
            case Family():
                return any(value is member for member in members)
        is_plain = isinstance(value, int | float | str | np.ndarray | np.generic | None)
        return is_plain or type(value) in self._tags

    def _encode_exactly(self, value: Any) -> Any:
        """Return the record of a part of a fit's state that has no tag."""
        match value:
            case np.generic():
                return {"$number": [value.dtype.str, value.item()]}
            case None | int() | float() | str() | np.ndarray():
                return value
            case tuple() if not hasattr(value, "_fields"):  # a NamedTuple would lose its names
                return {"$tuple": self.encode(list(value))}
            case Mapping():
                return {"$map": [self.encode(list(pair)) for pair in value.items()]}
            case errors.DaskemError():
                name = next(cls.__name__ for cls in type(value).__mro__ if cls.__name__ in _ERRORS)
                return {"$error": [name, str(value)]}
            case SparseRows():
                return {"$sparse": [value.data, value.indices, value.indptr, list(value.shape)]}
        return self._encode_custom(value)

    def _encode_custom(self, value: Any) -> dict[str, Any]:
        """Return the exact record of a user's own family, parameters or statistics."""
        name = type(value).__name__
        if self.custom.find_class(name) is not type(value) or not hasattr(value, "__dict__"):
            raise CheckpointError(
                f"A checkpoint cannot hold a {name}. Make it a dataclass of arrays, defined in the "
                "family's own module."
            )
        fields = {}
        for key, item in vars(value).items():
            try:
                fields[key] = self.encode(item)
            except CheckpointError:
                if name not in self.custom.families:
                    raise
                # The user passes the families in again, so they can supply what no file can hold.
                owner = self.custom.find_owner(key, item)
                if owner is not None:
                    fields[key] = {"$attribute": [owner, key]}
        return object_record(f"custom.{name}", fields)

    def _make_object(self, tag: str, fields: Mapping[str, Any]) -> Any:
        """Return the object with this tag and these fields, if it is of a class that it admits."""
        kind, name = tag.split(".", 1)
        if kind != "custom":
            return self.classes[tag](**fields)
        if name in self.custom.families:
            return self.custom.restore_family(name, fields)
        if self.exact:
            return self.custom.restore_value(name, fields)
        raise ModelFileError(
            f"The model's family, {name}, is not part of daskem, and a model file holds no code. "
            f"Load it in Python, with an instance of the family: load(path, family={name}(...))."
        )
