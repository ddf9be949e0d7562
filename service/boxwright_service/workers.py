"""Keep several worker processes on one listener. None outlives the process that started it."""

import logging
import multiprocessing
import os
import shutil
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from tempfile import TemporaryDirectory
from typing import Any

from prometheus_client.multiprocess import mark_process_dead

from boxwright import BoxwrightError
from boxwright.core import naming_source
from boxwright_service.metrics import SHARED_FOLDER
from boxwright_service.process import on_signal, shielding_from_sighup
from boxwright_service.reloading import Loaded

MAX_SILENT_SECONDS = 30
"""A worker that gives no sign of life for longer is taken for hung, and replaced."""

Work = Callable[[socket.socket, Iterator[Loaded], Callable[[], None]], None]
"""Serves the latest detectors on a listener until SIGTERM. It calls the function often, to show that it is not hung."""

_spawn = multiprocessing.get_context("spawn")  # CUDA does not survive a fork.
_log = logging.getLogger("boxwright")


class Supervisor:
    """Replaces a worker that dies or hangs, gives each the latest detectors, and stops them when it is told to stop."""

    def __init__(self, work: Work, listener: socket.socket, count: int, loaded: Loaded) -> None:
        self._work = work
        self._listener = listener
        self._count = count
        self._loaded = loaded
        self._workers: list[_Worker] = []
        self._is_stopping = False

    def publish(self, loaded: Loaded) -> None:
        """Have every worker, present or future, serve these detectors. Any thread may call this."""
        self._loaded = loaded

    def run(self) -> None:
        """Keep the workers going until SIGINT or SIGTERM, and then wait for them to stop."""
        for name in ("SIGINT", "SIGTERM"):
            on_signal(name, self._stop)
        with naming_source("--workers needs a temporary folder for its metrics", field="workers"):
            folder = TemporaryDirectory(prefix="boxwright-metrics-")
        with folder:
            os.environ[SHARED_FOLDER] = folder.name
            try:
                while not self._is_stopping:
                    self._tend_workers()
            finally:
                self._listener.close()  # Late callers would otherwise wait on it for nothing.
                for worker in self._workers:
                    worker.process.terminate()
                for worker in self._workers:
                    worker.close()
                del os.environ[SHARED_FOLDER]

    def _stop(self) -> None:
        self._is_stopping = True

    def _tend_workers(self) -> None:
        while len(self._workers) < self._count:
            self._workers.append(_Worker(self._work, self._listener))
        for worker in self._workers:
            worker.update(self._loaded)
        wait([worker.process.sentinel for worker in self._workers], 0.2)
        self._workers = [worker for worker in self._workers if self._is_stopping or self._check(worker)]

    def _check(self, worker: "_Worker") -> bool:
        """Return whether a worker is still there. If it is not, clear up after it."""
        process = worker.process
        last_beat = worker.last_beat.value
        if last_beat and time.monotonic() > last_beat + MAX_SILENT_SECONDS:
            process.kill()
        status = process.exitcode
        if status is None:
            return True
        has_any_started = any(other.last_beat.value for other in self._workers)
        if status > 0 and not has_any_started:  # The next would fail in the same way.
            raise BoxwrightError(f"A worker could not start, and exited with status {status}. Its log says why.")
        _log.info("Worker %d exited with status %d, and is being replaced.", process.pid, status)
        worker.close()
        mark_process_dead(process.pid)  # type: ignore[no-untyped-call]  # Its counts stay, but its gauges go.
        return False


class _Worker:
    """The supervisor's handle on one worker process."""

    def __init__(self, work: Work, listener: socket.socket) -> None:
        self.last_beat = _spawn.RawValue("d", 0)
        """When it last showed that it is not hung, which is 0 until it is serving."""
        receiver, self._pipe = _spawn.Pipe(duplex=False)
        self.process = _spawn.Process(target=_run_worker, args=(work, listener, receiver, self.last_beat))
        with receiver, shielding_from_sighup():
            self.process.start()
        self._sender = ThreadPoolExecutor(1)  # A worker that is starting or hung must not hold up the supervisor.
        self._sent: Loaded | None = None

    def update(self, loaded: Loaded) -> None:
        """Send the worker these detectors, unless it has them."""
        if loaded is not self._sent:
            self._sender.submit(self._pipe.send, loaded)
            self._sent = loaded

    def close(self) -> None:
        """Wait for the process to end, which also ends any sending to it."""
        self.process.join()
        self._sender.shutdown()
        self._pipe.close()


def _run_worker(work: Work, listener: socket.socket, receiver: Connection, last_beat: Any) -> None:
    """Do the work in a worker's own process, and stop if the supervisor goes."""

    def updates() -> Iterator[Loaded]:
        with suppress(EOFError, OSError):  # The supervisor has gone.
            while True:
                yield receiver.recv()

    def beat() -> None:
        last_beat.value = time.monotonic()

    def stop_when_orphaned(supervisor: BaseProcess) -> None:
        supervisor.join()
        shutil.rmtree(os.environ[SHARED_FOLDER], ignore_errors=True)
        signal.raise_signal(signal.SIGTERM)

    threading.Thread(target=stop_when_orphaned, args=[multiprocessing.parent_process()], daemon=True).start()
    with suppress(KeyboardInterrupt):
        work(listener, updates(), beat)
