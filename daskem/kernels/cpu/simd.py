"""Explicit vectors for Numba, whose own vectoriser does not block registers or vectorise `exp`.

A vector is one register wide (`load`) or a strip of four (`load_strip`). Arithmetic takes any mix
of vectors and scalars. No fast-math flag is set, so the order of every sum is the one written.
"""

import operator
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, codegen, types
from numba.extending import models, overload, register_model

from daskem.kernels.cpu.caching import KernelCache
from daskem.kernels.interrupts import deferred_interrupt

# Numba's annotation counts the typing context among an intrinsic's arguments.
intrinsic: Callable[[Callable[..., Any]], Any] = numba.extending.intrinsic

_FEATURES = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
if _FEATURES is None:
    _FEATURES = codegen.get_host_cpu_features()
REGISTER_BYTES = 64 if "+avx512f" in _FEATURES else 32 if "+avx" in _FEATURES else 16
STRIP_BYTES = 4 * REGISTER_BYTES


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, without the GIL, and cache on disk if some folder is writable."""
    compiled: Any = numba.njit(nogil=True, error_model="numpy")(function)
    compiled.compile = deferred_interrupt()(compiled.compile)
    with suppress(RuntimeError):
        compiled._cache = KernelCache(function)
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


def registers_of(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    """Split a vector into its registers, or broadcast a scalar to as many."""
    if isinstance(kind, Vector):
        return cgutils.unpack_tuple(builder, value)
    blank = ir.Constant(context.get_value_type(vector).element, ir.Undefined)
    scalar = context.cast(builder, value, kind, vector.dtype)
    first = builder.insert_element(blank, scalar, ir.IntType(32)(0))
    return [_shuffle(builder, first, [0] * vector.lanes)] * vector.registers


def addresses_of(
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
            addresses = addresses_of(context, builder, signature.args, args, vector)
            return cgutils.pack_array(builder, [builder.load(a, align=1) for a in addresses])

        return vector(array, row, column), emit

    @intrinsic
    def fill(_: Any, like: Any, value: Any) -> Any:
        vector = Vector(like.dtype, registers)

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return cgutils.pack_array(
                builder, registers_of(context, builder, args[1], value, vector)
            )

        return vector(like, value), emit

    return load, fill


load, fill = _of_width(1)
load_strip, fill_strip = _of_width(STRIP_BYTES // REGISTER_BYTES)


@intrinsic
def load_wide(_: Any, array: Any, row: Any, column: Any) -> Any:
    """A register of float64, from an array of either precision."""
    wide, own = Vector(types.float64, 1), Vector(array.dtype, 1)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (address,) = addresses_of(context, builder, signature.args, args, own, wide.lanes)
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
        for i, address in enumerate(addresses_of(context, builder, signature.args, args, vector)):
            builder.store(builder.extract_value(args[3], i), address, align=1)

    return types.void(array, row, column, vector), emit


def _lanewise(operation: Callable[..., Any], *kinds: Any) -> Any:
    """Type and emit `operation(builder, *registers)`, broadcasting any scalar operand."""
    vector = next(kind for kind in kinds if isinstance(kind, Vector))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args, signature.args, strict=True)
        operands = zip(
            *(registers_of(context, builder, *pair, vector) for pair in pairs), strict=True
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
minimum = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
# 1 where the lanes are equal, and 0 elsewhere.
equal = _binary(lambda builder, a, b: builder.uitofp(builder.fcmp_ordered("==", a, b), a.type))
at_least = _binary(lambda builder, a, b: builder.uitofp(builder.fcmp_ordered(">=", a, b), a.type))


def bits_of(value: Any) -> int:
    return 64 if isinstance(value.type.element, ir.DoubleType) else 32


def emit_fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    name = f"llvm.fmuladd.v{a.type.count}f{bits_of(a)}"
    signature = ir.FunctionType(a.type, [a.type] * 3)
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), [a, b, c])


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c."""
    return _lanewise(emit_fma, a, b, c)


@intrinsic
def fma_each(_: Any, strip: Any, scalars: Any, sums: Any) -> Any:
    """(strip·scalars[0] + sums[0], strip·scalars[1] + sums[1], ...), register by register.

    In this order three sums fit AVX2's 16 registers. Strip by strip they need 17, and spill.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts, values, before = (cgutils.unpack_tuple(builder, arg) for arg in args)
        factors = [registers_of(context, builder, v, scalars.dtype, strip)[0] for v in values]
        pairs = list(zip(factors, before, strict=True))
        after = [
            [emit_fma(builder, part, factor, builder.extract_value(z, i)) for factor, z in pairs]
            for i, part in enumerate(parts)
        ]
        strips = [cgutils.pack_array(builder, each) for each in zip(*after, strict=True)]
        return context.make_tuple(builder, sums, strips)

    return sums(strip, scalars, sums), emit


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


def _bits_where(relation: str) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word, masks, lanes = ir.IntType(64), [], signature.args[0].lanes
        pairs = zip(*(cgutils.unpack_tuple(builder, a) for a in args), strict=True)
        for i, pair in enumerate(pairs):
            mask = builder.bitcast(builder.fcmp_ordered(relation, *pair), ir.IntType(lanes))
            masks.append(builder.shl(builder.zext(mask, word), word(i * lanes)))
        return reduce(builder.or_, masks)

    return intrinsic(lambda _, strip, bars: (types.int64(strip, bars), emit))


# An integer with one bit for each lane, which is set where strip ≥ bars, or where strip < bars.
reaching, below = _bits_where(">="), _bits_where("<")


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """The place of the lowest bit that is set."""
    return word(word), lambda _, builder, __, args: builder.cttz(args[0], cgutils.true_bit)


@intrinsic
def prefetch(_: Any, cells: Any, place: Any) -> Any:
    """Ask for a cell of a C-ordered array to be cached. It may lie past the end."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data, word = context.make_array(cells)(context, builder, args[0]).data, ir.IntType(32)
        address = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, word(0), word(2), word(1)])

    return types.void(cells, types.intp), emit
