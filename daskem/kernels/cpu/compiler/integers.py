"""Dot products of int16 and of bytes, two and four times as many at once as of float32.

Two neighbouring int16 are read as one int32, a *pair*. One instruction multiplies two registers of
pairs, and adds the two products within each lane. The callers see to it that no sum overflows.
"""

from functools import reduce
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from daskem.kernels.cpu.compiler.simd import (
    FEATURES,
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
_WORDS = ir.VectorType(ir.IntType(16), REGISTER_BYTES // 2)
_BYTES = ir.VectorType(ir.IntType(8), REGISTER_BYTES)
_ZERO = ir.Constant(_REGISTER, None)

_BYTE_FEATURE, _BYTE_PRODUCT = {
    16: ("+ssse3", "llvm.x86.ssse3.pmadd.ub.sw.128"),
    32: ("+avx2", "llvm.x86.avx2.pmadd.ub.sw"),
    64: ("+avx512bw", "llvm.x86.avx512.pmaddubs.w.512"),
}[REGISTER_BYTES]
#: Whether one instruction multiplies pairs of bytes. Otherwise `multiply_bytes` gains nothing.
HAS_BYTE_PRODUCT = _BYTE_FEATURE in FEATURES


def _emit_neighbour_sums(builder: Any, products: Any) -> Any:
    """Emit the sums of each two neighbouring lanes."""
    n = products.type.count
    return builder.add(*(emit_shuffle(builder, products, products, range(i, n, 2)) for i in (0, 1)))


def _add_pairs(builder: Any, sums: Any, a: Any, b: Any) -> Any:
    """Emit `sums` plus the dot product of the pairs in each lane. On x86 that is a `pmaddwd`."""
    wide = ir.VectorType(_INT32, _WORDS.count)
    products = builder.mul(*(builder.sext(builder.bitcast(x, _WORDS), wide) for x in (a, b)))
    return builder.add(sums, _emit_neighbour_sums(builder, products))


def _add_bytes(builder: Any, sums: Any, a: Any, b: Any) -> Any:
    """Emit `sums`, read as int16, plus the dot products of the pairs of uint8 and of int8."""
    a, b = builder.bitcast(a, _BYTES), builder.bitcast(b, _BYTES)
    if HAS_BYTE_PRODUCT:  # LLVM would not find it by itself, since it saturates
        signature = ir.FunctionType(_WORDS, [_BYTES, _BYTES])
        function = cgutils.get_or_insert_function(builder.module, signature, _BYTE_PRODUCT)
        dots = builder.call(function, [a, b])
    else:
        wide = ir.VectorType(_WORDS.element, REGISTER_BYTES)
        products = builder.mul(builder.zext(a, wide), builder.sext(b, wide))
        dots = _emit_neighbour_sums(builder, products)
    return builder.bitcast(builder.add(builder.bitcast(sums, _WORDS), dots), _REGISTER)


def _emit_pointers(
    context: Any, builder: Any, kind: Any, place: Any, registers: int = 1, lanes: int = 0
) -> Any:
    """Emit pointers to the registers from a `place` on, which is an array, a row and a column."""
    kinds = kind, types.intp, types.intp
    return emit_addresses(context, builder, kinds, place, Vector(kind.dtype, registers), lanes)


def _emit_block(
    context: Any, builder: Any, kinds: Any, args: Any, add_products: Any, first_sums: Any
) -> list[list[Any]]:
    """Emit the loop that sums a block of a product, and return the registers of each of its rows.

    `args` are those of `multiply_pairs`, but with the panel's first line in place of its number.
    Each row's sums start as `first_sums`, and grow by `add_products(builder, sums, a, b)`.
    """
    left, first_row, right, first_line = args[:4]
    n_pairs = _emit_n_pairs(context, builder, kinds[0], left)
    sums = [[cgutils.alloca_once_value(builder, s) for s in first_sums] for _ in range(BLOCK_ROWS)]
    with cgutils.for_range(builder, n_pairs) as loop:
        factors = _emit_line(context, builder, kinds[2], right, builder.add(first_line, loop.index))
        for r, variables in enumerate(sums):
            place = left, builder.add(first_row, first_row.type(r)), loop.index
            (pointer,) = _emit_pointers(context, builder, kinds[0], place, lanes=1)
            pair = builder.load(builder.bitcast(pointer, _INT32.as_pointer()))
            first_lane = builder.insert_element(_ZERO, pair, _INT32(0))
            pairs = emit_shuffle(builder, first_lane, first_lane, [0] * PAIR_LANES)
            for factor, variable in zip(factors, variables, strict=True):
                builder.store(
                    add_products(builder, builder.load(variable), pairs, factor), variable
                )
        body = builder.block
    _forbid_unrolling(body)
    return [list(map(builder.load, variables)) for variables in sums]


def _forbid_unrolling(body: Any) -> None:
    """Keep LLVM from unrolling the loop that ends with this block, since its sums would spill."""
    module = body.module
    loop = ir.MDValue(module, [], name=str(len(module.metadata)))
    loop.operands = loop, module.add_metadata(["llvm.loop.unroll.disable"])
    body.terminator.set_metadata("llvm.loop", loop)


def _emit_n_pairs(context: Any, builder: Any, kind: Any, array: Any) -> Any:
    """Emit the length of an array's rows."""
    return builder.extract_value(context.make_array(kind)(context, builder, array).shape, 1)


def _emit_line(context: Any, builder: Any, kind: Any, panels: Any, line: Any) -> list[Any]:
    """Emit the registers of one line of some panels."""
    pointers = _emit_pointers(
        context, builder, kind, (panels, line, line.type(0)), _PANEL_REGISTERS
    )
    return [builder.load(pointer, align=1) for pointer in pointers]


def _emit_stores(context: Any, builder: Any, kinds: Any, args: Any, block: list[list[Any]]) -> None:
    """Emit the stores of a block of int32 as float32, given the arguments of `multiply_pairs`."""
    _, first_row, _, panel, out = args
    column = builder.mul(panel, panel.type(len(block[0]) * PAIR_LANES))
    for r, registers in enumerate(block):
        place = out, builder.add(first_row, first_row.type(r)), column
        pointers = _emit_pointers(context, builder, kinds[4], place, len(registers))
        for register, pointer in zip(registers, pointers, strict=True):
            builder.store(builder.sitofp(register, pointer.type.pointee), pointer, align=1)


@intrinsic
def multiply_pairs(_: Any, a: Any, i: Any, panels: Any, panel: Any, out: Any) -> Any:
    """Set a block of the float32 `out` to the product of `BLOCK_ROWS` rows of `a` and one panel.

    `a` is (rows, pairs), and the block starts at out[i, panel · PANEL_WIDTH]. `panels` is
    (panels · pairs, PANEL_WIDTH): the other factor's columns, one panel of them after the other.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        """Emit the loop that sums the block in registers, and then its stores."""
        line = builder.mul(args[3], _emit_n_pairs(context, builder, a, args[0]))
        zeros = [_ZERO] * _PANEL_REGISTERS
        block = _emit_block(context, builder, signature.args, (*args[:3], line), _add_pairs, zeros)
        _emit_stores(context, builder, signature.args, args, block)

    return types.void(a, types.intp, panels, types.intp, out), emit


@intrinsic
def multiply_bytes(_: Any, a: Any, i: Any, panels: Any, panel: Any, out: Any) -> Any:
    """Do as `multiply_pairs` on pairs of bytes, for a block that is twice as wide.

    An int32 of `a` holds a pair of uint8 twice. One of the panel holds two pairs of int8: for a
    column in the block's first half, and for the same place in its second. The sums are int16,
    which may wrap around on the way. They start as an extra first line of the panel.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        """Emit the loop that sums the block in registers, and then its widening and its stores."""
        one = args[3].type(1)
        line = builder.mul(args[3], builder.add(_emit_n_pairs(context, builder, a, args[0]), one))
        starts = _emit_line(context, builder, panels, args[2], line)
        operands = *args[:3], builder.add(line, one)
        block = _emit_block(context, builder, signature.args, operands, _add_bytes, starts)
        bits = ir.Constant(_REGISTER, [16] * PAIR_LANES)
        halves = [[*(builder.shl(sums, bits) for sums in row), *row] for row in block]
        widened = [[builder.ashr(sums, bits) for sums in row] for row in halves]
        _emit_stores(context, builder, signature.args, args, widened)

    return types.void(a, types.intp, panels, types.intp, out), emit


@intrinsic
def dot_pairs(_: Any, a: Any, i: Any, b: Any, ks: Any) -> Any:
    """Return the dot products of the row a[i] and the rows b[k], for a tuple of k.

    The rows' pairs fill whole registers. Several products at once overlap their waits for memory.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        """Emit the loop over all the rows, and the sums of their lanes."""
        n_pairs = _emit_n_pairs(context, builder, a, args[0])
        others = cgutils.unpack_tuple(builder, args[3])
        totals = [cgutils.alloca_once_value(builder, _ZERO) for _ in others]
        start, step = n_pairs.type(0), n_pairs.type(PAIR_LANES)
        with cgutils.for_range_slice(builder, start, n_pairs, step) as (j, _):
            (pointer,) = _emit_pointers(context, builder, a, (*args[:2], j))
            left = builder.load(pointer, align=1)
            for k, total in zip(others, totals, strict=True):
                (pointer,) = _emit_pointers(context, builder, b, (args[2], k, j))
                right = builder.load(pointer, align=1)
                builder.store(_add_pairs(builder, builder.load(total), left, right), total)
        dots = [_emit_fold(builder, builder.add, builder.load(total)) for total in totals]
        return context.make_tuple(builder, signature.return_type, dots)

    return types.UniTuple(types.int32, len(ks))(a, types.intp, b, ks), emit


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
