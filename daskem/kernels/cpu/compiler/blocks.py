"""Blocks that live in registers: the inner loops of two matrix products, and a transposition.

A *block* here is a small rectangle of a matrix, and a *line* is one of that matrix's rows, since in
a tile those are not rows of the data. A block's *height* is its number of lines, and its
*breadth* that of its columns.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from daskem.kernels.cpu.compiler.simd import (
    REGISTER_BYTES,
    STRIP_REGISTERS,
    Vector,
    emit_addresses,
    emit_fma,
    emit_registers,
    emit_shuffle,
    intrinsic,
    lane_bits,
)

# The most lines in a block of each product. Its sums must fit in the processor's vector registers,
# of which AVX-512 has 32 and the others 16.
MULTIPLY_HEIGHT = 6 if REGISTER_BYTES == 64 else 3
DOT_HEIGHT = 6 if REGISTER_BYTES == 64 else 4
#: A *panel* is so many rows of a scatter matrix, which are summed in one walk over a tile, in
#: blocks of this breadth.
PANEL_LINES, PANEL_BREADTH = (6, 3) if REGISTER_BYTES == 64 else (3, 4)
# Only shuffles within such a group of bits, or of whole groups, are one instruction on AVX2.
_GROUP_BITS = 128
# The registers of each line that a dot product takes in one step. With few enough steps to a tile,
# the processor foresees the end of the loop.
_DOT_STEP = 1 if REGISTER_BYTES == 64 else STRIP_REGISTERS


class _Matrix:
    """A two-dimensional argument of an intrinsic, whose methods emit accesses to it."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self._context = context
        self._builder = builder
        self._kind = kind
        self._value = value
        array = context.make_array(kind)(context, builder, value)
        self.shape = cgutils.unpack_tuple(builder, array.shape)
        self.register_type = context.get_value_type(Vector(kind.dtype, 1)).element

    def addresses(self, row: Any, column: Any, registers: int = 1, lanes: int = 0) -> Any:
        """Emit pointers to registers from [row, column] on, of which only `lanes` may be used."""
        kinds = self._kind, types.intp, types.intp
        args = self._value, row, column
        vector = Vector(self._kind.dtype, registers)
        return emit_addresses(self._context, self._builder, kinds, args, vector, lanes)

    def load(self, row: Any, column: Any, registers: int = 1) -> Any:
        """Emit a list of the registers from [row, column] on."""
        return [self._builder.load(a, align=1) for a in self.addresses(row, column, registers)]

    def load_first(self, row: Any, column: Any, n: Any) -> Any:
        """Emit a register of n cells from [row, column] on and then zeros, reading no further."""
        builder = self._builder
        (address,) = self.addresses(row, column, lanes=1)
        kind = address.type.pointee
        lanes = kind.count
        # A comparison makes the mask in one instruction. From bits, AVX2 would need dozens.
        integer = ir.IntType(self._kind.dtype.bitwidth)
        places = ir.Constant(ir.VectorType(integer, lanes), list(range(lanes)))
        limit = builder.insert_element(places, builder.trunc(n, integer), integer(0))
        mask = builder.icmp_signed("<", places, emit_shuffle(builder, limit, limit, [0] * lanes))
        args = address, ir.IntType(32)(1), mask, ir.Constant(kind, None)
        name = f"llvm.masked.load.v{lanes}f{self._kind.dtype.bitwidth}.p0"
        signature = ir.FunctionType(kind, [arg.type for arg in args])
        return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)

    def broadcast(self, row: Any, column: Any) -> Any:
        """Emit a register with the cell at [row, column] in every lane."""
        dtype = self._kind.dtype
        (address,) = self.addresses(row, column, lanes=1)
        pointer = self._builder.bitcast(address, self._context.get_value_type(dtype).as_pointer())
        scalar = self._builder.load(pointer)
        return emit_registers(self._context, self._builder, scalar, dtype, Vector(dtype, 1))[0]

    def add(self, row: Any, column: Any, values: Any) -> None:
        """Emit the addition of an LLVM vector to the cells from [row, column] on, in float64."""
        builder = self._builder
        kind = ir.VectorType(ir.DoubleType(), values.type.count)
        (start,) = self.addresses(row, column, lanes=kind.count)
        address = builder.bitcast(start, kind.as_pointer())
        total = builder.fadd(builder.load(address, align=1), builder.fpext(values, kind))
        builder.store(total, address, align=1)


def _wrap_matrices(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    """Return an intrinsic's arguments, with each two-dimensional array as a `_Matrix`."""
    return [
        _Matrix(context, builder, kind, arg) if getattr(kind, "ndim", 0) == 2 else arg
        for kind, arg in zip(signature.args, args, strict=True)
    ]


def _emit_each_size(
    builder: Any, size: Any, cases: Sequence[int], emit_block: Callable[[int], None]
) -> None:
    """Emit a switch on `size`, whose case n is the code that `emit_block(n)` writes.

    The last of the `cases` takes all other values too.
    """
    blocks = [builder.append_basic_block() for _ in cases]
    end = builder.append_basic_block()
    switch = builder.switch(size, blocks[-1])
    for case, block in zip(cases, blocks, strict=True):
        switch.add_case(case, block)
        builder.position_at_end(block)
        emit_block(case)
        builder.branch(end)
    builder.position_at_end(end)


def _emit_range(builder: Any, first: Any, n: int) -> list[Any]:
    """Emit the n integers from `first` on."""
    return [builder.add(first, first.type(i)) for i in range(n)]


def _emit_add_products(builder: Any, factors: Any, register: Any, sums: Any) -> None:
    """Emit sums[i] += factors[i]·register, where `sums` are the variables of a loop."""
    for factor, variable in zip(factors, sums, strict=True):
        builder.store(emit_fma(builder, factor, register, builder.load(variable)), variable)


@intrinsic
def multiply_block(_: Any, a: Any, k: Any, b: Any, t: Any, out: Any) -> Any:
    """Set one block of `out` to that of a[:, :-1] @ b + a[:, -1:].

    The block starts at out[k, t]. It is up to `MULTIPLY_HEIGHT` high, and four registers wide.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        """Emit the product for each height that the block may have, and a switch among them."""
        a, k, b, t, out = _wrap_matrices(context, builder, signature, args)
        new_variable = partial(cgutils.alloca_once_value, builder)

        def emit_block(height: int) -> None:
            """Emit the loop that sums a block of this height in registers, and then its stores."""
            lines = _emit_range(builder, k, height)
            intercepts = (a.broadcast(line, b.shape[0]) for line in lines)
            sums = [[new_variable(value) for _ in range(STRIP_REGISTERS)] for value in intercepts]
            with cgutils.for_range(builder, b.shape[0]) as loop:
                factors = [a.broadcast(line, loop.index) for line in lines]
                for i, register in enumerate(b.load(loop.index, t, STRIP_REGISTERS)):
                    _emit_add_products(builder, factors, register, [strip[i] for strip in sums])
            for line, strip in zip(lines, sums, strict=True):
                addresses = out.addresses(line, t, STRIP_REGISTERS)
                for variable, address in zip(strip, addresses, strict=True):
                    builder.store(builder.load(variable), address, align=1)

        heights = range(1, MULTIPLY_HEIGHT + 1)
        _emit_each_size(builder, builder.sub(a.shape[0], k), heights, emit_block)

    return types.void(a, types.intp, b, types.intp, out), emit


def _emit_pair_sums(builder: Any, a: Any, b: Any, group: int) -> Any:
    """Emit the sums of neighbouring lanes: those of `a` and then of `b`, in each group of lanes."""
    places = np.arange(a.type.count).reshape(-1, group)
    even = np.hstack([places, places + places.size])[:, ::2].ravel()
    return builder.fadd(*(emit_shuffle(builder, a, b, (even + i).tolist()) for i in (0, 1)))


def _emit_lane_sums(builder: Any, registers: list[Any]) -> Any:
    """Emit the sum of the lanes of each of up to four registers, as one vector."""
    a, b, c, d = (registers + 3 * registers[-1:])[:4]
    group = _GROUP_BITS // lane_bits(a)
    first = _emit_pair_sums(builder, a, b, group)
    last = _emit_pair_sums(builder, c, d, group)
    parts = [_emit_pair_sums(builder, first, last, group)] if group == 4 else [first, last]
    # The groups at one place in these parts now hold a partial sum of each register.
    places = np.arange(a.type.count).reshape(-1, group)
    fours = np.hstack([places + i * places.size for i in range(len(parts))]).tolist()
    sums = [emit_shuffle(builder, parts[0], parts[-1], four) for four in fours]
    while len(sums) > 1:
        sums = list(map(builder.fadd, sums[::2], sums[1::2]))
    return emit_shuffle(builder, sums[0], sums[0], range(len(registers)))


def _emit_dots(
    builder: Any, a: _Matrix, a_lines: Any, b: _Matrix, b_lines: Any, width: Any
) -> list[Any]:
    """Emit the dot products of some lines of `a` and `b`, as one vector for each line of `a`."""
    zero = ir.Constant(a.register_type, None)
    sums = [[cgutils.alloca_once_value(builder, zero) for _ in b_lines] for _ in a_lines]
    # The lines of the shorter side stay in registers, and the others pass through one more.
    sides = [(a, a_lines), (b, b_lines)]
    is_wide = len(b_lines) > len(a_lines)
    (held, held_lines), (other, other_lines) = sides if is_wide else sides[::-1]
    by_other = list(zip(*sums, strict=True)) if is_wide else sums
    lanes = a.register_type.count
    step = _DOT_STEP * lanes
    with cgutils.for_range_slice(builder, width.type(0), width, width.type(step)) as (start, _):
        for offset in range(0, step, lanes):
            t = builder.add(start, width.type(offset))
            factors = [held.load(line, t)[0] for line in held_lines]
            for line, variables in zip(other_lines, by_other, strict=True):
                _emit_add_products(builder, factors, other.load(line, t)[0], variables)
    return [_emit_lane_sums(builder, list(map(builder.load, line))) for line in sums]


def _emit_add_dots(builder: Any, operands: list[Any], height: int, breadth: int) -> None:
    """Emit a block of dot products and its addition, given (a, i, b, j, width, out, line)."""
    a, i, b, j, width, out, line = operands
    a_lines, b_lines = _emit_range(builder, i, height), _emit_range(builder, j, breadth)
    dots = _emit_dots(builder, a, a_lines, b, b_lines, width)
    for out_line, values in zip(_emit_range(builder, line, height), dots, strict=True):
        out.add(out_line, j, values)


@intrinsic
def add_dot_block(
    _: Any, a: Any, i: Any, height: Any, b: Any, j: Any, width: Any, out: Any, line: Any
) -> Any:
    """Add a[i + p, :width]·b[j + q, :width] to the float64 out[line + p, j + q].

    p runs below both `height` and `DOT_HEIGHT`, and q below 3. The width is of whole strips.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        """Emit the dot products for each height of the block, and a switch among them."""
        operands = _wrap_matrices(context, builder, signature, args)
        height = operands.pop(2)
        emit_block = partial(_emit_add_dots, builder, operands, breadth=3)
        _emit_each_size(builder, height, range(1, DOT_HEIGHT + 1), emit_block)

    index = types.intp
    return types.void(a, index, index, b, index, index, out, index), emit


@intrinsic
def add_panel_block(
    _: Any, a: Any, i: Any, b: Any, j: Any, width: Any, out: Any, line: Any, shape: Any
) -> Any:
    """Do as `add_dot_block`, for a block whose `shape` is a pair of a height and a breadth.

    The height is a multiple of three, up to `PANEL_LINES`. The breadth is cut to `PANEL_BREADTH`,
    and if that is three, it may not be less.
    """
    heights = range(3, PANEL_LINES + 1, 3)
    breadths = [3] if PANEL_BREADTH == 3 else range(1, PANEL_BREADTH + 1)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        """Emit the dot products for each shape of the block, and a switch among them."""
        *operands, shape = _wrap_matrices(context, builder, signature, args)
        height, breadth = cgutils.unpack_tuple(builder, shape)

        def emit_blocks(height: int) -> None:
            """Emit the blocks of one height."""
            emit_block = partial(_emit_add_dots, builder, operands, height)
            _emit_each_size(builder, breadth, breadths, emit_block)

        _emit_each_size(builder, height, heights, emit_blocks)

    index = types.intp
    return types.void(a, index, b, index, index, out, index, types.UniTuple(index, 2)), emit


def _emit_transposition(builder: Any, registers: list[Any], bits: int) -> list[Any]:
    """Emit the transpose of a square of registers, whose numbers have so many bits.

    It transposes the squares within the groups of lanes, and then the square of the groups.
    """
    lanes = len(registers)
    group = _GROUP_BITS // bits

    def transpose(square: list[Any], places: Any) -> list[Any]:
        """Transpose n registers along the middle axis of their lanes' `places`, (a, n, b)."""
        half = len(square) // 2
        woven = np.stack([places, places + lanes], axis=2).reshape(len(places), 2, -1)
        masks = [woven[:, side].ravel().tolist() for side in (0, 1)]
        for _ in range(half.bit_length()):  # so many perfect shuffles transpose a square
            pairs = zip(square[:half], square[half:], strict=True)
            square = [emit_shuffle(builder, a, b, mask) for a, b in pairs for mask in masks]
        return square

    places = np.arange(lanes).reshape(-1, group)
    registers = list(registers)
    for i in range(0, lanes, group):
        registers[i : i + group] = transpose(registers[i : i + group], places[:, :, None])
    for i in range(group):
        registers[i::group] = transpose(registers[i::group], places[None])
    return registers


@intrinsic
def transpose_rows(_: Any, rows: Any, indices: Any, out: Any, line: Any, t: Any) -> Any:
    """Set out[line + j, t + i] = rows[indices[t + i], j], for i below the lanes of a register.

    j runs to the end of `out`. A number as `indices` stands for the rows from that one on.
    """
    lanes = Vector(rows.dtype, 1).lanes
    bits = rows.dtype.bitwidth

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        """Emit a loop that loads, transposes and stores squares, and then a narrower last one."""
        rows, indices, out, line, t = _wrap_matrices(context, builder, signature, args)
        kind = signature.args[1]

        def emit_row_number(position: Any) -> Any:
            """Emit indices[position], or indices + position if `indices` is a number."""
            if isinstance(kind, types.Integer):
                return builder.add(indices, position)
            array = context.make_array(kind)(context, builder, indices)
            pointer = cgutils.get_item_pointer(
                context, builder, kind, array, [position], boundscheck=context.enable_boundscheck
            )
            return builder.load(pointer)

        def emit_lines(column: Any, square: list[Any]) -> Any:
            """Emit the transpose of a square, and return each register with its line of `out`."""
            lines = _emit_range(builder, builder.add(line, column), lanes)
            return zip(lines, _emit_transposition(builder, square, bits), strict=True)

        numbers = [emit_row_number(position) for position in _emit_range(builder, t, lanes)]
        n_columns = builder.sub(out.shape[0], line)
        n_last = builder.urem(n_columns, t.type(lanes))
        last = builder.sub(n_columns, n_last)
        with cgutils.for_range_slice(builder, t.type(0), last, t.type(lanes)) as (j, _):
            for out_line, register in emit_lines(j, [rows.load(row, j)[0] for row in numbers]):
                builder.store(register, out.addresses(out_line, t)[0], align=1)
        with builder.if_then(cgutils.is_not_null(builder, n_last)):
            square = [rows.load_first(row, last, n_last) for row in numbers]
            for out_line, register in emit_lines(last, square):
                with builder.if_then(builder.icmp_signed("<", out_line, out.shape[0])):
                    builder.store(register, out.addresses(out_line, t)[0], align=1)

    return types.void(rows, indices, out, types.intp, types.intp), emit
