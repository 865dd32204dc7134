"""The variables that describe a cube's grid by the CF conventions, and so hold none of its data.

xarray keeps the attribute that names such a variable in `attrs` or, if it was told to decode all
coordinates, in `encoding`.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

_BOUNDS_ATTRIBUTES = "bounds", "climatology"
#: The entries of a variable's encoding that name other variables.
REFERENCE_KEYS = ("grid_mapping", *_BOUNDS_ATTRIBUTES)
#: The entries of a variable's encoding that say how its values are stored as numbers.
PACKING_KEYS = (
    *("dtype", "scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned"),
    *("units", "calendar"),
)
_SCALING_KEYS = "scale_factor", "add_offset", "_Unsigned"
_RANGE_ATTRIBUTES = "valid_range", "valid_min", "valid_max"  # which apply to the stored numbers


@dataclass(frozen=True)
class GridMapping:
    """A variable's attribute `grid_mapping`, which names the variables of its map projection."""

    text: str  # empty if the variable has none
    is_in_attrs: bool  # and not in the encoding

    @classmethod
    def of(cls, variable: Any) -> Self:
        """Return the grid mapping of a variable."""
        return cls(_attribute(variable, "grid_mapping"), bool(variable.attrs.get("grid_mapping")))

    @property
    def names(self) -> list[str]:
        """The names of the projection's variables."""
        words = self.text.replace(" :", ":").split()
        # The long form pairs each projection with its coordinates: "utm: x y wgs84: lat lon".
        return [word.removesuffix(":") for word in words if word.endswith(":")] or words

    def mark(self, array: Any) -> None:
        """Give a DataArray this grid mapping, in the place where the original had it."""
        (array.attrs if self.is_in_attrs else array.encoding)["grid_mapping"] = self.text


def bounds_names(coordinates: Iterable[Any]) -> list[str]:
    """Name the variables that give the edges of the cells along these coordinates."""
    names = (_attribute(c, attribute) for c in coordinates for attribute in _BOUNDS_ATTRIBUTES)
    return list(filter(None, names))


def grid_variable_names(dataset: Any) -> list[str]:
    """Name the variables of a Dataset that are a grid mapping, or the bounds of a coordinate."""
    variables = dataset.variables.values()
    mappings = (name for variable in variables for name in GridMapping.of(variable).names)
    named = {*mappings, *bounds_names(variables)}
    return [name for name in dataset.variables if name in named]


def remove_packing(variable: Any) -> None:
    """Make a variable forget how it was packed, so that an output can hold any of its values.

    A valid range in packed numbers goes too, since other programs would mask good values by it.
    """
    if any(key in variable.encoding for key in _SCALING_KEYS):
        variable.attrs = {k: v for k, v in variable.attrs.items() if k not in _RANGE_ATTRIBUTES}
    variable.encoding = {k: v for k, v in variable.encoding.items() if k not in PACKING_KEYS}


def _attribute(variable: Any, name: str) -> str:
    """Return the text of a variable's attribute, wherever xarray keeps it, or "" if it has none."""
    return str(variable.attrs.get(name) or variable.encoding.get(name) or "")
