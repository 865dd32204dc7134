"""Explicit vectors for Numba, whose own vectoriser does not block registers or vectorise `exp`.

A *register* holds several numbers, each in a *lane*. A vector is one register wide (`load`) or a
*strip* of four registers (`load_strip`), whose work the processor overlaps. Arithmetic takes any
mix of vectors and scalars. No fast-math flag is set, so the order of every sum is the one written.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, codegen, types
from numba.extending import models, overload, register_model

# Numba's annotation counts the typing context among an intrinsic's arguments.
intrinsic: Callable[[Callable[..., Any]], Any] = numba.extending.intrinsic


def _features() -> str:
    """Return LLVM's list of the features of the processor that Numba compiles for."""
    features = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
    return str(codegen.get_host_cpu_features() if features is None else features)


FEATURES = _features()
#: The width of the widest vector registers.
REGISTER_BYTES = 64 if "+avx512f" in FEATURES else 32 if "+avx" in FEATURES else 16
STRIP_REGISTERS = 4  # enough independent sums to hide the latency of a multiply-add
STRIP_BYTES = STRIP_REGISTERS * REGISTER_BYTES


class Vector(types.Type):
    """Numba's type for a number of registers that are full of float32 or float64."""

    def __init__(self, dtype: Any, registers: int) -> None:
        self.dtype = dtype
        self.registers = registers
        self.lanes = 8 * REGISTER_BYTES // dtype.bitwidth  # of each register
        super().__init__(f"Vector({registers} x {self.lanes} x {dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    """The form of a `Vector` in LLVM: an array of LLVM vectors."""

    def __init__(self, manager: Any, vector: Vector) -> None:
        register = ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes)
        super().__init__(manager, vector, ir.ArrayType(register, vector.registers))


def lane_bits(register: Any) -> int:
    """Return 64 for a register of float64, and 32 for one of float32."""
    return 64 if isinstance(register.type.element, ir.DoubleType) else 32


def emit_shuffle(builder: Any, a: Any, b: Any, lanes: Any) -> Any:
    """Emit a register of the listed lanes, which are numbered through `a` and then `b`."""
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), list(lanes))
    return builder.shuffle_vector(a, b, mask)


def emit_fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """Emit a·b + c on three registers, as one instruction where the processor has it."""
    name = f"llvm.fmuladd.v{a.type.count}f{lane_bits(a)}"
    signature = ir.FunctionType(a.type, [a.type] * 3)
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), [a, b, c])


def emit_registers(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    """Split a value of type `kind` into the registers of `vector`. A scalar is broadcast."""
    if isinstance(kind, Vector):
        return cgutils.unpack_tuple(builder, value)
    blank = ir.Constant(context.get_value_type(vector).element, ir.Undefined)
    scalar = context.cast(builder, value, kind, vector.dtype)
    first = builder.insert_element(blank, scalar, ir.IntType(32)(0))
    return [emit_shuffle(builder, first, first, [0] * vector.lanes)] * vector.registers


def emit_addresses(
    context: Any, builder: Any, kinds: Any, args: Any, vector: Vector, lanes: int = 0
) -> Any:
    """Emit a pointer for each register of a vector that starts at array[row, column].

    `args` starts with the array, the row and the column, and `kinds` has their types.
    NUMBA_BOUNDSCHECK checks both ends, counting only `lanes` of each register if that is given.
    """
    array = context.make_array(kinds[0])(context, builder, args[0])
    row = context.cast(builder, args[1], kinds[1], types.intp)
    column = context.cast(builder, args[2], kinds[2], types.intp)
    last = builder.add(column, column.type(vector.registers * (lanes or vector.lanes) - 1))
    for end in (last, column):
        pointer = cgutils.get_item_pointer(
            context, builder, kinds[0], array, [row, end], boundscheck=context.enable_boundscheck
        )
    first = builder.bitcast(pointer, context.get_value_type(vector).element.as_pointer())
    return [builder.gep(first, [column.type(i)]) for i in range(vector.registers)]


def _define_load(registers: int) -> Any:
    """Return an intrinsic that loads a vector of so many registers."""

    @intrinsic
    def load(_: Any, array: Any, row: Any, column: Any) -> Any:
        """Return the vector that starts at array[row, column]."""
        vector = Vector(array.dtype, registers)

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            """Emit an unaligned load of each register of the vector."""
            addresses = emit_addresses(context, builder, signature.args, args, vector)
            return cgutils.pack_array(builder, [builder.load(a, align=1) for a in addresses])

        return vector(array, row, column), emit

    return load


def _define_fill(registers: int) -> Any:
    """Return an intrinsic that broadcasts a scalar to a vector of so many registers."""

    @intrinsic
    def fill(_: Any, like: Any, value: Any) -> Any:
        """Return a vector with `value` in every lane, in the precision of the array `like`."""
        vector = Vector(like.dtype, registers)

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            """Emit the broadcast of the value to every lane."""
            filled = emit_registers(context, builder, args[1], value, vector)
            return cgutils.pack_array(builder, filled)

        return vector(like, value), emit

    return fill


load = _define_load(1)
fill = _define_fill(1)
load_strip = _define_load(STRIP_REGISTERS)
fill_strip = _define_fill(STRIP_REGISTERS)


@intrinsic
def load_float64(_: Any, array: Any, row: Any, column: Any) -> Any:
    """Return the register of float64 that starts at array[row, column], widening any float32."""
    result = Vector(types.float64, 1)
    source = Vector(array.dtype, 1)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        """Emit the load of one register, and its conversion to float64."""
        (address,) = emit_addresses(context, builder, signature.args, args, source, result.lanes)
        stored = ir.VectorType(context.get_value_type(array.dtype), result.lanes)
        register = builder.load(builder.bitcast(address, stored.as_pointer()), align=1)
        if array.dtype != types.float64:
            register = builder.fpext(register, context.get_value_type(result).element)
        return cgutils.pack_array(builder, [register])

    return result(array, row, column), emit


@intrinsic
def item(_: Any, array: Any, index: Any) -> Any:
    """Return array[index], without the test for negative indices that slows inner loops."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        """Emit the load of one cell, at indices that are taken not to be negative."""
        data = context.make_array(array)(context, builder, args[0])
        indices = cgutils.unpack_tuple(builder, args[1])
        checked = context.enable_boundscheck
        return builder.load(
            cgutils.get_item_pointer(context, builder, array, data, indices, boundscheck=checked)
        )

    return array.dtype(array, types.UniTuple(types.intp, array.ndim)), emit


@intrinsic
def store(_: Any, array: Any, row: Any, column: Any, vector: Any) -> Any:
    """Write a vector to the cells from array[row, column] on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        """Emit an unaligned store of each register of the vector."""
        for i, address in enumerate(emit_addresses(context, builder, signature.args, args, vector)):
            builder.store(builder.extract_value(args[3], i), address, align=1)

    return types.void(array, row, column, vector), emit


@intrinsic
def store_float64(_: Any, array: Any, row: Any, column: Any, vector: Any) -> Any:
    """Write a register of float64 to the cells from array[row, column] on, in their precision."""
    target = Vector(array.dtype, 1)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        """Emit the conversion of one register to the array's type, and its store."""
        (address,) = emit_addresses(context, builder, signature.args, args, target, vector.lanes)
        stored = ir.VectorType(context.get_value_type(array.dtype), vector.lanes)
        register = builder.extract_value(args[3], 0)
        if array.dtype != types.float64:
            register = builder.fptrunc(register, stored)
        builder.store(register, builder.bitcast(address, stored.as_pointer()), align=1)

    return types.void(array, row, column, vector), emit


def _lanewise(operation: Callable[..., Any], *kinds: Any) -> Any:
    """Return the signature and `emit` function of an intrinsic that works lane by lane.

    `operation(builder, *registers)` emits its work on one register of each operand. `kinds` are the
    types of the operands, and any scalar among them is broadcast.
    """
    vector = next(kind for kind in kinds if isinstance(kind, Vector))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        """Emit the operation once for each register of the operands."""
        operands = [
            emit_registers(context, builder, value, kind, vector)
            for value, kind in zip(args, signature.args, strict=True)
        ]
        results = [operation(builder, *registers) for registers in zip(*operands, strict=True)]
        return cgutils.pack_array(builder, results)

    return vector(*kinds), emit


def _define_binary(operation: Callable[..., Any]) -> Any:
    """Return an intrinsic that applies `operation(builder, a, b)` to each pair of registers."""
    return intrinsic(lambda _, a, b: _lanewise(operation, a, b))


def _overload_operator(symbol: Any, operation: Callable[..., Any]) -> None:
    """Make an arithmetic operator emit `operation` when either of its operands is a vector."""
    apply = _define_binary(operation)

    @overload(symbol)
    def _(a, b):  # type: ignore[no-untyped-def]  # Numba compares this signature with the lambda's
        """Return the operator's implementation for these types, or None if neither is a vector."""
        if isinstance(a, Vector) or isinstance(b, Vector):
            return lambda a, b: apply(a, b)
        return None


_overload_operator(operator.add, ir.IRBuilder.fadd)
_overload_operator(operator.sub, ir.IRBuilder.fsub)
_overload_operator(operator.mul, ir.IRBuilder.fmul)
_overload_operator(operator.truediv, ir.IRBuilder.fdiv)


def _define_choice(relation: str) -> Any:
    """Return an intrinsic that gives `a` in the lanes where `a relation b` holds, and else `b`."""
    return _define_binary(
        lambda builder, a, b: builder.select(builder.fcmp_ordered(relation, a, b), a, b)
    )


def _define_indicator(relation: str) -> Any:
    """Return an intrinsic that gives 1.0 in the lanes where `a relation b` holds, and else 0.0."""
    return _define_binary(
        lambda builder, a, b: builder.uitofp(builder.fcmp_ordered(relation, a, b), a.type)
    )


def _define_mask(relation: str) -> Any:
    """Return an intrinsic that gives an integer, with bit i set if lane i has `a relation b`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        """Emit the comparison of two vectors, with its results packed into one integer."""
        integer = ir.IntType(64)
        lanes = signature.args[0].lanes
        masks = []
        pairs = zip(*(cgutils.unpack_tuple(builder, a) for a in args), strict=True)
        for i, pair in enumerate(pairs):
            mask = builder.bitcast(builder.fcmp_ordered(relation, *pair), ir.IntType(lanes))
            masks.append(builder.shl(builder.zext(mask, integer), integer(i * lanes)))
        return reduce(builder.or_, masks)

    return intrinsic(lambda _, a, b: (types.int64(a, b), emit))


# No relation holds for a NaN.
maximum = _define_choice(">")
minimum = _define_choice("<")
equal = _define_indicator("==")
at_least = _define_indicator(">=")
mask_at_least = _define_mask(">=")
mask_below = _define_mask("<")


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a·b + c, the fused multiply-add."""
    return _lanewise(emit_fma, a, b, c)


@intrinsic
def fma_each(_: Any, strip: Any, scalars: Any, sums: Any) -> Any:
    """Return (strip·scalars[0] + sums[0], strip·scalars[1] + sums[1], ...), register by register.

    In this order three sums fit AVX2's 16 registers. Strip by strip they need 17, and spill.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        """Emit the multiply-adds, taking all the sums for one register before the next."""
        registers, values, before = (cgutils.unpack_tuple(builder, arg) for arg in args)
        factors = [emit_registers(context, builder, v, scalars.dtype, strip)[0] for v in values]
        after: list[list[Any]] = [[] for _ in factors]
        for i, register in enumerate(registers):
            for factor, old, new in zip(factors, before, after, strict=True):
                new.append(emit_fma(builder, register, factor, builder.extract_value(old, i)))
        strips = [cgutils.pack_array(builder, new) for new in after]
        return context.make_tuple(builder, sums, strips)

    return sums(strip, scalars, sums), emit


@intrinsic
def sum_lanes(_: Any, vector: Any) -> Any:
    """Return the sum of all lanes of a vector, as a float64."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        """Emit the sum of the registers, and then add its halves until one lane is left."""
        register = reduce(builder.fadd, cgutils.unpack_tuple(builder, args[0]))
        while register.type.count > 1:
            half = register.type.count // 2
            low = emit_shuffle(builder, register, register, range(half))
            high = emit_shuffle(builder, register, register, range(half, 2 * half))
            register = builder.fadd(low, high)
        scalar = builder.extract_element(register, ir.IntType(32)(0))
        return context.cast(builder, scalar, vector.dtype, types.float64)

    return types.float64(vector), emit


@intrinsic
def lowest_bit(_: Any, mask: Any) -> Any:
    """Return the index of the lowest bit that is set in an integer other than 0."""
    return mask(mask), lambda _, builder, __, args: builder.cttz(args[0], cgutils.true_bit)


@intrinsic
def prefetch(_: Any, cells: Any, index: Any) -> Any:
    """Ask for the cell at a flat index of a C-ordered array to be cached, even past the end."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        """Emit a call of LLVM's prefetch for the cell's address."""
        data = context.make_array(cells)(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t)
        flag = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, flag(0), flag(2), flag(1)])  # to read, into L2, as data

    return types.void(cells, types.intp), emit
