"""Pieces for kernels that numba would otherwise run one number at a time."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_jitable, register_model

if TYPE_CHECKING:
    from cellnorm.core.block import Array

WIDTH = 16
"""How many float64 a vector holds."""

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


_LANES = ir.VectorType(ir.DoubleType(), WIDTH)


class _Vector(types.Type):
    """`WIDTH` float64 that a kernel keeps in registers. LLVM splits them to suit the processor."""


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _LANES)


_VECTOR = _Vector("cellnorm_vector")


def _pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    item = cgutils.get_item_pointer(context, builder, signature.args[0], array, values[1:3])
    return builder.bitcast(item, _LANES.as_pointer())


@intrinsic
def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Read a vector from a row of a C-ordered float64 matrix. No bound is checked."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, values), align=8)

    return _VECTOR(matrix, types.intp, types.intp), generate


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
    """Write a vector where `load` reads it."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[3], _pointer(context, builder, signature, values), align=8)

    return types.void(matrix, types.intp, types.intp, _VECTOR), generate


@intrinsic
def add_scaled(_: Any, total: Any, weight: Any, vector: Any) -> Any:
    """Return `total + weight * vector`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        weights = ir.Constant(_LANES, None)
        for lane in range(WIDTH):
            weights = builder.insert_element(weights, values[1], ir.IntType(32)(lane))
        product = builder.fmul(weights, values[2], flags=["contract"])
        return builder.fadd(values[0], product, flags=["contract"])

    return _VECTOR(_VECTOR, types.float64, _VECTOR), generate
