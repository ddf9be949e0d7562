"""Run a server command in a process of its own. The tests use this too."""

import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from boxwright_client import Client, ConnectionFailedError

BOXWRIGHT = [sys.executable, "-m", "boxwright_cli"]


class Server(NamedTuple):
    url: str
    info: dict[str, Any]
    log: Path
    process: subprocess.Popen[bytes]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def serving(command: Sequence[str], uds: Path | None = None, **environment: str) -> Iterator[Server]:
    """Start `command` on a free loopback port or on `uds`, wait until it answers, and stop it afterwards."""
    port = free_port()
    url, environment = f"http://127.0.0.1:{port}", os.environ | {"BOXWRIGHT_DRAIN_SECONDS": "0"} | environment
    environment["BOXWRIGHT_PORT"] = str(port)
    if uds:
        url, environment["BOXWRIGHT_UDS"] = f"unix://{uds}", str(uds)
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, env=environment, stdout=log, stderr=log) as process,
        Client(url, api_key=environment.get("BOXWRIGHT_API_KEY"), retries=20, trust_env=False) as client,
    ):
        try:
            yield Server(url, client.info(), Path(log.name), process)
        except ConnectionFailedError as error:
            error.add_note(Path(log.name).read_text())
            raise
        finally:
            process.terminate()
