"""Running serial kernels side by side."""

from __future__ import annotations

import threading
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

from cellnorm.core.config import thread_count

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from contextlib import AbstractContextManager

S = TypeVar("S")
T = TypeVar("T")
F = TypeVar("F", bound="Callable[..., Any]")

_worker = threading.local()


def kernel(function: F) -> F:
    """Compile a serial kernel that releases the GIL and is cached on disk.

    `parallel=True` is never used: it aborts when called from Dask's threads, and on macOS.
    """
    return njit(nogil=True, cache=True, error_model="numpy")(function)


def vector_kernel(function: F) -> F:
    """Compile a `kernel` whose sums may be reordered, so that they run in SIMD registers."""
    flags = {"reassoc", "nsz", "arcp", "contract", "afn"}
    return njit(nogil=True, cache=True, error_model="numpy", fastmath=flags)(function)


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """In a kernel, ask for `array[index]` to be cached. An index past the end is harmless."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(start, [arguments[1]]), ir.IntType(8).as_pointer())
        flag = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(function, [address, flag(0), flag(3), flag(1)])  # Read, keep near, data.
        return context.get_dummy_value()

    return types.void(array, index), emit


def thread_map(function: Callable[[S], T], items: Sequence[S]) -> Iterator[T]:
    """Yield `function(item)` in order, computing a few ahead on the worker threads.

    A call from inside a worker runs in that worker, so nested maps share the threads.
    """
    threads = min(thread_count(), len(items))
    if threads <= 1 or getattr(_worker, "busy", False):
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(threads, initializer=setattr, initargs=(_worker, "busy", True))
    pending: deque[Future[T]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def serial_blas() -> AbstractContextManager[object]:
    """Hold BLAS to one thread: ours supply the parallelism, and the digits stay the same."""
    return _blas().limit(limits=1, user_api="blas")


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (SciPy's BLAS must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
