"""What every process of the server sets up for itself: its log, and its handling of signals.

The log is a line of JSON for each event, on standard error. Signals are handled only where the system has them, and
only in the main thread: a server in another thread leaves them to the program that started it, as uvicorn does.
"""

import json
import logging
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any


class JsonLines(logging.Formatter):
    """Writes an event as one line of JSON, so that whatever a caller sent stays inside a string."""

    def format(self, record: logging.LogRecord) -> str:
        event = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "pid": record.process,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            event["traceback"] = self.formatException(record.exc_info)
        return json.dumps(event)


def log_configuration(level: str) -> dict[str, Any]:
    """Return the server's logging set-up, for `logging.config.dictConfig`."""
    logger = {"handlers": ["json"], "level": level.upper(), "propagate": False}
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"json": {"()": f"{__name__}.{JsonLines.__name__}"}},
        "handlers": {"json": {"class": "logging.StreamHandler", "formatter": "json"}},
        "loggers": {"boxwright": logger, "uvicorn": logger},
    }


def on_signal(name: str, handle: Callable[[], object]) -> None:
    """Call `handle` whenever the signal of that name arrives."""
    if _can_handle(name):
        signal.signal(getattr(signal, name), lambda *_: handle())


def exit_cleanly_on_sigterm() -> None:
    """Make SIGTERM exit with status 0. uvicorn raises it again when it has finished, which would skip cleaning up."""
    on_signal("SIGTERM", lambda: sys.exit(0))


@contextmanager
def handling_sighup(handle: Callable[[], object]) -> Iterator[None]:
    """Call `handle` on each SIGHUP, for the length of a `with` block."""
    if not _can_handle("SIGHUP"):
        yield
        return
    previous = signal.signal(signal.SIGHUP, lambda *_: handle())
    try:
        yield
    finally:
        signal.signal(signal.SIGHUP, previous)


@contextmanager
def shielding_from_sighup() -> Iterator[None]:
    """Make the processes that start in this block deaf to SIGHUP, which a closed terminal sends to them all.

    They inherit the thread's signal mask, so they are safe even before they could install a handler.
    """
    if not hasattr(signal, "SIGHUP"):
        yield
        return
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


def _can_handle(name: str) -> bool:
    return hasattr(signal, name) and threading.current_thread() is threading.main_thread()
