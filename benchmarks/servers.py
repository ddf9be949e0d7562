"""Run a server command in a process of its own. The tests use this too."""

import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from boxwright import BoxwrightError
from boxwright_client import Client

BOXWRIGHT = [sys.executable, "-m", "boxwright_cli"]
RAY_ALONE = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_DEDUP_LOGS": "0"}
"""Ray then reports to nobody, and passes on every line of its replicas' logs."""


class Server(NamedTuple):
    """A running server, with what its `/v1/info` said and the file that it logs to."""

    url: str
    info: dict[str, Any]
    log: Path
    process: subprocess.Popen[bytes]

    def mebibytes(self, measure: str) -> float:
        """Return its memory on Linux. `measure` is `VmRSS` for what it has now, or `VmHWM` for the most so far."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(rf"{measure}:\s+(\d+)", status)[0]) / 1024

    def workers(self) -> list[int]:
        """Return the ids of the processes that have served a request, by their log."""
        return sorted({int(pid) for pid in re.findall(r'"pid": (\d+), "message": "request"', self.log.read_text())})


def free_port() -> int:
    """Return a loopback port that nothing listens on just now."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def serving(command: Sequence[str], uds: Path | None = None, **environment: str) -> Iterator[Server]:
    """Start `command` on a free loopback port or on `uds`, wait until it responds, and stop it afterwards."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    environment = os.environ | {"BOXWRIGHT_DRAIN_SECONDS": "0"} | environment
    environment["BOXWRIGHT_PORT"] = str(port)
    if uds:
        url = f"unix://{uds}"
        environment["BOXWRIGHT_UDS"] = str(uds)
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, env=environment, stdout=log, stderr=log) as process,
        Client(url, api_key=environment.get("BOXWRIGHT_API_KEY"), retries=0, trust_env=False) as client,
    ):
        try:
            yield Server(url, _wait_for_info(client, process, Path(log.name)), Path(log.name), process)
        finally:
            process.terminate()


def _wait_for_info(client: Client, process: subprocess.Popen[bytes], log: Path) -> dict[str, Any]:
    deadline = time.monotonic() + 180
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(BoxwrightError):  # Ray's proxy responds before it has a route.
            return client.info()
        time.sleep(0.1)
    raise RuntimeError(f"The server did not start:\n{log.read_text()}")
