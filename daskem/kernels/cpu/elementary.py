"""The exponential and the logarithm of vectors, exact to rounding."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from daskem.kernels.cpu.simd import bits_of, emit_fma, intrinsic

# By precision: the terms that each series needs, and the argument below which the exponential is
# flushed to zero, early enough that products with it are not denormal.
_EXP_TERMS, _LOG_TERMS = {64: 13, 32: 8}, {64: 10, 32: 5}
UNDERFLOW = {64: -650.0, 32: -64.0}
_LN2_HIGH = 0.693359375  # few bits, so that multiples of it are exact
_LN2_LOW = -2.1219444005469058277e-4


class _Steps:
    """Takes each step on all registers before the next, so that their latencies overlap."""

    def __init__(self, builder: Any, x: Any) -> None:
        self.builder, self.real, self.bits = builder, x[0].type, bits_of(x[0])
        self.integer = ir.VectorType(ir.IntType(self.bits), self.real.count)
        self.mantissa, self._length = int(np.finfo(f"float{self.bits}").nmant), len(x)

    def __call__(self, operation: Callable[..., Any], *operands: Any) -> Any:
        """An operand is a list of registers, or a Python float or int."""
        return list(map(operation, *map(self._spread, operands)))

    def _spread(self, operand: Any) -> Any:
        if isinstance(operand, list):
            return operand
        kind = self.real if isinstance(operand, float) else self.integer
        return [ir.Constant(kind, [operand] * kind.count)] * self._length

    def fma(self, *operands: Any) -> Any:
        return self(partial(emit_fma, self.builder), *operands)

    def cast(self, values: Any, kind: Any) -> Any:
        return self(partial(self.builder.bitcast, typ=kind), values)

    def series(self, x: Any, coefficients: list[float]) -> Any:
        total = coefficients[-1]
        for coefficient in coefficients[-2::-1]:
            total = self.fma(total, x, coefficient)
        return total


def _exp(each: _Steps, x: Any) -> Any:
    # x = n·ln 2 + r. Adding 1.5·2^mantissa rounds n and leaves it in the low bits.
    builder, rounder = each.builder, 1.5 * 2.0**each.mantissa
    shifted = each.fma(x, 1 / math.log(2), rounder)
    n = each(builder.fsub, shifted, rounder)
    r = each.fma(n, -_LN2_LOW, each.fma(n, -_LN2_HIGH, x))
    series = each.series(r, [1 / math.factorial(i) for i in range(_EXP_TERMS[each.bits])])
    exponent = each(builder.shl, each.cast(shifted, each.integer), each.mantissa)
    result = each.cast(each(builder.add, each.cast(series, each.integer), exponent), each.real)
    kept = each(partial(builder.fcmp_ordered, ">"), x, UNDERFLOW[each.bits])
    return each(builder.select, kept, result, 0.0)


def _log(each: _Steps, x: Any) -> Any:
    # x = 2ⁿ·m with √½ ≤ m < √2, and ln m = 2·artanh((m − 1) / (m + 1)).
    builder, word = each.builder, each.cast(x, each.integer)
    lowest = np.array(math.sqrt(0.5), f"float{each.bits}").view(f"int{each.bits}").item()
    n = each(builder.lshr, each(builder.sub, word, lowest), each.mantissa)
    m = each.cast(each(builder.sub, word, each(builder.shl, n, each.mantissa)), each.real)
    s = each(builder.fdiv, each(builder.fsub, m, 1.0), each(builder.fadd, m, 1.0))
    terms = [2 / (2 * i + 1) for i in range(_LOG_TERMS[each.bits])]
    of_m = each(builder.fmul, s, each.series(each(builder.fmul, s, s), terms))
    n = each(partial(builder.sitofp, typ=each.real), n)
    return each.fma(n, _LN2_HIGH, each.fma(n, _LN2_LOW, of_m))


def _of_vectors(function: Callable[[_Steps, Any], Any]) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        x = cgutils.unpack_tuple(builder, args[0])
        return cgutils.pack_array(builder, function(_Steps(builder, x), x))

    return intrinsic(lambda _, x: (x(x), emit))


exp = _of_vectors(_exp)  # for x ≤ 0; NaN gives 0
log = _of_vectors(_log)  # for x ≥ 1
