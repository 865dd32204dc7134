"""The exponential and the logarithm of vectors, exact to rounding."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from daskem.kernels.cpu.compiler.simd import emit_fma, intrinsic, lane_bits

# By the bits of a float: the terms after which each series has converged to rounding.
_EXP_TERMS = {64: 13, 32: 8}
_LOG_TERMS = {64: 10, 32: 5}
#: By the bits of a float: the argument below which the exponential is flushed to zero. That is
#: early enough that products with it are not denormal numbers, which are slow.
UNDERFLOW = {64: -650.0, 32: -64.0}
# ln 2 in two parts, as by Cody and Waite. The first has few bits, so its multiples are exact.
_LN2_HIGH = 0.693359375
_LN2_LOW = -2.1219444005469058277e-4


class _Emitter:
    """Emits each operation on all registers of a vector in a row, so that latencies overlap.

    An operand is a list of registers, or a Python float or int, which is broadcast.
    """

    def __init__(self, builder: Any, registers: Any) -> None:
        self.builder = builder
        self.bits = lane_bits(registers[0])
        self.mantissa_bits = int(np.finfo(f"float{self.bits}").nmant)
        self.float_type = registers[0].type
        self.integer_type = ir.VectorType(ir.IntType(self.bits), self.float_type.count)
        self._n_registers = len(registers)

    def __call__(self, operation: Callable[..., Any], *operands: Any) -> Any:
        """Emit `operation` for each register of the operands, and return the list of results."""
        return list(map(operation, *map(self._broadcast, operands)))

    def _broadcast(self, operand: Any) -> Any:
        """Return an operand as a list of registers."""
        if isinstance(operand, list):
            return operand
        kind = self.float_type if isinstance(operand, float) else self.integer_type
        return [ir.Constant(kind, [operand] * kind.count)] * self._n_registers

    def fma(self, a: Any, b: Any, c: Any) -> Any:
        """Emit a·b + c."""
        return self(partial(emit_fma, self.builder), a, b, c)

    def as_integers(self, floats: Any) -> Any:
        """Read the bits of floats as integers."""
        return self(partial(self.builder.bitcast, typ=self.integer_type), floats)

    def as_floats(self, integers: Any) -> Any:
        """Read the bits of integers as floats."""
        return self(partial(self.builder.bitcast, typ=self.float_type), integers)

    def polynomial(self, x: Any, coefficients: list[float]) -> Any:
        """Emit Σ coefficients[i]·xⁱ by Horner's rule."""
        total = coefficients[-1]
        for coefficient in coefficients[-2::-1]:
            total = self.fma(total, x, coefficient)
        return total


def _emit_exp(emit: _Emitter, x: Any) -> Any:
    """Emit exp(x) for x ≤ 0, as 2ⁿ·exp(r) with x = n·ln 2 + r. A NaN gives 0."""
    builder = emit.builder
    rounder = 1.5 * 2.0**emit.mantissa_bits  # adding this rounds n, and leaves it in the low bits
    shifted = emit.fma(x, 1 / math.log(2), rounder)
    n = emit(builder.fsub, shifted, rounder)
    r = emit.fma(n, -_LN2_LOW, emit.fma(n, -_LN2_HIGH, x))
    exp_r = emit.polynomial(r, [1 / math.factorial(i) for i in range(_EXP_TERMS[emit.bits])])
    exponent = emit(builder.shl, emit.as_integers(shifted), emit.mantissa_bits)
    result = emit.as_floats(emit(builder.add, emit.as_integers(exp_r), exponent))
    in_range = emit(partial(builder.fcmp_ordered, ">"), x, UNDERFLOW[emit.bits])
    return emit(builder.select, in_range, result, 0.0)


def _emit_log(emit: _Emitter, x: Any) -> Any:
    """Emit ln x for x ≥ 1, from x = 2ⁿ·m with √½ ≤ m < √2, and ln m = 2·artanh((m−1) / (m+1))."""
    builder = emit.builder
    x_bits = emit.as_integers(x)
    root_bits = np.array(math.sqrt(0.5), f"float{emit.bits}").view(f"int{emit.bits}").item()
    n = emit(builder.lshr, emit(builder.sub, x_bits, root_bits), emit.mantissa_bits)
    m = emit.as_floats(emit(builder.sub, x_bits, emit(builder.shl, n, emit.mantissa_bits)))
    s = emit(builder.fdiv, emit(builder.fsub, m, 1.0), emit(builder.fadd, m, 1.0))
    coefficients = [2 / (2 * i + 1) for i in range(_LOG_TERMS[emit.bits])]
    log_m = emit(builder.fmul, s, emit.polynomial(emit(builder.fmul, s, s), coefficients))
    n = emit(partial(builder.sitofp, typ=emit.float_type), n)
    return emit.fma(n, _LN2_HIGH, emit.fma(n, _LN2_LOW, log_m))


def _define_unary(emit_function: Callable[[_Emitter, Any], Any]) -> Any:
    """Return an intrinsic from vectors to vectors, whose code `emit_function` writes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        """Emit the function's code on the registers of its one argument."""
        x = cgutils.unpack_tuple(builder, args[0])
        return cgutils.pack_array(builder, emit_function(_Emitter(builder, x), x))

    return intrinsic(lambda _, x: (x(x), emit))


exp = _define_unary(_emit_exp)
log = _define_unary(_emit_log)
