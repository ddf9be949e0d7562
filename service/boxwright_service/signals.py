"""Signals, where the system and the thread have them."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def on_signal(name: str, handle: Callable[[], object]) -> None:
    """Handle a signal. A server in another thread leaves signals to the program that started it, as uvicorn does."""
    if _can_handle(name):
        signal.signal(getattr(signal, name), lambda *_: handle())


@contextmanager
def handling_sighup(handle: Callable[[], object]) -> Iterator[None]:
    """Handle SIGHUP for the length of a `with` block."""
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
