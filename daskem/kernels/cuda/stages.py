"""The ways to evaluate a form on a tile and to sum its moments, and the choice among them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import cupy as cp
import numpy as np

from daskem.kernels.arrays import Array
from daskem.kernels.cuda import programs
from daskem.kernels.quadratic import Expanded, Quadratic, RawMoments

_WIDEST_IN_REGISTERS = 64


@dataclass(frozen=True)
class Shares:
    """A tile's responsibilities times weights, in the parts from which `share` makes them."""

    joint: Array  # (components, pitch)
    tops: Array  # (pitch,)
    scales: Array  # (pitch,)
    sharpness: Any


class Stages(ABC):
    """One form on the device, and the sums of the tiles so far."""

    n_components: int  # with those that pad the last block
    program: Any  # each has the `normalise` kernel
    sums: Array = None

    @abstractmethod
    def evaluate(self, rows: Array, joint: Array) -> None: ...

    @abstractmethod
    def accumulate(self, rows: Array, shares: Shares) -> None: ...

    @abstractmethod
    def moments(self) -> RawMoments: ...


def choose(form: Quadratic, dtype: np.dtype, expand: bool) -> Stages:
    tensor_cores = form.centres.shape[1] <= _WIDEST_IN_REGISTERS and programs.capability() >= 80
    if not form.diagonal:
        return _Full(form, dtype) if tensor_cores else _Products(form, dtype)
    if tensor_cores and expand and (expanded := form.expanded(dtype)):
        return _Expanded(expanded, dtype)
    return _Diagonal(form, dtype)


def _round_up(n: int, multiple: int) -> int:
    return n + -n % multiple


def _upload(array: Array, shape: tuple[int, ...], dtype: np.dtype, filler: float = 0.0) -> Array:
    padded = np.full(shape, filler, dtype)
    padded[tuple(map(slice, array.shape))] = array
    return cp.asarray(padded)


class _Fused(Stages):
    """Stages that are one kernel each.

    A grid's first axis splits the components and its second the rows. Every block adds to sums of
    its own, so the order of addition depends only on the shapes and the card.
    """

    _parameters: tuple[Array, ...]  # `evaluate` takes all, and `accumulate` the first
    _blocks: int  # along the components
    _threads: tuple[int, int]  # of `evaluate` and of `accumulate`
    _panels = 1  # along the columns, in `accumulate`
    _sums_shape: tuple[int, int]  # for each component

    def _share_out(self, warps: int, per_warp: int) -> None:
        self._blocks = -(-warps // 8)
        warps_per_block = -(-warps // self._blocks)
        self._threads = (32 * warps_per_block,) * 2
        self.n_components = self._blocks * warps_per_block * per_warp

    def _segments(self, n_rows: int, threads: int, width: int, kernel: Any) -> int:
        """Return how many blocks along the rows fill the card exactly once."""
        resident = cp.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor(
            kernel.kernel.ptr, threads, 0
        )
        filling = programs.n_processors() * resident // width
        # float32 sums must be short, and a block must have enough rows to pay for its sums.
        return max(min(max(filling, n_rows // 32768), n_rows // 128), 1)

    def evaluate(self, rows: Array, joint: Array) -> None:
        kernel, threads = self.program.get_function("evaluate"), self._threads[0]
        grid = self._blocks, self._segments(len(rows), threads, self._blocks, kernel)
        n, pitch = np.int32(len(rows)), np.int32(joint.shape[1])
        kernel(grid, (threads,), (rows, n, *self._parameters, joint, pitch))

    def accumulate(self, rows: Array, shares: Shares) -> None:
        kernel, threads = self.program.get_function("accumulate"), self._threads[1]
        if self.sums is None:
            segments = self._segments(len(rows), threads, self._blocks * self._panels, kernel)
            self.sums = cp.zeros((segments, self.n_components, *self._sums_shape))
        joint = shares.joint, np.int32(shares.joint.shape[1])
        normalisers = shares.tops, shares.scales, shares.sharpness
        kernel(
            (self._blocks, len(self.sums), self._panels),
            (threads,),
            (rows, np.int32(len(rows)), self._parameters[0], *joint, *normalisers, self.sums),
        )

    def _totals(self, k: int, d: int) -> tuple[Array, Array, Array]:
        """Return the count, the first moments and the rows of the second."""
        totals = self.sums.sum(axis=0).get()[:k]
        return totals[:, -1, 0], totals[:, -2, :d], totals[:, :-2, :d]


class _Centred(_Fused):
    def _load(self, form: Quadratic, dtype: np.dtype, width: int) -> None:
        self._centres, shifts = form.rounded(dtype)
        self._parameters = (
            *(
                _upload(array, (self.n_components, *[width] * (array.ndim - 1)), dtype)
                for array in (self._centres, form.factors, shifts)
            ),
            _upload(form.offsets, (self.n_components,), dtype, -np.inf),
        )


class _Full(_Centred):
    def __init__(self, form: Quadratic, dtype: np.dtype) -> None:
        k, d = form.centres.shape
        self.program = programs.program("full", dtype, d)
        self._share_out(k, 1)
        self._load(form, dtype, width := _round_up(d, 8))
        self._sums_shape = width + 2, width

    def moments(self) -> RawMoments:
        k, d = self._centres.shape
        count, first, lower = self._totals(k, d)
        second = np.where(np.tri(d, dtype=bool), lower[:, :d], lower[:, :d].mT)
        return RawMoments(self._centres.astype(np.float64), count, first, second)


class _Diagonal(_Centred):
    _threads = 256, 64

    def __init__(self, form: Quadratic, dtype: np.dtype) -> None:
        k, d = form.centres.shape
        self.program = programs.program("diagonal", dtype, d)
        self.n_components = _round_up(k, 32)
        self._blocks, self._panels = self.n_components // 32, -(-d // 32)
        self._load(form, dtype, d)
        self._sums_shape = 3, d

    def moments(self) -> RawMoments:
        count, first, second = self._totals(*self._centres.shape)
        return RawMoments(self._centres.astype(np.float64), count, first, second[:, 0])


class _Expanded(_Fused):
    def __init__(self, form: Expanded, dtype: np.dtype) -> None:
        k, d = len(form.offsets), len(form.origin)
        self._form, width = form, _round_up(d, 8)
        self.program = programs.program("expanded", dtype, d)
        self._share_out(-(-k // 16), 16)
        self._parameters = (
            _upload(form.origin, (width,), dtype),
            _upload(form.coefficients.reshape(k, 2, d), (self.n_components, 2, width), dtype),
            _upload(form.offsets, (self.n_components,), dtype, -np.inf),
        )
        self._sums_shape = 3, width

    def moments(self) -> RawMoments:
        count, first, second = self._totals(len(self._form.offsets), len(self._form.origin))
        return self._form.moments(count, np.hstack([first, second[:, 0]]))


class _Products(Stages):
    """Full covariances by cuBLAS, where a factor would not fit in a warp's registers."""

    def __init__(self, form: Quadratic, dtype: np.dtype) -> None:
        self.n_components, d = form.centres.shape
        self.program = programs.program("diagonal", dtype, d)
        centres, shifts = form.rounded(dtype)
        self._centres, self._factors, self._shifts, self._offsets = (
            cp.asarray(array, dtype) for array in (centres, form.factors, shifts, form.offsets)
        )
        self.sums = cp.zeros((self.n_components, d + 1, d + 1))

    def evaluate(self, rows: Array, joint: Array) -> None:
        for k in range(self.n_components):
            z = (rows - self._centres[k]) @ self._factors[k]
            joint[k, : len(rows)] = self._offsets[k] - _squared_norm(z, self._shifts[k], axis=1)

    def accumulate(self, rows: Array, shares: Shares) -> None:
        n, d = rows.shape
        tops, scales = shares.tops[:n], shares.scales[:n]
        centred = cp.ones((n, d + 1), rows.dtype)  # the ones give the count and the first moments
        for k in range(self.n_components):
            if shares.sharpness == 0:
                resp = (tops == k) * scales
            else:
                resp = cp.exp((shares.joint[k, :n] - tops) * shares.sharpness) * scales
            cp.subtract(rows, self._centres[k], out=centred[:, :d])
            self.sums[k] += (centred * resp[:, None]).T @ centred

    def moments(self) -> RawMoments:
        sums = self.sums.get()
        second = (sums[:, :-1, :-1] + sums[:, :-1, :-1].mT) / 2
        centres = self._centres.get().astype(np.float64)
        return RawMoments(centres, sums[:, -1, -1], sums[:, -1, :-1], second)


_squared_norm = cp.ReductionKernel(
    "T z, T shift", "T norm", "(z + shift) * (z + shift)", "a + b", "norm = a", "0", "squared_norm"
)
