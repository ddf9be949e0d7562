"""The threads that compute, and the queue for them."""

import asyncio
import os
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

from prometheus_client import Gauge
from starlette.requests import ClientDisconnect
from starlette.types import Receive

_MAX_THREADS = 4
"""More would mostly wait for the interpreter's lock, each holding a request's working memory. Workers scale further."""


class Threads:
    def __init__(self, queue_depth: Gauge) -> None:
        count = min(max(os.cpu_count() or 1, 2), _MAX_THREADS)
        self._pool, self._free = ThreadPoolExecutor(count, "boxwright"), asyncio.Semaphore(count)
        self._queue_depth = queue_depth

    @asynccontextmanager
    async def turn(self, receive: Receive) -> AsyncIterator[ThreadPoolExecutor]:
        """Wait until a thread is free, unless the caller goes first. Its body must have been read."""
        await (self._queue(receive) if self._free.locked() else self._free.acquire())
        try:
            yield self._pool
        finally:
            self._free.release()

    async def _queue(self, receive: Receive) -> None:
        async def watch() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            wait.reschedule(0)

        try:
            with self._queue_depth.track_inprogress():
                async with asyncio.timeout(None) as wait:
                    watcher = asyncio.create_task(watch())
                    await self._free.acquire()
        except TimeoutError:
            raise ClientDisconnect from None
        finally:
            watcher.cancel()
