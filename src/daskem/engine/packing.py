"""Arrays that xarray or netCDF stored with a fill value and a scale, by the CF conventions."""

import base64
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskem.kernels.arrays import Array


@dataclass(frozen=True)
class Unpacked:
    """Reads as `stored × scale + offset`, and as NaN where a value marks a gap."""

    store: Any
    gaps: Array
    scale: float
    offset: float
    unsigned: bool

    @classmethod
    def of(cls, store: Any) -> Any:
        """Return the store itself unless it is packed."""
        attrs = dict(getattr(store, "attrs", {}))
        if store.dtype.kind not in "iuf":
            return store
        if "_ARRAY_DIMENSIONS" in attrs:  # in Zarr 2, xarray's mark is the store's own fill value
            attrs.setdefault("_FillValue", store.fill_value)
        if isinstance(fill := attrs.get("_FillValue"), str):  # and in Zarr 3, a float is in base64
            attrs["_FillValue"] = np.frombuffer(base64.b64decode(fill), "<f8")
        marks = (attrs.get(name) for name in ("_FillValue", "missing_value"))
        gaps = [v for mark in marks if mark is not None for v in np.ravel(mark) if v == v]
        scale = float(np.ravel(attrs.get("scale_factor", 1))[0])
        offset = float(np.ravel(attrs.get("add_offset", 0))[0])
        unsigned = store.dtype.kind == "i" and attrs.get("_Unsigned") in ("true", b"true")
        if not gaps and (scale, offset, unsigned) == (1, 0, False):
            return store
        return cls(store, np.array(gaps).astype(store.dtype), scale, offset, unsigned)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.store.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype:
        masked_only = (self.scale, self.offset) == (1, 0)
        return np.result_type(self.store.dtype, np.float32 if masked_only else np.float64)

    def __getitem__(self, index: Any) -> Array:
        stored = np.asarray(self.store[index])
        numbers = stored.view(stored.dtype.str.replace("i", "u")) if self.unsigned else stored
        values = numbers.astype(self.dtype) * self.scale + self.offset
        values[np.isin(stored, self.gaps)] = np.nan
        return values
