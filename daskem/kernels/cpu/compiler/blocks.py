"""Blocks that live in registers: the inner loops of two matrix products, and a transposition.

A *block* here is a small rectangle of a matrix, and a *line* is one of that matrix's rows, since in
a tile those are not rows of the data. A block's *height* is its number of lines.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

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
)

# The most lines in a block of each product. Its sums must fit in the processor's vector registers,
# of which AVX-512 has 32 and the others 16.
MULTIPLY_HEIGHT = 6 if REGISTER_BYTES == 64 else 3
DOT_HEIGHT = 6 if REGISTER_BYTES == 64 else 4


class _Matrix:
    """A two-dimensional argument of an intrinsic, whose methods emit accesses to it."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self._context = context
        self._builder = builder
        self._kind = kind
        self._value = value
        array = context.make_array(kind)(context, builder, value)
        self.shape = cgutils.unpack_tuple(builder, array.shape)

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
        bits = builder.trunc(builder.sub(builder.shl(n.type(1), n), n.type(1)), ir.IntType(lanes))
        mask = builder.bitcast(bits, ir.VectorType(ir.IntType(1), lanes))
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


def _wrap_matrices(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    """Return an intrinsic's arguments, with each two-dimensional array as a `_Matrix`."""
    return [
        _Matrix(context, builder, kind, arg) if getattr(kind, "ndim", 0) == 2 else arg
        for kind, arg in zip(signature.args, args, strict=True)
    ]


def _emit_each_height(
    builder: Any, height: Any, max_height: int, emit_block: Callable[[int], None]
) -> None:
    """Emit a switch on `height`, whose case h is the code that `emit_block(h)` writes.

    The cases run from 1 to `max_height`, and the last takes all greater values too.
    """
    blocks = [builder.append_basic_block() for _ in range(max_height)]
    end = builder.append_basic_block()
    switch = builder.switch(height, blocks[-1])
    for lines, block in enumerate(blocks, 1):
        switch.add_case(lines, block)
        builder.position_at_end(block)
        emit_block(lines)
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

        _emit_each_height(builder, builder.sub(a.shape[0], k), MULTIPLY_HEIGHT, emit_block)

    return types.void(a, types.intp, b, types.intp, out), emit


def _emit_pair_sums(builder: Any, a: Any, b: Any, n: int) -> Any:
    """Emit the sums of neighbouring lanes, among the first n of `a` followed by `b`."""
    even = emit_shuffle(builder, a, b, range(0, n, 2))
    odd = emit_shuffle(builder, a, b, range(1, n, 2))
    return builder.fadd(even, odd)


def _emit_lane_sums(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """Emit the sum of the lanes of each of three registers, as one vector of three float64."""
    lanes = a.type.count
    first = _emit_pair_sums(builder, a, b, 2 * lanes)
    last = _emit_pair_sums(builder, c, c, 2 * lanes)
    if lanes > 2:
        sums = _emit_pair_sums(builder, first, last, 2 * lanes)
    else:
        sums = emit_shuffle(builder, first, last, range(4))
    while sums.type.count > 4:
        sums = _emit_pair_sums(builder, sums, sums, sums.type.count)
    three = emit_shuffle(builder, sums, sums, range(3))
    return builder.fpext(three, ir.VectorType(ir.DoubleType(), 3))


@intrinsic
def add_dot_block(
    _: Any, a: Any, i: Any, height: Any, b: Any, j: Any, width: Any, out: Any, line: Any
) -> Any:
    """Add a[i + p, :width]·b[j + q, :width] to the float64 out[line + p, j + q].

    p runs below both `height` and `DOT_HEIGHT`, and q below 3.
    """
    register = Vector(a.dtype, 1)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        """Emit the dot products for each height of the block, and a switch among them."""
        a, i, height, b, j, width, out, line = _wrap_matrices(context, builder, signature, args)
        zero = ir.Constant(context.get_value_type(register).element, None)
        new_sum = partial(cgutils.alloca_once_value, builder, zero)

        def emit_block(height: int) -> None:
            """Emit the loop that sums height × 3 dot products, and their addition to `out`."""
            sums = [[new_sum() for _ in range(3)] for _ in range(height)]
            step = j.type(register.lanes)
            with cgutils.for_range_slice(builder, j.type(0), width, step) as (t, _):
                factors = [b.load(b_line, t)[0] for b_line in _emit_range(builder, j, 3)]
                for a_line, three in zip(_emit_range(builder, i, height), sums, strict=True):
                    _emit_add_products(builder, factors, a.load(a_line, t)[0], three)
            for out_line, three in zip(_emit_range(builder, line, height), sums, strict=True):
                dots = _emit_lane_sums(builder, *map(builder.load, three))
                (start,) = out.addresses(out_line, j, lanes=3)
                address = builder.bitcast(start, dots.type.as_pointer())
                builder.store(builder.fadd(builder.load(address, align=1), dots), address, align=1)

        _emit_each_height(builder, height, DOT_HEIGHT, emit_block)

    index = types.intp
    return types.void(a, index, index, b, index, index, out, index), emit


@intrinsic
def transpose_block(
    _: Any, rows: Any, indices: Any, column: Any, out: Any, line: Any, t: Any
) -> Any:
    """Set out[line + j, t + i] = rows[indices[t + i], column + j], for i and j below the lanes.

    j stops at the end of `out`. A number as `indices` stands for the rows from that one on.
    """
    lanes = Vector(rows.dtype, 1).lanes
    half = lanes // 2
    # The lanes that interleave the first halves of two registers, and their second halves.
    interleavings = [[i // 2 + start + i % 2 * lanes for i in range(lanes)] for start in (0, half)]

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        """Emit the loads of a square of cells, the shuffles that transpose it, and its stores."""
        rows, indices, column, out, line, t = _wrap_matrices(context, builder, signature, args)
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

        n = builder.sub(out.shape[0], line)
        n = builder.select(builder.icmp_signed("<", n, n.type(lanes)), n, n.type(lanes))
        positions = _emit_range(builder, t, lanes)
        registers = [rows.load_first(emit_row_number(p), column, n) for p in positions]
        for _ in range(half.bit_length()):  # so many perfect shuffles transpose a square
            pairs = zip(registers[:half], registers[half:], strict=True)
            registers = [emit_shuffle(builder, a, b, m) for a, b in pairs for m in interleavings]
        for out_line, register in zip(_emit_range(builder, line, lanes), registers, strict=True):
            with builder.if_then(builder.icmp_signed("<", out_line, out.shape[0]), likely=True):
                builder.store(register, out.addresses(out_line, t)[0], align=1)

    return types.void(rows, indices, types.intp, out, types.intp, types.intp), emit
