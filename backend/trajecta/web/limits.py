"""Limits on the size and the rate of requests."""

import sys
import threading
import time

from limits import RateLimitItemPerSecond
from limits.storage import MemoryStorage
from limits.strategies import MovingWindowRateLimiter
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Message, Receive

from trajecta.core.errors import RateLimitError
from trajecta.core.settings import Settings

MEGABYTE = 1_000_000
MAX_UNAUTHENTICATED_BODY_BYTES = 20_000
# A parsed JSON value takes up to 200 bytes of memory, however short its text. Real Bundles have 20 bytes a value.
MIN_BYTES_PER_JSON_VALUE = 10
UNCHECKED_JSON_VALUE_COUNT = 20_000
BURST_SECONDS = 10
SIGN_INS_PER_SECOND = 10


def get_max_body_bytes(request: Request, settings: Settings) -> int:
    path = request.scope["path"]
    if not hasattr(request.state, "caller"):
        return MAX_UNAUTHENTICATED_BODY_BYTES
    # An upload is streamed to disk; any other body is held in memory.
    if path == "/api/v1/imports" and request.headers.get("Content-Type", "").startswith("multipart/form-data"):
        return settings.largest_upload_mb * MEGABYTE
    return (settings.largest_bundle_mb if path == "/fhir" else settings.largest_body_mb) * MEGABYTE


def limit_body_size(request: Request, receive: Receive, max_bytes: int) -> Receive:
    """Raise a 413 if Content-Length exceeds `max_bytes`, and wrap `receive` to raise it when the body does."""
    size = f"{max_bytes // MEGABYTE:,} MB" if max_bytes >= MEGABYTE else f"{max_bytes:,} bytes"
    # While FastAPI reads a body, it turns any other kind of exception into a 400.
    too_large = HTTPException(413, f"The request is larger than the limit of {size}. Send it in parts.")
    content_length = request.headers.get("Content-Length", "")
    if content_length.isdecimal() and float(content_length) > max_bytes:
        raise too_large
    byte_count = value_count = 0

    async def receive_chunk() -> Message:
        nonlocal byte_count, value_count
        message = await receive()
        chunk = message.get("body", b"")
        byte_count += len(chunk)
        if byte_count > max_bytes:
            raise too_large
        if request.scope["path"] == "/fhir":
            value_count += sum(map(chunk.count, b"{],"))
            if value_count > UNCHECKED_JSON_VALUE_COUNT + byte_count / MIN_BYTES_PER_JSON_VALUE:
                raise HTTPException(413, "The Bundle has too many empty or nearly empty elements for its size.")
        return message

    return receive_chunk


class _Storage(MemoryStorage):
    """Deletes expired entries every BURST_SECONDS. MemoryStorage starts a thread for that every 10 ms."""

    def __setattr__(self, name: str, value: object) -> None:
        if isinstance(value, threading.Timer):
            value.interval, value.daemon = BURST_SECONDS, True
        super().__setattr__(name, value)


class RateLimiter:
    """Allows each caller `per_second` * BURST_SECONDS requests in any BURST_SECONDS, counted in this process."""

    def __init__(self, per_second: float) -> None:
        self.message = f"The limit is {per_second:g} requests a second. Slow down."
        self.limit = RateLimitItemPerSecond(max(1, round(min(per_second * BURST_SECONDS, sys.maxsize))), BURST_SECONDS)
        self.strategy = MovingWindowRateLimiter(_Storage())

    def count_request(self, caller: object) -> None:
        if not self.strategy.hit(self.limit, str(caller)):
            reset_time = self.strategy.get_window_stats(self.limit, str(caller)).reset_time
            raise RateLimitError(self.message, max(1, reset_time - time.time()))
