"""Pieces for kernels that numba would otherwise run one number at a time."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

if TYPE_CHECKING:
    from cellnorm.core.block import Array

WIDTH = 16
"""How many float64 `add_row` adds."""

_LINE = 64  # Bytes. A vector that straddles two cache lines costs twice as much.
_LN2 = math.log(2)
_ROOT_HALF = int(np.float64(0.5**0.5).view(np.int64))
_ATANH = tuple(2 / (2 * k + 1) for k in reversed(range(9)))
_EXP = tuple(1 / math.factorial(k) for k in reversed(range(13)))
_inlined = register_jitable(forceinline=True, error_model="numpy", fastmath={"contract"})


def aligned(n_rows: int, n_columns: int) -> Array:
    """Return float64 zeros that start on a cache line."""
    buffer = np.zeros(n_rows * n_columns + _LINE // 8)
    first = -buffer.__array_interface__["data"][0] % _LINE // 8
    return buffer[first : first + n_rows * n_columns].reshape(n_rows, n_columns)


@_inlined
def log(x: float) -> float:
    """The logarithm of a positive, finite number, to 1e-15, with no call into the C library."""
    bits = np.float64(x).view(np.int64)
    exponent = (bits - _ROOT_HALF) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    s = (mantissa - 1) / (mantissa + 1)
    series = 0.0
    for k in range(len(_ATANH)):
        series = series * (s * s) + _ATANH[k]
    return np.int32(exponent) * _LN2 + s * series


@_inlined
def exp(x: float) -> float:
    """The exponential, to a relative 1e-13, with no call. Arguments are clipped at +-300."""
    x = min(max(x, -300.0), 300.0)
    exponent = np.floor(x * (1 / _LN2) + 0.5)
    rest, series = x - exponent * _LN2, 0.0
    for k in range(len(_EXP)):
        series = series * rest + _EXP[k]
    return series * np.int64((np.int32(exponent) + 1023) << 52).view(np.float64)


@intrinsic
def add_row(
    _: Any, target: Any, row: Any, column: Any, source: Any, other: Any, start: Any, weight: Any
) -> Any:
    """`target[row, column:][:WIDTH] += weight * source[other, start:][:WIDTH]`, unchecked."""
    vector = ir.VectorType(ir.DoubleType(), WIDTH)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def pointer(at: int) -> Any:
            array = context.make_array(signature.args[at])(context, builder, values[at])
            place = values[at + 1 : at + 3]
            item = cgutils.get_item_pointer(context, builder, signature.args[at], array, place)
            return builder.bitcast(item, vector.as_pointer())

        weights = ir.Constant(vector, None)
        for lane in range(WIDTH):
            weights = builder.insert_element(weights, values[6], ir.IntType(32)(lane))
        into, flags = pointer(0), ["contract"]
        product = builder.fmul(weights, builder.load(pointer(3), align=8), flags=flags)
        builder.store(builder.fadd(builder.load(into, align=8), product, flags=flags), into, 8)

    index = types.intp
    return types.void(target, index, index, source, index, index, types.float64), generate
