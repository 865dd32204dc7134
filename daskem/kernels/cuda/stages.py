"""The ways to evaluate a form on a tile and to sum its moments, and the choice among them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import cupy as cp
import numpy as np

from daskem.kernels.arrays import AnyArray, Array
from daskem.kernels.cuda import programs
from daskem.kernels.quadratic import Expanded, Quadratic, RawMoments

# The kernels for tensor cores keep a factor in a warp's registers, and need Ampere's instructions.
_MAX_TENSOR_COLUMNS = 64
_MIN_TENSOR_CAPABILITY = 80
_WARP_THREADS = 32
_MAX_BLOCK_WARPS = 8  # as the kernels' launch bounds declare
# A block must have enough rows to pay for its own sums, but float32 sums must stay short.
_MIN_BLOCK_ROWS = 128
_MAX_BLOCK_ROWS = 32768


@dataclass(frozen=True)
class TileResp:
    """A tile's responsibilities times weights, as exp((joint − top)·inverse_temperature)·scale.

    An inverse temperature of 0 stands for hard assignments, and `tops` then holds the labels.
    """

    joint: Array  # (components, pitch)
    tops: Array  # (pitch,)
    scales: Array  # (pitch,)
    inverse_temperature: Any


class Stages(ABC):
    """The stages of an E-step for one `Quadratic` on the device, with the sums of its tiles."""

    n_components: int  # with those that pad the last block
    program: Any  # each has the `normalise` kernel
    sums: AnyArray = None

    @abstractmethod
    def evaluate(self, rows: Array, joint: Array) -> None:
        """Write the forms' values at a tile, (n, d), to `joint`, (components, pitch)."""

    @abstractmethod
    def accumulate(self, rows: Array, resp: TileResp) -> None:
        """Add the moments of a tile, (n, d), to the sums."""

    @abstractmethod
    def moments(self) -> RawMoments:
        """Fetch the sums to the host."""


def choose_stages(form: Quadratic, dtype: np.dtype, may_expand: bool) -> Stages:
    """Return the fastest stages for a form. Unless `may_expand`, they sum about its own centres."""
    fits_registers = form.centres.shape[1] <= _MAX_TENSOR_COLUMNS
    has_tensor_cores = fits_registers and programs.capability() >= _MIN_TENSOR_CAPABILITY
    if not form.is_diagonal:
        return _Full(form, dtype) if has_tensor_cores else _Products(form, dtype)
    expanded = form.expand(dtype) if has_tensor_cores and may_expand else None
    return _Diagonal(form, dtype) if expanded is None else _Expanded(expanded, dtype)


def _round_up(n: int, multiple: int) -> int:
    """Round n up to a multiple."""
    return n + -n % multiple


def _upload(array: Array, shape: tuple[int, ...], dtype: np.dtype, filler: float = 0.0) -> Array:
    """Copy an array to the device, padded with `filler` at the end of each axis to `shape`."""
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
    _evaluate_threads: int  # in each block
    _accumulate_threads: int
    _panels = 1  # along the columns, in `accumulate`
    _sums_shape: tuple[int, int]  # for each component

    def _divide_warps(self, warps: int, per_warp: int) -> None:
        """Spread the `warps`, each with `per_warp` components, evenly over the fewest blocks."""
        self._blocks = -(-warps // _MAX_BLOCK_WARPS)
        warps_per_block = -(-warps // self._blocks)
        self._evaluate_threads = self._accumulate_threads = _WARP_THREADS * warps_per_block
        self.n_components = self._blocks * warps_per_block * per_warp

    def _segments(self, n_rows: int, threads: int, width: int, kernel: Any) -> int:
        """Return how many blocks along the rows fill the card once, with `width` across them."""
        resident = cp.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor(
            kernel.kernel.ptr, threads, 0
        )
        filling = programs.n_processors() * resident // width
        wanted = max(filling, n_rows // _MAX_BLOCK_ROWS)
        return max(min(wanted, n_rows // _MIN_BLOCK_ROWS), 1)

    def evaluate(self, rows: Array, joint: Array) -> None:
        """Launch the kernel that writes the forms' values at a tile of rows to `joint`."""
        kernel = self.program.get_function("evaluate")
        threads = self._evaluate_threads
        grid = self._blocks, self._segments(len(rows), threads, self._blocks, kernel)
        pitch = np.int32(joint.shape[1])
        kernel(grid, (threads,), (rows, np.int32(len(rows)), *self._parameters, joint, pitch))

    def accumulate(self, rows: Array, resp: TileResp) -> None:
        """Launch the kernel that adds a tile's moments to the sums, which the first call makes."""
        kernel = self.program.get_function("accumulate")
        threads = self._accumulate_threads
        if self.sums is None:
            segments = self._segments(len(rows), threads, self._blocks * self._panels, kernel)
            self.sums = cp.zeros((segments, self.n_components, *self._sums_shape))
        joint = resp.joint, np.int32(resp.joint.shape[1])
        normalisers = resp.tops, resp.scales, resp.inverse_temperature
        kernel(
            (self._blocks, len(self.sums), self._panels),
            (threads,),
            (rows, np.int32(len(rows)), self._parameters[0], *joint, *normalisers, self.sums),
        )

    def _totals(self, k: int, d: int) -> tuple[Array, Array, Array]:
        """Add up the blocks' sums, and return the count, the first moments and the second."""
        totals = self.sums.sum(axis=0).get()[:k]
        return totals[:, -1, 0], totals[:, -2, :d], totals[:, :-2, :d]


class _Centred(_Fused):
    """Stages whose kernels centre every row on every component."""

    def _upload_form(self, form: Quadratic, dtype: np.dtype, width: int) -> None:
        """Put the parameters on the device, padded to `width` columns."""
        self._centres, shifts = form.round_centres(dtype)
        vectors = self.n_components, width
        self._parameters = (
            _upload(self._centres, vectors, dtype),
            _upload(form.factors, vectors if form.is_diagonal else (*vectors, width), dtype),
            _upload(shifts, vectors, dtype),
            _upload(form.offsets, (self.n_components,), dtype, -np.inf),
        )


class _Full(_Centred):
    """Full covariances on tensor cores, with one component for each warp."""

    def __init__(self, form: Quadratic, dtype: np.dtype) -> None:
        """Load the kernels for this width and precision, and copy the form to the device."""
        k, d = form.centres.shape
        self.program = programs.program("full", dtype, d)
        self._divide_warps(k, 1)
        width = _round_up(d, 8)
        self._upload_form(form, dtype, width)
        self._sums_shape = width + 2, width

    def moments(self) -> RawMoments:
        """Fetch the sums to the host, as moments with whole symmetric matrices."""
        k, d = self._centres.shape
        count, first, lower = self._totals(k, d)
        second = np.where(np.tri(d, dtype=bool), lower[:, :d], lower[:, :d].mT)
        return RawMoments(self._centres.astype(np.float64), count, first, second)


class _Diagonal(_Centred):
    """Diagonal covariances, centred on each component, for any width and any card."""

    _evaluate_threads = 256
    _accumulate_threads = 64

    def __init__(self, form: Quadratic, dtype: np.dtype) -> None:
        """Load the kernels for this width and precision, and copy the form to the device."""
        k, d = form.centres.shape
        self.program = programs.program("diagonal", dtype, d)
        self.n_components = _round_up(k, 32)
        self._blocks = self.n_components // 32
        self._panels = -(-d // 32)
        self._upload_form(form, dtype, d)
        self._sums_shape = 3, d

    def moments(self) -> RawMoments:
        """Fetch the sums to the host, as diagonal moments about each component's centre."""
        count, first, second = self._totals(*self._centres.shape)
        return RawMoments(self._centres.astype(np.float64), count, first, second[:, 0])


class _Expanded(_Fused):
    """Diagonal covariances on tensor cores, expanded about one origin, with 16 for each warp."""

    def __init__(self, form: Expanded, dtype: np.dtype) -> None:
        """Load the kernels for this width and precision, and copy the form to the device."""
        self._form = form
        k = len(form.offsets)
        d = len(form.origin)
        width = _round_up(d, 8)
        self.program = programs.program("expanded", dtype, d)
        self._divide_warps(-(-k // 16), 16)
        self._parameters = (
            _upload(form.origin, (width,), dtype),
            _upload(form.coefficients.reshape(k, 2, d), (self.n_components, 2, width), dtype),
            _upload(form.offsets, (self.n_components,), dtype, -np.inf),
        )
        self._sums_shape = 3, width

    def moments(self) -> RawMoments:
        """Fetch the sums to the host, as diagonal moments about the common origin."""
        count, first, second = self._totals(len(self._form.offsets), len(self._form.origin))
        return self._form.read_moments(count, np.hstack([first, second[:, 0]]))


class _Products(Stages):
    """Full covariances by cuBLAS, where a factor would not fit in a warp's registers."""

    def __init__(self, form: Quadratic, dtype: np.dtype) -> None:
        """Copy the form to the device, and start its sums at zero."""
        self.n_components, d = form.centres.shape
        self.program = programs.program("diagonal", dtype, d)
        centres, shifts = form.round_centres(dtype)
        self._centres, self._factors, self._shifts, self._offsets = (
            cp.asarray(array, dtype) for array in (centres, form.factors, shifts, form.offsets)
        )
        self.sums = cp.zeros((self.n_components, d + 1, d + 1))

    def evaluate(self, rows: Array, joint: Array) -> None:
        """Write the forms' values at a tile to `joint`, by a matrix product for each one."""
        for k in range(self.n_components):
            z = (rows - self._centres[k]) @ self._factors[k]
            joint[k, : len(rows)] = self._offsets[k] - _squared_norm(z, self._shifts[k], axis=1)

    def accumulate(self, rows: Array, resp: TileResp) -> None:
        """Add a tile's moments to the sums, by one matrix product for each component."""
        n, d = rows.shape
        tops = resp.tops[:n]
        scales = resp.scales[:n]
        centred = cp.ones((n, d + 1), rows.dtype)  # the ones give the count and the first moments
        for k in range(self.n_components):
            if resp.inverse_temperature == 0:
                weights = (tops == k) * scales
            else:
                weights = cp.exp((resp.joint[k, :n] - tops) * resp.inverse_temperature) * scales
            cp.subtract(rows, self._centres[k], out=centred[:, :d])
            self.sums[k] += (centred * weights[:, None]).T @ centred

    def moments(self) -> RawMoments:
        """Fetch the sums to the host, as moments about each component's centre."""
        sums = self.sums.get()
        second = (sums[:, :-1, :-1] + sums[:, :-1, :-1].mT) / 2
        centres = self._centres.get().astype(np.float64)
        return RawMoments(centres, sums[:, -1, -1], sums[:, -1, :-1], second)


_squared_norm = cp.ReductionKernel(
    "T z, T shift", "T norm", "(z + shift) * (z + shift)", "a + b", "norm = a", "0", "squared_norm"
)
