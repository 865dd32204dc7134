"""Arrays that xarray or netCDF stored with a fill value and a scale, by the CF conventions."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from daskem.kernels.arrays import Array


@dataclass(frozen=True)
class Packing:
    """How an array's stored numbers become its values."""

    missing: tuple[Any, ...] = ()  # the stored numbers that stand for NaN
    scaling: Mapping[str, Any] = field(default_factory=dict)  # the attributes that change others

    @classmethod
    def of(cls, store: Any) -> Self:
        if store.dtype.kind not in "iuf":
            return cls()
        attrs = getattr(store, "attrs", {})
        scaling = {name: attrs[name] for name in ("scale_factor", "add_offset") if name in attrs}
        if store.dtype.kind == "i" and attrs.get("_Unsigned") in ("true", b"true"):
            scaling["_Unsigned"] = "true"
        fill = attrs.get("_FillValue")
        if fill is None and "_ARRAY_DIMENSIONS" in attrs:
            fill = store.fill_value  # in Zarr 2, xarray's mark is the store's own fill value
        elif isinstance(fill, str):  # and in Zarr 3, a float is in base64
            fill = np.frombuffer(base64.b64decode(fill), "<f8")
        given = [each for each in (fill, attrs.get("missing_value")) if each is not None]
        marks = [mark for each in given for mark in np.ravel(each).tolist()]
        return cls(_storable(marks, store.dtype, "_Unsigned" in scaling), scaling)

    def dtype(self, stored: np.dtype) -> np.dtype:
        """Return the type of the values."""
        return np.dtype(self.unpack(np.zeros(1, stored)).dtype)

    def unpack(self, stored: Array) -> Array:
        if not self.missing and not self.scaling:
            return stored
        import xarray as xr

        cells = stored.astype(stored.dtype.newbyteorder("="), copy=False).ravel()
        attrs = dict(self.scaling)
        if self.missing:
            attrs["_FillValue"] = self.missing[0]
        if len(self.missing) > 1:  # xarray would warn of several marks, for each block
            cells = np.where(np.isin(cells, self.missing), self.missing[0], cells)
        packed = xr.Dataset({"cells": ("cell", cells, attrs)})
        return xr.decode_cf(packed)["cells"].to_numpy().reshape(stored.shape)


def _storable(marks: list[Any], dtype: np.dtype, is_unsigned: bool) -> tuple[Any, ...]:
    """Return the marks in the stored type. One that its integers cannot hold marks nothing."""
    numbers = [float(mark) if isinstance(mark, str | bytes) else mark for mark in marks]
    numbers = [number for number in numbers if number == number]
    if dtype.kind == "f":  # they are rounded as the stored values were
        with np.errstate(over="ignore"):
            return tuple(np.unique(np.array(numbers, dtype.type)))
    limits = np.iinfo(dtype)
    most = 2 * limits.max + 1 if is_unsigned else limits.max
    whole = {int(number) for number in numbers if limits.min <= number <= most and not number % 1}
    return tuple(np.array(number).astype(dtype.type)[()] for number in sorted(whole))
