"""Format 1 kept a scatter for each component of a tied covariance. Later ones keep their sum.

A file of format 2 has such statistics too if it was loaded from format 1 and saved again.
"""

from typing import Any

from daskem.storage.records import items_of, product_members, retag, stored_objects, tag_of

_TIED = "tied", "EEE"


def pool_tied_scatters(statistics: Any, family: dict[str, Any]) -> None:
    """Sum the scatters in the record of a family's statistics, wherever its covariance is tied."""
    fields = family["fields"]
    if tag_of(family) == "family.Product":
        parts = items_of(statistics["fields"]["parts"])
        for part, member in zip(parts, product_members(family), strict=True):
            pool_tied_scatters(part, member)
    elif tag_of(family) in ("family.Hurdle", "family.WithNoise"):
        pool_tied_scatters(statistics, fields["family"])
    elif fields.get("covariance") in _TIED:
        for stored in stored_objects(statistics):
            # Moments of single columns, whose scatter is (K, 1), belong to no covariance.
            if tag_of(stored) == "statistics.Moments" and stored["fields"]["scatter"].ndim == 3:
                retag(stored, "statistics.Pooled")
                stored["fields"]["scatter"] = stored["fields"]["scatter"].sum(axis=0, keepdims=True)
