"""End a transfer from outside its task: when it stalls, or when another request needs its room."""

import asyncio
import time
from typing import Self, cast


class Watchdog:
    """A `with` block that can be made to raise an error. It knows how long its transfer has been idle."""

    def __init__(self) -> None:
        self._error: Exception | None = None
        self._task = cast("asyncio.Task[None]", asyncio.current_task())
        self._last_progress = time.monotonic()

    @property
    def idle_seconds(self) -> float:
        return time.monotonic() - self._last_progress

    def note_progress(self) -> None:
        self._last_progress = time.monotonic()

    def interrupt(self, error: Exception) -> None:
        """Make the block raise `error`. Call this from outside its task, while the block waits."""
        if self._error is None:
            self._error = error
            self._task.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._error is not None and not self._task.uncancel():  # nobody else has cancelled the task
            try:
                raise self._error from None
            finally:
                self._error = None  # its traceback holds the body, and would form a cycle with this object
