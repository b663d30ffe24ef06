"""Tracking of the patients that a request or command reads, for the audit trail."""

import contextlib
from collections.abc import Iterable, Iterator
from contextvars import ContextVar

_read_keys: ContextVar[set[int] | None] = ContextVar("patients_read", default=None)


def record_reads(patient_keys: Iterable[int]) -> None:
    """Record a read of patient_keys. Loading a record calls this; code that returns derived rows must call it too."""
    if (keys := _read_keys.get()) is not None:
        keys.update(patient_keys)


@contextlib.contextmanager
def track_reads() -> Iterator[set[int]]:
    """Collect the keys read in this context. Discard the yielded set to keep internal reads out of the audit trail."""
    keys: set[int] = set()
    token = _read_keys.set(keys)
    try:
        yield keys
    finally:
        _read_keys.reset(token)
