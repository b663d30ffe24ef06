"""Subprocesses for CPU-bound bulk work, which threads cannot parallelize because of the GIL."""

import contextlib
import gc
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from typing import Any

from trajecta_models.core.memory import raise_malloc_trim_threshold

# One parent process cannot supply more subprocesses with input.
MAX_PROCESS_COUNT = 6
# Records are many objects and little garbage. With the default threshold, an export takes a quarter longer.
GC_THRESHOLD = 100_000

_function: Callable[[Any], Any]  # set in each subprocess


def get_process_count() -> int:
    return min(os.process_cpu_count() or 1, MAX_PROCESS_COUNT)


@contextlib.contextmanager
def open_process_pool[T, R](
    function: Callable[[T], R], process_count: int, niceness: int = 0
) -> Iterator[Callable[[T], Future[R]]]:
    """Yield a callable that submits one argument of `function`, which is pickled once for each subprocess."""
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(process_count, context, _initialize_process, (function, niceness))
    try:
        yield lambda argument: pool.submit(_call_function, argument)
    finally:
        pool.shutdown(cancel_futures=True)


def map_batches[T, R](function: Callable[[T], R], batches: Iterable[T], *, is_parallel: bool) -> Iterator[R]:
    """Yield the results in order. If `is_parallel`, subprocesses of low priority compute two batches ahead each."""
    if not is_parallel or (process_count := get_process_count()) == 1:
        yield from map(function, batches)
        return
    with open_process_pool(function, process_count, niceness=10) as submit:
        pending = deque[Future[R]]()
        for batch in batches:
            pending.append(submit(batch))
            if len(pending) >= 2 * process_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _initialize_process(function: Callable[[Any], Any], niceness: int) -> None:
    """Exit this process when its parent exits for any reason. Only the parent handles SIGINT."""
    global _function
    _function = function

    def wait_for_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait_for_parent, daemon=True).start()
    os.nice(niceness)
    gc.set_threshold(GC_THRESHOLD)
    raise_malloc_trim_threshold()


def _call_function(argument: Any) -> Any:
    return _function(argument)
