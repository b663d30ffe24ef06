"""Logging without patient data: an exception is logged by its type and stack, never by its message."""

import logging
import sys
import traceback

import structlog
from structlog.typing import EventDict, WrappedLogger


def _redact_exception(_: WrappedLogger, __: str, event: EventDict) -> EventDict:
    exc_info = event.pop("exc_info", None)
    error = sys.exception() if exc_info is True else exc_info[1] if isinstance(exc_info, tuple) else exc_info
    if isinstance(error, BaseException):
        event["error"] = type(error).__name__
        frames = traceback.extract_tb(error.__traceback__)[-12:]
        event["at"] = " > ".join(f"{frame.filename.rpartition('/')[2]}:{frame.lineno}" for frame in frames)
    return event


def configure_logging() -> None:
    processors = [structlog.stdlib.add_log_level, structlog.processors.TimeStamper("iso"), _redact_exception]
    chain = [*processors, structlog.stdlib.ProcessorFormatter.wrap_for_formatter]
    structlog.configure(chain, logger_factory=structlog.stdlib.LoggerFactory())  # type: ignore[arg-type]
    handler = logging.StreamHandler()
    renderer = structlog.processors.LogfmtRenderer(key_order=["timestamp", "level", "event"])
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(processor=renderer, foreign_pre_chain=processors))  # type: ignore[arg-type]
    # Libraries stay at WARNING: below it, web servers and clients log request paths, which hold patient ids.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("trajecta").setLevel(logging.INFO)
    # DBOS adds a handler of its own unless it finds one.
    logging.getLogger("dbos").addHandler(logging.NullHandler())
