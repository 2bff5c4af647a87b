"""Running the tasks of a pass: on this machine's threads, or on a Dask cluster."""

from __future__ import annotations

import pickle
import sys
import warnings
from collections import deque
from contextlib import suppress
from functools import cache
from operator import call
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from cellnorm.core.config import settings
from cellnorm.core.errors import InputError, warn
from cellnorm.core.parallel import thread_map
from cellnorm.core.progress import track

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence

T = TypeVar("T")

_LARGEST_REUSED_BYTES = 31 * 2**20
_CONNECT_SECONDS = 10
_WIND_DOWN_SECONDS = 30
_TASKS_PER_THREAD = 2  # In a batch. Two batches are under way at most, which bounds the results.


def active_client() -> Any:
    """Return the client of `settings.scheduler`, else Dask's current client, else `None`."""
    if settings.scheduler is not None:
        if _connect(settings.scheduler).status != "running":
            _connect.cache_clear()
        return _connect(settings.scheduler)
    if "distributed" in sys.modules:
        from distributed import Client

        with suppress(ValueError):
            return Client.current()
    return None


def run(function: Callable[..., T], tasks: Sequence[tuple[Any, ...]], label: str) -> Iterator[T]:
    """Yield `function(*task)` in order. On a cluster, a task's arguments may be Dask's delayed."""
    if (client := active_client()) is None:
        # Once glibc has seen a block this large freed, it keeps the slabs' pages for reuse.
        np.empty(_LARGEST_REUSED_BYTES, np.uint8)
        return track(thread_map(lambda task: function(*task), tasks), len(tasks), label)
    return track(_on_cluster(client, function, tasks), len(tasks), label)


def _on_cluster(
    client: Any, function: Callable[..., T], tasks: Sequence[tuple[Any, ...]]
) -> Iterator[T]:
    import cloudpickle
    from dask import delayed
    from distributed import wait

    if not (threads := sum(client.nthreads().values())):
        warn("The cluster has no workers yet: waiting for one. Start some with `dask worker`.")
    size = _TASKS_PER_THREAD * max(threads, 2)
    # The function holds values per cell, so it is sent once. Unlike scattered data, the result
    # of a task is made again when the worker that held it is lost.
    shared = _quietly(client.submit, pickle.loads, cloudpickle.dumps(function), pure=False)
    pending: deque[Any] = deque()
    try:
        for first in range(0, len(tasks), size):
            batch = [delayed(call)(shared, *task) for task in tasks[first : first + size]]
            pending += _quietly(client.compute, batch)
            while len(pending) > size:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except Exception:
        with suppress(Exception):  # Running tasks would write into folders that are removed next.
            wait(list(pending), timeout=_WIND_DOWN_SECONDS)
        raise
    finally:
        pending.clear()


def _quietly(submit: Callable[..., T], *arguments: Any, **keywords: Any) -> T:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return submit(*arguments, **keywords)


@cache
def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError('A cluster needs `pip install "cellnorm[dask]"`.') from error
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address} ({error}). Give the address that "
            "`dask scheduler` prints, such as tcp://127.0.0.1:8786."
        ) from error
