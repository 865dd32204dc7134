"""Blocks that live in registers: the inner loops of two matrix products, and a transposition."""

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from daskem.kernels.cpu.simd import (
    REGISTER_BYTES,
    Vector,
    addresses_of,
    emit_fma,
    intrinsic,
    registers_of,
)

#: The most lines in a block of each product, which 32 registers allow, or else 16.
MULTIPLIED, DOTTED = (6, 6) if REGISTER_BYTES == 64 else (3, 4)


class _Matrix:
    """A two-dimensional argument of an intrinsic."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self._context, self._builder, self._kind, self._value = context, builder, kind, value
        self._array = context.make_array(kind)(context, builder, value)
        self.shape = cgutils.unpack_tuple(builder, self._array.shape)

    def addresses(self, row: Any, column: Any, registers: int = 1, lanes: int = 0) -> Any:
        kinds, args = (self._kind, types.intp, types.intp), (self._value, row, column)
        vector = Vector(self._kind.dtype, registers)
        return addresses_of(self._context, self._builder, kinds, args, vector, lanes)

    def load(self, row: Any, column: Any, registers: int = 1) -> Any:
        return [self._builder.load(a, align=1) for a in self.addresses(row, column, registers)]

    def load_first(self, row: Any, column: Any, n: Any) -> Any:
        """A register whose lanes from n on are zero, and are not read."""
        builder, (address,) = self._builder, self.addresses(row, column, lanes=1)
        kind, lanes = address.type.pointee, Vector(self._kind.dtype, 1).lanes
        bits = builder.sub(builder.shl(n.type(1), n), n.type(1))
        mask = builder.bitcast(
            builder.trunc(bits, ir.IntType(lanes)), ir.VectorType(ir.IntType(1), lanes)
        )
        args = address, ir.IntType(32)(1), mask, ir.Constant(kind, None)
        name = f"llvm.masked.load.v{lanes}f{self._kind.dtype.bitwidth}.p0"
        signature = ir.FunctionType(kind, [arg.type for arg in args])
        return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)

    def broadcast(self, row: Any, column: Any) -> Any:
        context, builder, dtype = self._context, self._builder, self._kind.dtype
        (address,) = self.addresses(row, column, lanes=1)
        scalar = builder.load(builder.bitcast(address, context.get_value_type(dtype).as_pointer()))
        return registers_of(context, builder, scalar, dtype, Vector(dtype, 1))[0]


def _arguments(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    return [
        _Matrix(context, builder, kind, arg) if getattr(kind, "ndim", 0) == 2 else arg
        for kind, arg in zip(signature.args, args, strict=True)
    ]


def _at_each_height(builder: Any, height: Any, most: int, emit: Callable[[int], None]) -> None:
    """Emit a block for each height up to `most`. Any greater height takes the last."""
    blocks, end = [builder.append_basic_block() for _ in range(most)], builder.append_basic_block()
    switch = builder.switch(height, blocks[-1])
    for lines, block in enumerate(blocks, 1):
        switch.add_case(lines, block)
        builder.position_at_end(block)
        emit(lines)
        builder.branch(end)
    builder.position_at_end(end)


def _from(builder: Any, first: Any, n: int) -> list[Any]:
    return [builder.add(first, first.type(i)) for i in range(n)]


def _add_products(builder: Any, held: Any, value: Any, sums: Any) -> None:
    for factor, slot in zip(held, sums, strict=True):
        builder.store(emit_fma(builder, factor, value, builder.load(slot)), slot)


@intrinsic
def multiply(_: Any, a: Any, k: Any, b: Any, t: Any, out: Any) -> Any:
    """Set the strip at t of up to `MULTIPLIED` lines of `out`, from k on, to a·(b, 1)."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        a, k, b, t, out = _arguments(context, builder, signature, args)
        slots = partial(cgutils.alloca_once_value, builder)

        def block(height: int) -> None:
            lines = _from(builder, k, height)
            sums = [list(map(slots, [a.broadcast(line, b.shape[0])] * 4)) for line in lines]
            with cgutils.for_range(builder, b.shape[0]) as loop:
                factors = [a.broadcast(line, loop.index) for line in lines]
                for i, register in enumerate(b.load(loop.index, t, 4)):
                    _add_products(builder, factors, register, [strip[i] for strip in sums])
            for line, strip in zip(lines, sums, strict=True):
                for slot, address in zip(strip, out.addresses(line, t, 4), strict=True):
                    builder.store(builder.load(slot), address, align=1)

        _at_each_height(builder, builder.sub(a.shape[0], k), MULTIPLIED, block)

    return types.void(a, types.intp, b, types.intp, out), emit


def _shuffle(builder: Any, a: Any, b: Any, lanes: Any) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), list(lanes))
    return builder.shuffle_vector(a, b, mask)


def _totals(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """Return the sums of the lanes of three registers, as one vector of float64."""

    def neighbours(a: Any, b: Any, n: int) -> Any:
        return builder.fadd(*(_shuffle(builder, a, b, range(i, n, 2)) for i in (0, 1)))

    lanes = a.type.count
    first, last = neighbours(a, b, 2 * lanes), neighbours(c, c, 2 * lanes)
    total = (
        neighbours(first, last, 2 * lanes)
        if lanes > 2
        else _shuffle(builder, first, last, range(4))
    )
    while total.type.count > 4:
        total = neighbours(total, total, total.type.count)
    return builder.fpext(
        _shuffle(builder, total, total, range(3)), ir.VectorType(ir.DoubleType(), 3)
    )


@intrinsic
def add_dots(
    _: Any, a: Any, i: Any, height: Any, b: Any, j: Any, width: Any, out: Any, line: Any
) -> Any:
    """out[line + p, j + q] += a[i + p, :width]·b[j + q, :width], for q < 3.

    p runs below `height` and `DOTTED`.
    """
    register = Vector(a.dtype, 1)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        a, i, height, b, j, width, out, line = _arguments(context, builder, signature, args)
        zero = ir.Constant(context.get_value_type(register).element, None)

        def block(height: int) -> None:
            sums = [
                [cgutils.alloca_once_value(builder, zero) for _ in range(3)] for _ in range(height)
            ]
            with cgutils.for_range_slice(builder, j.type(0), width, j.type(register.lanes)) as (
                t,
                _,
            ):
                held = [b.load(each, t)[0] for each in _from(builder, j, 3)]
                for each, three in zip(_from(builder, i, height), sums, strict=True):
                    _add_products(builder, held, a.load(each, t)[0], three)
            for each, three in zip(_from(builder, line, height), sums, strict=True):
                totals = _totals(builder, *map(builder.load, three))
                address = builder.bitcast(
                    out.addresses(each, j, lanes=3)[0], totals.type.as_pointer()
                )
                builder.store(
                    builder.fadd(builder.load(address, align=1), totals), address, align=1
                )

        _at_each_height(builder, height, DOTTED, block)

    index = types.intp
    return types.void(a, index, index, b, index, index, out, index), emit


@intrinsic
def turn(_: Any, rows: Any, which: Any, column: Any, out: Any, line: Any, t: Any) -> Any:
    """Set out[line + j, t + i] = rows[which[t + i], column + j], for i and j below the lanes.

    j stops at the end of `out`. A number as `which` stands for the rows from there on.
    """
    lanes = Vector(rows.dtype, 1).lanes
    half = lanes // 2
    zips = [[i // 2 + start + i % 2 * lanes for i in range(lanes)] for start in (0, half)]

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        rows, which, column, out, line, t = _arguments(context, builder, signature, args)
        kind = signature.args[1]

        def number(place: Any) -> Any:
            if isinstance(kind, types.Integer):
                return builder.add(which, place)
            numbers, checked = (
                context.make_array(kind)(context, builder, which),
                context.enable_boundscheck,
            )
            return builder.load(
                cgutils.get_item_pointer(
                    context, builder, kind, numbers, [place], boundscheck=checked
                )
            )

        n = builder.sub(out.shape[0], line)
        n = builder.select(builder.icmp_signed("<", n, n.type(lanes)), n, n.type(lanes))
        registers = [
            rows.load_first(number(place), column, n) for place in _from(builder, t, lanes)
        ]
        for _ in range(half.bit_length()):  # so many perfect shuffles transpose a square
            pairs = zip(registers[:half], registers[half:], strict=True)
            registers = [_shuffle(builder, a, b, mask) for a, b in pairs for mask in zips]
        for each, register in zip(_from(builder, line, lanes), registers, strict=True):
            with builder.if_then(builder.icmp_signed("<", each, out.shape[0]), likely=True):
                builder.store(register, out.addresses(each, t)[0], align=1)

    return types.void(rows, which, types.intp, out, types.intp, types.intp), emit
