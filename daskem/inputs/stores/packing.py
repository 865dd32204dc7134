"""Unpack arrays that xarray or netCDF stored with a fill value and a scale (the CF conventions)."""

import base64
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from daskem.kernels.arrays import Array


@dataclass(frozen=True)
class Packing:
    """How an array's stored numbers become its values."""

    missing: tuple[Any, ...] = ()  # the stored numbers that stand for NaN
    scaling: Mapping[str, Any] = field(default_factory=dict)  # the attributes that change the rest

    @classmethod
    def of(cls, store: Any) -> Self:
        """Read the packing from the attributes of a Zarr array, an HDF5 dataset or a variable."""
        if store.dtype.kind not in "iuf":
            return cls()
        attrs = getattr(store, "attrs", {})
        scaling = {name: attrs[name] for name in ("scale_factor", "add_offset") if name in attrs}
        if store.dtype.kind == "i" and attrs.get("_Unsigned") in ("true", b"true"):
            scaling["_Unsigned"] = "true"
        fill_value = attrs.get("_FillValue")
        if fill_value is None and "_ARRAY_DIMENSIONS" in attrs:
            fill_value = store.fill_value  # in Zarr 2, xarray uses the store's own fill value
        elif isinstance(fill_value, str):  # and in Zarr 3, it writes a float in base64
            fill_value = np.frombuffer(base64.b64decode(fill_value), "<f8")
        missing = []
        for attribute in (fill_value, attrs.get("missing_value")):
            if attribute is not None:
                missing += np.ravel(attribute).tolist()
        return cls(_in_stored_type(missing, store.dtype, "_Unsigned" in scaling), scaling)

    def unpacked_dtype(self, stored: np.dtype) -> np.dtype:
        """Return the type of the values that numbers of the stored type become."""
        return np.dtype(self.unpack(np.zeros(1, stored)).dtype)

    def unpack(self, stored: Array) -> Array:
        """Return the values that stored numbers stand for, as xarray would decode them."""
        if not self.missing and not self.scaling:
            return stored
        import xarray as xr

        cells = stored.astype(stored.dtype.newbyteorder("="), copy=False).ravel()
        attrs = dict(self.scaling)
        if self.missing:
            attrs["_FillValue"] = self.missing[0]
        if len(self.missing) > 1:  # xarray would warn of several fill values, for each block
            cells = np.where(np.isin(cells, self.missing), self.missing[0], cells)
        packed = xr.Dataset({"cells": ("cell", cells, attrs)})
        return xr.decode_cf(packed)["cells"].to_numpy().reshape(stored.shape)


def _in_stored_type(values: list[Any], dtype: np.dtype, is_unsigned: bool) -> tuple[Any, ...]:
    """Return distinct fill values in an array's type, without NaN and those that it cannot hold."""
    numbers = [float(value) if isinstance(value, str | bytes) else value for value in values]
    numbers = [number for number in numbers if not math.isnan(number)]
    if dtype.kind == "f":  # they are rounded as the stored values were
        with np.errstate(over="ignore"):
            return tuple(np.unique(np.array(numbers, dtype.type)))
    limits = np.iinfo(dtype)
    highest = 2 * limits.max + 1 if is_unsigned else limits.max
    integers = {int(n) for n in numbers if limits.min <= n <= highest and not n % 1}
    return tuple(np.array(integer).astype(dtype.type)[()] for integer in sorted(integers))
