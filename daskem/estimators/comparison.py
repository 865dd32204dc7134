"""How the components of a model match those of an earlier one."""

from dataclasses import dataclass

import numpy as np

from daskem.kernels.arrays import Array
from daskem.model.alignment import Side, matches

_SAME, _IN_PLACE = 0.01, 0.8  # overlaps, of normals about 4 and 0.8 standard deviations apart


@dataclass(frozen=True)
class Alignment:
    """What `align_to` found. Numbers are the model's new ones, unless they are the reference's.

    Attributes
    ----------
    order : array, (K,)
        The number that each component had before.
    overlap : array, (K,)
        With its counterpart: near 1 if they are equal, 0.3 at two standard deviations apart, and 0
        for a new component.
    moved : list
        Components whose overlap is under 0.8.
    new : list
        Those with no counterpart, or an overlap under 0.01. They take any vanished ones' numbers.
    vanished : list
        The reference's components that have no counterpart.
    renumbered : dict
        From the reference's numbers of K and over, which a smaller model cannot keep, to its own.
    """

    order: Array
    overlap: Array
    moved: list[int]
    new: list[int]
    vanished: list[int]
    renumbered: dict[int, int]

    @classmethod
    def of(cls, own: Side, reference: Side) -> "Alignment":
        places, partners, overlaps = matches(own, reference)
        order, fits = np.full(own.k, -1), partners < own.k
        order[partners[fits]] = places[fits]
        order[order < 0] = np.setdiff1d(np.arange(own.k), order)
        numbers, same, overlap = np.argsort(order)[places], overlaps >= _SAME, np.zeros(own.k)
        overlap[numbers[same]] = overlaps[same]
        lost = same & ~fits
        return cls(
            order,
            overlap,
            np.flatnonzero((overlap > 0) & (overlap < _IN_PLACE)).tolist(),
            np.flatnonzero(overlap == 0).tolist(),
            np.setdiff1d(np.arange(reference.k), partners[same]).tolist(),
            dict(zip(partners[lost].tolist(), numbers[lost].tolist(), strict=True)),
        )
