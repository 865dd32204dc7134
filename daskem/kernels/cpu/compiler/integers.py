"""Dot products of 16-bit integers, of which a processor multiplies twice as many as of float32.

Two neighbouring int16 are read as one int32, a *pair*. One instruction multiplies two registers of
pairs, and adds the two products within each lane. The callers see to it that no sum overflows.
"""

from functools import reduce
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from daskem.kernels.cpu.compiler.simd import (
    REGISTER_BYTES,
    Vector,
    emit_addresses,
    emit_shuffle,
    intrinsic,
)

PAIR_LANES = REGISTER_BYTES // 4
# The sums of a block of the product take twelve registers, which leaves four of AVX2's sixteen.
BLOCK_ROWS = 6
_PANEL_REGISTERS = 2
PANEL_WIDTH = _PANEL_REGISTERS * PAIR_LANES

_INT32 = ir.IntType(32)
_REGISTER = ir.VectorType(_INT32, PAIR_LANES)


def _emit_pair_products(builder: Any, a: Any, b: Any) -> Any:
    """Emit the dot product of the two pairs in each lane. On x86, LLVM makes this one `pmaddwd`."""
    n = 2 * PAIR_LANES
    halves = (builder.bitcast(register, ir.VectorType(ir.IntType(16), n)) for register in (a, b))
    products = builder.mul(*(builder.sext(half, ir.VectorType(_INT32, n)) for half in halves))
    return builder.add(*(emit_shuffle(builder, products, products, range(i, n, 2)) for i in (0, 1)))


def _emit_pointers(
    context: Any, builder: Any, kind: Any, place: Any, registers: int = 1, lanes: int = 0
) -> Any:
    """Emit pointers to the registers from a `place` on, which is an array, a row and a column."""
    kinds = kind, types.intp, types.intp
    return emit_addresses(context, builder, kinds, place, Vector(kind.dtype, registers), lanes)


@intrinsic
def multiply_pairs(_: Any, a: Any, i: Any, panels: Any, panel: Any, out: Any) -> Any:
    """Set a block of the float32 `out` to the product of `BLOCK_ROWS` rows of `a` and one panel.

    `a` is (rows, pairs), and the block starts at out[i, panel · PANEL_WIDTH]. `panels` is
    (panels · pairs, PANEL_WIDTH): the other factor's columns, one panel of them after the other.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        """Emit the loop that sums the block in registers, and then its stores."""
        left, first_row, right, number, result = args
        n_pairs = builder.extract_value(context.make_array(a)(context, builder, left).shape, 1)
        rows = [builder.add(first_row, first_row.type(r)) for r in range(BLOCK_ROWS)]
        zero = ir.Constant(_REGISTER, None)
        sums = [
            [cgutils.alloca_once_value(builder, zero) for _ in range(_PANEL_REGISTERS)]
            for _ in rows
        ]
        with cgutils.for_range(builder, n_pairs) as loop:
            line = builder.add(builder.mul(number, n_pairs), loop.index)
            place = right, line, line.type(0)
            pointers = _emit_pointers(context, builder, panels, place, _PANEL_REGISTERS)
            factors = [builder.load(pointer, align=1) for pointer in pointers]
            for row, variables in zip(rows, sums, strict=True):
                (pointer,) = _emit_pointers(context, builder, a, (left, row, loop.index), lanes=1)
                pair = builder.load(builder.bitcast(pointer, _INT32.as_pointer()))
                first_lane = builder.insert_element(zero, pair, _INT32(0))
                pairs = emit_shuffle(builder, first_lane, first_lane, [0] * PAIR_LANES)
                for factor, variable in zip(factors, variables, strict=True):
                    products = _emit_pair_products(builder, pairs, factor)
                    builder.store(builder.add(builder.load(variable), products), variable)
        column = builder.mul(number, number.type(PANEL_WIDTH))
        for row, variables in zip(rows, sums, strict=True):
            place = result, row, column
            pointers = _emit_pointers(context, builder, out, place, _PANEL_REGISTERS)
            for variable, pointer in zip(variables, pointers, strict=True):
                total = builder.sitofp(builder.load(variable), pointer.type.pointee)
                builder.store(total, pointer, align=1)

    return types.void(a, types.intp, panels, types.intp, out), emit


@intrinsic
def dot_pairs(_: Any, a: Any, i: Any, b: Any, k: Any) -> Any:
    """Return the dot product of the rows a[i] and b[k], whose pairs fill whole registers."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        """Emit the loop over both rows, and the sum of its lanes."""
        n_pairs = builder.extract_value(context.make_array(a)(context, builder, args[0]).shape, 1)
        total = cgutils.alloca_once_value(builder, ir.Constant(_REGISTER, None))
        start, step = n_pairs.type(0), n_pairs.type(PAIR_LANES)
        with cgutils.for_range_slice(builder, start, n_pairs, step) as (j, _):
            (left,) = _emit_pointers(context, builder, a, (*args[:2], j))
            (right,) = _emit_pointers(context, builder, b, (*args[2:], j))
            factors = (builder.load(pointer, align=1) for pointer in (left, right))
            products = _emit_pair_products(builder, *factors)
            builder.store(builder.add(builder.load(total), products), total)
        return _emit_fold(builder, builder.add, builder.load(total))

    return types.int32(a, types.intp, b, types.intp), emit


@intrinsic
def max_lanes(_: Any, vector: Any) -> Any:
    """Return the highest of all lanes of a vector of floats, none of which may be NaN."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        """Emit the maximum of the registers, and then of its lanes."""

        def higher(a: Any, b: Any) -> Any:
            """Emit the higher of two values in each lane."""
            return builder.select(builder.fcmp_ordered(">", a, b), a, b)

        return _emit_fold(builder, higher, reduce(higher, cgutils.unpack_tuple(builder, args[0])))

    return vector.dtype(vector), emit


def _emit_fold(builder: Any, combine: Any, register: Any) -> Any:
    """Emit the scalar that is left by combining a register's halves again and again."""
    while (half := register.type.count // 2) > 0:
        low = emit_shuffle(builder, register, register, range(half))
        register = combine(low, emit_shuffle(builder, register, register, range(half, 2 * half)))
    return builder.extract_element(register, _INT32(0))
