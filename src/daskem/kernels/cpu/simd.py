"""Explicit vectors for Numba, whose own vectoriser does not block registers or vectorise `exp`.

A vector is one register wide (`load`) or a strip of four (`load_strip`). Arithmetic takes any mix
of vectors and scalars. No fast-math flag is set, so the order of every sum is the one written.
"""

import math
import operator
from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, codegen, types
from numba.extending import models, overload, register_model

# Numba's annotation counts the typing context among an intrinsic's arguments.
intrinsic: Callable[[Callable[..., Any]], Any] = numba.extending.intrinsic

_FEATURES = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
if _FEATURES is None:
    _FEATURES = codegen.get_host_cpu_features()
REGISTER_BYTES = 64 if "+avx512f" in _FEATURES else 32 if "+avx" in _FEATURES else 16
STRIP_BYTES = 4 * REGISTER_BYTES


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, without the GIL, and cache on disk if some folder is writable."""
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError):
        compiled.enable_caching()
    return compiled


class Vector(types.Type):
    def __init__(self, dtype: Any, registers: int) -> None:
        self.dtype = dtype
        self.registers = registers
        self.lanes = 8 * REGISTER_BYTES // dtype.bitwidth  # of each register
        super().__init__(f"Vector({registers} x {self.lanes} x {dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        register = ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes)
        super().__init__(manager, vector, ir.ArrayType(register, vector.registers))


def _shuffle(builder: Any, register: Any, lanes: Any) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), list(lanes))
    return builder.shuffle_vector(register, register, mask)


def _registers(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    """Split a vector into its registers, or broadcast a scalar to as many."""
    if isinstance(kind, Vector):
        return cgutils.unpack_tuple(builder, value)
    blank = ir.Constant(context.get_value_type(vector).element, ir.Undefined)
    scalar = context.cast(builder, value, kind, vector.dtype)
    first = builder.insert_element(blank, scalar, ir.IntType(32)(0))
    return [_shuffle(builder, first, [0] * vector.lanes)] * vector.registers


def _addresses(
    context: Any, builder: Any, kinds: Any, args: Any, vector: Vector, lanes: int = 0
) -> Any:
    """Point at registers from array[row, column] on. NUMBA_BOUNDSCHECK checks both ends."""
    array = context.make_array(kinds[0])(context, builder, args[0])
    row, column = (context.cast(builder, args[i], kinds[i], types.intp) for i in (1, 2))
    last = builder.add(column, column.type(vector.registers * (lanes or vector.lanes) - 1))
    for end in (last, column):
        pointer = cgutils.get_item_pointer(
            context, builder, kinds[0], array, [row, end], boundscheck=context.enable_boundscheck
        )
    first = builder.bitcast(pointer, context.get_value_type(vector).element.as_pointer())
    return [builder.gep(first, [column.type(i)]) for i in range(vector.registers)]


def _of_width(registers: int) -> tuple[Any, Any]:
    @intrinsic
    def load(_: Any, array: Any, row: Any, column: Any) -> Any:
        vector = Vector(array.dtype, registers)

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            addresses = _addresses(context, builder, signature.args, args, vector)
            return cgutils.pack_array(builder, [builder.load(a, align=1) for a in addresses])

        return vector(array, row, column), emit

    @intrinsic
    def fill(_: Any, like: Any, value: Any) -> Any:
        vector = Vector(like.dtype, registers)

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return cgutils.pack_array(builder, _registers(context, builder, args[1], value, vector))

        return vector(like, value), emit

    return load, fill


load, fill = _of_width(1)
load_strip, fill_strip = _of_width(STRIP_BYTES // REGISTER_BYTES)


@intrinsic
def load_lines(_: Any, array: Any, row: Any, column: Any) -> Any:
    """A strip made of one register from each of four rows."""
    register, strip = Vector(array.dtype, 1), Vector(array.dtype, 4)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        places = [(args[0], builder.add(args[1], args[1].type(i)), args[2]) for i in range(4)]
        addresses = [_addresses(context, builder, signature.args, p, register)[0] for p in places]
        return cgutils.pack_array(builder, [builder.load(a, align=1) for a in addresses])

    return strip(array, row, column), emit


@intrinsic
def load_wide(_: Any, array: Any, row: Any, column: Any) -> Any:
    """A register of float64, from an array of either precision."""
    wide, own = Vector(types.float64, 1), Vector(array.dtype, 1)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (address,) = _addresses(context, builder, signature.args, args, own, wide.lanes)
        stored = ir.VectorType(context.get_value_type(array.dtype), wide.lanes)
        register = builder.load(builder.bitcast(address, stored.as_pointer()), align=1)
        if array.dtype != types.float64:
            register = builder.fpext(register, context.get_value_type(wide).element)
        return cgutils.pack_array(builder, [register])

    return wide(array, row, column), emit


@intrinsic
def at(_: Any, array: Any, index: Any) -> Any:
    """array[index], without the test for negative indices that Numba would put in inner loops."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0])
        indices = cgutils.unpack_tuple(builder, args[1])
        checked = context.enable_boundscheck
        return builder.load(
            cgutils.get_item_pointer(context, builder, array, data, indices, boundscheck=checked)
        )

    return array.dtype(array, types.UniTuple(types.intp, array.ndim)), emit


@intrinsic
def store(_: Any, array: Any, row: Any, column: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for i, address in enumerate(_addresses(context, builder, signature.args, args, vector)):
            builder.store(builder.extract_value(args[3], i), address, align=1)

    return types.void(array, row, column, vector), emit


def _lanewise(operation: Callable[..., Any], *kinds: Any) -> Any:
    """Type and emit `operation(builder, *registers)`, broadcasting any scalar operand."""
    vector = next(kind for kind in kinds if isinstance(kind, Vector))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args, signature.args, strict=True)
        operands = zip(
            *(_registers(context, builder, *pair, vector) for pair in pairs), strict=True
        )
        return cgutils.pack_array(builder, [operation(builder, *each) for each in operands])

    return vector(*kinds), emit


def _binary(operation: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a, b: _lanewise(operation, a, b))


def _define(symbol: Any, operation: Callable[..., Any]) -> None:
    apply = _binary(operation)

    @overload(symbol)
    def _(a, b):  # type: ignore[no-untyped-def]  # Numba compares this signature with the lambda's
        if isinstance(a, Vector) or isinstance(b, Vector):
            return lambda a, b: apply(a, b)
        return None


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
_define(operator.truediv, ir.IRBuilder.fdiv)

maximum = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
# 1 where the lanes are equal, and 0 elsewhere.
equal = _binary(lambda builder, a, b: builder.uitofp(builder.fcmp_ordered("==", a, b), a.type))
at_least = _binary(lambda builder, a, b: builder.uitofp(builder.fcmp_ordered(">=", a, b), a.type))


def _bits(value: Any) -> int:
    return 64 if isinstance(value.type.element, ir.DoubleType) else 32


def _fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    name = f"llvm.fmuladd.v{a.type.count}f{_bits(a)}"
    signature = ir.FunctionType(a.type, [a.type] * 3)
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), [a, b, c])


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c."""
    return _lanewise(_fma, a, b, c)


@intrinsic
def fma_each(_: Any, strip: Any, scalars: Any, sums: Any) -> Any:
    """(strip·scalars[0] + sums[0], strip·scalars[1] + sums[1], ...), register by register.

    Single registers may stand for the scalars. In this order three sums fit AVX2's 16 registers.
    Strip by strip they need 17, and spill.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts, values, before = (cgutils.unpack_tuple(builder, arg) for arg in args)
        factors = [_registers(context, builder, v, scalars.dtype, strip)[0] for v in values]
        pairs = list(zip(factors, before, strict=True))
        after = [
            [_fma(builder, part, factor, builder.extract_value(z, i)) for factor, z in pairs]
            for i, part in enumerate(parts)
        ]
        strips = [cgutils.pack_array(builder, each) for each in zip(*after, strict=True)]
        return context.make_tuple(builder, sums, strips)

    return sums(strip, scalars, sums), emit


# By precision: the Taylor degree that is exact to rounding on ±ln(2)/2, and the argument below
# which the result is flushed to zero, early enough that products with it are not denormal.
_DEGREE = {64: 12, 32: 7}
UNDERFLOW = {64: -650.0, 32: -64.0}
_LN2_HIGH = 0.693359375  # few bits, so that multiples of it are exact
_LN2_LOW = -2.1219444005469058277e-4


def _exp(builder: Any, x: Any) -> Any:
    """Take each step on all registers before the next, so that their latencies overlap."""
    real, bits = x[0].type, _bits(x[0])
    integer = ir.VectorType(ir.IntType(bits), real.count)
    degree, cutoff = _DEGREE[bits], UNDERFLOW[bits]
    mantissa = int(np.finfo(f"float{bits}").nmant)

    def constant(value: float, kind: Any = real) -> Any:
        return [ir.Constant(kind, [value] * kind.count)] * len(x)

    def each(operation: Callable[..., Any], *operands: Any) -> Any:
        return list(map(operation, *operands))

    def fma(*operands: Any) -> Any:
        return each(partial(_fma, builder), *operands)

    def cast(values: Any, kind: Any) -> Any:
        return [builder.bitcast(value, kind) for value in values]

    # x = n·ln 2 + r. Adding 1.5·2^mantissa rounds n and leaves it in the low bits.
    rounder = constant(1.5 * 2.0**mantissa)
    shifted = fma(x, constant(1 / math.log(2)), rounder)
    n = each(builder.fsub, shifted, rounder)
    r = fma(n, constant(-_LN2_LOW), fma(n, constant(-_LN2_HIGH), x))
    series = constant(1 / math.factorial(degree))
    for power in reversed(range(degree)):
        series = fma(series, r, constant(1 / math.factorial(power)))
    exponent = each(builder.shl, cast(shifted, integer), constant(mantissa, integer))
    result = cast(each(builder.add, cast(series, integer), exponent), real)
    kept = each(partial(builder.fcmp_ordered, ">"), x, constant(cutoff))
    return each(builder.select, kept, result, constant(0.0))


@intrinsic
def exp(_: Any, x: Any) -> Any:
    """eˣ for x ≤ 0, and 0 for NaN."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.pack_array(builder, _exp(builder, cgutils.unpack_tuple(builder, args[0])))

    return x(x), emit


def _sum_lanes(context: Any, builder: Any, register: Any, dtype: Any) -> Any:
    while (half := register.type.count // 2) > 0:
        low, high = range(half), range(half, 2 * half)
        register = builder.fadd(_shuffle(builder, register, low), _shuffle(builder, register, high))
    scalar = builder.extract_element(register, ir.IntType(32)(0))
    return context.cast(builder, scalar, dtype, types.float64)


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of all lanes, as a float64."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        register = reduce(builder.fadd, cgutils.unpack_tuple(builder, args[0]))
        return _sum_lanes(context, builder, register, vector.dtype)

    return types.float64(vector), emit


@intrinsic
def totals(_: Any, vector: Any) -> Any:
    """The sum of each register's lanes, as a tuple of float64."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        registers = cgutils.unpack_tuple(builder, args[0])
        sums = [_sum_lanes(context, builder, register, vector.dtype) for register in registers]
        return context.make_tuple(builder, signature.return_type, sums)

    return types.UniTuple(types.float64, vector.registers)(vector), emit


@intrinsic
def reaching(_: Any, strip: Any, bars: Any) -> Any:
    """An integer with one bit for each lane, which is set where strip ≥ bars."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word, masks = ir.IntType(64), []
        for i, pair in enumerate(
            zip(*(cgutils.unpack_tuple(builder, a) for a in args), strict=True)
        ):
            mask = builder.bitcast(builder.fcmp_ordered(">=", *pair), ir.IntType(strip.lanes))
            masks.append(builder.shl(builder.zext(mask, word), word(i * strip.lanes)))
        return reduce(builder.or_, masks)

    return types.int64(strip, bars), emit


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """The place of the lowest bit that is set."""
    return word(word), lambda _, builder, __, args: builder.cttz(args[0], cgutils.true_bit)


@intrinsic
def turn(_: Any, rows: Any, which: Any, column: Any, out: Any, line: Any, t: Any) -> Any:
    """Set out[line + j, t + i] = rows[which[t + i], column + j], for i and j below the lanes."""
    vector = Vector(rows.dtype, 1)
    lanes, half = vector.lanes, vector.lanes // 2
    zips = [[i // 2 + start + i % 2 * lanes for i in range(lanes)] for start in (0, half)]
    masks = [ir.Constant(ir.VectorType(ir.IntType(32), lanes), each) for each in zips]

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        numbers, registers = context.make_array(which)(context, builder, args[1]), []
        for i in map(args[5].type, range(lanes)):
            pointer = cgutils.get_item_pointer(
                context,
                builder,
                which,
                numbers,
                [builder.add(args[5], i)],
                boundscheck=context.enable_boundscheck,
            )
            place = args[0], builder.load(pointer), args[2]
            (address,) = _addresses(context, builder, (rows, which.dtype, column), place, vector)
            registers.append(builder.load(address, align=1))
        for _ in range(half.bit_length()):  # so many perfect shuffles transpose a square
            pairs = zip(registers[:half], registers[half:], strict=True)
            registers = [builder.shuffle_vector(*pair, mask) for pair in pairs for mask in masks]
        for j, register in enumerate(registers):
            place = args[3], builder.add(args[4], args[4].type(j)), args[5]
            (address,) = _addresses(context, builder, signature.args[3:], place, vector)
            builder.store(register, address, align=1)

    return types.void(rows, which, column, out, types.intp, types.intp), emit
