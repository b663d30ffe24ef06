"""Interprocess locks that detect a stalled holder by its missing heartbeat."""

import contextlib
import fcntl
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

HEARTBEAT_INTERVAL_SECONDS = 1
STALL_TIMEOUT_SECONDS = 5
# A new holder needs time to overwrite the previous holder's heartbeat.
_MIN_WAIT_SECONDS = 2
_POLL_INTERVAL_SECONDS = 0.25
# Up to this timeout, a waiter polls and does not queue, so that it leaves nothing behind when it gives up.
MAX_POLLING_SECONDS = 0.1
_RETRY_INTERVAL_SECONDS = 0.002


class LockTimeout(TimeoutError):
    """Another process holds the lock. The message contains no patient data."""


class Heartbeat:
    """Call `send` periodically while a lock is held. Consecutive or concurrent holds share one thread."""

    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._senders: list[Callable[[], object]] = []
        self._is_running = False

    @contextlib.contextmanager
    def keep_sending(self, send: Callable[[], object]) -> Iterator[None]:
        with self._mutex:
            self._senders.append(send)
            if not self._is_running:
                threading.Thread(target=self._run_loop, name="lock heartbeat", daemon=True).start()
                self._is_running = True
        try:
            yield
        finally:
            with self._mutex:
                self._senders.remove(send)

    def _run_loop(self) -> None:
        while True:
            time.sleep(HEARTBEAT_INTERVAL_SECONDS)
            with self._mutex:
                if not self._senders:
                    self._is_running = False
                    return
                send = self._senders[-1]
            # The holder's own operations report an outage.
            with contextlib.suppress(Exception):
                send()


class HeartbeatFileLock:
    """An exclusive `flock` that waiters acquire without polling. The file's mtime is the holder's heartbeat."""

    def __init__(self, path: Path, description: str) -> None:
        self.path = path
        self.description = description
        self._heartbeat = Heartbeat()
        self._stalled_mtime: float | None = None

    @contextlib.contextmanager
    def hold_lock(self, timeout_seconds: float = math.inf) -> Iterator[None]:
        """Raise LockTimeout after `timeout_seconds`, or as soon as the holder has stalled."""
        with self.path.open("a") as file:
            if timeout_seconds <= MAX_POLLING_SECONDS:
                if not poll_lock(lambda: _try_lock(file.fileno()), timeout_seconds):
                    raise create_busy_error(self.description, timeout_seconds)
            elif not _try_lock(file.fileno()):
                self._wait_for_lock(file.fileno(), timeout_seconds)
            os.utime(file.fileno())
            with self._heartbeat.keep_sending(lambda: os.utime(self.path)):
                yield

    def has_recent_heartbeat(self) -> bool:
        return self.path.exists() and time.time() - self.path.stat().st_mtime < STALL_TIMEOUT_SECONDS

    def _wait_for_lock(self, descriptor: int, timeout_seconds: float) -> None:
        start = time.monotonic()
        # Failing immediately for a known stall keeps blocked threads from accumulating.
        if os.fstat(descriptor).st_mtime != self._stalled_mtime:
            # flock has no timeout. A duplicate descriptor shares the lock, which is released when both are closed.
            acquired = threading.Event()
            threading.Thread(target=_lock_and_close, args=[os.dup(descriptor), acquired], daemon=True).start()
            while not acquired.wait(_POLL_INTERVAL_SECONDS):
                elapsed_seconds, mtime = time.monotonic() - start, os.fstat(descriptor).st_mtime
                if elapsed_seconds > _MIN_WAIT_SECONDS and time.time() - mtime > STALL_TIMEOUT_SECONDS:
                    self._stalled_mtime = mtime
                    break
                if elapsed_seconds > timeout_seconds:
                    raise create_busy_error(self.description, timeout_seconds)
            else:
                return
        raise create_stall_error(self.description)


def poll_lock(try_lock: Callable[[], bool], timeout_seconds: float) -> bool:
    """Call `try_lock` at least once, and return whether it succeeded within `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not try_lock():
        if time.monotonic() >= deadline:
            return False
        time.sleep(_RETRY_INTERVAL_SECONDS)
    return True


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _lock_and_close(descriptor: int, acquired: threading.Event) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    finally:
        os.close(descriptor)
    acquired.set()


def create_busy_error(description: str, timeout_seconds: float) -> LockTimeout:
    return LockTimeout(f"Timed out after {timeout_seconds:g} s waiting for the {description}. Try again later.")


def create_stall_error(description: str) -> LockTimeout:
    problem = f"A Trajecta process holds the {description} and has not responded for {STALL_TIMEOUT_SECONDS} s."
    return LockTimeout(f"{problem} Resume or terminate that process, then try again.")
