"""Limit concurrent requests, first in, first out, with few writes ahead of any read.

Threads release the GIL at every database row. With many threads, each contends for it that often, which prolongs the
time for which a writer holds the write lock.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from contextvars import ContextVar

from anyio.lowlevel import RunVar
from anyio.to_thread import current_default_thread_limiter

# On PostgreSQL, one request can run while the other waits for the server. SQLite runs in the request's own thread.
SQLITE_SLOT_COUNT, POSTGRESQL_SLOT_COUNT = 1, 2
# Further writes wait in a queue of their own, so that a burst of them does not delay reads.
MAX_ADMITTED_WRITES = 5
# A slower request releases its slot and continues, so that an upload or export does not block other requests.
MAX_SLOT_SECONDS = 0.05
# A write that waits for a lock keeps its thread. With the default of 40, such writes could leave none for reads.
MAX_THREADS = 400

# For writes and for all requests, per event loop: the dashboard calls the API on a separate loop.
_semaphores: RunVar[tuple[asyncio.Semaphore, asyncio.Semaphore]] = RunVar("request_semaphores")
_arrival_time: ContextVar[float] = ContextVar("request_arrival_time")


def get_arrival_time() -> float:
    """Return the `time.monotonic` at which this request began to wait for its slot. Outside a request, it is now."""
    return _arrival_time.get(time.monotonic())


@contextlib.asynccontextmanager
async def acquire_request_slot(slot_count: int, is_write: bool) -> AsyncIterator[None]:
    if (semaphores := _semaphores.get(None)) is None:
        semaphores = asyncio.Semaphore(MAX_ADMITTED_WRITES), asyncio.Semaphore(slot_count)
        _semaphores.set(semaphores)
        current_default_thread_limiter().total_tokens = MAX_THREADS
    with _arrival_time.set(time.monotonic()), contextlib.ExitStack() as stack:
        for semaphore in semaphores if is_write else semaphores[1:]:
            await semaphore.acquire()
            stack.callback(semaphore.release)
        timer = asyncio.get_running_loop().call_later(MAX_SLOT_SECONDS, stack.close)
        stack.callback(timer.cancel)
        yield
