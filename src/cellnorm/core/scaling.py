"""The scaling transform: counts over a size factor, optionally logged."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from cellnorm.core.parallel import kernel
from cellnorm.core.transform import PatternTransform

if TYPE_CHECKING:
    from cellnorm.core.block import Array, Block

_ROOT_HALF_BITS = 0x3F3504F3  # The float32 nearest to sqrt(1/2).
_MANTISSA_BITS = 23


@dataclass(frozen=True)
class Scaling(PatternTransform):
    """`y / s`, or `log1p(y / s)`.

    Attributes
    ----------
    size_factors
        One positive number per cell.
    log
        Whether to take `log1p`.
    """

    size_factors: Array
    log: bool = False

    def fill_stored(self, block: Block, out: Array) -> None:
        multipliers = 1.0 / np.asarray(self.size_factors[block.rows], dtype=np.float64)
        _scale(block.data, block.indptr, multipliers, bool(self.log), out)


@kernel
def _scale(data: Array, indptr: Array, multipliers: Array, log: bool, out: Array) -> None:
    for cell in range(len(multipliers)):
        first, stop, multiplier = (
            np.uint64(indptr[cell]),
            np.uint64(indptr[cell + 1]),
            multipliers[cell],
        )
        if log:
            for j in range(first, stop):
                out[j] = _log1p(data[j] * np.float32(multiplier))
        else:
            for j in range(first, stop):
                out[j] = data[j] * multiplier


@kernel
def _log1p(x: Any) -> Any:
    """Return `log1p` of a non-negative float32, to a relative 3e-7.

    Unlike the library's, this vectorizes on every processor and hides behind the memory traffic.
    With `1 + x = 2^e (1 + f)` and `s = f / (2 + f)`, the value is `e ln 2 + 2 atanh(s)`.
    """
    one = np.float32(1)
    bits = np.float32(one + x).view(np.int32)
    exponent = np.int32(np.int32(bits - _ROOT_HALF_BITS) >> _MANTISSA_BITS)
    f = np.int32(bits - (exponent << _MANTISSA_BITS)).view(np.float32) - one
    f = f if exponent else x  # A small x keeps the digits that 1 + x lost.
    s = f / (np.float32(2) + f)
    z = s * s
    tail = np.float32(1 / 5) + z * (np.float32(1 / 7) + z * np.float32(1 / 9))
    return np.float32(exponent) * np.float32(np.log(2)) + (s + s) * (
        one + z * (np.float32(1 / 3) + z * tail)
    )
